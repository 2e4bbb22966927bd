//! Takes a reply through its disk's queue, and through the remote store where it needs that.

use std::io;
use std::time::Duration;

use croupier_base::budget::Lease;
use croupier_disk::{Io, Tenant};
use croupier_net::Part;
use croupier_storage::{Assembly, Progress, Scattered};

use super::shares::Outlet;
use crate::worker::storage::Directory;

impl Outlet {
    /// Returns the reply of `header` and `content`, and the disk's time that has gone into it.
    /// `tenant` is whose turn at the disk it takes.
    pub async fn assemble(
        &self,
        directory: &Directory,
        header: Vec<u8>,
        content: Scattered,
        lease: Lease,
        tenant: Tenant,
    ) -> io::Result<(Vec<Part>, Duration)> {
        let assembly = Assembly::new(header, content, directory.tenant, lease, self.cipher_batch);
        let (mut assembly, mut took) = (Box::new(assembly), Duration::ZERO);
        loop {
            let hold = match assembly.recall() {
                Some(recall) => recall.await?,
                None => None,
            };
            let step = move |io: &Io<'_>| {
                let _until_read = hold;
                (assembly.step(io), io.started().elapsed())
            };
            let (progress, slice) = directory.volume.disk().run(tenant, step).await?;
            took += slice;
            assembly = match progress? {
                Progress::Done(parts) => return Ok((parts, took)),
                Progress::Unfinished(assembly) => assembly,
                Progress::Unpaid(mut assembly, bytes) => {
                    assembly.pay(self.ranges.reserve(bytes).await);
                    assembly
                }
            };
        }
    }
}
