use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use croupier_base::activity::Activity;
use croupier_base::host::Background;
use croupier_base::metrics::Metric;
use croupier_base::settings::Settings;
use croupier_disk::Faults;
use croupier_net::{Closed, Counters, Link, Options};
use croupier_storage::remote::RemoteStore;

use super::context::{Context, Signal};
use super::error::{OpenError, RequestError};
use super::fairness::Fairness;
use super::fetch::Reader;
use super::listing::{self, OpenSlot};
use super::memory::Memory;
use super::metrics::Metrics;
use super::push::{Pusher, Replicas, Secure};
use super::runs::KeyUse;
use super::settings::{Config, DURABLE_COMMITS};
use super::shuffles::{ShuffleStatus, Shuffles};
use super::storage::Volumes;
use super::storage::remote::{Remote, keep_room};
use super::worker_storage::WorkerStorage;
use super::{adoption, control, report, upkeep};
use crate::dynamic::Levels;
use crate::folders;
use crate::protocol::{Bare, ShuffleKey, Typed, WorkerId, pb};
use crate::security::{Caller, Received};

/// The kinds of port that a worker listens on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// Takes requests for [`DataPlane::answer`].
    Rpc,
    /// Takes batches from executors.
    Push,
    /// Takes batches from other workers.
    Replicate,
    /// Serves readers.
    Fetch,
}

/// What lies beneath a worker's storage directories, and behind them.
#[derive(Clone, Default)]
pub struct Backends {
    /// For disks that a test controls.
    pub faults: Option<Arc<dyn Faults>>,
    /// Where segments go when the disks run short.
    pub store: Option<Arc<RemoteStore>>,
}

/// A worker's storage and the protocols of its data ports. Clones are the same one.
#[derive(Clone)]
pub struct DataPlane(Arc<Inner>);

struct Inner {
    storage: Arc<WorkerStorage>,
    replicas: Arc<Replicas>,
    reader: Arc<Reader>,
    background: Background,
}

impl DataPlane {
    /// Checks the settings, and returns the storage directories and the memory budget.
    pub fn needs(
        settings: &Settings,
        default_dir: &Path,
    ) -> Result<(Vec<std::path::PathBuf>, u64), croupier_base::settings::SettingError> {
        let config = Config::new(settings, default_dir)?;
        let budget = (config.working_memory + config.memory_for_files) as u64;
        Ok((
            config.dirs.into_iter().map(|dir| dir.path).collect(),
            budget,
        ))
    }

    /// Finds what was committed before, blocking. `default_dir` is used if no setting names a
    /// storage directory.
    pub fn open(
        settings: &Settings,
        default_dir: &Path,
        secure: Option<Secure>,
    ) -> Result<Self, OpenError> {
        Self::open_on(settings, default_dir, secure, Backends::default())
    }

    /// As [`open`](Self::open), with a store or with faults. With a store it grants no slots until it
    /// has [moved in](Self::move_in).
    pub fn open_on(
        settings: &Settings,
        default_dir: &Path,
        secure: Option<Secure>,
        Backends { faults, store }: Backends,
    ) -> Result<Self, OpenError> {
        let config = Config::new(settings, default_dir)?;
        if config.is_durable && store.is_none() {
            return Err(DURABLE_COMMITS
                .invalid("it needs a store: set croupier.store.url")
                .into());
        }
        let remote =
            store.map(|store| Remote::new(store, config.is_durable, config.commit_timeout));
        let mut disk_options = croupier_disk::Options::new(settings, config.file_descriptors)?;
        disk_options.faults = faults;
        let background = Background::start("background", config.network_threads)?;
        let memory = Arc::new(Memory::new(
            config.working_memory,
            config.memory_for_files,
            remote.is_some(),
        ));
        // Those of the push port and of the replicate port.
        let threads = 2 * config.network_threads;
        let context = Arc::new(Context {
            fairness: Fairness::new(config.fairness.clone(), threads, memory.clone()),
            memory,
            config,
            metrics: Metrics::default(),
            activity: disk_options.activity.clone(),
            background: background.handle().clone(),
            closed: Signal::default(),
            remote,
        });
        let volumes = Volumes::open(&context, disk_options)?;
        let recovered = volumes.recover(&context.metrics.record_reads)?;
        let storage = Arc::new(WorkerStorage {
            shuffles: Shuffles::new(context.memory.slots.clone(), recovered),
            context: context.clone(),
            volumes,
            draining: false.into(),
            about_to_stop: false.into(),
        });
        context
            .background
            .spawn(upkeep::watch_volumes(storage.clone()));
        context
            .background
            .spawn(upkeep::relieve_memory(storage.clone()));
        (context.background).spawn(upkeep::release_replies(storage.clone()));
        for volume in &storage.volumes.all {
            let keep = |remote_tier| {
                context
                    .background
                    .spawn(keep_room(volume.clone(), remote_tier))
            };
            volume.remote_tier.clone().map(keep);
        }
        let dialling = Options {
            input: context.memory.acknowledgements.clone(),
            ..net_options(&context, Port::Replicate)
        };
        Ok(Self(Arc::new(Inner {
            replicas: Replicas::new(context, dialling, secure),
            reader: Reader::new(storage.clone()),
            storage,
            background,
        })))
    }

