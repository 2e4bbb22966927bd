//! A directory as the tier of a spool: its segment files, and the room that is promised for them.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use croupier_base::host::HashMap;
use croupier_base::metrics::Counter;
use croupier_disk::{Io, OpenFile};
use croupier_storage::remote::object::Fingerprint;
use croupier_storage::{Hold, SEGMENT_BYTES, Spool, SpoolOptions, Tier};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::remote::Purpose;
use super::{Allocation, Directory, Limit, Room};
use crate::worker::context::Context;
use crate::worker::metrics::Counted;

/// All threads share a file system's count of promises, so far from its limits they take more at once.
const AHEAD_BYTES: u64 = 256 << 10;
const ROOMY_BYTES: u64 = 4 << 30;

/// It lasts for as long as the directory has open slots.
pub struct Output {
    pub directory: Arc<Directory>,
    pub(super) context: Arc<Context>,
    /// Of its volume, before the first write.
    pub outages: u64,
    pub(super) space: Allocation,
    /// The part of `space` that no batch has claimed yet.
    promised_ahead: AtomicU64,
    has_room_for_segment: AtomicBool,
    inodes: Mutex<HashMap<u32, u64>>,
    /// Of the newest segment, if that can move to a store.
    fingerprint: Mutex<Fingerprint>,
    _counted: Counted,
}

impl Output {
    /// The one that the directory's open slots share.
    pub fn spool(context: &Arc<Context>, directory: &Arc<Directory>) -> Arc<Spool<Self>> {
        directory.spools.get(&(), || {
            let output = Self {
                directory: directory.clone(),
                context: context.clone(),
                outages: directory.volume.outages(),
                space: Allocation::empty(directory),
                promised_ahead: 0.into(),
                has_room_for_segment: false.into(),
                inodes: Mutex::default(),
                fingerprint: Mutex::default(),
                _counted: Counted::new(&directory.outputs),
            };
            let options = SpoolOptions {
                destination: directory.volume.write_behind.clone(),
                pages: context.memory.pages.clone(),
                notes: context.memory.slots.clone(),
                tenant: directory.tenant,
                extent_bytes: context.config.flush_size,
                background: context.background.clone(),
            };
            Spool::new(output, options)
        })
    }

    /// Says whether there is room for that much more within the configured limits. With a store
    /// there will be.
    pub(super) fn promise(&self, mut room: Room) -> bool {
        if self.directory.folder.is_some() {
            return true;
        }
        let take = |ahead: u64| ahead.checked_sub(room.bytes).filter(|_| room.inodes == 0);
        if (self.promised_ahead.fetch_update(Relaxed, Relaxed, take)).is_ok() {
            return true;
        }
        let is_roomy = self.directory.volume.usable_bytes() > ROOMY_BYTES + room.bytes;
        let ahead = if is_roomy && room.inodes == 0 {
            AHEAD_BYTES
        } else {
            0
        };
        room.bytes += ahead;
        let is_first = !self.has_room_for_segment.load(Relaxed);
        if is_first {
            room = room + self.room_for_segment();
        }
        let is_granted = self.space.grow(room, Limit::Configured);
        if is_granted {
            self.promised_ahead.fetch_add(ahead, Relaxed);
            self.has_room_for_segment.store(true, Relaxed);
        }
        is_granted
    }

    /// As [`promise`](Self::promise), and past those limits, for a batch that cannot go elsewhere.
    pub(super) fn insist(&self, room: Room) -> bool {
        self.promise(room)
            || self
                .space
                .grow(room + self.room_for_segment(), Limit::FileSystem)
    }

    /// Those that count its open slots.
    pub(super) fn gauges(&self) -> [&Counter; 2] {
        let of_worker = &self.context.metrics.open_slots;
        [of_worker, &self.directory.volume.open_slots]
    }

    /// Beside its bytes.
    fn room_for_segment(&self) -> Room {
        self.directory.volume.file_system.room_for(1)
    }

    /// A segment is open only during a write, so that descriptors do not limit the shuffles.
    fn reopen(&self, io: &Io<'_>, segment: u32) -> io::Result<OpenFile> {
        let inode = self.inodes.lock().get(&segment).copied();
        let path = self.directory.path(io, &Directory::segment_name(segment))?;
        io.reopen(path, inode.ok_or(io::ErrorKind::NotFound)?)
    }

