//! Masters and workers that a test starts, stops and talks to.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use croupier_base::budget::Pool;
use croupier_base::settings::Settings;
use croupier_celeborn::client::{Connection, Error, Shuffle};
use croupier_celeborn::master::{Master, Setup, Standing, peers};
use croupier_celeborn::member::{Listeners, Member};
use croupier_celeborn::protocol::control::{Content, MASTER, Request};
use croupier_celeborn::protocol::{Header, Location, Prefix, Typed, WorkerId, pb};
use croupier_celeborn::security::Security;
use croupier_celeborn::worker::Backends;
use croupier_net::{Closed, Link, Options, Server};
use croupier_raft::testing::HangingDirectory;
use croupier_state::Store;
use croupier_storage::remote::RemoteStore;
use croupier_storage::remote::testing::MemoryStore;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

pub const HOST: &str = "127.0.0.1";
/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn settings(pairs: &[(&str, &str)]) -> Settings {
    let usual = [
        ("croupier.memory.limit", "64m"),
        ("croupier.worker.networkThreads", "1"),
        ("celeborn.worker.storage.disk.reserve.size", "0"),
    ];
    usual.iter().chain(pairs).copied().collect()
}

/// For a worker. Its master keeps the usual time-out, so that a slow machine loses no worker.
pub fn beating_fast(settings: &Settings) -> Settings {
    settings
        .clone()
        .with("celeborn.master.heartbeat.worker.timeout", "1s")
}

/// Waits for a condition that no event announces.
pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .expect("it never finished")
}

/// A directory and ports, which stay taken while nothing runs on them.
pub struct Machine {
    directory: TempDir,
    listeners: [TcpListener; 5],
    pub log: Arc<HangingDirectory>,
    remote: Option<MemoryStore>,
}

impl Machine {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self {
            log: HangingDirectory::new(directory.path().join("state")).into(),
            directory,
            listeners: std::array::from_fn(|_| TcpListener::bind((HOST, 0)).unwrap()),
            remote: None,
        }
    }

    /// One whose master or worker has this remote store.
    pub fn with(remote: &MemoryStore) -> Self {
        Self {
            remote: Some(remote.clone()),
            ..Self::new()
        }
    }

    /// That of a master, or a worker's RPC port.
    pub fn port(&self) -> u16 {
        self.listeners[0].local_addr().unwrap().port()
    }

    pub fn internal_port(&self) -> u16 {
        self.listeners[4].local_addr().unwrap().port()
    }

    pub fn listener(&self, index: usize) -> TcpListener {
        self.listeners[index].try_clone().unwrap()
    }

    pub fn raft_port(&self) -> u16 {
        self.listeners[1].local_addr().unwrap().port()
    }

    pub fn state(&self) -> PathBuf {
        self.directory.path().join("state")
    }

    pub fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub fn lose_state(&self) {
        std::fs::remove_dir_all(self.state()).unwrap();
    }

    /// Leaves a worker nothing but its ports.
    pub fn wipe(&self) {
        self.lose_state();
        std::fs::remove_dir_all(self.data()).unwrap();
    }

    pub async fn connect(&self) -> Connection {
        Connection::open(HOST, self.port()).await.unwrap()
    }

    fn store(&self) -> Arc<Store> {
        let directories = [self.state()];
        Store::open(&directories, Default::default())
            .unwrap()
            .into()
    }

    /// A single one leads when this returns.
    pub fn master(&self, settings: &Settings) -> RunningMaster {
        let (store, security) = (self.store(), Security::for_master(settings).unwrap());
        let setup = Setup {
            store: store.clone(),
            directories: vec![self.log.clone()],
            port: self.port(),
            internal_port: match security.has_internal_ports() {
                true => self.internal_port(),
                false => self.port(),
            },
            security,
            start_empty: false,
            leave_group: false,
            remote: self.remote.clone().map(RemoteStore::new),
        };
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let master = block_on(&runtime, Master::start(settings, setup)).unwrap();
        let run = master.clone().run();
        let task = runtime.spawn(async { eprintln!("{}", run.await) });
        if peers::listed(settings).unwrap().is_empty() {
            block_on(&runtime, soon(master.leads()));
        }
        let servers = [
            master.serve(self.listener(0)),
            master.serve_raft(self.listener(1)),
            master.serve_internal(self.listener(4)),
        ];
        Running {
            task,
            servers: servers.map(Result::unwrap).into(),
            role: HostedMaster {
                master,
                port: self.port(),
                runtime: Some(runtime),
            },
            close: |hosted| {
                let runtime = hosted.runtime.take().unwrap();
                block_on(&runtime, hosted.master.group().stop());
                runtime.shutdown_background();
            },
            store,
        }
    }

    /// Returns after its first attempt to join one of the masters on these ports.
    pub async fn worker(&self, settings: &Settings, masters: &[u16]) -> RunningWorker {
        let (store, security) = (self.store(), Security::for_worker(settings).unwrap());
        let listeners = Listeners {
            rpc: self.listener(0),
            push: self.listener(1),
            fetch: self.listener(2),
            replicate: self.listener(3),
            internal: security.has_internal_ports().then(|| self.listener(4)),
        };
        let masters = masters
            .iter()
            .map(|&port| (HOST.to_owned(), port))
            .collect();
        let (settings, kept, data) = (settings.clone(), store.clone(), self.data());
        let backing = Backends {
            store: self.remote.clone().map(RemoteStore::new),
            ..Backends::default()
        };
        let start = move || {
            Member::start(
                &settings, kept, security, &data, listeners, masters, backing,
            )
        };
        let (member, servers) = tokio::task::spawn_blocking(start).await.unwrap().unwrap();
        let task = tokio::spawn(member.clone().run());
        soon(member.first_contact()).await;
        Running {
            role: member,
            task,
            servers,
            close: |member| member.data().close(),
            store,
        }
    }
}

