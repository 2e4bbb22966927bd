//! Turns file ranges into the parts of replies, on a disk's thread and within the budget.
//!
//! Small ranges are read into one buffer, so that many replies take one write. Large ones are made
//! resident and sent from the page cache: by a pipe if one is free, or else by `sendfile`. Under a
//! cipher, a batch that begins with a large range fills one pipe, or else it is copied here.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::{Lease, MODEST_BYTES};
use croupier_disk::{Io, OpenFile, Pinned, Tenant};
use croupier_net::{Buffer, Part};

use super::piped::{Headers, Piped, slots};
use super::range::{CopiedRange, DirectRange};

const BUFFER_BYTES: usize = 256 << 10;
/// A cipher that takes less at a time is so slow that a pipe would gain it nothing.
const LEAST_PIPED_BATCH: usize = BUFFER_BYTES / 2;
/// Up to this size a copied block is read whole, so that it never waits for its disk half sent.
pub(super) const WHOLE_UP_TO: u64 = 2 << 20;
/// Room for one reply's header.
const HEADER_BYTES: usize = 64;
/// The memory of a range and its parts.
pub(super) const RANGE_BYTES: usize = 384;
/// A read that takes longer went to the device.
const COLD_READ: Duration = Duration::from_micros(150);

/// What became of a block.
pub enum Gathered {
    /// Its reply is among the parts.
    Done,
    /// It could not be read, and nothing of it is among the parts.
    Failed(io::Error),
    /// The job's time ran out first.
    Deferred,
}

enum Way {
    Buffered,
    Direct(Pinned),
    /// In the batch's one pipe, for a cipher.
    Piped,
    /// Too large for the buffer, and so alone.
    Windowed,
}

struct Block<T> {
    tag: T,
    file: Arc<OpenFile>,
    range: Range<u64>,
    way: Way,
}

impl<T> Block<T> {
    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// What it adds to the buffer that it begins in.
    fn buffered_bytes(&self) -> usize {
        HEADER_BYTES
            + if matches!(self.way, Way::Buffered) {
                self.len() as usize
            } else {
                0
            }
    }
}

/// The parts so far. A pipe at their end is kept apart, since the next block may join it.
#[derive(Default)]
struct ReplyBuilder {
    closed: Vec<Part>,
    pipe: Option<Piped>,
    headers: Headers,
}

impl ReplyBuilder {
    fn close(&mut self) -> &mut Vec<Part> {
        (self.closed).extend(self.pipe.take().and_then(Piped::into_part));
        &mut self.closed
    }
}

/// A batch of blocks, each known by a tag.
pub struct Gather<T> {
    tenant: Tenant,
    lease: Lease,
    cipher_batch: Option<usize>,
    blocks: Vec<Block<T>>,
    promised: usize,
    direct_bytes: u64,
    /// Under a cipher, the pipe for all the blocks, and how many of its slots are promised.
    pipe: Option<(Piped, usize)>,
}

impl<T> Gather<T> {
    /// What to wait for when [`new`](Self::new) finds no memory. It is enough for any one block.
    pub const LEAST_BYTES: usize = MODEST_BYTES / 2;

    /// From this size on, two more system calls cost less than two copies.
    pub const DIRECT_FROM: u64 = 24 << 10;

    /// Grows `lease` by what the pool can spare. `cipher_batch` is the link's.
    pub fn new(tenant: Tenant, mut lease: Lease, cipher_batch: Option<usize>) -> Option<Self> {
        let share = lease.account().pool().spare() / 16;
        let wanted = share.min(piece_bytes(cipher_batch)).max(Self::LEAST_BYTES);
        (lease.try_grow_to(wanted) || lease.try_grow_to(Self::LEAST_BYTES)).then(|| Self {
            tenant,
            lease,
            cipher_batch,
            blocks: Vec::new(),
            promised: 0,
            direct_bytes: 0,
            pipe: None,
        })
    }

    /// Takes the block unless the batch is full. The first is always taken.
    pub fn add(&mut self, io: &Io<'_>, tag: T, file: Arc<OpenFile>, range: Range<u64>) -> bool {
        let len = range.end - range.start;
        if self.blocks.is_empty() && len >= Self::DIRECT_FROM {
            self.pipe = self.pipe_for_cipher(io, &file).map(|pipe| (pipe, 0));
        }
        let way = match &mut self.pipe {
            Some((_, promised)) => {
                *promised += slots(&range);
                let fits = Piped::holds(*promised) && file.can_send(io);
                (fits || self.blocks.is_empty()).then_some(Way::Piped)
            }
            None => self.choose_way(io, &file, len),
        };
        let Some(way) = way else { return false };
        self.blocks.push(Block {
            tag,
            file,
            range,
            way,
        });
        true
    }

