//! A partition's work on the disks. Its first block has its files made, its data is written as it
//! comes, and finalize completes each file.
//!
//! Making a file costs more than a small write to it, so finalize is spared that.

use std::io;
use std::mem::{replace, take};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use croupier_disk::{Disk, Io, OpenFile};
use roaring::RoaringBitmap;

use super::file::{Kind, MergedFile};
use super::ledger::Ledger;
use super::partition::{Partition, Phase, State};
use crate::Error;

/// Half of the time that Spark's driver waits for finalize by default, so that a hung disk costs
/// only its own partitions.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

impl Partition {
    /// Has the disks make the files that nobody has asked for yet. The error is a disk that has
    /// too many to make already.
    pub(super) fn create_files(self: &Arc<Self>) -> Result<(), &Disk> {
        let bit = |kind: Kind| 1 << kind as u8;
        for first in Kind::ALL {
            if self.requested_files.load(Relaxed) & bit(first) != 0 {
                continue;
            }
            let disk = self.disk_of(first);
            let places = &self.shared.creations[disk.number()];
            let place = places.try_reserve(1).ok_or(disk)?;
            let neighbours = (Kind::ALL.into_iter()).filter(|&kind| self.disk_of(kind) == disk);
            let wanted: u8 = neighbours.map(bit).sum();
            let ours = wanted & !self.requested_files.fetch_or(wanted, Relaxed);
            let partition = Arc::downgrade(self);
            disk.spawn(self.files.tenant, move |io| {
                let (Some(partition), _place) = (partition.upgrade(), place) else {
                    return;
                };
                let kinds = Kind::ALL.into_iter().filter(|&kind| ours & bit(kind) != 0);
                kinds.for_each(|kind| partition.create(io, kind));
            });
        }
        Ok(())
    }

    /// Has what is due written, unless a job is under way, which looks for more before it ends.
    pub(super) fn start_job(self: &Arc<Self>, state: &mut State) {
        if !replace(&mut state.has_job, true) {
            let partition = self.clone();
            (self.write_behind().disk).spawn(self.files.tenant, move |io| partition.run_job(io));
        }
    }

    /// Completes one file of a [closed](Self::close) partition, on that file's disk.
    pub(super) fn complete(&self, io: &Io<'_>, kind: Kind) {
        let is_complete = self.change_file(io, kind, |file| {
            let describe = match kind {
                _ if self.state.lock().ledger.maps.is_empty() => return Ok(()),
                Kind::Data => return self.complete_data(io, file),
                Kind::Meta => Ledger::meta_file,
                Kind::Index => Ledger::index_file,
                Kind::Sums => Ledger::sums_file,
            };
            let content = describe(&mut self.state.lock().ledger);
            self.persist(|| file.write_whole(io, self.path(io, kind)?, &content))
        });
        self.state.lock().complete_files += usize::from(is_complete);
    }

    /// Its maps and its size, if all its files are complete.
    pub(super) fn take_outcome(&self) -> Option<(RoaringBitmap, u64)> {
        let state = &mut *self.state.lock();
        let is_complete = !state.is_given_up() && state.complete_files == Kind::ALL.len();
        let ledger = is_complete.then(|| take(&mut state.ledger))?;
        Some((ledger.maps, ledger.end))
    }

    fn create(self: &Arc<Self>, io: &Io<'_>, kind: Kind) {
        if kind != Kind::Data {
            self.change_file(io, kind, |file| {
                self.try_to_create(io, kind, file);
                Ok(())
            });
        } else if !replace(&mut self.state.lock().has_job, true) {
            // As its one job, so that a file that hangs takes no second thread.
            self.run_job(io);
        }
    }

    /// The first write tries again, and only its errors count.
    fn try_to_create(&self, io: &Io<'_>, kind: Kind, file: &mut MergedFile) {
        let _ = (self.path(io, kind)).and_then(|path| file.create_ahead(io, path));
    }

    fn run_job(self: &Arc<Self>, io: &Io<'_>) {
        let goes_on = self.change_file(io, Kind::Data, |file| {
            if self.state.lock().due.is_empty() {
                self.try_to_create(io, Kind::Data, file);
                return Ok(());
            }
            let open = self.persist(|| file.open_cached(io, || self.path(io, Kind::Data)))?;
            self.write_due(io, file, &open)
        });
        let state = &mut *self.state.lock();
        state.has_job = false;
        if goes_on && (state.is_given_up() || !state.due.is_empty()) {
            self.start_job(state);
        }
    }

    fn complete_data(&self, io: &Io<'_>, file: &mut MergedFile) -> io::Result<()> {
        let open = self.persist(|| file.open_afresh(io, self.path(io, Kind::Data)?))?;
        let len = {
            let state = &mut *self.state.lock();
            self.make_due(state);
            // Here, since for a wide shuffle it would hold up a network thread.
            state.ledger.maps.optimize();
            state.ledger.end
        };
        self.write_due(io, file, &open)?;
        self.persist(|| file.cut(io, &open, len))
    }

    fn write_due(&self, io: &Io<'_>, file: &mut MergedFile, open: &OpenFile) -> io::Result<()> {
        let pieces = take(&mut self.state.lock().due);
        self.persist(|| file.write(io, open, &pieces))?;
        let lens = pieces.iter().map(|piece| piece.bytes.len() as u64);
        self.shared.counts.written_bytes.mark(lens.sum());
        Ok(())
    }

    /// Lets one job at a time at a file, and says whether the partition goes on. An error ends it.
    fn change_file(
        &self,
        io: &Io<'_>,
        kind: Kind,
        change: impl FnOnce(&mut MergedFile) -> io::Result<()>,
    ) -> bool {
        let Some(_permit) = self.shared.permit_write() else {
            return false;
        };
        // Only finalize meets another job here, and by then it has left the partition out.
        let Some(mut file) = self.on_disk[kind as usize].try_lock_for(PATIENCE) else {
            return false;
        };
        let was_given_up = self.state.lock().is_given_up();
        let has_failed = !was_given_up && change(&mut file).is_err();
        let mut state = self.state.lock();
        if !state.is_given_up() {
            if !has_failed {
                return true;
            }
            self.give_up(&mut state, Phase::Failed);
        }
        drop(state);
        // The shuffle's other files go with a sweep, which may have passed this one's place.
        let _ = file.remove(io, || self.path(io, kind));
        false
    }

    /// Tries again while the partition has errors left, since the bytes are still in memory.
    fn persist<T>(&self, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            let error = match write() {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let errors = &mut self.state.lock().write_errors;
            *errors += 1;
            if *errors > self.shared.write_errors {
                self.shared.warn_of(&self.names.name("data"), &error);
                return Err(error);
            }
        }
    }

    fn path(&self, io: &Io<'_>, kind: Kind) -> io::Result<PathBuf> {
        let place = self.names.place(&self.files.dirs, kind.suffix());
        (place.map_err(io::Error::other)?).path(io, &self.names.name(kind.suffix()))
    }
}

/// Spark's pushers know this text, and then stop pushing to the partition.
pub(super) fn too_many_errors() -> Error {
    Error::Io(io::Error::other(
        "IOExceptions exceeded the threshold while merging the partition",
    ))
}
