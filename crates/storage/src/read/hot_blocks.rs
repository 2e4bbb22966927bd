//! Reads ahead across tracks. Reducers run in waves of neighbours, whose short extents lie side by
//! side. So one read of a block serves the next hundred, and their replies need no disk thread.

use std::io;
use std::sync::Arc;
use std::vec;

use croupier_base::budget::{Account, Lease, Pool};
use croupier_base::host::HashMap;
use croupier_disk::{Disk, Io, Tenant};
use parking_lot::Mutex;

use super::{Gather, Scattered};
use crate::{Extent, Segments};

const BLOCK_BYTES: u32 = 256 << 10;
/// A block is read once this many readers have wanted it within a second.
const READERS: u32 = 4;
/// How many blocks ahead of a wave are read, since hundreds of its readers ask at once.
const LEAD: u32 = 4;
/// Beside more than this, crossing threads costs little.
const LONGEST_SEQUENCE: u64 = 256 << 10;
/// Those that are only being watched count too.
const MOST_BLOCKS: usize = 1024;

/// Whose segments they are, the segment, and the block's number in it.
type Key = ([u64; 2], u32, u32);

/// The blocks that are in demand on one disk.
pub struct HotBlocks {
    disk: Disk,
    memory: Account,
    blocks: Mutex<HashMap<Key, Block>>,
}

#[derive(Default)]
struct Block {
    readers: u32,
    served: u32,
    is_in_use: bool,
    is_queued: bool,
    content: Option<Arc<(Vec<u8>, Lease)>>,
}

impl HotBlocks {
    /// It takes what `share` can spare, and never waits for more.
    pub fn new(disk: Disk, share: &Arc<Pool>) -> Arc<Self> {
        Arc::new(Self {
            disk,
            memory: share.account(),
            blocks: Mutex::default(),
        })
    }

    /// Whether a sequence is short, and in short extents.
    pub fn suits(content: &Scattered) -> bool {
        let (len, count) = (content.extents.size(), content.extents.count() as u64);
        len <= LONGEST_SEQUENCE && len < count * Gather::<()>::DIRECT_FROM
    }

    /// Appends all of `content` to `out` if it has been read ahead, and says whether it had. Goes on
    /// reading ahead where that pays. `owner` tells its segments from all others.
    pub fn copy(
        self: &Arc<Self>,
        owner: [u64; 2],
        content: &Scattered,
        tenant: Tenant,
        out: &mut Vec<u8>,
    ) -> bool {
        let (mut found, mut wanted, mut is_whole) = (Vec::new(), Vec::new(), true);
        let mut blocks = self.blocks.lock();
        let extents = content.extents.within(0..content.extents.size());
        for (segment, number, range) in extents.flat_map(by_block) {
            let Some(block) = watch(&mut blocks, (owner, segment, number)) else {
                return false;
            };
            block.readers += 1;
            let was_half_served = block.served > BLOCK_BYTES / 2;
            block.served = block.served.saturating_add(range.len() as u32);
            let held = (block.content.clone()).filter(|held| range.end <= held.0.len());
            if held.is_none() && block.readers >= READERS {
                wanted.push((owner, segment, number));
            }
            if !was_half_served && block.served > BLOCK_BYTES / 2 {
                wanted.extend((1..=LEAD).map(|lead| (owner, segment, number + lead)));
            }
            is_whole &= held.is_some();
            found.extend(held.map(|held| (held, range)));
        }
        let loads = wanted
            .into_iter()
            .filter_map(|key| self.claim(&mut blocks, key));
        let loads: Vec<_> = loads.collect();
        drop(blocks);
        if !loads.is_empty() {
            self.clone()
                .load(content.segments.clone(), tenant, loads.into_iter());
        }
        if is_whole {
            out.reserve_exact(content.extents.size() as usize);
            (found.into_iter()).for_each(|(held, range)| out.extend_from_slice(&held.0[range]));
        }
        is_whole
    }

    /// Drops the blocks that nobody has wanted since the last call.
    pub fn trim(&self) {
        let mut blocks = self.blocks.lock();
        blocks.retain(|_, block| std::mem::take(&mut block.is_in_use));
        blocks.shrink_to_fit();
    }

    /// Only blocks that have paid for their read make room, so random readers waste little.
    fn claim(&self, blocks: &mut HashMap<Key, Block>, key: Key) -> Option<(Key, Lease)> {
        if watch(blocks, key)?.is_queued {
            return None;
        }
        blocks.retain(|_, block| block.served < BLOCK_BYTES - BLOCK_BYTES / 32);
        let block = watch(blocks, key)?;
        // Also without memory, so that it does not ask again.
        block.is_queued = true;
        Some((key, self.memory.try_reserve(BLOCK_BYTES as usize)?))
    }

    /// A block that cannot be read is left to its readers, who will report the cause.
    fn load(
        self: Arc<Self>,
        segments: Arc<dyn Segments>,
        tenant: Tenant,
        mut loads: vec::IntoIter<(Key, Lease)>,
    ) {
        self.disk.clone().spawn(tenant, move |io| {
            while let Some((key @ (_, segment, number), lease)) = loads.next() {
                let is_wanted = self.blocks.lock().contains_key(&key);
                if is_wanted
                    && let Ok(bytes) = read_block(io, &*segments, segment, number)
                    && let Some(block) = self.blocks.lock().get_mut(&key)
                {
                    block.content = Some(Arc::new((bytes, lease)));
                }
                if io.slice_is_over() && loads.len() > 0 {
                    return self.load(segments, tenant, loads);
                }
            }
        });
    }
}

fn watch(blocks: &mut HashMap<Key, Block>, key: Key) -> Option<&mut Block> {
    let block = match blocks.len() < MOST_BLOCKS {
        true => blocks.entry(key).or_default(),
        false => blocks.get_mut(&key)?,
    };
    block.is_in_use = true;
    Some(block)
}

/// The segment, the block and the range in it of each part of an extent.
fn by_block(extent: Extent) -> impl Iterator<Item = (u32, u32, std::ops::Range<usize>)> {
    let (start, end) = (extent.offset, extent.offset + extent.len);
    (start / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES)).map(move |number| {
        let base = number * BLOCK_BYTES;
        let (from, to) = (start.saturating_sub(base), (end - base).min(BLOCK_BYTES));
        (extent.segment, number, from as usize..to as usize)
    })
}

/// The last block of a segment is short.
fn read_block(
    io: &Io<'_>,
    segments: &dyn Segments,
    segment: u32,
    number: u32,
) -> io::Result<Vec<u8>> {
    let first_byte = Extent {
        segment,
        offset: number * BLOCK_BYTES,
        len: 1,
        checksum: 0,
    };
    let ((file, part), mut bytes) = (segments.locate(io, first_byte)?, Vec::new());
    let start = part.start;
    let end = file.identity().size.min(start + u64::from(BLOCK_BYTES));
    file.read(io, start..end, &mut bytes)?;
    Ok(bytes)
}
