//! The names of files to which an earlier run's executors may still push.
//!
//! Without authentication a push names no run, and neither does a replica's with it. So a later run
//! that reserves such a name gets a slot that answers every push with a hard split. Its executors
//! then have their driver revive the partition, which costs none of their retries. The earlier
//! run's have no driver to ask.

use std::collections::VecDeque;
use std::time::Duration;

use croupier_base::budget::{Account, Lease};
use croupier_base::host::HashMap;
use tokio::time::Instant;

use super::storage::FileNames;

/// Spark's executors exit after 60 failed heartbeats, each 10 s apart and with 10 s to fail.
pub(crate) const RETIREMENT: Duration = Duration::from_secs(30 * 60);
/// With the longest key, twice.
const ENTRY_BYTES: usize = 1024;

/// An entry takes the place of its shuffle in the pool, so a full pool refuses new shuffles and
/// nothing is forgotten early.
pub(super) struct Retired {
    /// The oldest first.
    by_key: HashMap<String, VecDeque<(FileNames, Lease)>>,
    ends: VecDeque<(Instant, String)>,
    memory: Account,
}

impl Retired {
    pub fn new(memory: Account) -> Self {
        Self {
            by_key: HashMap::default(),
            ends: VecDeque::new(),
            memory,
        }
    }

    pub fn add(&mut self, key: String, names: FileNames, now: Instant) {
        self.sweep(now);
        if names.is_empty() {
            return;
        }
        let mut lease = self.memory.empty_lease();
        lease.settle(ENTRY_BYTES + names.bytes());
        self.ends.push_back((now + RETIREMENT, key.clone()));
        (self.by_key.entry(key).or_default()).push_back((names, lease));
    }

    pub fn of(&mut self, key: &str, now: Instant) -> FileNames {
        self.sweep(now);
        let mut all = FileNames::default();
        for (names, _) in self.by_key.get(key).into_iter().flatten() {
            all.add_all(names);
        }
        all
    }

    pub fn sweep(&mut self, now: Instant) {
        while let Some((_, key)) = self.ends.pop_front_if(|(end, _)| *end <= now) {
            if let Some(entries) = self.by_key.get_mut(&key) {
                entries.pop_front();
                if entries.is_empty() {
                    self.by_key.remove(&key);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use croupier_base::budget::Pool;

    use super::*;
    use crate::worker::storage::FileName;

    fn name(partition: u32) -> FileName {
        FileName {
            partition,
            epoch: 0,
            is_replica: false,
        }
    }

    fn names(partitions: std::ops::Range<u32>) -> FileNames {
        let mut names = FileNames::default();
        partitions.for_each(|partition| names.insert(name(partition)));
        names
    }

    #[test]
    fn each_run_s_names_come_free_in_their_own_time_and_give_their_memory_back() {
        let (pool, start) = (Pool::new(1 << 20), Instant::now());
        let mut retired = Retired::new(pool.account());
        retired.add("a-0".to_owned(), names(0..1_000_000), start);
        retired.add("a-0".to_owned(), names(0..1), start + RETIREMENT / 2);
        assert!((1..1 << 20).contains(&pool.used()));
        assert!(!retired.of("a-1", start).contains(name(0)));
        assert!(retired.of("a-0", start + RETIREMENT / 2).contains(name(1)));
        let later = retired.of("a-0", start + RETIREMENT);
        assert!(later.contains(name(0)) && !later.contains(name(1)));
        assert!(!retired.of("a-0", start + 2 * RETIREMENT).contains(name(0)));
        assert_eq!(pool.used(), 0);
    }
}
