//! The connections that have not finished their handshake, of which there may be only so many.
//!
//! A newcomer is never turned away, or idle connections could lock everyone out. Instead the host
//! with the most places loses its oldest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(super) struct HandshakeQueue {
    capacity: usize,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    /// By serial, so oldest first. Dropping a sender evicts its connection.
    by_host: HashMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    taken: usize,
    next_serial: u64,
}

/// One connection's place in the queue, given up on drop.
pub(super) struct QueueEntry {
    queue: Arc<HandshakeQueue>,
    host: IpAddr,
    serial: u64,
    evicted: oneshot::Receiver<()>,
}

impl HandshakeQueue {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            entries: Mutex::default(),
        })
    }

    pub(super) fn enter(self: &Arc<Self>, host: IpAddr) -> QueueEntry {
        let (keeps_entry, evicted) = oneshot::channel();
        let mut entries = self.entries.lock();
        let serial = entries.next_serial;
        entries.next_serial += 1;
        entries.taken += 1;
        entries
            .by_host
            .entry(host)
            .or_default()
            .insert(serial, keeps_entry);
        if entries.taken > self.capacity {
            entries.evict();
        }
        QueueEntry {
            queue: self.clone(),
            host,
            serial,
            evicted,
        }
    }

    pub(super) fn taken(&self) -> usize {
        self.entries.lock().taken
    }
}

impl Entries {
    fn evict(&mut self) {
        let candidates = (self.by_host.iter())
            .filter_map(|(&host, own)| Some((Reverse(own.len()), *own.keys().next()?, host)));
        if let Some((_, serial, host)) = candidates.min() {
            self.vacate(host, serial);
        }
    }

    fn vacate(&mut self, host: IpAddr, serial: u64) {
        let Some(own) = self.by_host.get_mut(&host) else {
            return;
        };
        self.taken -= usize::from(own.remove(&serial).is_some());
        if own.is_empty() {
            self.by_host.remove(&host);
        }
    }
}

impl QueueEntry {
    /// Resolves when the place has gone to another connection.
    pub(super) async fn lost(&mut self) {
        let _ = (&mut self.evicted).await;
    }
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        self.queue.entries.lock().vacate(self.host, self.serial);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_flood_from_one_host_evicts_only_its_own_connections() {
        let queue = HandshakeQueue::new(3);
        let mut patient = queue.enter([10, 0, 0, 1].into());
        let mut flood: Vec<_> = (0..10).map(|_| queue.enter([10, 0, 0, 2].into())).collect();
        let lost = flood
            .iter_mut()
            .map(|entry| entry.lost().now_or_never().is_some());
        assert!(lost.eq((0..10).map(|age| age < 8)));
        assert!(patient.lost().now_or_never().is_none());
        assert_eq!(queue.taken(), 3);
        drop((patient, flood));
        assert_eq!(queue.taken(), 0);
        assert!(queue.entries.lock().by_host.is_empty());
    }
}
