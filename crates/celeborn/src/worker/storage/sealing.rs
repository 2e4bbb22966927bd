//! Makes a commit of closed writers: their batches, then the pages of their index, then one record.

use std::io;
use std::mem::take;
use std::sync::Arc;

use croupier_base::planted::Bug;
use croupier_disk::Io;
use croupier_storage::Spool;
use prost::Message;

use super::remote::Folder;
use super::{
    Allocation, Commit, CommitRecord, FileName, FileNames, Layout, Limit, Output, Owner, Page,
    PagePlace, Writer,
};

/// An open reads one page, and finds the next readers' files in it.
const PAGE_BYTES: usize = 32 << 10;
const WRITTEN_AT_ONCE: usize = 2 << 20;

/// Files whose batches and pages are written, and that no record names yet.
pub struct Sealed {
    spool: Arc<Spool<Output>>,
    /// Those with batches, in order, with their sizes and their first segments.
    pub files: Vec<(FileName, u64, u32)>,
    empty: FileNames,
    pages: Vec<PagePlace>,
    end_segment: u32,
}

/// Leaves out the files that have failed. `on_page` is given each page once it is written.
pub async fn seal(
    spool: &Arc<Spool<Output>>,
    writers: &[Arc<Writer>],
    mut on_page: impl FnMut(PagePlace, Page),
) -> Sealed {
    let (empty, mut writers): (Vec<_>, Vec<_>) = writers.iter().partition(|one| one.is_empty());
    let mut sealed = Sealed {
        spool: spool.clone(),
        files: Vec::new(),
        empty: empty.iter().map(|writer| writer.name).collect(),
        pages: Vec::new(),
        end_segment: 0,
    };
    if writers.is_empty() {
        return sealed;
    }
    spool.drain().await;
    writers.sort_unstable_by_key(|writer| writer.name.number());
    let mut finished = writers.into_iter().filter_map(|one| one.finish());
    loop {
        let known = sealed.files.len();
        let pages = paginate(finished.by_ref().map(|(layout, first_segment)| {
            (sealed.files).push((layout.name(), layout.size(), first_segment));
            layout
        }));
        if pages.is_empty() {
            break;
        } else if sealed.write_pages(pages, &mut on_page).await.is_err() {
            sealed.files.truncate(known);
        }
    }
    sealed.confirm().await;
    sealed
}

/// Takes as many layouts as are written at once.
fn paginate(layouts: impl Iterator<Item = Layout>) -> Vec<Page> {
    let (mut pages, mut files, mut of_page, mut of_all) = (Vec::new(), Vec::new(), 0, 0);
    for layout in layouts {
        of_page += layout.encoded_len();
        files.push(layout);
        if of_page >= PAGE_BYTES {
            of_all += take(&mut of_page);
            let files = take(&mut files);
            pages.push(Page { files });
        }
        if of_all >= WRITTEN_AT_ONCE {
            break;
        }
    }
    pages.extend((!files.is_empty()).then_some(Page { files }));
    pages
}

impl Sealed {
    async fn write_pages(
        &mut self,
        pages: Vec<Page>,
        on_page: &mut impl FnMut(PagePlace, Page),
    ) -> io::Result<()> {
        let blocks: Vec<_> = pages.iter().map(Message::encode_to_vec).collect();
        // It stands in for the notes that it was made of, which the spool no longer pays for.
        let mut lease = self.spool.tier().context.memory.slots.empty_lease();
        lease.settle(2 * blocks.iter().map(Vec::len).sum::<usize>());
        for (extent, page) in (self.spool.write_apart(blocks, lease).await?.into_iter()).zip(pages)
        {
            let place = PagePlace {
                first: page.files[0].name().number(),
                files: page.files.len() as u32,
                segment: extent.segment,
                offset: extent.offset,
                len: extent.len,
                checksum: extent.checksum,
            };
            self.pages.push(place);
            on_page(place, page);
        }
        Ok(())
    }

