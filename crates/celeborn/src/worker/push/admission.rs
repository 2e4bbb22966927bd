//! The memory that one push takes from the shares of its replica and its disks.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::{ArrivalQueue, Lease};
use tokio::time::{Instant, timeout};

use crate::worker::storage::{Replica, Writer};

/// The memory of a push that waits for its replica, beside its frame.
pub const WAITING_BYTES: usize = 1024;
/// For how long a push that waits for one destination keeps what it has from others. It grows with
/// the time waited, so that a push for several busy disks gets all of them in the end.
const SHORTEST_HOLD: Duration = Duration::from_millis(20);
const LONGEST_HOLD: Duration = Duration::from_secs(15);
/// How often a waiting push looks whether it is still welcome.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A push holds on only to destinations before the one that it waits for, so no waits form a circle.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Destination {
    Replica,
    Disk(usize),
    Nowhere,
}

struct Need {
    destination: Destination,
    share: Arc<ArrivalQueue>,
    bytes: usize,
    lease: Option<Lease>,
}

/// What the push at hand needs, in the order of its destinations, and what it has been granted.
#[derive(Default)]
pub struct Admission(Vec<Need>);

impl Admission {
    /// Starts over, for a push with these batches and their lengths.
    pub fn plan<'a>(
        &mut self,
        batches: impl Iterator<Item = (&'a Writer, usize)>,
        frame_len: usize,
    ) {
        self.clear();
        let (mut count, mut replica) = (0, None);
        for (writer, len) in batches {
            self.add_for_disk(writer, len + Writer::BATCH_OVERHEAD);
            replica = replica.or(writer.rules.replica.as_ref());
            count += 1;
        }
        if let Some(replica) = replica {
            let bytes = frame_len + WAITING_BYTES + count * size_of::<usize>();
            self.add(Destination::Replica, &replica.backlog, bytes);
        }
    }

    /// Starts over, for a part of a batch that goes straight to its disk.
    pub fn plan_fragment(&mut self, writer: &Writer, bytes: usize) {
        self.clear();
        self.add_for_disk(writer, bytes);
    }

    /// Adds the buffer of `bytes` that the push is read into. Each disk pays for its batches, the
    /// last one for the rest, and `unplaced` if there is none.
    pub fn add_input<'a>(
        &mut self,
        batches: impl Iterator<Item = (&'a Writer, usize)>,
        mut bytes: usize,
        unplaced: &Arc<ArrivalQueue>,
    ) {
        let mut last = None;
        for (writer, len) in batches {
            self.add_for_disk(writer, len);
            (bytes, last) = (bytes - len, Some(writer));
        }
        match last {
            Some(writer) => self.add_for_disk(writer, bytes),
            None => self.add(Destination::Nowhere, unplaced, bytes),
        }
    }

    fn add_for_disk(&mut self, writer: &Writer, bytes: usize) {
        let volume = &writer.directory().volume;
        let disk = Destination::Disk(volume.disk().number());
        self.add(disk, &volume.write_behind.backlog, bytes);
    }

    fn add(&mut self, destination: Destination, share: &Arc<ArrivalQueue>, bytes: usize) {
        let found = (self.0).binary_search_by_key(&destination, |need| need.destination);
        let position = found.unwrap_or_else(|position| {
            let need = Need {
                destination,
                share: share.clone(),
                bytes: 0,
                lease: None,
            };
            self.0.insert(position, need);
            position
        });
        self.0[position].bytes += bytes;
    }

    /// Takes all that it needs if that is free now and nobody waits for it, or else nothing.
    pub fn try_pass(&mut self) -> bool {
        let passes = self.0.iter_mut().all(|need| {
            need.lease = need.share.try_reserve(need.request());
            need.lease.is_some()
        });
        if !passes {
            self.release_from(0);
        }
        passes
    }

    /// Waits for all that it needs. Gives up, with nothing, once the push is not `is_welcome`.
    pub async fn pass(&mut self, is_welcome: impl Fn() -> bool) -> bool {
        let began = Instant::now();
        while let Some(position) = self.first_refused() {
            self.release_from(position);
            let (share, bytes) = (self.0[position].share.clone(), self.0[position].request());
            let mut granted = pin!(share.reserve(bytes));
            let mut patience = LONGEST_HOLD.min(SHORTEST_HOLD + 2 * began.elapsed());
            self.0[position].lease = loop {
                if let Ok(lease) = timeout(patience, &mut granted).await {
                    break Some(lease);
                }
                self.release_from(0);
                if !is_welcome() {
                    return false;
                }
                patience = LOOK_EVERY;
            };
        }
        true
    }

    /// Takes what is free, up to the first need that has to wait.
    fn first_refused(&mut self) -> Option<usize> {
        // One that has had its turn at a share does not queue again for memory that is free.
        let has_queued = self.0.iter().any(|need| need.lease.is_some());
        self.0.iter_mut().position(|need| {
            need.lease = need.lease.take().or_else(|| match has_queued {
                true => need.share.account().try_reserve(need.request()),
                false => need.share.try_reserve(need.request()),
            });
            need.lease.is_none()
        })
    }

    fn release_from(&mut self, position: usize) {
        (self.0[position..].iter_mut()).for_each(|need| need.lease = None);
    }

    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.0.iter().filter_map(|need| need.lease.as_ref())
    }

    /// What was granted for the frame that goes to `replica`.
    pub fn take_forward(&mut self, replica: &Replica) -> Lease {
        let is_replicas = |need: &&mut Need| Arc::ptr_eq(&need.share, &replica.backlog);
        let need = self.0.first_mut().filter(is_replicas);
        // Only a slot that was reserved while its push arrived has none.
        (need.and_then(|need| need.lease.take()))
            .unwrap_or_else(|| replica.backlog.account().empty_lease())
    }

    /// What was granted on the last of its disks.
    pub fn take_last(&mut self) -> Option<Lease> {
        self.0.last_mut()?.lease.take()
    }

    /// Gives everything back, ready for the next push.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Need {
    /// Only the overheads of a huge push of tiny batches can be more than a share grants.
    fn request(&self) -> usize {
        self.bytes.min(self.share.account().pool().largest_lease())
    }
}
