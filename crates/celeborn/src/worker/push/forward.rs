//! The frames that take stored batches to their replica.

use bytes::Bytes;
use croupier_base::budget::Lease;
use croupier_net::{Buffer, Part};

/// Fewer bytes cost less to copy than to send as a part of their own.
const SHARED_FROM: usize = 4 << 10;

/// The `body` stays in the pages that it goes to the disk from. `lease` pays for all.
pub fn shared_frame(header: Vec<u8>, body: Vec<Bytes>, mut lease: Lease) -> Vec<Part> {
    let (mut storage, mut copied) = (Vec::new(), header);
    for block in body {
        if block.len() < SHARED_FROM {
            copied.extend_from_slice(&block);
            continue;
        }
        if !copied.is_empty() {
            let paid = lease.split(copied.len());
            storage.push(Part::Bytes(Buffer::new(std::mem::take(&mut copied), paid)));
        }
        let paid = lease.split(block.len());
        storage.push(Part::Bytes(Buffer::shared(block, paid)));
    }
    if !copied.is_empty() {
        storage.push(Part::Bytes(Buffer::new(copied, lease)));
    }
    storage
}
