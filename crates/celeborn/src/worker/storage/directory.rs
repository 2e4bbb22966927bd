//! The files of one shuffle in one storage directory.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use croupier_base::budget::ShareTable;
use croupier_base::metrics::Counter;
use croupier_disk::{FileKey, Io, OpenFile, Task, Tenant};
use croupier_storage::{Absent, Extent, Hold, Recall, Segments, Spool};

use super::remote::{Folder, MissingSpans};
use super::{CommitRecord, Output, Owner, Room, Volume};
use crate::record;
use crate::worker::context::Signal;

const SEGMENT_PREFIX: &str = "segment-";
/// How much of a shuffle key shows in its directory's name.
const LABEL_CHARS: usize = 120;
/// How long a reservation waits to hear that its directory can be made.
const PREPARE_WITHIN: Duration = Duration::from_secs(1);
/// A reply with more has the rest recalled when it gets there.
const RECALLED_AT_ONCE: usize = 1024;
/// The longest chain of notes that is followed through the store.
const MOST_MISSES: usize = 16 << 10;

/// Whoever reads or writes a file holds its directory. An expired one is deleted when the last of
/// them lets go, so nothing is removed under a reader or appears behind the deletion.
pub struct Directory {
    pub volume: Arc<Volume>,
    pub application: Arc<str>,
    pub tenant: Tenant,
    /// For indexes, gathering, sorts and checks, so that they never queue ahead of a ready chunk.
    pub range_tenant: Tenant,
    pub expired: Signal,
    /// Tells it from every other that this process has had.
    pub serial: u64,
    /// Where its segments can move.
    pub folder: Option<Folder>,
    pub(super) spools: ShareTable<(), Spool<Output>>,
    /// Those of its spools that are alive.
    pub(super) outputs: Counter,
    pub(super) next_segment: AtomicU32,
    name: String,
    /// The lengths of its partition files and their copies.
    bytes: AtomicU64,
    /// What its finished files count against the volume's capacity.
    occupied: AtomicU64,
    next_record: AtomicU64,
}

impl Directory {
    /// A shuffle that returns after its expiry has a higher `generation`, and so a directory that
    /// the old deletion cannot touch. One that was `restored` keeps its generation, and gets a number
    /// for this start instead: a directory of its old name may be unread, or being deleted.
    pub fn name_for(owner: &Owner, generation: u64, restored: Option<u64>) -> String {
        let plain = |c: char| match c {
            'a'..='z' | 'A'..='Z' | '0'..='9' | '-' => c,
            _ => '_',
        };
        let label = owner.application.chars().take(LABEL_CHARS).map(plain);
        let label: String = label.collect();
        let start = restored.map_or(String::new(), |start| format!("_{start}"));
        format!("{label}-{}{start}.{generation}", owner.shuffle)
    }

    pub(super) fn generation_of(name: &str) -> Option<u64> {
        name.rsplit_once('.')?.1.parse().ok()
    }

    pub(super) fn segment_name(segment: u32) -> String {
        format!("{SEGMENT_PREFIX}{segment}")
    }

    pub(super) fn segment_of(name: &str) -> Option<u32> {
        name.strip_prefix(SEGMENT_PREFIX)?.parse().ok()
    }

