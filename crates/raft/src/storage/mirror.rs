//! The table in memory, and the tasks that keep each directory's file up to date with it.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::directory::{LogDirectory, on};
use super::file::{LogFile, Writes};
use super::keys::{self, Bytes, Image};

/// A single master does not wait longer for a copy, if another has the change.
const COPY_PATIENCE: Duration = Duration::from_millis(250);
/// After this long a single master goes on from memory. Refusing would fail jobs for certain, and
/// going on only if the process ends too.
const DISK_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A copy that lacks more keys than this is written afresh instead.
const MAX_BACKLOG: usize = 1 << 16;

/// When a write has to reach the files.
#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    Now,
    /// The log can repeat it, so it waits for the next checkpoint.
    Deferred,
    /// Now, and with it all that was deferred.
    Checkpoint,
}

/// Clones share it.
#[derive(Clone)]
pub struct Mirror(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// Says that there is something to write or to acknowledge.
    changed: watch::Sender<()>,
}

struct State {
    image: Image,
    log_bytes: usize,
    /// Counts the urgent writes.
    generation: u64,
    copies: Vec<Copy>,
    waiters: VecDeque<(u64, Box<dyn FnOnce() + Send>)>,
    /// No other master relies on what this one has acknowledged.
    is_alone: bool,
    is_closing: bool,
}

struct Copy {
    directory: Arc<dyn LogDirectory>,
    /// `None` while the file has to be written afresh.
    backlog: Option<Backlog>,
    /// The generation that is durable there.
    written: u64,
    writing_since: Option<Instant>,
    failure: Option<String>,
}

#[derive(Default)]
struct Backlog {
    urgent: BTreeSet<Bytes>,
    deferred: BTreeSet<Bytes>,
    /// Values are read when a job begins, so it takes all that is deferred by then, or none.
    is_checkpoint: bool,
}

impl Mirror {
    /// Every copy is written afresh. The tasks end after [`close`](Self::close).
    pub fn start(
        image: Image,
        generation: u64,
        directories: &[Arc<dyn LogDirectory>],
    ) -> (Self, JoinSet<()>) {
        let copy = |directory: &Arc<_>| Copy {
            directory: Arc::clone(directory),
            backlog: None,
            written: 0,
            writing_since: None,
            failure: None,
        };
        let state = State {
            log_bytes: keys::under(&image, keys::LOG)
                .map(|(_, entry)| entry.len())
                .sum(),
            image,
            generation,
            copies: directories.iter().map(copy).collect(),
            waiters: VecDeque::new(),
            is_alone: false,
            is_closing: false,
        };
        let mirror = Self(Arc::new(Shared {
            state: state.into(),
            changed: watch::Sender::new(()),
        }));
        let mut tasks = JoinSet::new();
        for (number, directory) in directories.iter().enumerate() {
            tasks.spawn(mirror.clone().keep_copy(number, directory.clone()));
        }
        tasks.spawn(mirror.clone().keep_acknowledging());
        (mirror, tasks)
    }

    pub fn read<T>(&self, read: impl FnOnce(&Image) -> T) -> T {
        read(&self.0.state.lock().image)
    }

    /// The size of the log's entries.
    pub fn log_bytes(&self) -> usize {
        self.0.state.lock().log_bytes
    }

    /// The writes show at once, and reach each file together and after all earlier ones.
    pub fn write(&self, writes: Writes, urgency: Urgency) {
        let state = &mut *self.0.state.lock();
        for copy in &mut state.copies {
            if let Some(backlog) = &mut copy.backlog {
                let keys = writes.iter().map(|(key, _)| key.clone());
                match urgency {
                    Urgency::Deferred => backlog.deferred.extend(keys),
                    _ => backlog.urgent.extend(keys),
                }
                backlog.is_checkpoint |= urgency == Urgency::Checkpoint;
            }
            copy.backlog
                .take_if(|backlog| backlog.urgent.len() > MAX_BACKLOG);
        }
        for (key, value) in writes {
            let is_entry = key.starts_with(keys::LOG);
            let size = |value: &Option<Bytes>| {
                value.as_ref().filter(|_| is_entry).map_or(0, |it| it.len())
            };
            state.log_bytes += size(&value);
            state.log_bytes -= size(&match value {
                Some(value) => state.image.insert(key, value),
                None => state.image.remove(&key),
            });
        }
        if urgency != Urgency::Deferred {
            state.generation += 1;
            self.0.changed.send_replace(());
        }
    }

    /// Calls `then` once the urgent writes so far are acknowledged, and after all earlier callers.
    pub fn after_flush(&self, then: impl FnOnce() + Send + 'static) {
        let state = &mut *self.0.state.lock();
        state.waiters.push_back((state.generation, Box::new(then)));
        self.0.changed.send_replace(());
    }

    pub async fn flush(&self) -> io::Result<()> {
        let (done, flushed) = oneshot::channel();
        self.after_flush(move || _ = done.send(()));
        flushed.await.map_err(io::Error::other)
    }

    /// Resolves when a file has all urgent writes so far, which an acknowledgement need not mean.
    pub async fn written(&self) {
        let (mut changes, wanted) = (self.0.changed.subscribe(), self.0.state.lock().generation);
        while !self.0.state.lock().is_written(wanted) {
            let _ = changes.changed().await;
        }
    }

    pub fn is_alone(&self) -> bool {
        self.0.state.lock().is_alone
    }

