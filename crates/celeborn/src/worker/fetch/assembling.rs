//! Takes replies through their disk's queue, and through the remote store where they need that.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use croupier_base::budget::Lease;
use croupier_disk::{Io, Tenant};
use croupier_net::Part;
use croupier_storage::{Assembly, Progress, Scattered};

use super::shares::ConnectionResources;
use crate::worker::storage::Directory;

/// Replies that share their turns at the disk, and go out in their order. If there are several, each
/// has paid, or it could wait for the memory of those before it.
#[derive(Default)]
pub struct Replies {
    unfinished: VecDeque<Box<Assembly>>,
    parts: Vec<Part>,
}

impl Replies {
    pub fn add(
        &mut self,
        resources: &ConnectionResources,
        tenant: Tenant,
        header: Vec<u8>,
        content: Scattered,
        lease: Lease,
    ) {
        let assembly = Assembly::new(header, content, tenant, lease, resources.cipher_batch);
        self.unfinished.push_back(Box::new(assembly));
    }

    /// Returns their parts, and the disk's time that has gone into them. `tenant` is whose turn at
    /// the disk they take.
    pub async fn assemble(
        mut self,
        resources: &ConnectionResources,
        directory: &Directory,
        tenant: Tenant,
    ) -> io::Result<(Vec<Part>, Duration)> {
        let mut took = Duration::ZERO;
        while let Some(recall) = self.unfinished.front().map(|first| first.recall()) {
            let hold = match recall {
                Some(recall) => recall.await?,
                None => None,
            };
            let turn = move |io: &Io<'_>| {
                let _until_read = hold;
                (self.step(io), self, io.started().elapsed())
            };
            let (unpaid, slice);
            (unpaid, self, slice) = directory.volume.disk().run(tenant, turn).await?;
            took += slice;
            if let Some(bytes) = unpaid? {
                let lease = resources.ranges.reserve(bytes).await;
                self.unfinished[0].pay(lease);
            }
        }
        Ok((self.parts, took))
    }

    /// Works for one time slice. Returns what the first that is left has to be paid.
    fn step(&mut self, io: &Io<'_>) -> io::Result<Option<usize>> {
        while let Some(assembly) = self.unfinished.pop_front() {
            let (assembly, unpaid) = match assembly.step(io)? {
                Progress::Done(parts) => {
                    self.parts.extend(parts);
                    if io.slice_is_over() {
                        break;
                    }
                    continue;
                }
                Progress::Unfinished(assembly) => (assembly, None),
                Progress::Unpaid(assembly, bytes) => (assembly, Some(bytes)),
            };
            self.unfinished.push_front(assembly);
            return Ok(unpaid);
        }
        Ok(None)
    }
}
