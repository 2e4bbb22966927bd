//! A directory's counterpart in the store: what goes there, and when it is deleted.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use croupier_base::planted::Bug;
use croupier_disk::Io;
use croupier_storage::Extent;
use croupier_storage::remote::RetryPolicy;
use croupier_storage::remote::object::{self, Sealing};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio::time::Instant;

use super::local::{Local, SegmentLocations};
use super::{Registration, Remote, RemoteTier};
use crate::folders::{self, OWNER};
use crate::record::{CommitRecord, Owner};
use crate::worker::storage::{Directory, Volume};

/// What is left then is the master's to delete, or the next start's.
const DELETE_FOR: Duration = Duration::from_secs(600);

pub struct Folder {
    pub key: String,
    pub remote_tier: Arc<RemoteTier>,
    /// `None` for an earlier process's, which takes no more files.
    registration: Option<Arc<Registration>>,
    /// What its `owner` object says.
    head: CommitRecord,
    has_owner: OnceCell<()>,
    /// The store may have some of it.
    is_begun: AtomicBool,
    pub(super) is_partly_away: AtomicBool,
    pub(super) places: Mutex<SegmentLocations>,
    appended: Notify,
    /// The most extents that a file of it has had that was read.
    pub(super) spread: AtomicU32,
}

impl Folder {
    /// One for a new directory, if its volume has a store.
    pub fn new(volume: &Volume, owner: &Owner, generation: u64) -> Option<Self> {
        let registration = volume.remote_tier.as_ref()?.remote.registration()?;
        let name = Directory::name_for(owner, generation, Some(fastrand::u64(..)));
        let key = format!("{}/{name}", registration.key);
        Some(Self {
            registration: Some(registration),
            is_begun: false.into(),
            is_partly_away: false.into(),
            ..Self::found(volume, key, owner, generation)?
        })
    }

    /// An earlier process's.
    pub fn found(volume: &Volume, key: String, owner: &Owner, generation: u64) -> Option<Self> {
        Some(Self {
            key,
            remote_tier: volume.remote_tier.clone()?,
            registration: None,
            head: CommitRecord {
                owner: Some(owner.clone()),
                generation,
                ..CommitRecord::default()
            },
            has_owner: OnceCell::new(),
            is_begun: true.into(),
            is_partly_away: true.into(),
            places: Mutex::default(),
            appended: Notify::new(),
            spread: 0.into(),
        })
    }

    pub fn remote(&self) -> &Remote {
        &self.remote_tier.remote
    }

    pub fn generation(&self) -> u64 {
        self.head.generation
    }

    /// The lengths of its segments in the store.
    pub fn stored_bytes(&self) -> u64 {
        let places = self.places.lock();
        places.in_store.values().map(|&len| u64::from(len)).sum()
    }

    /// Whether some of its readers may have to wait for the store.
    pub fn is_partly_away(&self) -> bool {
        self.is_partly_away.load(Relaxed)
    }

    /// Learns from a file that is being read how far apart its neighbours lie.
    pub fn note_spread(&self, extents: u32) {
        self.spread.fetch_max(extents, Relaxed);
    }

    /// Takes in what a listing of it says.
    pub fn note_listed(&self, segments: &BTreeMap<u32, u32>) {
        let mut places = self.places.lock();
        places.in_store.extend(segments);
        // A power cut may have brought their files back, but not whole.
        let found = places
            .on_disk
            .iter_mut()
            .filter(|(_, local)| local.fingerprint.is_none());
        for (_, local) in found.filter(|(segment, _)| segments.contains_key(segment)) {
            local.is_gone |= local.upload.set(()).is_ok();
        }
    }

    /// Takes in a segment that was found on the disk at the start.
    pub fn note_found(&self, segment: u32, len: u64, occupied: u64) {
        (self.places.lock().on_disk).insert(
            segment,
            Local::closed(len, occupied, 0, &self.remote_tier.spill.passing),
        );
    }

    /// Whether readers are to use the segment's own file. It then counts as used.
    pub fn is_on_disk(&self, segment: u32, outages: u64, now: Instant) -> bool {
        let mut places = self.places.lock();
        (places
            .readable(segment, outages)
            .map(|local| local.last_use = now))
        .is_some()
    }

    /// Those of the extents that readers are to find through the cache.
    pub fn absent(&self, extents: impl Iterator<Item = Extent>, outages: u64) -> Vec<Extent> {
        let mut places = self.places.lock();
        (extents.filter(|extent| places.readable(extent.segment, outages).is_none())).collect()
    }

    /// Says whether the store makes up for a segment whose file is missing or short.
    pub fn note_missing(&self, segment: u32) -> bool {
        let mut places = self.places.lock();
        places.on_disk.get_mut(&segment).is_none_or(|local| {
            local.is_gone |= local.upload.initialized();
            local.is_gone
        })
    }

    /// Says whether the segment is open, and may grow to `len`. If not it is closed.
    pub fn begin_append(&self, directory: &Arc<Directory>, segment: u32, len: u64) -> bool {
        let fits = len <= self.remote_tier.spill.segment_bytes(&directory.volume);
        let mut places = self.places.lock();
        let Some(local) = places.on_disk.get_mut(&segment).filter(|one| one.is_open) else {
            return false;
        };
        (local.is_open, local.is_being_written) = (fits, fits);
        drop(places);
        if !fits && self.remote().is_durable {
            // The commit asks again, and learns of a failure then.
            drop(self.start_upload(directory, segment));
        }
        fits
    }

    /// `written` are the bytes that were added, and the fingerprint of all so far. A new segment
    /// takes `overhead` beside them.
    pub fn end_append(
        &self,
        segment: u32,
        written: Option<(u64, u32)>,
        (overhead, outages): (u64, u64),
    ) {
        let on_disk = &mut self.places.lock().on_disk;
        if let Some((bytes, fingerprint)) = written {
            let local = on_disk.entry(segment).or_insert_with(|| Local {
                is_open: true,
                ..Local::closed(0, overhead, outages, &self.remote_tier.spill.passing)
            });
            (local.len, local.occupied) = (local.len + bytes, local.occupied + bytes);
            (local.fingerprint, local.last_use) = (Some(fingerprint), Instant::now());
        }
        if let Some(local) = on_disk.get_mut(&segment) {
            local.is_being_written = false;
            local.is_open &= written.is_some();
        }
        self.appended.notify_waiters();
    }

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

    /// The length and the fingerprint of a closed segment, when its last write has ended.
    async fn once_still(&self, segment: u32) -> Option<(u64, Option<u32>)> {
        loop {
            let appended = self.appended.notified();
            let state = |local: &Local| (local.is_being_written, local.len, local.fingerprint);
            let found = self.places.lock().on_disk.get(&segment).map(state);
            match found? {
                (true, ..) => appended.await,
                (false, len, fingerprint) => return Some((len, fingerprint)),
            }
        }
    }
}