    /// Names its folder in the store, and begins to serve what is there. With another cluster or
    /// name, new shuffles go to the new folder.
    pub fn move_in(&self, cluster: &str, worker_name: &str) {
        let storage = &self.0.storage;
        if let Some(remote) = &storage.context.remote
            && let Some(registration) = remote.register(folders::of_worker(cluster, worker_name))
        {
            let adopt = adoption::adopt(storage.clone(), remote.clone(), registration);
            storage.context.background.spawn(adopt);
        }
    }

    /// The store behind its disks.
    pub fn store(&self) -> Option<&Arc<RemoteStore>> {
        self.remote().map(|remote| &remote.store)
    }

    /// Whether a later process has taken its name in the store. It then takes no more files.
    pub fn is_superseded(&self) -> bool {
        self.remote().is_some_and(Remote::is_superseded)
    }

    /// Whether its commits are durable, and it has yet to learn which files the store has.
    pub fn is_waiting_for_store(&self) -> bool {
        self.remote().is_some_and(Remote::is_awaited)
    }

    fn remote(&self) -> Option<&Remote> {
        self.0.storage.context.remote.as_deref()
    }

    /// How to run a server for a port, so that it stays inside the worker's budget.
    pub fn net_options(&self, port: Port) -> Options {
        net_options(&self.0.storage.context, port)
    }

    /// Serves a connection to a data port whose handshakes are over.
    pub async fn serve(&self, port: Port, link: Link, caller: Caller) -> Result<(), Closed> {
        let Inner {
            storage,
            replicas,
            reader,
            ..
        } = &*self.0;
        match port {
            Port::Push | Port::Replicate => {
                let pusher = Pusher::new(
                    storage.clone(),
                    replicas.clone(),
                    caller,
                    port == Port::Push,
                );
                pusher.serve(link).await
            }
            Port::Fetch => reader.clone().serve(link, caller).await,
            Port::Rpc => Err(Closed::Service("the RPC port is no data port".to_owned())),
        }
    }