    /// Only while memory is spare, since the window comes on top of what any block needs.
    fn pipe_for_cipher(&mut self, io: &Io<'_>, file: &OpenFile) -> Option<Piped> {
        let window = piece_bytes(Some(self.cipher_batch?));
        let suits = (LEAST_PIPED_BATCH..=self.lease.bytes()).contains(&window) && file.can_send(io);
        let pipe = suits.then(|| Piped::new(io, self.lease.split(0)))??;
        (self.lease.try_grow_to(window + Self::LEAST_BYTES))
            .then(|| pipe.for_cipher(self.lease.split(window)))
    }

    /// `None` if the batch is full.
    fn choose_way(&mut self, io: &Io<'_>, file: &Arc<OpenFile>, len: u64) -> Option<Way> {
        let room = self.lease.bytes().saturating_sub(self.promised) as u64;
        let is_direct =
            len >= Self::DIRECT_FROM && self.cipher_batch.is_none() && file.can_send(io);
        let (way, cost) = match is_direct.then(|| file.pin()).flatten() {
            Some(pinned) => (Way::Direct(pinned), (HEADER_BYTES + RANGE_BYTES) as u64),
            None if self.blocks.is_empty() && len + HEADER_BYTES as u64 > room => {
                (Way::Windowed, room)
            }
            None => (Way::Buffered, len + HEADER_BYTES as u64),
        };
        if is_direct {
            self.direct_bytes += len;
        }
        if !self.blocks.is_empty() && (cost > room || self.direct_bytes > DirectRange::WINDOW) {
            return None;
        }
        self.promised += cost as usize;
        Some(way)
    }

    /// Reads the blocks. `header` appends at most 64 bytes that go before a block of that length.
    pub fn finish(
        mut self,
        io: &Io<'_>,
        header: impl Fn(&T, u64, &mut Vec<u8>),
        mut report: impl FnMut(T, u64, Gathered),
    ) -> Vec<Part> {
        let mut blocks = std::mem::take(&mut self.blocks).into_iter();
        let (mut parts, mut buffer) = (ReplyBuilder::default(), Vec::new());
        parts.pipe = self.pipe.take().map(|(pipe, _)| pipe);
        // Only these headers follow nothing else in their buffers.
        let direct = (blocks.as_slice().iter())
            .take_while(|block| matches!(block.way, Way::Direct(_) | Way::Piped));
        parts.headers = Headers::new(io, direct, |block, out| {
            header(&block.tag, block.len(), out)
        });
        let mut has_hinted = false;
        loop {
            if buffer.capacity() == 0 {
                buffer.reserve_exact(next_buffer_bytes(blocks.as_slice()));
            }
            let Some(block) = blocks.next() else { break };
            let has_room = |pipe: &Piped| pipe.is_unused() || pipe.has_room_for(&block.range);
            // After a block that failed, the pipe takes no more.
            if matches!(block.way, Way::Piped) && !parts.pipe.as_ref().is_some_and(has_room) {
                report(block.tag, 0, Gathered::Deferred);
                continue;
            }
            let (len, start) = (block.len(), buffer.len());
            header(&block.tag, len, &mut buffer);
            let Block {
                tag,
                file,
                range,
                way,
            } = block;
            let read = match way {
                Way::Buffered => file.read(io, range, &mut buffer),
                Way::Direct(pinned) => self.direct(io, &mut buffer, pinned, range, &mut parts),
                Way::Piped => self.piped(io, &mut buffer, &file, range, &mut parts),
                Way::Windowed => (self.windows(io, std::mem::take(&mut buffer), &file, range))
                    .map(|windows| parts.close().extend(windows)),
            };
            if read.is_err() {
                buffer.truncate(start);
            }
            report(
                tag,
                len,
                read.map_or_else(Gathered::Failed, |()| Gathered::Done),
            );

            if io.last_operation() < COLD_READ {
                continue;
            }
            // A fast device gets the rest at once. For one that seeks, the caller has them sorted.
            let is_cold = io.has_missed_cache() || !file.can_send(io);
            if is_cold && io.seeks() == 0 && !std::mem::replace(&mut has_hinted, true) {
                (blocks.as_slice().iter())
                    .for_each(|next| next.file.will_need(io, next.range.clone()));
            } else if io.slice_is_over() {
                blocks
                    .by_ref()
                    .for_each(|next| report(next.tag, 0, Gathered::Deferred));
                buffer.shrink_to_fit();
            }
        }
        let mut parts = std::mem::take(parts.close());
        if !buffer.is_empty() {
            parts.push(self.bytes(buffer, 0));
        }
        parts
    }

