//! Turns extents into the parts of one reply, on a disk's thread and within the budget.
//!
//! Long extents are made resident and sent from the page cache. Short ones, and all under a cipher,
//! are copied: whole if memory is spare, or else a window at a time while the reply is sent.

use std::io;

use croupier_base::budget::Lease;
use croupier_disk::{Disk, Io, Tenant};
use croupier_net::{Buffer, Part};

use super::gather::{Gather, RANGE_BYTES, WHOLE_UP_TO, piece_bytes};
use super::range::{CopiedRange, DirectRange, Origin, Resident};
use super::scattered::{PinnedExtents, Scattered};
use crate::{Absent, ExtentMap, Recall};

/// A reply in the making.
pub struct Assembly {
    way: Way,
    reply: Reply,
}

/// What a step has come to.
pub enum Progress {
    /// The reply.
    Done(Vec<Part>),
    /// Its time slice is over, or it has to [recall](Assembly::recall) more.
    Unfinished(Box<Assembly>),
    /// It cannot begin until it is [paid](Assembly::pay) so many bytes.
    Unpaid(Box<Assembly>, usize),
}

enum Way {
    Undecided(Scattered),
    Direct(PinnedExtents),
    Copied(Scattered),
}

struct Reply {
    tenant: Tenant,
    cipher_batch: Option<usize>,
    lease: Lease,
    /// Begins with the header.
    buffer: Vec<u8>,
    parts: Vec<Part>,
    /// How much is loaded or copied, and how much must be before the reply begins.
    done: u64,
    first_window: u64,
}

impl Assembly {
    /// For a reply of `header` and then `content`, which is not empty. `cipher_batch` is the link's.
    /// The lease may be empty, so that the wait for the disk costs no memory.
    pub fn new(
        header: Vec<u8>,
        content: Scattered,
        tenant: Tenant,
        lease: Lease,
        cipher_batch: Option<usize>,
    ) -> Self {
        let reply = Reply {
            tenant,
            cipher_batch,
            lease,
            buffer: header,
            parts: Vec::new(),
            done: 0,
            first_window: 0,
        };
        let way = Way::Undecided(content);
        Self { way, reply }
    }

    /// The memory of a list of so many extents, and enough beside it for any reply.
    pub fn least_bytes(extents: usize) -> usize {
        Gather::<()>::LEAST_BYTES + extents * ExtentMap::EXTENT_BYTES
    }

    /// Gives it the memory that it has asked for.
    pub fn pay(&mut self, lease: Lease) {
        self.reply.lease = lease;
    }

    /// Brings what it has yet to read from a remote store. The next step should have the outcome.
    pub fn recall(&self) -> Option<Recall> {
        match &self.way {
            Way::Undecided(content) | Way::Copied(content) => {
                content.recall(self.reply.done..content.extents.size())
            }
            Way::Direct(_) => None,
        }
    }

    /// Works for one time slice.
    pub fn step(mut self: Box<Self>, io: &Io<'_>) -> io::Result<Progress> {
        if let Way::Undecided(content) = &self.way {
            let largest = self.reply.lease.account().pool().largest_lease();
            let least = Self::least_bytes(content.extents.count()).min(largest);
            if !self.reply.lease.try_grow_to(least) {
                return Ok(Progress::Unpaid(self, least));
            }
        }
        let reply = &mut self.reply;
        self.way = match self.way {
            Way::Undecided(content) => reply.decide(io, content)?,
            decided => decided,
        };
        match &self.way {
            Way::Direct(pinned) => {
                reply.done = (pinned.scattered).load(io, reply.done..reply.first_window, true)?;
            }
            Way::Undecided(content) | Way::Copied(content) => reply.copy(io, content)?,
        }
        Ok(match reply.done < reply.first_window {
            true => Progress::Unfinished(self),
            false => Progress::Done(self.reply.finish(io, self.way)),
        })
    }
}

