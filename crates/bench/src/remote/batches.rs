//! Batches with known bytes, and the check of what a reader got.

use std::ops::Range;

use croupier_celeborn::client;

use crate::Shuffle;

/// Map, attempt, batch and size, in the client's byte order.
const HEADER_BYTES: usize = 16;

/// The output of a map stage in which each map sends each partition the same number of batches.
#[derive(Clone)]
pub struct Batches {
    /// The number of partitions.
    pub partitions: u32,
    /// Has a block for each batch.
    payloads: Shuffle,
    pub(super) repeats: u32,
}

impl Batches {
    /// Each map sends each partition `repeats` batches, whose size includes their header.
    pub fn new(maps: u32, partitions: u32, repeats: u32, batch_bytes: usize) -> Self {
        Self {
            partitions,
            payloads: Shuffle::new(0, maps, partitions * repeats, batch_bytes - HEADER_BYTES),
            repeats,
        }
    }

    /// The number of maps.
    pub fn maps(&self) -> u32 {
        self.payloads.maps
    }

    /// The size of them all.
    pub fn bytes(&self) -> u64 {
        self.payloads.blocks() * self.batch_bytes() as u64
    }

    pub(super) fn batch_bytes(&self) -> usize {
        HEADER_BYTES + self.payloads.block_bytes()
    }

    /// Each map with the id of its batch for partition 0, once for each repeat, in an order that
    /// scatters each map over each file.
    pub(super) fn unsorted(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.repeats).flat_map(move |repeat| {
            let mut maps: Vec<_> = (0..self.maps()).collect();
            fastrand::Rng::with_seed(repeat.into()).shuffle(&mut maps);
            maps.into_iter()
                .map(move |map| (map, repeat * self.partitions))
        })
    }

    /// One map's batches with these ids, back to back.
    pub(super) fn encode(&self, map: u32, ids: impl ExactSizeIterator<Item = u32>) -> Vec<u8> {
        let mut body = Vec::with_capacity(ids.len() * self.batch_bytes());
        for id in ids {
            body.extend_from_slice(self.header(map, id).as_flattened());
            body.extend_from_slice(&self.payloads.block(map, id));
        }
        body
    }

    /// One batch in Flink's form, for which a partition is a subpartition.
    pub(super) fn map_batch(&self, map: u32, subpartition: u32, repeat: u32) -> Vec<u8> {
        let id = repeat * self.partitions + subpartition;
        let payload = self.payloads.block(map, id);
        client::map_batch(subpartition as i32, 0, id as i32, &payload)
    }

    fn header(&self, map: u32, id: u32) -> [[u8; 4]; 4] {
        [map, 0, id, self.payloads.block_bytes() as u32].map(u32::to_ne_bytes)
    }
}

/// The batches that a reader has yet to get.
pub(super) struct Expected<'a> {
    batches: &'a Batches,
    partitions: Range<u32>,
    maps: Range<u32>,
    is_seen: Vec<bool>,
}

impl<'a> Expected<'a> {
    pub fn new(batches: &'a Batches, partitions: Range<u32>, maps: Range<u32>) -> Self {
        Self {
            is_seen: vec![false; partitions.len() * maps.len() * batches.repeats as usize],
            batches,
            partitions,
            maps,
        }
    }

    /// Whether the chunk is whole batches, each of them right, asked for and new.
    pub fn accepts(&mut self, chunk: &[u8]) -> bool {
        let size = self.batches.batch_bytes();
        !chunk.is_empty()
            && chunk.len().is_multiple_of(size)
            && chunk.chunks(size).all(|batch| self.accepts_batch(batch))
    }

    fn accepts_batch(&mut self, batch: &[u8]) -> bool {
        let batches = self.batches;
        let (header, payload) = batch.split_at(HEADER_BYTES);
        let header = header.as_chunks().0;
        let [map, id] = [header[0], header[2]].map(u32::from_ne_bytes);
        let (repeat, partition) = (id / batches.partitions, id % batches.partitions);
        let is_right = self.maps.contains(&map)
            && repeat < batches.repeats
            && self.partitions.contains(&partition)
            && header == batches.header(map, id)
            && *payload == batches.payloads.block(map, id);
        is_right && {
            let index = (map - self.maps.start) * batches.repeats + repeat;
            let index = index as usize * self.partitions.len()
                + (partition - self.partitions.start) as usize;
            !std::mem::replace(&mut self.is_seen[index], true)
        }
    }

    pub fn is_complete(&self) -> bool {
        !self.is_seen.contains(&false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_must_get_each_batch_of_its_range_once_and_whole() {
        let batches = Batches::new(4, 2, 2, 100);
        let passes = |chunk: &[u8]| {
            let mut expected = Expected::new(&batches, 1..2, 2..3);
            expected.accepts(chunk) && expected.is_complete()
        };
        let chunk = |ids: &[(u32, u32)]| -> Vec<u8> {
            ids.iter()
                .flat_map(|&(map, id)| batches.encode(map, [id].into_iter()))
                .collect()
        };
        let mut right = chunk(&[(2, 3), (2, 1)]);
        assert!(passes(&right));
        assert!(!passes(&right[..199]));
        right[150] ^= 1;
        assert!(!passes(&right));
        assert!(!passes(&chunk(&[(2, 1)])));
        for extra in [(2, 1), (3, 1), (2, 0), (2, 5)] {
            assert!(!passes(&chunk(&[(2, 3), (2, 1), extra])), "{extra:?}");
        }
    }
}
