use std::fmt;
use std::ops::Range;

/// A batch with its header.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Batch(pub Vec<u8>);

/// Its payload follows from its map and its id.
pub fn batch(map: i32, id: i32, payload_len: usize) -> Batch {
    let mut bytes = [map, 0, id, payload_len as i32]
        .map(i32::to_le_bytes)
        .concat();
    let word = fastrand::Rng::with_seed((map as u64) << 32 | id as u64).u64(..);
    bytes.extend_from_slice(&word.to_le_bytes()[..7].repeat(payload_len / 7 + 1)[..payload_len]);
    Batch(bytes)
}

/// As [`batch`], with marks that tell each part of a long payload from every other.
pub fn large_batch(map: i32, id: i32, payload_len: usize) -> Batch {
    let Batch(mut bytes) = batch(map, id, payload_len);
    for (number, part) in (0_u32..).zip(bytes[16..].chunks_exact_mut(4000)) {
        part[..4].copy_from_slice(&number.to_le_bytes());
    }
    Batch(bytes)
}

/// `maps` maps that take turns, from the last to the first.
pub fn interleaved(maps: i32, rounds: i32, payload_len: usize) -> Vec<Batch> {
    let round = |id| (0..maps).rev().map(move |map| batch(map, id, payload_len));
    (0..rounds).flat_map(round).collect()
}

/// What a reader of these maps must get of a file.
pub fn in_range(file: &[Batch], maps: Range<i32>) -> Vec<Batch> {
    let mut wanted = file.to_vec();
    wanted.retain(|batch| maps.contains(&batch.map()));
    wanted.sort_by_key(Batch::map);
    wanted
}

pub fn joined(batches: &[Batch]) -> Vec<u8> {
    let parts: Vec<&[u8]> = batches.iter().map(|batch| &batch.0[..]).collect();
    parts.concat()
}

/// Panics unless the bytes are whole batches, and at least one.
pub fn split(mut chunk: &[u8]) -> Vec<Batch> {
    assert!(!chunk.is_empty(), "a chunk is empty");
    let mut batches = Vec::new();
    while !chunk.is_empty() {
        let (first, rest) = chunk.split_at(16 + field(chunk, 3) as usize);
        batches.push(Batch(first.to_vec()));
        chunk = rest;
    }
    batches
}

impl Batch {
    pub fn map(&self) -> i32 {
        field(&self.0, 0)
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}[{}]", self.map(), field(&self.0, 2), self.0.len())
    }
}

fn field(batch: &[u8], number: usize) -> i32 {
    i32::from_le_bytes(batch.as_chunks().0[number])
}