impl Reply {
    fn decide(&mut self, io: &Io<'_>, content: Scattered) -> io::Result<Way> {
        let (len, count) = (content.extents.size(), content.extents.count());
        let are_long = len >= count as u64 * Gather::<()>::DIRECT_FROM;
        let content = match are_long && self.cipher_batch.is_none() {
            true => content.pin(io)?,
            false => Err(content),
        };
        let content = match content {
            Ok(pinned) => {
                self.first_window = len.min(DirectRange::WINDOW);
                return Ok(Way::Direct(pinned));
            }
            Err(content) => content,
        };
        let share = self.lease.account().pool().spare() / 8;
        let whole = len as usize + self.buffer.capacity();
        let is_affordable = len <= WHOLE_UP_TO.min(share as u64);
        if self.lease.bytes() >= whole || (is_affordable && self.lease.try_grow_to(whole)) {
            self.first_window = len;
        } else {
            let (list, piece) = (
                count * ExtentMap::EXTENT_BYTES,
                piece_bytes(self.cipher_batch),
            );
            self.lease.try_grow_to(list + share.min(2 * piece));
            (self.lease).settle(self.lease.bytes().max(Assembly::least_bytes(count)));
            self.first_window = len.min((self.lease.bytes() - list) as u64 / 2);
        }
        Ok(Way::Copied(content))
    }

    fn copy(&mut self, io: &Io<'_>, content: &Scattered) -> io::Result<()> {
        let piece = piece_bytes(self.cipher_batch) as u64;
        let is_whole = self.first_window == content.extents.size();
        while self.done < self.first_window {
            let piece_end = match is_whole {
                true => self.first_window.min((self.done / piece + 1) * piece),
                false => self.first_window,
            };
            self.done = match content.read(io, self.done..piece_end, true, &mut self.buffer) {
                Err(error) if Absent::extent(&error).is_some() => break,
                done => done?,
            };
            if self.done < piece_end {
                break;
            } else if is_whole {
                let bytes = std::mem::take(&mut self.buffer);
                let lease = self.lease.split(bytes.capacity());
                self.parts.push(Part::Bytes(Buffer::new(bytes, lease)));
            }
        }
        Ok(())
    }

    fn finish(mut self, io: &Io<'_>, way: Way) -> Vec<Part> {
        match way {
            Way::Direct(pinned) => {
                let extents = &pinned.scattered.extents;
                let (all, list) = (0..extents.size(), extents.count() * ExtentMap::EXTENT_BYTES);
                let pages = Resident::Extents(pinned, self.lease.split(RANGE_BYTES + list));
                let range = DirectRange::loaded(io, self.tenant, pages, all);
                let lease = self.lease.split(self.buffer.capacity());
                let header = Buffer::new(self.buffer, lease);
                vec![Part::Bytes(header), Part::Source(Box::new(range))]
            }
            Way::Copied(content) if self.done < content.extents.size() => {
                // The range's lease covers the first window too.
                let first = Buffer::new(self.buffer, self.lease.split(0));
                let rest = (self.done..content.extents.size(), self.first_window);
                let origin = Origin::Extents(content);
                let rest = CopiedRange::of(io.disk(), self.tenant, origin, rest, self.lease);
                vec![Part::Bytes(first), Part::Source(Box::new(rest))]
            }
            _ => self.parts,
        }
    }
}

/// A part that reads `content` only as it is sent, on any connection. `lease` has at least
/// [`Assembly::least_bytes`].
pub fn read_when_sent(content: Scattered, disk: &Disk, tenant: Tenant, lease: Lease) -> Part {
    let list = content.extents.count() * ExtentMap::EXTENT_BYTES;
    let window = lease.bytes().saturating_sub(list) as u64 / 2;
    let all = (0..content.extents.size(), window);
    let range = CopiedRange::of(disk, tenant, Origin::Extents(content), all, lease);
    Part::Source(Box::new(range))
}
