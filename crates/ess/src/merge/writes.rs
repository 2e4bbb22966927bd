//! A partition's work on the disks: its data as it comes, and the other files at finalize.

use std::io;
use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;

use croupier_disk::Io;
use roaring::RoaringBitmap;
use tokio::sync::oneshot;

use super::data_file::DataFile;
use super::partition::{Partition, Phase, State};
use crate::Error;
use crate::blocks::Sums;

impl Partition {
    /// Unless one is under way, which looks for more work before it ends.
    pub(super) fn start_job(self: &Arc<Self>, state: &mut State) {
        if let Some(file) = state.file.take() {
            let partition = self.clone();
            (self.write_behind().disk)
                .spawn(self.files.tenant, move |io| partition.run_job(io, file));
        }
    }

    /// Completes the files of a [closed](Self::close) partition, and returns its maps and size.
    pub(super) async fn finish(self: &Arc<Self>) -> Result<(RoaringBitmap, u64), Error> {
        let (sealed, seal) = oneshot::channel();
        {
            let state = &mut *self.state.lock();
            state.sealed = Some(sealed).filter(|_| state.phase == Phase::Finalizing);
            self.write_held_back(state);
            self.start_job(state);
        }
        seal.await.map_err(|_| too_many_errors())?;
        let mut ledger = take(&mut self.state.lock().ledger);
        if ledger.maps.is_empty() {
            return Ok((ledger.maps, 0));
        }
        let description = ledger.describe();
        self.write_whole(vec![("meta", description.meta)]).await?;
        // The index goes last, since readers take it to mean that the rest is there.
        let last = vec![
            (Sums::SUFFIX, description.sums),
            ("index", description.index),
        ];
        self.write_whole(last).await?;
        Ok((ledger.maps, ledger.end))
    }

    fn run_job(self: Arc<Self>, io: &Io<'_>, mut file: DataFile) {
        let Some(_permit) = self.shared.permit_write() else {
            return;
        };
        let (phase, pieces, seal_at) = {
            let state = &mut *self.state.lock();
            let seal_at = state.sealed.is_some().then_some(state.ledger.end);
            (state.phase, take(&mut state.due), seal_at)
        };
        if matches!(phase, Phase::Discarded | Phase::Failed) {
            // What this leaves goes with the shuffle's other files.
            let _ = self.path(io, "data").and_then(|path| file.remove(io, path));
            self.state.lock().file = Some(file);
            return;
        }
        let outcome = self.persist(|| {
            if !pieces.is_empty() {
                file.write(io, self.path(io, "data")?, &pieces)?;
            }
            seal_at.map_or(Ok(()), |len| file.seal(io, self.path(io, "data")?, len))
        });
        if outcome.is_ok() {
            let lens = pieces.iter().map(|piece| piece.bytes.len() as u64);
            self.shared.counts.written_bytes.mark(lens.sum());
        }
        drop(pieces);

        let state = &mut *self.state.lock();
        state.file = Some(file);
        if outcome.is_err() && state.phase != Phase::Discarded {
            self.give_up(state, Phase::Failed);
        }
        if let Some(sealed) = state.sealed.take_if(|_| seal_at.is_some()) {
            let _ = sealed.send(());
        }
        let is_given_up = matches!(state.phase, Phase::Discarded | Phase::Failed);
        if is_given_up || !state.due.is_empty() || state.sealed.is_some() {
            self.start_job(state);
        }
    }

    /// Files that lie on one disk.
    async fn write_whole(
        self: &Arc<Self>,
        files: Vec<(&'static str, Vec<u8>)>,
    ) -> Result<(), Error> {
        let disk = self.names.place(&self.files.dirs, files[0].0)?.disk();
        let partition = self.clone();
        let written = disk.run(self.files.tenant, move |io| {
            let _permit = (partition.shared.permit_write()).ok_or(io::ErrorKind::Interrupted)?;
            files.iter().try_for_each(|(suffix, bytes)| {
                partition.persist(|| io.create(partition.path(io, suffix)?)?.write(io, 0, bytes))
            })
        });
        Ok(written.await??)
    }

    /// Tries again while the partition has errors left, since the bytes are still in memory.
    fn persist(&self, mut write: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        loop {
            let Err(error) = write() else { return Ok(()) };
            let errors = &mut self.state.lock().write_errors;
            *errors += 1;
            if *errors > self.shared.write_errors {
                self.shared.warn_of(&self.names.name("data"), &error);
                return Err(error);
            }
        }
    }

    fn path(&self, io: &Io<'_>, suffix: &str) -> io::Result<PathBuf> {
        let place = self.names.place(&self.files.dirs, suffix);
        (place.map_err(io::Error::other)?).path(io, &self.names.name(suffix))
    }
}

/// Spark's pushers know this text, and then stop pushing to the partition.
pub(super) fn too_many_errors() -> Error {
    Error::Io(io::Error::other(
        "IOExceptions exceeded the threshold while merging the partition",
    ))
}
