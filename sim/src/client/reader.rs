//! Reads a committed shuffle as reducers do, and compares it with what its maps wrote.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use croupier_celeborn::client::{self, Connection};
use croupier_celeborn::protocol::{Location, ShuffleKey, pb};
use tokio::time::sleep;
use tracing::debug;

use super::JobError;
use super::commit::File;
use super::connections::CallError;
use super::driver::Driver;
use super::rows::{self, BatchId, Partition};
use crate::Violation;
use crate::history::{self, Event};
use crate::host::Host;

const READ_PATIENCE: Duration = Duration::from_secs(3);
const TRIES_FOR_EACH_COPY: usize = 2;
const READ_PAUSE: Duration = Duration::from_millis(200);
const WHOLE: Range<i32> = 0..i32::MAX;
/// A disk is mounted again at the next look, and its worker notices at the look after that.
const NOTICED_WITHIN: u64 = 2000;

/// A committed shuffle, as its driver knows it.
pub struct Shuffle {
    pub key: ShuffleKey,
    pub partitions: i32,
    /// Each map's winning attempt.
    pub attempts: Vec<i32>,
    pub files: Vec<File>,
}

type Chunks = Vec<Vec<u8>>;

impl Shuffle {
    /// Reads each partition, whole or for a range of maps, starting at any copy.
    pub async fn read(&self, driver: &Driver) -> Result<(), JobError> {
        for number in 0..self.partitions {
            let first = fastrand::i32(0..self.attempts.len() as i32);
            let maps = match fastrand::u8(..3) {
                0 => first..fastrand::i32(first + 1..=self.attempts.len() as i32),
                _ => WHOLE,
            };
            let mut chunks = Vec::new();
            for file in self.files.iter().filter(|file| file.partition == number) {
                chunks.extend(self.read_any_copy(driver, file, &maps).await?);
            }
            self.verify(driver, number, &maps, &chunks, true);
        }
        Ok(())
    }

    /// Once the faults are over, every copy that none of them can have lost must be readable.
    pub async fn audit(&self, driver: &Driver) {
        for file in &self.files {
            for copy in &file.copies {
                let mut outcome = self.read_copy(driver, file, copy, &WHOLE).await;
                if outcome.is_err() {
                    // The first try can find a connection that a power cut has left half open.
                    outcome = self.read_copy(driver, file, copy, &WHOLE).await;
                }
                match outcome {
                    Ok(chunks) => {
                        history::count(Event::FileAudited);
                        self.verify(driver, file.partition, &WHOLE, &chunks, false);
                    }
                    Err(error) => self.report_loss(driver, file, copy, &error),
                }
            }
        }
    }

    async fn read_any_copy(
        &self,
        driver: &Driver,
        file: &File,
        maps: &Range<i32>,
    ) -> Result<Chunks, JobError> {
        let copies = file.copies.iter().cycle().skip(fastrand::usize(..2));
        for (failures, copy) in copies
            .take(TRIES_FOR_EACH_COPY * file.copies.len())
            .enumerate()
        {
            if let Ok(chunks) = self.read_copy(driver, file, copy, maps).await {
                if failures > 0 {
                    history::count(Event::MaskedFailure);
                }
                return Ok(chunks);
            }
            sleep(READ_PAUSE).await;
        }
        history::count(Event::FailedRead);
        Err(JobError::Read(file.copies[0].unique_id()))
    }

    async fn read_copy(
        &self,
        driver: &Driver,
        file: &File,
        copy: &Location,
        maps: &Range<i32>,
    ) -> Result<Chunks, CallError> {
        let open = &pb::OpenStream {
            shuffle_key: self.key.to_string(),
            file_name: copy.file_name(),
            start_index: maps.start,
            end_index: maps.end,
            ..Default::default()
        };
        let (worker, began) = (&copy.place.worker, history::now());
        let (host, address) = (
            Host::named(&worker.host),
            (&*worker.host, worker.fetch_port),
        );
        let outcome = (driver.executors).call(address, READ_PATIENCE, |from| fetch(from, open));
        outcome.await.inspect_err(|error| {
            debug!(
                "run {}: {} of {} on {host}: {error}",
                driver.run, open.file_name, self.key
            );
            let since = began.saturating_sub(NOTICED_WITHIN);
            // A stalled disk makes a sort time out, or the check of a file after an outage.
            let may_time_out = *maps != WHOLE || error.to_string().contains("was not ready within");
            let is_excused = driver.ledger.was_storage_absent(host, since)
                || (may_time_out && driver.ledger.has_had_trouble(host, since));
            if matches!(error, CallError::Refused(_)) && !is_excused {
                self.report_loss(driver, file, copy, error);
            }
        })
    }