    /// Answers `ReserveSlots`, `CommitFiles` or `DestroyWorkerSlots`. What has begun goes on if the
    /// future is dropped.
    pub async fn answer(&self, request: Received<'_>) -> Result<Bare<'static>, RequestError> {
        let caller = request.caller();
        Ok(match request.kind()? {
            pb::ReserveSlots::TYPE => {
                (self.reserve(caller, request.parse()?, Default::default(), 0))
                    .await?
                    .to_bare()
            }
            pb::CommitFiles::TYPE => control::commit(&self.0.reader, caller, request.parse()?)
                .await?
                .to_bare(),
            pb::DestroyWorkerSlots::TYPE => {
                control::destroy(&self.0.reader, caller, request.parse()?)?.to_bare()
            }
            other => return Err(RequestError::Unsupported(other)),
        })
    }

    /// Answers `ReserveSlots`, given what the master has said of the shuffle.
    pub(crate) async fn reserve(
        &self,
        caller: &Caller,
        request: pb::ReserveSlots,
        run: pb::CurrentRun,
        retired_epochs: u32,
    ) -> Result<pb::ReserveSlotsResponse, RequestError> {
        let Inner {
            storage, reader, ..
        } = &*self.0;
        control::reserve(storage, reader, caller, request, run, retired_epochs).await
    }

    /// Opens a stream and waits for whatever that needs. Not for a thread that runs futures.
    pub fn open_stream_blocking(
        &self,
        caller: &Caller,
        request: &pb::OpenStream,
    ) -> Result<pb::StreamHandler, RequestError> {
        let (reader, caller, request) = (self.0.reader.clone(), caller.clone(), request.clone());
        let (sender, opened) = std::sync::mpsc::channel();
        let open = async move { sender.send(reader.open(&caller, &request).await).is_ok() };
        self.0.storage.context.background.spawn(open);
        opened.recv().unwrap_or(Err(RequestError::Closed))
    }

    /// The storage directories, as a master wants them reported.
    pub fn disks(&self) -> Vec<pb::DiskInfo> {
        self.0
            .storage
            .volumes
            .all
            .iter()
            .map(|volume| report::disk_info(&self.0.storage.volumes, volume))
            .collect()
    }

    /// The condition of the devices beneath them. Only what it may still use counts as free.
    pub fn disk_statuses(&self) -> Vec<croupier_disk::DiskStatus> {
        report::disk_statuses(&self.0.storage.volumes)
    }

    /// The shuffles that have slots or files here.
    pub fn shuffles(&self) -> Vec<ShuffleStatus> {
        self.0
            .storage
            .shuffles
            .all()
            .iter()
            .map(|one| one.status())
            .collect()
    }

    /// Forgets a shuffle, releases its waiters, and deletes its files in the background.
    pub fn expire(&self, key: &ShuffleKey) {
        self.expire_generation(key, None);
    }

    /// As [`expire`](Self::expire), unless the key has passed to another run since this report.
    pub fn expire_reported(&self, reported: &ShuffleStatus) {
        self.expire_generation(&reported.key, Some(reported.generation));
    }

    pub(crate) fn current_use(&self, shuffle_key: &str) -> Option<KeyUse> {
        self.0.storage.shuffles.current_use(shuffle_key)
    }

    /// Before it serves: deletes the files that it has found of a use before the `latest`.
    pub(crate) fn discard_before(&self, shuffle_key: &str, latest: &KeyUse) {
        self.0.storage.shuffles.discard_before(shuffle_key, latest);
    }

    fn expire_generation(&self, key: &ShuffleKey, generation: Option<u64>) {
        if let Some(shuffle) = self.0.storage.shuffles.expire(key, generation) {
            self.0.reader.forget(&shuffle);
        }
    }

    /// While it drains, a worker refuses reservations and answers pushes with a hard split. Tasks
    /// may still finish their map partitions.
    pub fn set_draining(&self, is_draining: bool) {
        self.0.storage.draining.store(is_draining, SeqCst);
    }

    /// The worker will not wait much longer for its open files, so map partitions are split too.
    pub fn set_about_to_stop(&self) {
        self.0.storage.about_to_stop.store(true, SeqCst);
    }

    /// Takes the dynamic settings, in place of the earlier ones.
    pub fn set_dynamic(&self, levels: Arc<Levels>) {
        self.0.storage.context.fairness.set_dynamic(levels);
    }

    /// Slots that were reserved and are not committed yet.
    pub fn open_slots(&self) -> u64 {
        self.0.storage.context.metrics.open_slots.get()
    }

    /// Up to so many of them.
    pub fn list_open_slots(&self, most: usize) -> Vec<OpenSlot> {
        listing::open_slots(&self.0.storage, most)
    }

    /// The workers that it has dialled in vain in the last minute, and when.
    pub fn unreachable_peers(&self) -> Vec<(WorkerId, i64)> {
        self.0.replicas.unreachable.list()
    }

    /// Whether new shuffles should go elsewhere: little is left of its table of files, or its
    /// commits need a store that takes nothing.
    pub fn is_near_a_limit(&self) -> bool {
        let table = self.0.storage.context.memory.slots.pool();
        table.spare() < table.used() / 4
            || (self.remote()).is_some_and(|remote| remote.is_durable && remote.refuses_writes())
    }

    /// Its metrics.
    pub fn metrics(&self) -> Vec<Metric> {
        report::metrics(&self.0.storage)
    }

    /// Its bytes, waits and failures by application.
    pub fn activity(&self) -> &Activity {
        &self.0.storage.context.activity
    }

    /// Releases all who wait for a sort or an index, and fails later opens.
    pub fn begin_close(&self) {
        self.set_draining(true);
        self.0.storage.context.closed.raise();
    }

    /// Stops its threads and unlocks its directories. Committed files stay.
    pub fn close(&self) {
        self.begin_close();
        self.0.storage.volumes.close();
        self.0.background.stop();
    }
}

fn net_options(context: &Context, port: Port) -> Options {
    let Context {
        config,
        memory,
        metrics,
        ..
    } = context;
    let (input, replies) = match port {
        Port::Rpc => (&memory.rpc_input, &memory.requests),
        Port::Push => (&memory.push_input, &memory.acknowledgements),
        Port::Replicate => (&memory.replica_input, &memory.acknowledgements),
        Port::Fetch => (&memory.fetch_input, &memory.replies),
    };
    Options {
        threads: if port == Port::Rpc {
            1
        } else {
            config.network_threads
        },
        max_connections: config.connections_per_port,
        idle_timeout: config.idle_timeout,
        stall_timeout: config.stall_timeout,
        receive_buffer: None,
        send_buffer: None,
        keep_alive: true,
        input: input.clone(),
        replies: replies.clone(),
        counters: Counters {
            open: metrics.connections.clone(),
            failed: metrics.failed_connections.clone(),
            timed_out: metrics.idle_connections.clone(),
            evicted: metrics.evicted_connections.clone(),
            activity: context.activity.clone(),
        },
    }
}