    /// On success `before` has gone ahead of the range. Otherwise nothing was added to the replies.
    fn direct(
        &mut self,
        io: &Io<'_>,
        before: &mut Vec<u8>,
        file: Pinned,
        range: Range<u64>,
        parts: &mut ReplyBuilder,
    ) -> io::Result<()> {
        let is_short = before.len() <= Piped::HEADER_BYTES;
        let piped = is_short.then(|| {
            let last = parts.pipe.take_if(|last| last.has_room_for(&range));
            last.or_else(|| Piped::new(io, self.lease.split(0)))
        });
        parts.close();
        let Some(mut piped) = piped.flatten() else {
            let range = DirectRange::load(io, self.tenant, file, range)?;
            let before = self.bytes(std::mem::take(before), RANGE_BYTES);
            parts
                .close()
                .extend([before, Part::Source(Box::new(range))]);
            return Ok(());
        };
        let rest = piped
            .load(io, (before, &mut parts.headers), file.file(), range)
            .and_then(|rest| {
                let load = || DirectRange::load(io, self.tenant, file, rest.clone());
                (!rest.is_empty()).then(load).transpose()
            });
        if rest.is_ok() {
            piped.keep(self.lease.split(std::mem::take(before).len() + RANGE_BYTES));
        }
        parts.pipe = Some(piped);
        if let Some(rest) = rest? {
            parts.close().push(Part::Source(Box::new(rest)));
        }
        Ok(())
    }

    /// As [`direct`](Self::direct), under a cipher. What the pipe has no room for is copied.
    fn piped(
        &mut self,
        io: &Io<'_>,
        header: &mut Vec<u8>,
        file: &Arc<OpenFile>,
        range: Range<u64>,
        parts: &mut ReplyBuilder,
    ) -> io::Result<()> {
        let pipe = parts.pipe.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let rest = pipe.load(io, (header, &mut parts.headers), file, range)?;
        let copy = || self.windows(io, Vec::new(), file, rest.clone());
        let copied = (!rest.is_empty()).then(copy).transpose()?;
        pipe.keep(self.lease.split(0));
        header.clear();
        if let Some(copied) = copied {
            parts.close().extend(copied);
        }
        Ok(())
    }

    fn bytes(&mut self, bytes: Vec<u8>, extra: usize) -> Part {
        let lease = self.lease.split(bytes.capacity() + extra);
        Part::Bytes(Buffer::new(bytes, lease))
    }

    fn windows(
        &mut self,
        io: &Io<'_>,
        mut first: Vec<u8>,
        file: &Arc<OpenFile>,
        range: Range<u64>,
    ) -> io::Result<Vec<Part>> {
        let (len, piece) = (range.end - range.start, piece_bytes(self.cipher_batch));
        let share = self.lease.account().pool().spare() / 8;
        let mut parts = Vec::new();
        if len <= WHOLE_UP_TO.min(share as u64)
            && self.lease.try_grow_to(len as usize + HEADER_BYTES)
        {
            for start in range.clone().step_by(piece) {
                file.read(io, start..range.end.min(start + piece as u64), &mut first)?;
                parts.push(self.bytes(std::mem::take(&mut first), 0));
            }
            return Ok(parts);
        }
        self.lease.try_grow_to(share.min(2 * piece));
        let first_end = range.end.min(range.start + self.lease.bytes() as u64 / 2);
        file.read(io, range.start..first_end, &mut first)?;
        if first_end == range.end {
            return Ok(vec![self.bytes(first, 0)]);
        }
        // The range's lease covers the first window too.
        parts.push(Part::Bytes(Buffer::new(first, self.lease.split(0))));
        let lease = self.lease.split(usize::MAX);
        let rest = CopiedRange::new(io, self.tenant, file, first_end..range.end, lease);
        parts.push(Part::Source(Box::new(rest)));
        Ok(parts)
    }
}

pub(super) fn piece_bytes(cipher_batch: Option<usize>) -> usize {
    cipher_batch.map_or(BUFFER_BYTES, |batch| batch.min(BUFFER_BYTES))
}

/// A buffer ends with the header of the first block that is not in it.
fn next_buffer_bytes<T>(blocks: &[Block<T>]) -> usize {
    let mut buffers = blocks.split_inclusive(|block| !matches!(block.way, Way::Buffered));
    buffers
        .next()
        .map_or(0, |blocks| blocks.iter().map(Block::buffered_bytes).sum())
}