    fn report_loss(&self, driver: &Driver, file: &File, copy: &Location, error: &CallError) {
        let (host, ledger) = (Host::named(&copy.place.worker.host), &driver.ledger);
        if ledger.is_live(driver.run, &self.key) && !ledger.may_have_lost(host, file.reserved_at) {
            let (name, key, run) = (copy.file_name(), &self.key, driver.run);
            let problem = format!("{name} of shuffle {key} of run {run} on {host}: {error}");
            history::fail(Violation::LostFile(problem));
        }
    }

    /// A single file has only some of its partition's batches, so its chunks are not `complete`.
    fn verify(
        &self,
        driver: &Driver,
        number: i32,
        maps: &Range<i32>,
        chunks: &Chunks,
        complete: bool,
    ) {
        let partition = Partition {
            run: driver.run,
            shuffle: self.key.shuffle_id,
            number,
        };
        if driver.ledger.is_live(driver.run, &self.key)
            && let Err(mismatch) = self.compare(partition, maps, chunks)
            && (complete || !matches!(mismatch, Mismatch::Missing(_)))
        {
            let (key, run) = (&self.key, driver.run);
            let problem = format!("partition {number} of shuffle {key} of run {run} {mismatch}");
            history::fail(Violation::WrongRows(problem));
        }
    }

    /// Like a stock reader, it drops the batches of losing attempts and those that it has had, and
    /// does not filter by map.
    fn compare(
        &self,
        partition: Partition,
        maps: &Range<i32>,
        chunks: &Chunks,
    ) -> Result<(), Mismatch> {
        let winners = (0..)
            .zip(&self.attempts)
            .filter(|(map, _)| maps.contains(map));
        let expected = winners.flat_map(|(map, &attempt)| partition.batches(map, attempt));
        let (expected, mut seen) = (BTreeSet::from_iter(expected), BTreeSet::new());
        for mut chunk in chunks.iter().map(Vec::as_slice) {
            while !chunk.is_empty() {
                let (id, batch) = rows::split_first(&mut chunk).ok_or(Mismatch::Torn)?;
                let winner = usize::try_from(id.map)
                    .ok()
                    .and_then(|at| self.attempts.get(at));
                if winner.is_some_and(|&winner| winner != id.attempt) || !seen.insert(id) {
                    continue;
                } else if !expected.contains(&id) || batch != partition.batch(id) {
                    return Err(Mismatch::Foreign(id));
                }
                history::count(Event::BatchRead);
            }
        }
        (expected.difference(&seen).next()).map_or(Ok(()), |&id| Err(Mismatch::Missing(id)))
    }
}

#[derive(Debug, thiserror::Error)]
enum Mismatch {
    #[error("has a chunk that is not made of whole batches")]
    Torn,
    #[error("has a batch that its maps did not write: {0:?}")]
    Foreign(BatchId),
    #[error("lacks {0:?}")]
    Missing(BatchId),
}

async fn fetch(from: Arc<Connection>, open: &pb::OpenStream) -> Result<Chunks, client::Error> {
    let stream: pb::StreamHandler = from.call(open).await?;
    let chunks = (0..stream.num_chunks).map(|index| from.fetch_chunk(stream.stream_id, index));
    let chunks = futures_util::future::try_join_all(chunks).await?;
    from.end_stream(stream.stream_id).await?;
    Ok(chunks.into_iter().map(|chunk| chunk.body.into()).collect())
}
