//! One disk: a fair queue and the threads that empty it.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll};
use std::time::Duration;

use croupier_base::activity::{Resource, Waiting};
use croupier_base::metrics::Timer;
use croupier_sys::{Device, PageLoader};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::denials::Denials;
use crate::elevator::Elevator;
use crate::health::ThreadReports;
use crate::open_files::OpenFiles;
use crate::pipes::Pipes;
use crate::queue::FairQueue;
use crate::seeks::Seeks;
use crate::system::{self, Idlers};
use crate::{DiskHealth, Io, Options, Tenant};

const HARD_DISK_THREADS: usize = 4;
const FLASH_THREADS: usize = 16;
/// What one job may open whatever the count says: a data file, an index, and two directories.
const DESCRIPTORS_PER_THREAD: usize = 4;

/// A handle on a disk. Clones are equal.
#[derive(Clone)]
pub struct Disk(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    number: usize,
    name: String,
    max_threads: usize,
    boot_id: Option<u128>,
    pub(crate) state: Mutex<State>,
    pub(crate) idlers: Idlers,
    pub(crate) options: Options,
    pub(crate) reports: ThreadReports,
    pub(crate) device: Device,
    pub(crate) seeks: Seeks,
    pub(crate) elevator: Elevator,
    pub(crate) denials: Denials,
    /// Some belong to other users, whose access times this process may not keep.
    pub(crate) has_foreign_files: AtomicBool,
    pub(crate) files: OpenFiles,
    pub(crate) loader: Arc<PageLoader>,
    pub(crate) pipes: Arc<Pipes>,
    pub(crate) queue_wait: Timer,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) queue: FairQueue<Queued>,
    threads: usize,
    pub(crate) closed: bool,
}

pub(crate) struct Queued {
    job: Box<dyn Job>,
    at: Instant,
    /// Nobody waits for the service's own work.
    _waiting: Option<Waiting>,
}

impl Queued {
    pub(crate) fn run(self, disk: &Disk, thread: usize) {
        let Self { job, at, _waiting } = self;
        if job.is_abandoned() {
            return drop(job);
        }
        let io = Io::begin(disk, thread);
        disk.0.queue_wait.record(io.started().duration_since(at));
        // A bug costs the job's connection and not the disk's thread.
        let _ = catch_unwind(AssertUnwindSafe(|| job.run(&io)));
    }
}

trait Job: Send {
    fn is_abandoned(&self) -> bool;
    fn run(self: Box<Self>, io: &Io<'_>);
}

struct Work<F, T> {
    work: F,
    /// `None` for work that is done whether or not anybody waits.
    outcome: Option<oneshot::Sender<T>>,
}

impl<F: FnOnce(&Io<'_>) -> T + Send, T: Send> Job for Work<F, T> {
    fn is_abandoned(&self) -> bool {
        self.outcome
            .as_ref()
            .is_some_and(oneshot::Sender::is_closed)
    }

    fn run(self: Box<Self>, io: &Io<'_>) {
        let value = (self.work)(io);
        if let Some(outcome) = self.outcome {
            let _ = outcome.send(value);
        }
    }
}

/// The outcome of a job. Dropping it cancels a job that has not begun.
pub struct Task<T>(oneshot::Receiver<T>);

impl<T> Future for Task<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let stopped = |_| io::Error::new(io::ErrorKind::Interrupted, "the disk's queue is closed");
        Pin::new(&mut self.0).poll(cx).map_err(stopped)
    }
}

impl PartialEq for Disk {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Disk {
    pub(crate) fn new(
        number: usize,
        name: String,
        device: Device,
        options: Options,
        loader: Arc<PageLoader>,
        pipes: Arc<Pipes>,
    ) -> Self {
        let suited = match device.is_rotational {
            true => HARD_DISK_THREADS,
            false => FLASH_THREADS,
        };
        let max_threads = (options.threads.unwrap_or(suited))
            .min(options.descriptors / (2 * DESCRIPTORS_PER_THREAD))
            .max(1);
        let kept_open = options
            .descriptors
            .saturating_sub(max_threads * DESCRIPTORS_PER_THREAD);
        Self(Arc::new(Shared {
            number,
            name,
            max_threads,
            boot_id: (options.faults.as_ref())
                .map_or_else(croupier_sys::boot_id, |faults| faults.boot_id()),
            state: Mutex::default(),
            idlers: Idlers::default(),
            reports: ThreadReports::new(max_threads, options.hung_after, options.probe_interval),
            device,
            seeks: Seeks::new(device.is_rotational),
            elevator: Elevator::new(max_threads),
            denials: Denials::default(),
            has_foreign_files: false.into(),
            files: OpenFiles::new(kept_open),
            options,
            loader,
            pipes,
            queue_wait: Timer::default(),
        }))
    }

