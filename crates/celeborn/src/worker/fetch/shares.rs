//! The readers' memory by application and disk, so that a crowd or a slow disk holds up no other.

use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::{Account, ArrivalQueue, Lease, Pool, ShareTable};
use croupier_net::Link;

use crate::worker::memory::Memory;
use crate::worker::storage::Directory;

/// How far one application's connections together read ahead of their sockets on one disk.
const READ_AHEAD_BYTES: usize = 48 << 20;
/// How much one application gathers on one disk at once. More would only finish later.
const GATHERING_BYTES: usize = 6 << 20;
/// A connection that has waited this long for a frame is taken to be behind peers that do not read.
const PATIENCE: Duration = Duration::from_secs(1);

/// One application's. They last for as long as it has a connection.
pub struct ReaderShares {
    opens: Arc<Pool>,
    fetches: Arc<Pool>,
    credit_streams: Arc<Pool>,
    replies: Arc<Pool>,
    disks: ShareTable<Source, DiskShares>,
}

/// What a chunk may have to wait for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Memory,
    /// By its number.
    Disk(usize),
    /// Through that disk.
    Store(usize),
}

struct DiskShares {
    source: Source,
    ranges: Arc<Pool>,
    frames: Arc<Pool>,
    spare_frames: Arc<Pool>,
    gathering: ArrivalQueue,
}

/// A connection's accounts in the shares of the first application that it names.
pub struct Accounts {
    pub opens: Account,
    pub fetches: Account,
    pub credit_streams: Account,
    shares: Arc<ReaderShares>,
    outlets: Vec<ConnectionResources>,
}

/// What a chunk's reply depends on in its connection.
#[derive(Clone)]
pub struct ConnectionResources {
    /// For chunks that can go out with little memory.
    pub ranges: Account,
    /// For chunks that need memory for all their bytes.
    frames: Account,
    /// Pays for one of those at a time, beyond the limit for reading ahead.
    spare_frame: Account,
    pub cipher_batch: Option<usize>,
    disk: Arc<DiskShares>,
}

impl ReaderShares {
    pub fn new(memory: &Memory) -> Arc<Self> {
        Arc::new(Self {
            opens: memory.requests.share_for_crowd(usize::MAX),
            fetches: memory.requests.share_for_crowd(usize::MAX),
            credit_streams: memory.requests.share(0, usize::MAX),
            replies: memory.replies.share(0, usize::MAX),
            disks: ShareTable::default(),
        })
    }

    fn of_disk(&self, source: Source) -> Arc<DiskShares> {
        self.disks.get(&source, || {
            Arc::new(DiskShares {
                source,
                ranges: self.replies.share_for_crowd(READ_AHEAD_BYTES),
                frames: self.replies.share(0, READ_AHEAD_BYTES),
                spare_frames: self.replies.share(0, usize::MAX),
                gathering: ArrivalQueue::new(&Pool::new(GATHERING_BYTES)),
            })
        })
    }
}

impl Accounts {
    pub fn new(shares: Arc<ReaderShares>, link: &Link) -> Self {
        Self {
            opens: link.account(&shares.opens),
            fetches: link.account(&shares.fetches),
            credit_streams: shares.credit_streams.account(),
            shares,
            outlets: Vec::new(),
        }
    }

    pub fn resources(
        &mut self,
        link: &Link,
        directory: &Directory,
        is_in_memory: bool,
    ) -> ConnectionResources {
        let source = match directory.volume.disk().number() {
            _ if is_in_memory => Source::Memory,
            disk if directory.needs_store() => Source::Store(disk),
            disk => Source::Disk(disk),
        };
        if let Some(known) = self.outlets.iter().find(|one| one.disk.source == source) {
            return known.clone();
        }
        let disk = self.shares.of_disk(source);
        let resources = ConnectionResources {
            ranges: link.account(&disk.ranges),
            // A share of its own, so that a peer that does not read leaves room for others.
            frames: link.account(&disk.frames.share(0, READ_AHEAD_BYTES / 3)),
            spare_frame: link.account(&disk.spare_frames.share(0, 0)),
            cipher_batch: link.cipher_batch_bytes(),
            disk,
        };
        self.outlets.push(resources.clone());
        resources
    }
}

impl ConnectionResources {
    /// Memory for a whole frame.
    pub async fn reserve_frame(&self, bytes: usize) -> Lease {
        let spare = async {
            tokio::time::sleep(PATIENCE).await;
            self.spare_frame.reserve(bytes).await
        };
        tokio::select! {
            biased;
            lease = self.frames.reserve(bytes) => lease,
            lease = spare => lease,
        }
    }

    /// A turn to gather a frame from the disk, and its memory. It queues for the disk without
    /// memory if it can, and never keeps a turn while it waits for a peer to read.
    pub async fn begin_gathering(&self, bytes: usize) -> (Lease, Lease) {
        let queue = &self.disk.gathering;
        // A frame that is larger than all turns has the disk alone.
        let turn_bytes = bytes.min(queue.account().pool().largest_lease());
        let turn = queue.reserve(turn_bytes).await;
        if let Some(lease) = self.frames.try_reserve(bytes) {
            return (turn, lease);
        }
        drop(turn);
        let lease = Box::pin(self.reserve_frame(bytes)).await;
        (queue.reserve(turn_bytes).await, lease)
    }
}
