//! Which maps a partition's data holds, and where its chunks end.

use roaring::RoaringBitmap;

use crate::blocks::Sums;

/// It knows whole blocks only, and touches no file.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) maps: RoaringBitmap,
    /// Where the next block goes.
    pub(super) end: u64,
    /// Of the open chunk.
    pub(super) checksum: u32,
    chunk_maps: RoaringBitmap,
    /// The end and the checksum of each closed chunk.
    chunks: Vec<(u64, u32)>,
    meta: Vec<u8>,
}

impl Ledger {
    /// `checksum` continues [`checksum`](Self::checksum) over the block.
    pub(super) fn enter(&mut self, map: u32, len: u64, checksum: u32, chunk_bytes: u64) {
        self.maps.insert(map);
        self.chunk_maps.insert(map);
        self.end += len;
        self.checksum = checksum;
        if self.open_bytes() >= chunk_bytes {
            self.close_chunk();
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let lists = self.meta.capacity() + self.chunks.capacity() * size_of::<(u64, u32)>();
        lists + bitmap_bytes(&self.maps) + bitmap_bytes(&self.chunk_maps)
    }

    /// This and the next two are for when the last block is in.
    pub(super) fn index_file(&mut self) -> Vec<u8> {
        self.close_last_chunk();
        let ends = self.chunks.iter().map(|chunk| chunk.0);
        let offsets = [0].into_iter().chain(ends);
        offsets.flat_map(u64::to_be_bytes).collect()
    }

    pub(super) fn meta_file(&mut self) -> Vec<u8> {
        self.close_last_chunk();
        self.meta.clone()
    }

    pub(super) fn sums_file(&mut self) -> Vec<u8> {
        self.close_last_chunk();
        Sums::encode(&self.meta, self.chunks.iter().map(|chunk| chunk.1))
    }

    /// As in Spark, empty blocks after the last chunk are in `maps` and in no chunk.
    fn close_last_chunk(&mut self) {
        if self.open_bytes() > 0 {
            self.close_chunk();
        }
    }

    fn open_bytes(&self) -> u64 {
        self.end - self.chunks.last().map_or(0, |chunk| chunk.0)
    }

    fn close_chunk(&mut self) {
        let checksum = std::mem::take(&mut self.checksum);
        self.chunks.push((self.end, checksum));
        append_bitmap(&std::mem::take(&mut self.chunk_maps), &mut self.meta);
    }
}

pub(super) fn append_bitmap(bitmap: &RoaringBitmap, out: &mut Vec<u8>) {
    bitmap
        .serialize_into(out)
        .expect("a vector takes all bytes");
}

/// At least its memory, with the room that its vectors keep for growth.
pub(super) fn bitmap_bytes(bitmap: &RoaringBitmap) -> usize {
    let statistics = bitmap.statistics();
    let containers = statistics.n_containers as usize;
    let slack = 2 * statistics.n_values_array_containers as usize;
    bitmap.serialized_size() + slack + 160 * containers
}