    /// Touches no disk.
    pub fn new(
        volume: Arc<Volume>,
        name: String,
        application: &str,
        expired: Signal,
        (next_record, next_segment): (u64, u32),
        folder: Option<Folder>,
    ) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        // The directory itself.
        let occupied = volume.file_system.room_for(1).bytes;
        volume.occupy(occupied);
        let directory = Arc::new(Self {
            folder,
            volume,
            application: application.into(),
            tenant: Tenant::named(application),
            range_tenant: Tenant::named(application).aside(),
            expired,
            serial: SERIALS.fetch_add(1, Relaxed),
            spools: ShareTable::default(),
            outputs: Counter::default(),
            next_segment: next_segment.into(),
            name,
            bytes: 0.into(),
            occupied: occupied.into(),
            next_record: next_record.into(),
        });
        if let Some(folder) = &directory.folder {
            folder.remote_tier.spill.enrol(&directory);
        }
        directory
    }

    /// Queues work on its disk.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Io<'_>) -> T + Send + 'static,
    ) -> Task<T> {
        self.volume.disk().run(self.tenant, work)
    }

    /// Does long work for readers in turns with other work, until `step` says that it is done.
    pub async fn run_in_steps<S: Send + 'static>(
        self: &Arc<Self>,
        mut state: S,
        step: fn(&mut S, &Io<'_>) -> io::Result<bool>,
    ) -> io::Result<S> {
        let mut hold = None;
        loop {
            let turn = move |io: &Io<'_>| (step(&mut state, io), state);
            let outcome;
            (outcome, state) = self.volume.disk().run(self.range_tenant, turn).await?;
            drop(hold.take());
            match outcome {
                Ok(true) => return Ok(state),
                Ok(false) => {}
                Err(error) => hold = self.make_up_for(error, &mut Vec::new()).await?,
            }
        }
    }

    /// Recalls what a job has found absent, with what it had `missed` before, so that it can be run
    /// again. Any other `error` is returned.
    pub async fn make_up_for(
        self: &Arc<Self>,
        error: io::Error,
        missed: &mut Vec<Extent>,
    ) -> io::Result<Hold> {
        let Some(extent) = Absent::extent(&error).filter(|_| missed.len() < MOST_MISSES) else {
            return Err(error);
        };
        missed.push(extent);
        let recall = self.clone().start_recall(missed.iter().copied(), true);
        recall.ok_or(error)?.await
    }

    fn start_recall(
        self: Arc<Self>,
        extents: impl Iterator<Item = Extent>,
        needs_all: bool,
    ) -> Option<Recall> {
        let extents = self.folder.as_ref()?.absent(extents, self.volume.outages());
        if extents.is_empty() {
            return None;
        }
        Some(Box::pin(async move {
            let folder = self.folder.as_ref().ok_or(ErrorKind::NotFound)?;
            let wanted = MissingSpans { extents, needs_all };
            folder
                .remote_tier
                .cache
                .recall(&self, folder, &wanted)
                .await
        }))
    }

    /// Makes the directory, to learn early that the disk refuses. A slow disk is not waited for,
    /// since the first file makes the directory too.
    pub async fn prepare(self: &Arc<Self>) -> io::Result<()> {
        let held = self.clone();
        let created = self.run(move |io| held.create(io));
        let outcome = tokio::time::timeout(PREPARE_WITHIN, created).await;
        outcome
            .map_or(Ok(()), Result::flatten)
            .inspect_err(|error| {
                self.volume.note_error(error);
                self.volume.note_refusal();
            })
    }

    fn create(&self, io: &Io<'_>) -> io::Result<()> {
        io.create_directory(&self.volume.home.join(io, &self.name)?)
    }

    pub(super) fn create_file(&self, io: &Io<'_>, file: &str) -> io::Result<OpenFile> {
        match io.create(self.path(io, file)?) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.create(io)?;
                io.create(self.path(io, file)?)
            }
            created => created,
        }
    }

    pub fn path(&self, io: &Io<'_>, file: &str) -> io::Result<PathBuf> {
        self.volume.home.join(io, &format!("{}/{file}", self.name))
    }

    /// The path of a file as a client on this host is told it.
    pub fn spelling(&self, file: &str) -> PathBuf {
        self.volume.home.spelling().join(&self.name).join(file)
    }

    /// Whether some of its readers may have to wait for the store.
    pub fn needs_store(&self) -> bool {
        (self.folder.as_ref()).is_some_and(|folder| folder.is_partly_away(self.volume.outages()))
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub(super) fn add_bytes(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn remove_bytes(&self, bytes: u64) {
        self.bytes.fetch_sub(bytes, Relaxed);
    }

    /// Counts files that are on the disk against the volume's capacity, until it is deleted.
    pub(super) fn occupy(&self, room: Room) {
        self.occupied.fetch_add(room.bytes, Relaxed);
        self.volume.occupy(room.bytes);
    }

    /// A file has been deleted.
    pub(super) fn vacate(&self, bytes: u64) {
        self.occupied.fetch_sub(bytes, Relaxed);
        self.volume.give_back(bytes);
    }

    /// A segment's name among the disk's open files.
    pub(super) fn file_key(&self, segment: u32) -> FileKey {
        [self.serial, segment.into(), 0]
    }

    pub(super) fn new_record_name(&self) -> String {
        record::name_of(self.next_record.fetch_add(1, Relaxed))
    }

    /// The caller holds the room for it.
    pub(super) fn write_record(&self, io: &Io<'_>, record: &CommitRecord) -> io::Result<()> {
        let (bytes, file) = (
            record.to_bytes(),
            self.create_file(io, &self.new_record_name())?,
        );
        self.fill_record(io, &file, &bytes, record.is_synced)
            .inspect_err(|_| {
                // Or its files would be committed after a restart, though their commit has failed.
                let _ = io.remove(file.path());
            })
    }

    fn fill_record(
        &self,
        io: &Io<'_>,
        file: &OpenFile,
        bytes: &[u8],
        sync: bool,
    ) -> io::Result<()> {
        file.write(io, 0, bytes)?;
        self.occupy(self.volume.file_system.room_for(bytes.len() as u64));
        if sync {
            let home = self.volume.home.join(io, "")?;
            file.sync(io)?;
            io.sync_directory(&home.join(&self.name))?;
            io.sync_directory(&home)?;
        }
        Ok(())
    }

    fn locate_on_disk(
        &self,
        io: &Io<'_>,
        extent: Extent,
    ) -> io::Result<(Arc<OpenFile>, Range<u64>)> {
        let open = || io.open(self.path(io, &Self::segment_name(extent.segment))?);
        let (key, start) = (self.file_key(extent.segment), extent.offset.into());
        let (mut file, end) = (io.cached(key, open)?, start + u64::from(extent.len));
        if file.identity().size < end {
            // It may have grown since it was opened.
            io.forget(&key);
            file = io.cached(key, open)?;
        }
        match file.identity().size {
            size if size < end => {
                let name = Self::segment_name(extent.segment);
                let problem = format!("{name} has {size} of its {end} bytes");
                Err(io::Error::new(ErrorKind::InvalidData, problem))
            }
            _ => Ok((file, start..end)),
        }
    }
}

impl Segments for Directory {
    fn is_growing(&self, segment: u32) -> bool {
        self.outputs.get() > 0 && segment + 1 == self.next_segment.load(Relaxed)
    }

    fn locate(&self, io: &Io<'_>, extent: Extent) -> io::Result<(Arc<OpenFile>, Range<u64>)> {
        let Some(folder) = &self.folder else {
            return self.locate_on_disk(io, extent);
        };
        if folder.is_on_disk(extent.segment, self.volume.outages(), io.started()) {
            match self.locate_on_disk(io, extent) {
                Err(_) if folder.note_missing(extent.segment) => {}
                located => return located,
            }
        }
        folder.remote_tier.cache.locate(io, self, extent)
    }

    fn recall(self: Arc<Self>, extents: &mut dyn Iterator<Item = Extent>) -> Option<Recall> {
        self.start_recall(extents.take(RECALLED_AT_ONCE), false)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.volume.give_back(*self.occupied.get_mut());
        if let Some(folder) = &self.folder {
            folder.remote_tier.spill.forget(self.serial);
            folder.remote_tier.cache.forget(self.serial);
        }
        if self.expired.is_raised() {
            self.volume.delete(&self.name);
            self.folder
                .iter()
                .for_each(|folder| folder.delete(&self.volume));
        }
    }
}