pub type RunningMaster = Running<HostedMaster>;
pub type RunningWorker = Running<Member>;

/// Stops without a word when dropped.
pub struct Running<R> {
    role: R,
    pub task: JoinHandle<()>,
    servers: Vec<Server>,
    close: fn(&mut R),
    pub store: Arc<Store>,
}

impl<R> std::ops::Deref for Running<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.role
    }
}

impl<R> Drop for Running<R> {
    fn drop(&mut self) {
        self.task.abort();
        self.servers.clear();
        (self.close)(&mut self.role);
        self.store.close(PATIENCE);
    }
}

/// Also from inside another runtime.
fn block_on<T: Send>(runtime: &Runtime, future: impl Future<Output = T> + Send) -> T {
    std::thread::scope(|scope| scope.spawn(|| runtime.block_on(future)).join().unwrap())
}

/// A master, and the runtime that Raft runs on.
pub struct HostedMaster {
    pub master: Master,
    port: u16,
    runtime: Option<Runtime>,
}

impl HostedMaster {
    pub fn applications(&self) -> Vec<pb::ApplicationOverview> {
        self.master.own_overview().unwrap().applications
    }

    pub fn workers(&self) -> Vec<pb::WorkerOverview> {
        self.master.own_overview().unwrap_or_default().workers
    }

    /// Returns whether there is such a worker.
    pub async fn order(&self, worker: WorkerId, event: pb::WorkerEvent) -> bool {
        let request = pb::WorkerEventRequest {
            workers: vec![worker.to_info()],
            event: event.into(),
            ..Default::default()
        };
        let master = Connection::open(HOST, self.port).await.unwrap();
        let reply: pb::WorkerEventResponse = master.ask(MASTER, &request).await.unwrap();
        reply.success
    }

    pub fn has(&self, worker: &WorkerId, standing: Standing) -> bool {
        let (id, standing) = (worker.to_string(), standing.name());
        (self.workers().iter()).any(|one| one.id == id && one.standing == standing)
    }

