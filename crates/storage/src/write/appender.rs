//! Puts bytes at the end of a spool's newest segment. Only disk threads come here.

use std::io::{self, IoSlice};

use croupier_disk::Io;

use crate::{Checksum, Extent, Tier};

#[derive(Default)]
pub(super) struct Appender {
    /// Those that hold anything, with their lengths.
    pub segments: Vec<(u32, u64)>,
    is_last_open: bool,
}

impl Appender {
    /// Writes `slices` in one go, and returns the segment and the offset of the first.
    pub fn append(
        &mut self,
        io: &Io<'_>,
        tier: &impl Tier,
        slices: &[IoSlice<'_>],
    ) -> io::Result<(u32, u32)> {
        // The trouble may lie in that one file, and the bytes are still in memory.
        (self.try_append(io, tier, slices)).or_else(|_| self.try_append(io, tier, slices))
    }

    /// As [`append`](Self::append), with each block as an extent of its own.
    pub fn append_blocks(
        &mut self,
        io: &Io<'_>,
        tier: &impl Tier,
        blocks: &[Vec<u8>],
    ) -> io::Result<Vec<Extent>> {
        let slices: Vec<_> = blocks.iter().map(|block| IoSlice::new(block)).collect();
        let (segment, mut end) = self.append(io, tier, &slices)?;
        let extent = |block: &Vec<u8>| {
            let (offset, len) = (end, block.len() as u32);
            end += len;
            Extent {
                segment,
                offset,
                len,
                checksum: Checksum::of(block),
            }
        };
        Ok(blocks.iter().map(extent).collect())
    }

    fn try_append(
        &mut self,
        io: &Io<'_>,
        tier: &impl Tier,
        slices: &[IoSlice<'_>],
    ) -> io::Result<(u32, u32)> {
        let more = slices.iter().map(|slice| slice.len() as u64).sum();
        let is_open = |&&(segment, len): &&_| self.is_last_open && tier.extends(segment, len, more);
        let open = self.segments.last().filter(is_open);
        let (segment, len) = open.copied().unwrap_or_else(|| (tier.new_segment(), 0));
        self.is_last_open = false;
        tier.append(io, segment, len, slices)?;
        self.segments.pop_if(|&mut (last, _)| last == segment);
        self.segments.push((segment, len + more));
        self.is_last_open = true;
        Ok((segment, len as u32))
    }
}