    /// Its place among the disks, from 0.
    pub fn number(&self) -> usize {
        self.0.number
    }

    /// The first of its roots.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its condition.
    pub fn health(&self) -> DiskHealth {
        self.0.reports.health()
    }

    /// Whether its device has lately taken as long for reads as a hard disk does.
    pub fn is_seeking(&self) -> bool {
        self.0.seeks.is_seeking()
    }

    /// Jobs that wait for a thread.
    pub fn queued(&self) -> usize {
        self.0.state.lock().queue.len()
    }

    /// How long the oldest operation under way has taken.
    pub fn longest_operation(&self) -> Duration {
        self.0.reports.longest_operation()
    }

    /// How long operations have waited without the device completing any.
    pub fn stalled_for(&self) -> Duration {
        self.0.reports.stalled_for()
    }

    /// The machine's [boot id](croupier_sys::boot_id), which tests can change.
    pub fn boot_id(&self) -> Option<u128> {
        self.0.boot_id
    }

    /// Queues `work`, which should end soon after [`Io::slice_is_over`]. The queue has no limit of
    /// its own: callers charge what they queue to the memory budget.
    pub fn run<T: Send + 'static>(
        &self,
        tenant: Tenant,
        work: impl FnOnce(&Io<'_>) -> T + Send + 'static,
    ) -> Task<T> {
        let (outcome, task) = oneshot::channel();
        self.submit(
            tenant,
            Box::new(Work {
                work,
                outcome: Some(outcome),
            }),
        );
        Task(task)
    }

    /// As [`run`](Self::run), for work that nobody waits for.
    pub fn spawn(&self, tenant: Tenant, work: impl FnOnce(&Io<'_>) + Send + 'static) {
        self.submit(
            tenant,
            Box::new(Work {
                work,
                outcome: None,
            }),
        );
    }

    fn submit(&self, tenant: Tenant, job: Box<dyn Job>) {
        let is_awaited = ![Tenant::UPKEEP, Tenant::DELETION].contains(&tenant);
        let usage = is_awaited.then(|| self.0.options.activity.usage(tenant));
        let queued = Queued {
            job,
            at: Instant::now(),
            _waiting: usage.map(|usage| usage.wait_for(Resource::Disk)),
        };
        let mut state = self.0.state.lock();
        if state.closed {
            return;
        }
        state.queue.push(tenant, queued);
        let has_threads_left = state.threads < self.0.max_threads;
        // Unlocked first, or the woken thread would go straight back to sleep on the lock.
        drop(state);
        if !self.0.idlers.notify_one() && has_threads_left {
            self.add_thread();
        }
    }

    fn add_thread(&self) {
        let mut state = self.0.state.lock();
        if state.threads == self.0.max_threads || state.queue.len() == 0 {
            return;
        }
        match system::start_thread(self.clone(), state.threads) {
            Ok(()) => state.threads += 1,
            // The job stays queued, and the next one tries again.
            Err(error) => tracing::warn!("cannot start a thread for {}: {error}", self.0.name),
        }
    }

    /// Frees the jobs of closed connections, which a hung disk would keep for ever.
    pub(crate) fn drop_abandoned_jobs(&self) {
        let abandoned = self
            .0
            .state
            .lock()
            .queue
            .extract(|queued| queued.job.is_abandoned());
        drop(abandoned);
    }

    pub(crate) fn close(&self) {
        let mut state = self.0.state.lock();
        state.closed = true;
        let queue = std::mem::take(&mut state.queue);
        drop(state);
        self.0.idlers.notify_all();
        self.0.elevator.close();
        drop(queue);
    }
}
