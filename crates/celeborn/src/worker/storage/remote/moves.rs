//! Picks a storage directory's coldest segments, and moves them to the store.

use std::sync::{Arc, Weak};

use croupier_base::metrics::Counted;
use croupier_disk::{Io, Tenant};
use tokio::time::{Instant, sleep};

use super::Folder;
use super::spill::{LOOK_EVERY, OPEN_FOR, PAUSE, Spill};
use crate::worker::storage::Directory;

const MOST_MOVES: u64 = 16;
/// How many of the coldest are picked at each look through all segments.
const PICKED_AT_ONCE: usize = 64;

/// The next segments to move, the coldest last.
#[derive(Default)]
pub struct Coldest {
    candidates: Vec<Candidate>,
    picked_at: Option<Instant>,
}

impl Coldest {
    /// Starts moves that will free about so many bytes.
    pub fn move_out(&mut self, spill: &Spill, mut bytes: u64) {
        self.candidates
            .retain(|_| self.picked_at.is_some_and(|at| at.elapsed() < LOOK_EVERY));
        let mut has_looked = false;
        while bytes > 0 && spill.moves.get() < MOST_MOVES {
            if self.candidates.is_empty() && !std::mem::replace(&mut has_looked, true) {
                (self.candidates, self.picked_at) = (spill.coldest(), Some(Instant::now()));
            }
            let Some(Candidate { rank, directory }) = self.candidates.pop() else {
                break;
            };
            let (_, is_growing, _, segment) = rank;
            if !is_growing || (spill.has_waiters() && spill.moves.get() == 0) {
                let moved = directory
                    .upgrade()
                    .and_then(|one| spill.start_move(one, segment));
                bytes = bytes.saturating_sub(moved.unwrap_or(0));
            }
        }
    }
}

impl Spill {
    /// Those that are in the store already come first, and those that are growing come last.
    fn coldest(&self) -> Vec<Candidate> {
        let directories: Vec<_> = self.directories.lock().values().cloned().collect();
        let mut all = Vec::new();
        for directory in directories.iter().filter_map(Weak::upgrade) {
            let Some(folder) = directory
                .folder
                .as_ref()
                .filter(|_| !directory.expired.is_raised())
            else {
                continue;
            };
            let (places, is_written) = (folder.places.lock(), directory.outputs.get() > 0);
            let staying = places.on_disk.iter().filter(|(_, local)| !local.is_leaving);
            all.extend(staying.map(|(&segment, local)| Candidate {
                rank: (
                    !local.upload.initialized(),
                    is_written && local.is_open && local.last_use.elapsed() < OPEN_FOR,
                    local.last_use,
                    segment,
                ),
                directory: Arc::downgrade(&directory),
            }));
        }
        all.sort_by_key(|one| one.rank);
        all.truncate(PICKED_AT_ONCE);
        all.reverse();
        all
    }

    /// Returns the bytes that will be free for it.
    fn start_move(&self, directory: Arc<Directory>, segment: u32) -> Option<u64> {
        let folder = directory.folder.as_ref()?;
        let mut places = folder.places.lock();
        let local = places
            .on_disk
            .get_mut(&segment)
            .filter(|one| !one.is_leaving)?;
        local.is_leaving = true;
        let (bytes, remote_tier) = (local.occupied, folder.remote_tier.clone());
        drop(places);
        self.moving_bytes.add(bytes);
        let moving = Counted::new(&self.moves);
        directory.volume.background.clone().spawn(async move {
            let Some(folder) = &directory.folder else {
                return;
            };
            let has_moved = move_out(&directory, folder, segment).await;
            remote_tier.spill.moving_bytes.sub(bytes);
            drop(moving);
            remote_tier.spill.is_short.notify_one();
            if !has_moved && !directory.expired.is_raised() {
                sleep(PAUSE).await;
                if let Some(local) = folder.places.lock().on_disk.get_mut(&segment) {
                    (local.is_leaving, local.last_use) = (false, Instant::now());
                }
            }
        });
        Some(bytes)
    }
}

struct Candidate {
    /// Whether it needs an upload, whether it is growing, its last use, and its number.
    rank: (bool, bool, Instant, u32),
    directory: Weak<Directory>,
}

async fn move_out(directory: &Arc<Directory>, folder: &Folder, segment: u32) -> bool {
    if !folder.start_upload(directory, segment).await {
        return false;
    }
    let sizes = {
        let mut places = folder.places.lock();
        places.gone.insert(segment);
        (places.on_disk.get(&segment)).map(|local| (local.len, local.occupied))
    };
    let Some((len, occupied)) = sizes else {
        return true;
    };
    let (held, remote_tier) = (directory.clone(), folder.remote_tier.clone());
    let delete = move |io: &Io<'_>| {
        io.forget(&held.file_key(segment));
        (remote_tier.spill).vacate(io, &held, &Directory::segment_name(segment), occupied)
    };
    let is_deleted = directory
        .volume
        .disk()
        .run(Tenant::UPKEEP, delete)
        .await
        .flatten()
        .is_ok();
    if is_deleted {
        folder.places.lock().on_disk.remove(&segment);
        folder.remote().spilled_bytes.add(len);
    }
    is_deleted
}
