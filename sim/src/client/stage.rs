//! A map stage: its tasks, the revives that they ask for, and its commit.

use std::time::Duration;

use croupier_celeborn::protocol::ShuffleKey;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;

use super::JobError;
use super::commit::{File, commit};
use super::driver::Driver;
use super::mapper::{Mapper, Revive};
use super::reader::Shuffle;
use super::rows::Partition;
use super::slots::{Allocator, Slot, copies_of};
use crate::history::{self, Event};

struct Stage<'a> {
    driver: &'a Driver,
    key: &'a ShuffleKey,
    allocator: Allocator<'a>,
    /// The latest epoch of each partition.
    current: Vec<Slot>,
    /// Earlier epochs that are not committed yet.
    superseded: Vec<Slot>,
    files: Vec<File>,
    /// Each map's winning attempt, or -1 while it runs.
    attempts: Vec<i32>,
}

/// Writes and commits a shuffle.
pub async fn write(
    driver: &Driver,
    key: &ShuffleKey,
    is_replicated: bool,
) -> Result<Shuffle, JobError> {
    let partitions = fastrand::i32(1..=3);
    let (mut allocator, primaries) =
        Allocator::register(driver, key, partitions, is_replicated).await?;
    let mut current = allocator.reserve(primaries).await?;
    current.sort_by_key(|slot| slot.primary.id);
    let mut stage = Stage {
        driver,
        key,
        allocator,
        current,
        superseded: Vec::new(),
        files: Vec::new(),
        attempts: vec![-1; fastrand::usize(1..=3)],
    };
    stage.run_maps().await?;
    stage.superseded.append(&mut stage.current);
    stage.commit_superseded().await?;
    history::count(Event::Commit);
    Ok(Shuffle {
        key: key.clone(),
        partitions,
        attempts: stage.attempts,
        files: stage.files,
    })
}

impl Stage<'_> {
    /// Tasks are spawned, so that they go on pushing when their driver is killed.
    async fn run_maps(&mut self) -> Result<(), JobError> {
        let (sender, mut revives) = mpsc::channel(16);
        let mut tasks = FuturesUnordered::new();
        for map in 0..self.attempts.len() {
            let has_straggler = fastrand::u8(..6) == 0;
            if has_straggler {
                tokio::spawn(self.mapper(map, 0, 3000, &sender).run());
            }
            let (attempt, pause) = (has_straggler.into(), fastrand::u64(..400));
            let task = tokio::spawn(self.mapper(map, attempt, pause, &sender).run());
            tasks.push(async move { (map, attempt, task.await) });
        }
        loop {
            tokio::select! {
                Some(revive) = revives.recv() => self.revive(revive).await?,
                ended = tasks.next() => {
                    let Some((map, attempt, outcome)) = ended else {
                        return Ok(());
                    };
                    outcome.map_err(|_| JobError::Push)??;
                    self.attempts[map] = attempt;
                }
            }
        }
    }

    fn mapper(&self, map: usize, attempt: i32, pause: u64, to: &mpsc::Sender<Revive>) -> Mapper {
        let with_rows = |slot: &Slot| {
            let partition = Partition {
                run: self.driver.run,
                shuffle: self.key.shuffle_id,
                number: slot.primary.id,
            };
            (partition, slot.primary.clone())
        };
        Mapper {
            key: self.key.to_string(),
            map: map as i32,
            attempt,
            partitions: self.current.iter().map(with_rows).collect(),
            longest_pause: Duration::from_millis(pause),
            connections: self.driver.executors.clone(),
            driver: to.clone(),
        }
    }

    async fn revive(&mut self, revive: Revive) -> Result<(), JobError> {
        let (at, old) = (revive.old.id as usize, revive.old);
        let is_split = revive.culprit.is_none();
        if let Some(culprit) = revive.culprit {
            let involved = copies_of(&old).map(|copy| copy.place.worker);
            self.allocator.note_failure(culprit, involved);
        }
        if self.current[at].primary.epoch == old.epoch {
            let next = self.allocator.choose(old.id, old.epoch + 1)?;
            for slot in self.allocator.reserve(vec![next]).await? {
                (self.superseded).push(std::mem::replace(&mut self.current[at], slot));
            }
            history::count(Event::Revive);
        }
        let _ = revive.reply.send(self.current[at].primary.clone());
        // Stock drivers commit split files early, in rounds.
        if is_split && fastrand::u8(..4) == 0 {
            self.commit_superseded().await?;
        }
        Ok(())
    }

    async fn commit_superseded(&mut self) -> Result<(), JobError> {
        let slots = std::mem::take(&mut self.superseded);
        (self.files).extend(commit(self.driver, self.key, &slots, &self.attempts).await?);
        Ok(())
    }
}