    pub async fn sees(&self, worker: &WorkerId, standing: Standing) {
        eventually(standing.name(), || self.has(worker, standing)).await;
    }
}

/// The one batch of map 0.
pub fn batch() -> Vec<u8> {
    [[0, 0, 0, 4].map(i32::to_ne_bytes).as_flattened(), b"rows"].concat()
}

/// A shuffle of one partition, with [`batch`] pushed and not committed.
pub async fn write(master: &Connection, key: &str, is_replicated: bool) -> Shuffle {
    let shuffle = Shuffle::place(master, key.parse().unwrap(), 1, is_replicated)
        .await
        .unwrap();
    shuffle.reserve().await.unwrap();
    assert!(push(&shuffle).await.unwrap().is_empty());
    shuffle
}

pub async fn push(shuffle: &Shuffle) -> Result<Vec<u8>, Error> {
    let primary = &shuffle.locations[0];
    let worker = Connection::open(HOST, primary.place.worker.push_port).await?;
    Ok(worker
        .push(&shuffle.key.to_string(), &primary.unique_id(), &batch())
        .await?
        .into())
}

pub async fn read(shuffle: &Shuffle, copy: &Location) -> Result<Vec<u8>, Error> {
    let worker = Connection::open(HOST, copy.place.worker.fetch_port).await?;
    let stream = shuffle.open(&worker, copy, 0..i32::MAX).await?;
    Ok(worker.fetch_chunk(stream.stream_id, 0).await?.body.into())
}

pub fn net_options() -> Options {
    Options {
        threads: 1,
        max_connections: 64,
        idle_timeout: Duration::ZERO,
        stall_timeout: Duration::from_secs(30),
        receive_buffer: None,
        send_buffer: None,
        keep_alive: false,
        input: Pool::new(16 << 20),
        replies: Pool::new(16 << 20),
        counters: Default::default(),
    }
}

/// A connection that carries whole frames, and can take TLS.
pub struct Wire(pub Link);

impl Wire {
    pub async fn to(port: u16) -> Self {
        Self(Link::dial((HOST, port), &net_options()).await.unwrap())
    }

    pub async fn receive(&mut self) -> Result<Vec<u8>, Closed> {
        self.0.fill(Prefix::LEN).await?;
        let len = Prefix::decode(self.0.input()).unwrap().frame_len();
        self.0.fill(len).await?;
        let frame = self.0.input()[..len].to_vec();
        self.0.consume(len);
        Ok(frame)
    }

    pub async fn exchange(&mut self, frame: &[u8]) -> Result<Vec<u8>, Closed> {
        self.0.send_bytes(frame.to_vec());
        soon(self.receive()).await
    }

    /// The body of the reply, or the text of the failure.
    pub async fn request(&mut self, header: Header<'_>, body: &[u8]) -> Result<Vec<u8>, String> {
        let reply = self
            .exchange(&header.frame(body))
            .await
            .map_err(|end| end.to_string())?;
        match Header::decode_frame(&reply).unwrap() {
            (Header::RpcFailure { error, .. } | Header::ChunkFetchFailure(_, error), _) => {
                Err(error.to_owned())
            }
            (_, body) => Ok(body.to_vec()),
        }
    }

    pub async fn rpc(&mut self, body: &[u8]) -> Result<Vec<u8>, String> {
        self.request(Header::RpcRequest { id: 1 }, body).await
    }

    pub async fn ask<R: Typed>(
        &mut self,
        endpoint: &str,
        message: &impl Typed,
    ) -> Result<R, String> {
        let content = Content::Message(message.to_bare());
        match Content::decode(&self.rpc(&Request { endpoint, content }.encode()).await?).unwrap() {
            Content::Message(reply) => Ok(reply.parse().unwrap()),
            Content::Failure(exception) => Err(exception.message),
            other => panic!("{other:?}"),
        }
    }
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, impl ToString>, cause: &str) {
    let error = outcome.err().expect("it was accepted").to_string();
    assert!(error.contains(cause), "{error}");
}
