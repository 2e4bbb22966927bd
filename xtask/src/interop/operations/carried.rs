//! The proof that what Spark shuffled went through replicating workers.

use anyhow::{Result, ensure};
use xtask::remote::Node;

use super::queries::Queries;
use crate::interop::celeborn::cluster::{PUSHES, REPLICAS};
use crate::interop::spark::application::count_files;

const METRICS: [&str; 4] = [PUSHES, REPLICAS, "receivedBytes", "sentBytes"];

/// The counts of Spark and of the workers at one moment.
pub struct Carried {
    written: u64,
    fetched: u64,
    /// For each of [`METRICS`], that of each worker.
    metrics: Vec<Vec<u64>>,
}

impl Carried {
    pub fn now(queries: &Queries, workers: &[Node]) -> Result<Self> {
        let read = |name| workers.iter().map(|worker| worker.metric(name)).collect();
        Ok(Self {
            written: queries.written,
            fetched: queries.fetched,
            metrics: METRICS.into_iter().map(read).collect::<Result<_>>()?,
        })
    }

    /// Requires that every worker has taken part since then, and that all bytes went through them.
    pub fn require_all_since(&self, queries: &Queries, workers: &[Node]) -> Result<()> {
        let now = Self::now(queries, workers)?;
        let mut rises = Vec::new();
        for ((name, before), after) in METRICS.iter().zip(&self.metrics).zip(now.metrics) {
            let pairs = before.iter().zip(after);
            let rise: Vec<_> = pairs.map(|(before, after)| after - before).collect();
            ensure!(!rise.contains(&0), "{name} rose by {rise:?}");
            rises.push(rise.iter().sum::<u64>());
        }

        // Each byte arrives at two workers, and leaves for the replica and for the reader.
        let (received, sent) = (rises[2], rises[3]);
        let (written, fetched) = (now.written - self.written, now.fetched - self.fetched);
        ensure!(
            fetched > 0 && received >= 2 * written && sent >= written + fetched,
            "workers received {received} bytes and sent {sent}, \
             where Spark wrote {written} and fetched {fetched}"
        );
        let own = count_files(queries.sandbox, "shuffle_");
        ensure!(own == 0, "Spark wrote {own} shuffle files of its own");
        Ok(())
    }
}