    fn write(
        &self,
        io: &Io<'_>,
        segment: u32,
        len: u64,
        slices: &mut [IoSlice<'_>],
    ) -> io::Result<()> {
        if len > 0 {
            let file = self.reopen(io, segment)?;
            if file.identity().size != len {
                return Err(io::Error::other("the file was changed by somebody else"));
            }
            return file.write_all_of(io, len, slices);
        }
        let file = (self.directory).create_file(io, &Directory::segment_name(segment))?;
        file.write_all_of(io, 0, slices).inspect_err(|_| {
            let _ = io.remove(file.path());
        })?;
        self.inodes.lock().insert(segment, file.identity().inode);
        self.directory.occupy(self.room_for_segment());
        Ok(())
    }

    /// That of a segment which had `len` bytes before these.
    fn fingerprint_after(&self, len: u64, slices: &[IoSlice<'_>]) -> u32 {
        let mut fingerprint = self.fingerprint.lock();
        if len == 0 {
            *fingerprint = Fingerprint::default();
        }
        slices.iter().for_each(|slice| fingerprint.add(slice));
        fingerprint.value()
    }

    fn complain(&self, segment: u32, error: &io::Error) {
        let path = self.directory.spelling(&Directory::segment_name(segment));
        tracing::warn!("cannot write {}: {error}", path.display());
        self.directory.volume.note_error(error);
    }
}

impl Tier for Output {
    fn try_room(&self, bytes: u64) -> Option<Hold> {
        let Some(folder) = &self.directory.folder else {
            return Some(None);
        };
        let room = (folder.remote_tier.spill).try_room(&self.directory, bytes, Purpose::Write)?;
        Some(Some(Box::new(room)))
    }

    /// Where none can be had, the write itself finds out whether it fits.
    async fn room(&self, bytes: u64) -> Hold {
        let spill = &self.directory.folder.as_ref()?.remote_tier.spill;
        Some(Box::new(
            spill.room(&self.directory, bytes, Purpose::Write).await?,
        ))
    }

    fn new_segment(&self) -> u32 {
        self.directory.next_segment.fetch_add(1, Relaxed)
    }

    fn extends(&self, segment: u32, len: u64, more: u64) -> bool {
        match &self.directory.folder {
            Some(folder) => folder.begin_append(&self.directory, segment, len + more),
            None => len < SEGMENT_BYTES,
        }
    }

    fn append(
        &self,
        io: &Io<'_>,
        segment: u32,
        len: u64,
        slices: &[IoSlice<'_>],
    ) -> io::Result<()> {
        let bytes = slices.iter().map(|slice| slice.len() as u64).sum();
        let began = Instant::now();
        let outcome = self.write(io, segment, len, &mut slices.to_vec());
        match &outcome {
            Ok(()) => {
                self.space.note_written(Room::of_bytes(bytes));
                self.context.metrics.flushes.add(1);
                self.context.metrics.flushed_bytes.add(bytes);
            }
            Err(error) => self.complain(segment, error),
        }
        if let Some(folder) = &self.directory.folder {
            let written = outcome
                .is_ok()
                .then(|| (bytes, self.fingerprint_after(len, slices)));
            let of_new = (
                self.room_for_segment().bytes,
                self.directory.volume.outages(),
            );
            folder.end_append(segment, written, of_new);
        }
        let took = began.elapsed();
        self.context.metrics.flush_time.record(took);
        self.directory.volume.flush_time.record(took);
        outcome
    }

    fn confirm(&self, io: &Io<'_>, segment: u32, len: u64, sync: bool) -> io::Result<()> {
        let confirmed = self.reopen(io, segment).and_then(|file| {
            if file.identity().size < len {
                return Err(io::Error::other("the file was cut short"));
            }
            if sync { file.sync(io) } else { Ok(()) }
        });
        match (confirmed, &self.directory.folder) {
            // A file that could come back after a power cut must have been synced.
            (Err(error), Some(folder))
                if error.kind() == io::ErrorKind::NotFound && folder.note_missing(segment) =>
            {
                Ok(())
            }
            (confirmed, _) => confirmed.inspect_err(|error| self.complain(segment, error)),
        }
    }
}
