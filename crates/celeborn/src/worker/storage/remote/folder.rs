//! A directory's counterpart in the store, and where each of its segments is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use croupier_storage::Extent;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio::time::Instant;

use super::local::{Local, SegmentLocations};
use super::{Registration, Remote, RemoteTier};
use crate::record::{CommitRecord, Owner};
use crate::worker::storage::{Directory, Volume};

pub struct Folder {
    pub key: String,
    pub remote_tier: Arc<RemoteTier>,
    /// `None` for an earlier process's, which takes no more files.
    pub(super) registration: Option<Arc<Registration>>,
    /// What its `owner` object says.
    pub(super) head: CommitRecord,
    pub(super) has_owner: OnceCell<()>,
    /// The store may have some of it.
    pub(super) is_begun: AtomicBool,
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
    pub fn is_partly_away(&self, outages: u64) -> bool {
        // What an earlier process has moved is known only from a listing.
        self.registration.is_none() || self.places.lock().is_partly_away(outages)
    }

    /// Learns from a file that is being read how far apart its neighbours lie.
    pub fn note_spread(&self, extents: u32) {
        self.spread.fetch_max(extents, Relaxed);
    }

    /// Takes in what a listing of it says.
    pub fn note_listed(&self, segments: &BTreeMap<u32, u32>) {
        let places = &mut *self.places.lock();
        places.in_store.extend(segments);
        // A power cut may have brought their files back, but not whole.
        let found = places
            .on_disk
            .iter_mut()
            .filter(|(_, local)| local.fingerprint.is_none());
        for (&segment, local) in found.filter(|(segment, _)| segments.contains_key(segment)) {
            if local.upload.set(()).is_ok() {
                places.gone.insert(segment);
            }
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
        self.places.lock().note_missing(segment)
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

    /// The length and the fingerprint of a closed segment, when its last write has ended.
    pub(super) async fn once_still(&self, segment: u32) -> Option<(u64, Option<u32>)> {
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
