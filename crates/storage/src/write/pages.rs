//! Memory that is used again, since fresh memory costs a fault for every 4 KiB.

use std::sync::Arc;

use bytes::BytesMut;
use croupier_base::budget::{Lease, Pool};
use parking_lot::Mutex;

/// The pages that spools have finished with.
pub struct Pages(Mutex<Idle>);

struct Idle {
    pages: Vec<BytesMut>,
    /// The fewest that it has had since the last trim.
    unneeded: usize,
    lease: Lease,
}

impl Pages {
    pub(super) const BYTES: usize = 256 << 10;

    /// Keeps as many as `pool` can spare.
    pub fn new(pool: &Arc<Pool>) -> Self {
        Self(Mutex::new(Idle {
            pages: Vec::new(),
            unneeded: 0,
            lease: pool.account().empty_lease(),
        }))
    }

    /// The caller has paid for it.
    pub(super) fn take(&self) -> BytesMut {
        let idle = &mut *self.0.lock();
        let page = idle.pages.pop();
        idle.unneeded = idle.unneeded.min(idle.pages.len());
        idle.lease.settle(idle.pages.len() * Self::BYTES);
        page.unwrap_or_else(|| BytesMut::with_capacity(Self::BYTES))
    }

    /// A page whose bytes are still shared is freed by their last holder instead.
    pub(super) fn give_back(&self, pages: impl Iterator<Item = BytesMut>) {
        for mut page in pages {
            page.clear();
            let idle = &mut *self.0.lock();
            let with_it = (idle.pages.len() + 1) * Self::BYTES;
            if page.try_reclaim(Self::BYTES) && idle.lease.try_grow_to(with_it) {
                idle.pages.push(page);
            }
        }
    }

    /// Frees those that nobody has needed since the last call.
    pub fn trim(&self) {
        let mut idle = self.0.lock();
        let kept = idle.pages.len() - idle.unneeded;
        let (unneeded, paid) = (idle.pages.split_off(kept), idle.unneeded * Self::BYTES);
        let _until_freed = idle.lease.split(paid);
        idle.unneeded = kept;
        drop(idle);
        drop(unneeded);
    }
}
