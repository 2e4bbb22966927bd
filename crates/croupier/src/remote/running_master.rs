//! The sockets and threads of a master, by itself or inside a worker.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use croupier_base::host::Background;
use croupier_base::settings::Settings;
use croupier_celeborn::master::{Master, Setup, peers};
use croupier_celeborn::protocol::Address;
use croupier_celeborn::security::Security;
use croupier_net::Server;
use croupier_raft::{LocalDirectory, LogDirectory};
use croupier_state::Store;
use croupier_storage::remote::RemoteStore;
use tokio::task::JoinHandle;

use super::ports;
use crate::config;
use crate::listeners::{ListenError, Listeners};
use crate::runner::StartError;

/// A single master leads within milliseconds, or within 2 s if its disk hangs.
const LEAD_PATIENCE: Duration = Duration::from_secs(5);

/// What a master listens on.
pub struct Sockets {
    public: TcpListener,
    internal: Option<TcpListener>,
    raft: Option<TcpListener>,
}

impl Sockets {
    pub fn open(
        listeners: &mut Listeners,
        settings: &Settings,
        security: &Security,
    ) -> Result<Self, ListenError> {
        let has_peers = !peers::listed(settings)?.is_empty();
        let mut open = |endpoint| listeners.open(endpoint, settings);
        Ok(Self {
            public: open(&ports::MASTER)?,
            internal: (security.has_internal_ports())
                .then(|| open(&ports::MASTER_INTERNAL))
                .transpose()?,
            raft: has_peers.then(|| open(&ports::RAFT)).transpose()?,
        })
    }

    /// Where a worker on this machine joins.
    pub fn local_address(&self) -> io::Result<Address> {
        let mut address = self
            .internal
            .as_ref()
            .unwrap_or(&self.public)
            .local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Ok((address.ip().to_string(), address.port()))
    }

    pub fn setup(
        &self,
        settings: &Settings,
        store: &Arc<Store>,
        security: &Arc<Security>,
        remote: Option<Arc<RemoteStore>>,
        start_empty: bool,
    ) -> Result<Setup, StartError> {
        let mut paths = config::state_dirs(settings)?;
        paths.sort();
        paths.dedup();
        let directory =
            |path| Arc::new(LocalDirectory::new(path, start_empty)) as Arc<dyn LogDirectory>;
        Ok(Setup {
            store: store.clone(),
            security: security.clone(),
            directories: paths.into_iter().map(directory).collect(),
            port: self.public.local_addr()?.port(),
            internal_port: self.local_address()?.1,
            start_empty,
            leave_group: false,
            remote,
        })
    }
}

pub struct RunningMaster {
    pub master: Master,
    servers: Vec<Server>,
    raft_server: Option<Server>,
    task: JoinHandle<croupier_raft::Error>,
    /// Raft has a thread to itself, so that nothing else can make it miss a heartbeat.
    runtime: Background,
    /// Runs what may wait for the cluster's lock, or read all records.
    upkeep: Background,
}

impl RunningMaster {
    /// A single master leads when this returns.
    pub fn start(settings: &Settings, setup: Setup, sockets: Sockets) -> Result<Self, StartError> {
        let (runtime, upkeep) = (
            Background::start("raft", 1)?,
            Background::start("master", 1)?,
        );
        let master = runtime.handle().block_on(Master::start(settings, setup))?;
        let task = upkeep.handle().spawn(master.clone().run());
        if sockets.raft.is_some() {
            upkeep.handle().spawn(master.clone().keep_census());
        } else {
            let leads = async { tokio::time::timeout(LEAD_PATIENCE, master.leads()).await };
            let _ = runtime.handle().block_on(leads);
        }
        let internal = sockets.internal.map(|socket| master.serve_internal(socket));
        let servers = [master.serve(sockets.public)].into_iter().chain(internal);
        Ok(Self {
            servers: servers.collect::<io::Result<_>>()?,
            raft_server: sockets
                .raft
                .map(|socket| master.serve_raft(socket))
                .transpose()?,
            master,
            task,
            runtime,
            upkeep,
        })
    }

    /// Resolves if the master cannot go on.
    pub async fn failure(&mut self) -> StartError {
        match (&mut self.task).await {
            Ok(error) => error.into(),
            Err(panic) => io::Error::other(panic).into(),
        }
    }

    /// Hands the lead over first, so that the calls under way are sent on to the successor.
    pub fn stop(self) {
        let group = self.master.group();
        self.runtime.handle().block_on(group.resign());
        super::stop_all(self.servers);
        self.task.abort();
        drop(self.raft_server);
        self.runtime.handle().block_on(group.stop());
        self.upkeep.stop();
    }
}