    /// A master that joins also learns of the time when another was alone.
    pub fn note_members(&self, ids: impl Iterator<Item = u64>) {
        let state = &mut *self.0.state.lock();
        state.is_alone = ids.eq([keys::own_id(&state.image)]);
    }

    /// Whether this is a member of a group that cannot acknowledge anything now.
    pub fn is_out_of_order(&self) -> bool {
        let state = self.0.state.lock();
        !state.is_alone && state.copies.iter().any(|copy| copy.is_out(DISK_PATIENCE))
    }

    /// What is wrong with each copy that takes no writes.
    pub fn troubles(&self) -> Vec<String> {
        let describe = |copy: &Copy| {
            let (path, cause) = (copy.directory.path().display(), copy.failure.as_deref());
            let cause = cause.unwrap_or("it is hung");
            format!("the Raft log in {path} cannot be written: {cause}")
        };
        let state = self.0.state.lock();
        let troubled = state.copies.iter().filter(|one| one.is_out(DISK_PATIENCE));
        troubled.map(describe).collect()
    }

    /// Has the tasks write what is urgent, close their files and end.
    pub fn close(&self) {
        self.0.state.lock().is_closing = true;
        self.0.changed.send_replace(());
    }

    async fn keep_copy(self, number: usize, directory: Arc<dyn LogDirectory>) {
        let (mut changes, mut file) = (self.0.changed.subscribe(), None::<LogFile>);
        loop {
            changes.mark_unchanged();
            let is_closing = self.0.state.lock().is_closing;
            let job = self.0.state.lock().next_job(number);
            if let Some((generation, writes, is_whole)) = job {
                let old = file.take();
                let outcome = on(&directory, move |directory| match old {
                    Some(old) if !is_whole => old.write(generation, &writes).map(|()| old),
                    _ => LogFile::replace(directory, generation, &writes),
                });
                let outcome = outcome.await.map(|written| file = Some(written));
                self.0.state.lock().copies[number].note(outcome.map(|()| generation));
                self.0.changed.send_replace(());
            } else if !is_closing {
                let _ = changes.changed().await;
            }
            if is_closing {
                let close = move |_: &dyn LogDirectory| {
                    drop(file);
                    Ok(())
                };
                let _ = on(&directory, close).await;
                return;
            } else if file.is_none() {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn keep_acknowledging(self) {
        let mut changes = self.0.changed.subscribe();
        loop {
            changes.mark_unchanged();
            let (due, is_awaited) = {
                let state = &mut *self.0.state.lock();
                if state.is_closing {
                    return state.waiters.clear();
                }
                let is_due = |(generation, _): &&(u64, _)| state.is_acknowledged(*generation);
                let count = state.waiters.iter().take_while(is_due).count();
                let due = Vec::from_iter(state.waiters.drain(..count));
                (due, !state.waiters.is_empty())
            };
            due.into_iter().for_each(|(_, then)| then());
            let patience = match is_awaited {
                true => COPY_PATIENCE,
                false => Duration::MAX,
            };
            let _ = timeout(patience, changes.changed()).await;
        }
    }
}

impl State {
    /// The generation that a copy is to reach, the writes for that, and whether they are everything.
    fn next_job(&mut self, number: usize) -> Option<(u64, Writes, bool)> {
        let (copy, image) = (&mut self.copies[number], &self.image);
        let is_whole = copy.backlog.is_none();
        let keys = match &mut copy.backlog {
            Some(_) if copy.written == self.generation => return None,
            Some(backlog) if backlog.is_checkpoint => {
                let Backlog {
                    urgent, deferred, ..
                } = std::mem::take(backlog);
                urgent.into_iter().chain(deferred).collect()
            }
            Some(backlog) => std::mem::take(&mut backlog.urgent),
            None => image.keys().cloned().collect(),
        };
        copy.backlog.get_or_insert_default();
        copy.writing_since = Some(Instant::now());
        let writes = (keys.into_iter()).map(|key| (key.clone(), image.get(&key).cloned()));
        Some((self.generation, writes.collect(), is_whole))
    }

    fn is_written(&self, generation: u64) -> bool {
        self.copies.iter().any(|copy| copy.written >= generation)
    }

    /// A member waits for every copy: a start from one that had fallen behind would take back
    /// votes and entries that other masters rely on.
    fn is_acknowledged(&self, generation: u64) -> bool {
        let all_have_it_or = |is_excused: &dyn Fn(&Copy) -> bool| {
            (self.copies.iter()).all(|copy| copy.written >= generation || is_excused(copy))
        };
        match (self.is_alone, self.is_written(generation)) {
            (false, _) => all_have_it_or(&|_| false),
            (true, true) => all_have_it_or(&|copy| copy.is_out(COPY_PATIENCE)),
            (true, false) => all_have_it_or(&|copy| copy.is_out(DISK_PATIENCE)),
        }
    }
}

impl Copy {
    fn is_out(&self, patience: Duration) -> bool {
        self.failure.is_some() || (self.writing_since).is_some_and(|at| at.elapsed() >= patience)
    }

    /// After an error nothing is known of the file, so it is not written to again.
    fn note(&mut self, outcome: io::Result<u64>) {
        let path = self.directory.path().display();
        self.writing_since = None;
        match outcome {
            Ok(generation) => {
                self.written = generation;
                if self.failure.take().is_some() {
                    info!("the Raft log in {path} is written again");
                }
            }
            Err(error) => {
                self.backlog = None;
                if self.failure.replace(error.to_string()).is_none() {
                    warn!("cannot write the Raft log in {path}: {error}");
                }
            }
        }
    }
}
