//! What every role's process does around its own servers: the log, HTTP, control and signals.

use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::settings::{SettingError, Settings};
use croupier_state::{OpenError, Store};
use sd_notify::NotifyState;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::daemon::{Daemon, SettingsSource};
use crate::listeners::{ListenError, Listeners};
use crate::logging::{self, Log};
use crate::remote_store::probe::Probe;
use crate::upgrade::UpgradeError;
use crate::{config, control, http, metrics, status};

/// What the state gets to finish its writes, after the time that replies get.
pub const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

/// Why the service did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    State(#[from] OpenError),
    #[error(transparent)]
    Handler(#[from] croupier_ess::Error),
    #[error(transparent)]
    Worker(#[from] croupier_celeborn::member::StartError),
    #[error(transparent)]
    Master(#[from] croupier_celeborn::master::StartError),
    #[error(transparent)]
    Group(#[from] croupier_raft::Error),
    #[error("cannot take over from the running service: {0}")]
    Upgrade(#[from] UpgradeError),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// Reads the settings, and runs `serve` with a log that is flushed afterwards.
pub fn with_log(
    source: SettingsSource,
    serve: impl FnOnce(SettingsSource, &Settings, &Log) -> Result<(), StartError>,
) -> Result<(), StartError> {
    let settings = source.read()?;
    let log = Log::install(settings.get(&logging::LEVEL)?)?;
    croupier_sys::raise_descriptor_limit();
    let outcome = serve(source, &settings, &log);
    log.flush();
    outcome
}

pub fn open_store(
    directories: &[PathBuf],
    settings: &Settings,
    start_empty: bool,
) -> Result<Arc<Store>, StartError> {
    let group = settings.get(&config::CONTROL_KEY_GROUP)?;
    let options = croupier_state::Options {
        start_empty,
        control_key_group: (!group.is_empty()).then_some(group),
        ..Default::default()
    };
    match Store::open(directories, options) {
        Ok(store) => Ok(Arc::new(store)),
        Err(error @ OpenError::UnknownGroup(_)) => {
            Err(config::CONTROL_KEY_GROUP.invalid(error.to_string()).into())
        }
        Err(error) => Err(error.into()),
    }
}

/// The main thread. HTTP and control are answered while it waits for something.
pub struct Runner {
    daemon: Arc<Daemon>,
    listeners: Listeners,
    signals: StopSignals,
    control: Option<control::Serving>,
    /// Then the service goes on when this process stops.
    has_successor: bool,
    /// What works on the daemon.
    tasks: JoinSet<()>,
    runtime: Runtime,
}

impl Runner {
    pub fn start(
        daemon: Daemon,
        http: TcpListener,
        control: TcpListener,
        listeners: Listeners,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let _context = runtime.enter();
        let mut runner = Self {
            daemon: Arc::new(daemon),
            listeners,
            signals: StopSignals::install()?,
            control: None,
            has_successor: false,
            tasks: JoinSet::new(),
            runtime,
        };
        runner.open(http, control)?;
        Ok(runner)
    }

    fn open(&mut self, http: TcpListener, control: TcpListener) -> io::Result<()> {
        let (_context, daemon) = (self.runtime.enter(), self.daemon.clone());
        http.set_nonblocking(true)?;
        let http = tokio::net::TcpListener::from_std(http)?;
        self.control = Some(control::serve(
            control,
            &daemon,
            self.listeners.addresses(),
        )?);
        let routes = http::routes(&daemon, http.local_addr()?.port())?;
        self.spawn(http::serve(http, routes, daemon.clone()));
        let (interval, measured) = (daemon.report_interval.subscribe(), daemon.clone());
        let read_metrics = move || measured.metrics();
        self.spawn(metrics::keep_sampling(read_metrics.clone()));
        self.spawn(metrics::keep_reporting(interval, read_metrics));
        self.spawn(status::keep_history(daemon.clone()));
        if let Some(store) = daemon.role.remote_store() {
            self.spawn(Probe::new(store.clone()).keep_running());
        }
        self.spawn(reload_on(signal(SignalKind::hangup())?, daemon));
        Ok(())
    }

    /// Runs a task until the runner is suspended.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(task, self.runtime.handle());
    }

    /// Leaves HTTP, control and the state to another process. Signals are still heard.
    pub fn suspend(&mut self) {
        self.control = None;
        self.runtime.block_on(self.tasks.shutdown());
    }

    /// Ends a suspension.
    pub fn resume(
        &mut self,
        daemon: Daemon,
        http: TcpListener,
        control: TcpListener,
    ) -> io::Result<()> {
        self.daemon = Arc::new(daemon);
        self.open(http, control)
    }

    /// Tells systemd which process is the service from now on, if its id is known.
    pub fn give_way_to(&mut self, process: Option<u32>) {
        self.has_successor = true;
        if let Some(process) = process {
            notify_systemd(NotifyState::MainPid(process));
        }
    }

    /// For making sockets and signal handlers that the runner can wait for.
    pub fn in_context<T>(&self, make: impl FnOnce() -> T) -> T {
        let _context = self.runtime.enter();
        make()
    }

    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Comes after everything that can fail, so that a failed start says only why.
    pub fn announce(&self, warning: Option<&str>) {
        info!("Croupier {}", env!("CARGO_PKG_VERSION"));
        for copy in self.daemon.store.copies() {
            info!(
                "state directory {} is {}",
                copy.directory.display(),
                copy.condition
            );
        }
        if let Some(store) = self.daemon.role.remote_store() {
            info!("the remote store is {}", store.location());
        }
        for remark in self.daemon.remarks() {
            warn!("{}", remark.finding);
        }
        if let Some(warning) = warning {
            warn!("{warning}");
        }
        for (name, address) in self.listeners.addresses() {
            info!("listening for {name} on {address}");
        }
        info!("ready");
        notify_systemd(NotifyState::Ready);
    }

    /// `None` if SIGTERM or SIGINT comes first.
    pub fn until_signal<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(async {
            tokio::select! {
                outcome = work => Some(outcome),
                () = self.signals.next() => None,
            }
        })
    }

    /// Runs something that blocks. A signal waits until it has ended.
    pub fn wait_for<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let (done, ended) = oneshot::channel::<()>();
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| (work(), drop(done)).0);
            let _ = self.runtime.block_on(ended);
            (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Runs `stop_role` and closes the state, unless a signal or the deadline comes first.
    pub fn stop(
        mut self,
        reply_deadline: Duration,
        stop_role: impl FnOnce() + Send + 'static,
    ) -> Result<(), StartError> {
        info!("stopping: replies under way have up to {reply_deadline:?}");
        if !self.has_successor {
            notify_stopping();
        }
        let (store, (done, stopped)) = (self.daemon.store.clone(), oneshot::channel());
        std::thread::Builder::new()
            .name("stop".to_owned())
            .spawn(move || {
                stop_role();
                store.close(CLOSE_DEADLINE);
                let _ = done.send(());
            })?;
        let deadline = reply_deadline.saturating_add(CLOSE_DEADLINE);
        match self.until_signal(async { tokio::time::timeout(deadline, stopped).await }) {
            Some(Ok(_)) => info!("stopped"),
            Some(Err(_)) => warn!("stopped at the deadline, with work unfinished"),
            None => warn!("stopped at once, on a second signal"),
        }
        self.abandon();
        Ok(())
    }

    /// Lets the process end whatever a thread may be stuck in. All that was acknowledged is durable.
    pub fn abandon(self) {
        std::mem::forget(self.daemon);
        self.runtime.shutdown_background();
    }
}

pub fn notify_stopping() {
    notify_systemd(NotifyState::Stopping);
}

fn notify_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        warn!("cannot notify systemd: {error}");
    }
}

async fn reload_on(mut hangup: Signal, daemon: Arc<Daemon>) {
    while hangup.recv().await.is_some() {
        let daemon = daemon.clone();
        let reload = tokio::task::spawn_blocking(move || match daemon.reload() {
            Ok(keys) => info!(
                "reloaded the settings: applied {:?}, waiting for a restart {:?}",
                keys.applied, keys.need_restart
            ),
            Err(error) => warn!("the settings were not reloaded: {error}"),
        });
        // A panic has been logged by the hook.
        let _ = reload.await;
    }
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn install() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
