//! The files that one commit has made readable in one directory. In memory each costs only its bit
//! in a few sets; the rest is in pages on the disk.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use croupier_base::host::HashMap;
use croupier_base::planted::Bug;
use croupier_disk::Io;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use prost::Message;

use super::{
    CommitRecord, Directory, FileName, FileNames, Index, Layout, Leased, Page, PagePlace, format1,
};
use crate::worker::metrics::Counted;

/// All that it takes to serve a file without its disk.
pub struct InMemory {
    /// Without its notes and its maps.
    pub layout: Layout,
    pub index: Arc<Leased<Index>>,
    pub content: Leased<Vec<u8>>,
    pub _counted: Counted,
}

pub struct Commit {
    pub directory: Arc<Directory>,
    /// The files with batches, and those without.
    pub stored: FileNames,
    pub empty: FileNames,
    pages: Vec<PagePlace>,
    /// In their place, all the files of a record in format 1.
    pub listed: Option<Arc<Leased<Page>>>,
    /// How many outages its volume had had when all its files were known to be whole.
    whole_at: Option<u64>,
    state: Mutex<State>,
}

/// How the batches lie in a copy of a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Arrival,
    Maps,
}

#[derive(Default)]
struct State {
    /// What holds until the volume's next outage, which can lose what was not synced.
    recent: Recent,
    damaged: FileNames,
    in_memory: HashMap<FileName, Arc<InMemory>>,
}

#[derive(Default)]
struct Recent {
    outages: u64,
    verified: FileNames,
    /// The files whose copy is complete, closed and under its name, by [`Order`].
    copies: [FileNames; 2],
}

impl Commit {
    pub fn new(
        directory: Arc<Directory>,
        [stored, empty]: [FileNames; 2],
        pages: Vec<PagePlace>,
        whole_at: Option<u64>,
    ) -> Self {
        Self {
            directory,
            stored,
            empty,
            pages,
            listed: None,
            whole_at,
            state: Mutex::default(),
        }
    }

    /// Those that were found at the start.
    pub fn restore_all(directory: &Arc<Directory>, records: Vec<CommitRecord>) -> Vec<Self> {
        let complain = |error: &io::Error| {
            let path = directory.spelling("");
            tracing::warn!("cannot read a record in {}: {error}", path.display());
        };
        let restore = |record| Self::restore(directory, record).inspect_err(complain).ok();
        records.into_iter().filter_map(restore).collect()
    }

    fn restore(directory: &Arc<Directory>, record: CommitRecord) -> io::Result<Self> {
        let boot_id = directory.volume.disk().boot_id();
        let is_trusted = record.is_trusted(boot_id, directory.volume.claim.mount_id);
        let whole_at = (is_trusted || Bug::UncheckedReboot.is_planted()).then_some(0);
        if record.stored.is_empty() {
            return Ok(Self::of_format1(directory, record.files, whole_at));
        }
        let names = [
            FileNames::from_bytes(&record.stored)?,
            FileNames::from_bytes(&record.empty)?,
        ];
        directory.add_bytes(record.size);
        Ok(Self::new(directory.clone(), names, record.pages, whole_at))
    }

    fn of_format1(directory: &Arc<Directory>, all: Vec<Layout>, whole_at: Option<u64>) -> Self {
        let (mut files, empty): (Vec<_>, Vec<_>) = all.into_iter().partition(|one| one.size() > 0);
        files.sort_unstable_by_key(|layout| layout.name().number());
        for layout in &files {
            directory.add_bytes(layout.size());
            directory.occupy(format1::room_for(directory, layout));
        }
        let names = [&files, &empty].map(|some| some.iter().map(Layout::name).collect());
        Self {
            listed: Some(Leased::new(Page { files }, None).into()),
            ..Self::new(directory.clone(), names, Vec::new(), whole_at)
        }
    }

    pub fn contains(&self, name: FileName) -> bool {
        self.stored.contains(name) || self.empty.contains(name)
    }

    /// What it takes in the table of files.
    pub fn table_bytes(&self) -> usize {
        let listed = self.listed.iter().flat_map(|page| &page.files);
        let of_file = |one: &Layout| size_of::<Layout>() + 2 * one.encoded_len();
        // Its shuffle has the names too.
        let of_names = 2 * (self.stored.bytes() + self.empty.bytes());
        size_of::<Self>()
            + of_names
            + size_of_val(&self.pages[..])
            + listed.map(of_file).sum::<usize>()
    }

    /// The page that has a stored file.
    pub fn place_of(&self, name: FileName) -> io::Result<PagePlace> {
        let after = (self.pages).partition_point(|page| page.first <= name.number());
        let place = after.checked_sub(1).map(|at| self.pages[at]);
        place.ok_or_else(|| io::Error::other(format!("the record of its commit lacks {name}")))
    }

    pub fn read_page(&self, io: &Io<'_>, place: PagePlace) -> io::Result<Page> {
        let bytes = place.extent().read_checked(io, &*self.directory)?;
        Ok(Page::decode(&bytes[..])?)
    }

    /// Whether a file may be read without a [`Verification`](super::Verification) first. An error
    /// if it has failed one.
    pub fn is_verified(&self, name: FileName) -> io::Result<bool> {
        if self.state.lock().damaged.contains(name) {
            let cause = "a power cut or its disk has lost some of it";
            let problem = format!("{name} fails its checksum: {cause}");
            return Err(io::Error::new(ErrorKind::InvalidData, problem));
        }
        let recent = self.recent();
        Ok(self.whole_at == Some(recent.outages) || recent.verified.contains(name))
    }

    /// `outages` are those of its volume when the work began, here and below.
    pub(super) fn note_verified(&self, name: FileName, is_whole: bool, outages: u64) {
        if !is_whole {
            return self.state.lock().damaged.insert(name);
        }
        let mut recent = self.recent();
        if recent.outages == outages {
            recent.verified.insert(name);
        }
    }

    pub fn has_copy(&self, name: FileName, order: Order) -> bool {
        let is_original = self.listed.is_some() && order == Order::Arrival;
        is_original || self.recent().copies[order as usize].contains(name)
    }

    pub(super) fn note_copied(&self, name: FileName, order: Order, outages: u64) {
        let mut recent = self.recent();
        if recent.outages == outages {
            recent.copies[order as usize].insert(name);
        }
    }

    pub fn in_memory(&self, name: FileName) -> Option<Arc<InMemory>> {
        self.state.lock().in_memory.get(&name).cloned()
    }

    pub fn keep_in_memory(&self, name: FileName, file: InMemory) {
        self.state.lock().in_memory.insert(name, file.into());
    }

    fn recent(&self) -> MappedMutexGuard<'_, Recent> {
        MutexGuard::map(self.state.lock(), |state| {
            let outages = self.directory.volume.outages();
            if state.recent.outages != outages {
                state.recent = Recent {
                    outages,
                    ..Recent::default()
                };
            }
            &mut state.recent
        })
    }
}

impl Order {
    /// The name of the copy in the file's directory.
    pub fn file_name(self, name: FileName) -> String {
        match self {
            Self::Arrival => name.to_string(),
            Self::Maps => format!("{name}.sorted"),
        }
    }

    /// The same while it is being written.
    pub fn draft_name(self, name: FileName) -> String {
        match self {
            Self::Arrival => format!("{name}.copying"),
            Self::Maps => format!("{name}.sorting"),
        }
    }

    pub fn is_draft(name: &str) -> bool {
        name.ends_with(".copying") || name.ends_with(".sorting")
    }
}
