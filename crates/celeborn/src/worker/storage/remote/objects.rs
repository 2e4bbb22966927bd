//! Writes a folder's objects to the store, and deletes them.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use croupier_base::planted::Bug;
use croupier_disk::Io;
use croupier_storage::remote::RetryPolicy;
use croupier_storage::remote::object::{self, Sealing};
use futures_util::future::join_all;

use super::Folder;
use crate::folders::{self, OWNER};
use crate::record::CommitRecord;
use crate::worker::storage::{Directory, Volume};

/// What is left then is the master's to delete, or the next start's.
const DELETE_FOR: Duration = Duration::from_secs(600);

impl Folder {
    /// With durable commits, tells the store whose shuffle this is before any slot is granted. A
    /// later process then never takes an earlier run's files for this run's.
    pub async fn announce(&self, retries: RetryPolicy<'_>) -> io::Result<()> {
        if self.remote().is_durable && !self.has_owner.initialized() {
            self.write_owner(retries, true).await?;
        }
        Ok(())
    }

    /// Puts these segments into the store, and returns the last that could not be.
    pub async fn upload_all(
        &self,
        directory: &Arc<Directory>,
        segments: std::ops::Range<u32>,
    ) -> Option<u32> {
        let local: Vec<u32> = self
            .places
            .lock()
            .on_disk
            .range(segments)
            .map(|(&n, _)| n)
            .collect();
        let outcomes = join_all(
            local
                .iter()
                .map(|&segment| self.start_upload(directory, segment)),
        )
        .await;
        let failed = local
            .into_iter()
            .zip(outcomes)
            .filter(|(_, is_stored)| !is_stored);
        failed.map(|(segment, _)| segment).max()
    }

    /// Closes the segment and uploads it, once for all who ask. It goes on if the future is dropped,
    /// and holds the directory, so that no object appears behind the folder's deletion.
    pub(super) fn start_upload(
        &self,
        directory: &Arc<Directory>,
        segment: u32,
    ) -> impl Future<Output = bool> + use<> {
        let upload = self.places.lock().on_disk.get_mut(&segment).map(|local| {
            local.is_open = false;
            local.upload.clone()
        });
        let held = directory.clone();
        let task = directory.volume.background.spawn(async move {
            let (Some(folder), Some(upload)) = (&held.folder, upload) else {
                return true;
            };
            let outcome = upload
                .get_or_try_init(|| folder.upload(&held, segment))
                .await;
            if let Err(error) = &outcome
                && !held.expired.is_raised()
            {
                let path = held.spelling(&Directory::segment_name(segment));
                tracing::warn!("cannot move {} to the store: {error}", path.display());
            }
            outcome.is_ok()
        });
        async { task.await.unwrap_or(false) }
    }

    /// Writes a record whose segments are in the store.
    pub async fn write_record(
        &self,
        directory: &Directory,
        name: &str,
        record: &CommitRecord,
    ) -> io::Result<()> {
        let (key, is_wanted) = (format!("{}/{name}", self.key), || {
            !directory.expired.is_raised()
        });
        let (store, retries) = (&self.remote().store, RetryPolicy::While(&is_wanted));
        if Bug::EarlyUpload.is_planted() {
            let (store, content) = (store.clone(), record.to_bytes().into());
            let upload =
                async move { store.put(&key, content, RetryPolicy::For(DELETE_FOR)).await };
            directory.volume.background.spawn(upload);
            return Ok(());
        }
        store.put(&key, record.to_bytes().into(), retries).await?;
        self.confirm_name(retries).await
    }

    /// Goes on in the background.
    pub fn delete(&self, volume: &Volume) {
        if !self.is_begun.load(Relaxed) {
            return;
        }
        let (store, key) = (self.remote().store.clone(), self.key.clone());
        volume.background.spawn(async move {
            let retries = RetryPolicy::For(DELETE_FOR);
            let clear = async {
                folders::clear(&store, &key, store.list(&key, retries).await?, retries).await
            };
            if let Err(error) = clear.await {
                tracing::warn!("{error}");
            }
        });
    }

    pub(super) fn key_of(&self, segment: u32) -> String {
        format!("{}/{}", self.key, Directory::segment_name(segment))
    }

    async fn confirm_name(&self, retries: RetryPolicy<'_>) -> io::Result<()> {
        match &self.registration {
            Some(registration) => registration.confirm(self.remote(), retries).await,
            None => Ok(()),
        }
    }

    async fn write_owner(&self, retries: RetryPolicy<'_>, confirms_name: bool) -> io::Result<()> {
        let write = async || {
            self.is_begun.store(true, Relaxed);
            let (key, head) = (format!("{}/{OWNER}", self.key), self.head.to_bytes());
            self.remote().store.put(&key, head.into(), retries).await?;
            match confirms_name {
                true => self.confirm_name(retries).await,
                false => Ok(()),
            }
        };
        self.has_owner.get_or_try_init(write).await.copied()
    }

    async fn upload(&self, directory: &Arc<Directory>, segment: u32) -> io::Result<()> {
        let (key, is_wanted) = (self.key_of(segment), || !directory.expired.is_raised());
        let retries = RetryPolicy::While(&is_wanted);
        self.write_owner(retries, false).await?;
        let read = async {
            let (len, written) = self.once_still(segment).await.ok_or(ErrorKind::NotFound)?;
            let lease = self
                .remote_tier
                .spill
                .memory_for(object::object_len(len))
                .await;
            let state = (Sealing::new(&key, len), directory.clone(), segment, lease);
            let step =
                |(sealing, directory, segment, _): &mut (Sealing, Arc<Directory>, u32, _),
                 io: &Io<'_>| {
                    sealing.step(
                        io,
                        &io.open(directory.path(io, &Directory::segment_name(*segment))?)?,
                    )
                };
            let (sealing, .., lease) = directory.run_in_steps(state, step).await?;
            let (content, read) = sealing.finish();
            match written.is_none_or(|written| written == read) {
                true => Ok((len, content, lease)),
                false => Err(io::Error::new(
                    ErrorKind::InvalidData,
                    "its disk has changed it",
                )),
            }
        };
        let (len, content, _lease) = tokio::select! {
            read = read => read?,
            () = directory.expired.raised() => return Err(ErrorKind::Interrupted.into()),
        };
        self.remote().store.put(&key, content, retries).await?;
        self.places.lock().in_store.insert(segment, len as u32);
        Ok(())
    }
}