    /// Also without a sync, since a segment may have been deleted after its last write.
    async fn confirm(&mut self) {
        let Some(first) = self.first_segment() else {
            return;
        };
        let sync = self.spool.tier().context.config.fsync;
        let Ok((end, mut failed)) = self.spool.confirm(first, sync).await else {
            return self.files.clear();
        };
        if let Some(folder) = self.durable_folder() {
            failed = folder
                .upload_all(&self.spool.tier().directory, first..end)
                .await;
        }
        self.end_segment = end;
        (self.files).retain(|&(.., first)| failed.is_none_or(|failed| first > failed));
    }

    fn durable_folder(&self) -> Option<&Folder> {
        (self.spool.tier().directory.folder.as_ref()).filter(|folder| folder.remote().is_durable)
    }

    fn first_segment(&self) -> Option<u32> {
        self.files.iter().map(|&(.., first)| first).min()
    }

    /// What a reader would find after a reboot, if the files were committed now.
    pub fn unverified(&self) -> Commit {
        self.commit(None)
    }

    /// Writes the record. If that fails only the empty files are committed, having nothing to lose.
    pub async fn record(mut self, owner: Owner) -> Commit {
        let output = self.spool.tier();
        let (directory, folder) = (&output.directory, output.directory.folder.as_ref());
        let boot_id = directory.volume.disk().boot_id();
        let mut record = CommitRecord {
            owner: Some(owner),
            files: Vec::new(),
            boot_id: boot_id.map_or(Vec::new(), |id| id.to_le_bytes().into()),
            mount_id: directory.volume.claim.mount_id,
            is_synced: output.context.config.fsync,
            stored: self.stored().to_bytes(),
            empty: self.empty.to_bytes(),
            pages: self.pages.clone(),
            first_segment: self.first_segment().unwrap_or(self.end_segment),
            end_segment: self.end_segment,
            size: self.files.iter().map(|&(_, size, _)| size).sum(),
            folder: folder.map_or(String::new(), |folder| folder.key.clone()),
            generation: folder.map_or(0, Folder::generation),
        };
        let outcome = match self.durable_folder() {
            Some(folder) => {
                // Each upload was checked against what had been written.
                record.is_synced = true;
                let outcome = folder
                    .write_record(directory, &directory.new_record_name(), &record)
                    .await;
                output.context.metrics.record_writes.note(outcome.is_ok());
                outcome
            }
            None => self.write_to_disk(record).await,
        };
        if let Err(error) = outcome {
            let path = directory.spelling("");
            tracing::warn!("cannot commit in {}: {error}", path.display());
            directory.volume.note_error(&error);
            self.files.clear();
        }
        let sizes = &output.context.metrics.file_sizes;
        (self.files.iter()).for_each(|&(_, size, _)| sizes.record(size));
        self.commit(Some(self.spool.tier().outages))
    }

    async fn write_to_disk(&self, mut record: CommitRecord) -> io::Result<()> {
        let Output {
            directory, context, ..
        } = self.spool.tier();
        // Only files with batches hold room for a record.
        let (space, for_empty) = (Allocation::empty(directory), record.empty.len() as u64);
        let for_empty =
            (directory.volume.file_system).room_for(CommitRecord::HEAD_BYTES + for_empty);
        let has_empty = !self.empty.is_empty() && space.grow(for_empty, Limit::FileSystem);
        if !has_empty {
            record.empty = FileNames::default().to_bytes();
        }
        let (held, context) = (directory.clone(), context.clone());
        let write = move |io: &Io<'_>| {
            let outcome = held.write_record(io, &record);
            context.metrics.record_writes.note(outcome.is_ok());
            outcome
        };
        if Bug::EarlyCommit.is_planted() {
            (directory.volume.disk()).spawn(directory.tenant, move |io| drop(write(io)));
        } else if has_empty || !self.files.is_empty() {
            directory.run(write).await??;
        }
        Ok(())
    }

    fn stored(&self) -> FileNames {
        self.files.iter().map(|&(name, ..)| name).collect()
    }

    fn commit(&self, whole_at: Option<u64>) -> Commit {
        let (directory, names) = (
            &self.spool.tier().directory,
            [self.stored(), self.empty.clone()],
        );
        Commit::new(directory.clone(), names, self.pages.clone(), whole_at)
    }
}
