//! The batches of a shuffle. Their bytes follow from their names, so a reader knows what is right.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use fastrand::Rng;

use crate::ledger::RunNumber;

const HEADER_BYTES: usize = 16;

/// One partition of one run's shuffle.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Partition {
    pub run: RunNumber,
    pub shuffle: i32,
    pub number: i32,
}

/// What the header of a batch says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BatchId {
    pub map: i32,
    pub attempt: i32,
    pub number: i32,
}

impl Partition {
    /// Those that an attempt of a map has for it.
    pub fn batches(self, map: i32, attempt: i32) -> impl Iterator<Item = BatchId> {
        (0..random_for((self, map)).i32(0..3)).map(move |number| BatchId {
            map,
            attempt,
            number,
        })
    }

    /// A batch with its header.
    pub fn batch(self, id: BatchId) -> Vec<u8> {
        let mut random = random_for((self, id));
        let len = random.usize(8..700);
        let header = [id.map, id.attempt, id.number, len as i32].map(i32::to_ne_bytes);
        let mut bytes = header.concat();
        bytes.resize(HEADER_BYTES + len, 0);
        random.fill(&mut bytes[HEADER_BYTES..]);
        bytes
    }
}

/// Takes the first batch off a chunk. `None` if the chunk does not begin with a whole one.
pub fn split_first<'a>(chunk: &mut &'a [u8]) -> Option<(BatchId, &'a [u8])> {
    let (fields, _) = chunk.get(..HEADER_BYTES)?.as_chunks();
    let [map, attempt, number, len] = std::array::from_fn(|at| i32::from_ne_bytes(fields[at]));
    let batch = chunk.split_off(..HEADER_BYTES + usize::try_from(len).ok()?)?;
    let id = BatchId {
        map,
        attempt,
        number,
    };
    Some((id, batch))
}

fn random_for(name: impl Hash) -> Rng {
    Rng::with_seed(BuildHasherDefault::<DefaultHasher>::new().hash_one(name))
}
