//! The records that a spool has collected since its last flush, in their order of arrival.

use bytes::{Bytes, BytesMut};
use croupier_base::budget::{Account, Lease};

use super::{Pages, Track};
use crate::Extent;

/// A record, or as much of one as fitted a block.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub track: Track,
    /// The record's tag and whole length, in its first piece.
    pub record: (u32, u32),
    pub block: u32,
    pub start: u32,
    /// 0 for a record that is in the segments already. `block` then counts in [`Run::stored`].
    pub len: u32,
}

pub(super) struct Run {
    pub pieces: Vec<Piece>,
    pub blocks: Vec<Bytes>,
    pub stored: Vec<Vec<Extent>>,
    /// The unused ends of the pooled pages that `blocks` are cut from.
    pub pages: Vec<BytesMut>,
    pub record_bytes: usize,
    pub lease: Lease,
}

/// Memory that records are copied into. Those that are shared with the same holder lie together,
/// so that a slow holder keeps no other's pages from being freed.
#[derive(Default)]
pub(super) struct Cursor {
    /// Its content is the open block, and its spare capacity is for more.
    open: BytesMut,
    /// The open block's place in the run.
    block: Option<u32>,
    is_pooled: bool,
    /// What it has taken in this run and in the one before, which it is likely to take again.
    taken: usize,
    taken_before: usize,
}

impl Run {
    /// What a record can take beside its bytes, in lists that grow by doubling.
    pub const RECORD_OVERHEAD: usize = 2 * (size_of::<Piece>() + size_of::<Bytes>()) + 64;

    pub fn new(memory: &Account) -> Self {
        Self {
            pieces: Vec::new(),
            blocks: Vec::new(),
            stored: Vec::new(),
            pages: Vec::new(),
            record_bytes: 0,
            lease: memory.empty_lease(),
        }
    }

    pub fn bytes_of(&self, piece: &Piece) -> &[u8] {
        &self.blocks[piece.block as usize][piece.start as usize..][..piece.len as usize]
    }

    /// Copies a record. A block that this completes goes to `closed`.
    pub fn add(
        &mut self,
        (cursor, pages): (&mut Cursor, &Pages),
        (track, tag, mut bytes): (Track, u32, &[u8]),
        mut closed: impl FnMut(&Bytes),
    ) {
        let mut record = (tag, bytes.len() as u32);
        self.record_bytes += bytes.len();
        while !bytes.is_empty() {
            if cursor.open.len() == cursor.open.capacity() {
                self.close_block(cursor).map(&mut closed);
                self.refill(cursor, pages, bytes.len());
            }
            let block = *cursor.block.get_or_insert_with(|| {
                push_paid(&mut self.blocks, Bytes::new(), &mut self.lease);
                self.blocks.len() as u32 - 1
            });
            let start = cursor.open.len();
            let (fitting, rest) = bytes.split_at(bytes.len().min(cursor.open.capacity() - start));
            cursor.open.extend_from_slice(fitting);
            cursor.taken += fitting.len();
            let piece = Piece {
                track,
                record: std::mem::take(&mut record),
                block,
                start: start as u32,
                len: fitting.len() as u32,
            };
            push_paid(&mut self.pieces, piece, &mut self.lease);
            bytes = rest;
        }
    }

    pub fn add_stored(&mut self, track: Track, tag: u32, extents: Vec<Extent>) {
        let piece = Piece {
            track,
            record: (tag, extents.iter().map(|extent| extent.len).sum()),
            block: self.stored.len() as u32,
            start: 0,
            len: 0,
        };
        (self.lease).settle(self.lease.bytes() + size_of_val(&extents[..]));
        push_paid(&mut self.stored, extents, &mut self.lease);
        push_paid(&mut self.pieces, piece, &mut self.lease);
    }

    /// Makes what the cursor has taken a block that can be read and shared.
    pub fn close_block(&mut self, cursor: &mut Cursor) -> Option<&Bytes> {
        let block = &mut self.blocks[cursor.block.take()? as usize];
        *block = cursor.open.split().freeze();
        Some(block)
    }

    /// The cursor goes on in another run.
    pub fn part_with(&mut self, cursor: &mut Cursor) {
        self.retire(cursor);
        cursor.taken_before = std::mem::take(&mut cursor.taken);
    }

    /// Takes all of the cursor's memory over.
    fn retire(&mut self, cursor: &mut Cursor) {
        self.close_block(cursor);
        let unused = std::mem::take(&mut cursor.open);
        if std::mem::take(&mut cursor.is_pooled) {
            self.pages.push(unused);
        }
    }

    /// More than the `needed` bytes, which are paid for, is taken only if memory is free.
    fn refill(&mut self, cursor: &mut Cursor, pages: &Pages, needed: usize) {
        self.retire(cursor);
        let likely = cursor.taken.max(cursor.taken_before);
        let (held, wanted) = (self.lease.bytes(), needed.max(likely));
        let mut bytes = wanted.min(Pages::BYTES);
        if bytes > needed && !self.lease.try_grow_to(held + bytes) {
            bytes = needed;
        }
        self.lease.settle(held + bytes + 64);
        cursor.is_pooled = bytes == Pages::BYTES;
        cursor.open = match cursor.is_pooled {
            true => pages.take(),
            false => BytesMut::with_capacity(bytes),
        };
    }
}

fn push_paid<T>(list: &mut Vec<T>, item: T, lease: &mut Lease) {
    let capacity = list.capacity();
    list.push(item);
    if list.capacity() > capacity {
        lease.settle(lease.bytes() + (list.capacity() - capacity) * size_of::<T>());
    }
}
