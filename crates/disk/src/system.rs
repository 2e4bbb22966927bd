//! The threads that touch and watch the disks. The `simulation` feature puts `simulated.rs` in its
//! place.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

pub(crate) use parking_lot::Condvar as Idlers;
use parking_lot::MutexGuard;

use crate::root::Mount;
use crate::{Disk, Options};

/// A root that takes longer at the start is a disk of its own, and does not hold up the others.
const START_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) fn start_thread(disk: Disk, thread: usize) -> io::Result<()> {
    let builder = std::thread::Builder::new().name(format!("disk-{}", disk.number()));
    builder.spawn(move || serve(&disk, thread)).map(drop)
}

fn serve(disk: &Disk, thread: usize) {
    disk.0.files.let_this_thread_close();
    let mut state = disk.0.state.lock();
    while !state.closed {
        match state.queue.pop() {
            Some(queued) => MutexGuard::unlocked(&mut state, || queued.run(disk, thread)),
            None => disk.0.idlers.wait(&mut state),
        }
    }
    drop(state);
    disk.0.files.close_all();
}

/// Calls a function at intervals, on a thread that touches no disk.
pub(crate) struct Ticker(mpsc::Sender<()>);

impl Ticker {
    pub(crate) fn start(
        interval: Duration,
        mut tick: impl FnMut() + Send + 'static,
    ) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().name("disk-watch".to_owned());
        thread.spawn(move || {
            while stopped.recv_timeout(interval) == Err(mpsc::RecvTimeoutError::Timeout) {
                tick();
            }
        })?;
        Ok(Self(stop))
    }

    pub(crate) fn stop(&self) {
        let _ = self.0.send(());
    }
}

pub(crate) fn find_mounts(roots: &[PathBuf], options: &Options) -> io::Result<Vec<Option<Mount>>> {
    let deadline = Instant::now() + START_PATIENCE;
    let mut answers = Vec::new();
    for root in roots {
        let (answer, receiver) = mpsc::channel();
        let (root, opener) = (root.clone(), options.opener);
        std::thread::Builder::new().spawn(move || answer.send(Mount::find(&root, opener)))?;
        answers.push(receiver);
    }
    let left = || deadline.saturating_duration_since(Instant::now());
    Ok(answers
        .iter()
        .map(|answer| answer.recv_timeout(left()).ok()?.ok())
        .collect())
}
