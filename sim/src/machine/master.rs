//! A master, with its Raft log in memory.

use std::sync::Arc;

use croupier_base::settings::Settings;
use croupier_celeborn::master::{Master, Setup};
use croupier_celeborn::security::Security;
use croupier_net::Listener;
use croupier_raft::Group;
use croupier_state::Store;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::log_directory::MemoryDirectory;
use super::{Device, Failure, Main, Service};
use crate::history::{self, Event};
use crate::scenario::Scenario;
use crate::store::Bucket;

pub const MASTER_PORT: u16 = 9097;
const RAFT_PORT: u16 = 9872;

pub struct MasterService {
    device: Arc<Device>,
    settings: Settings,
    store: Arc<Store>,
    bucket: Option<Arc<Bucket>>,
    directory: Arc<MemoryDirectory>,
    running: Arc<Running>,
}

#[derive(Default)]
struct Running {
    /// Present once the log has been read.
    group: Mutex<Option<Group>>,
    terminated: Notify,
}

impl MasterService {
    pub fn new(device: &Arc<Device>, scenario: &Scenario, bucket: Option<Arc<Bucket>>) -> Self {
        Self {
            device: device.clone(),
            settings: scenario.master_settings(device.host),
            store: Store::in_memory().into(),
            bucket,
            directory: MemoryDirectory::new(device.clone()),
            running: Arc::default(),
        }
    }

    pub fn group(&self) -> Option<Group> {
        self.running.group.lock().clone()
    }

    /// Does what `croupier masters hand-over` does.
    pub fn hand_over(&self) {
        if let Some(group) = self.group() {
            tokio::spawn(async move {
                if group.hand_over(None).await.is_ok() {
                    history::count(Event::HandOver);
                }
            });
        }
    }

    /// While it is down.
    pub fn lose_disk(&mut self) {
        self.store = Store::in_memory().into();
        self.directory = MemoryDirectory::new(self.device.clone());
    }
}

impl Service for MasterService {
    fn start(&mut self) -> Result<Main, Failure> {
        let setup = Setup {
            store: self.store.clone(),
            security: Security::for_master(&self.settings)?,
            directories: vec![self.directory.clone()],
            port: MASTER_PORT,
            internal_port: MASTER_PORT,
            start_empty: false,
            leave_group: false,
            remote: self.bucket.as_ref().map(|it| it.connect(&self.device)),
        };
        let public = Listener::bind(self.device.host.port(MASTER_PORT))?;
        let raft = Listener::bind(self.device.host.port(RAFT_PORT))?;
        let (settings, running) = (self.settings.clone(), self.running.clone());
        Ok(tokio::spawn(async move {
            let master = Master::start(&settings, setup).await?;
            let _servers = [master.serve(public)?, master.serve_raft(raft)?];
            let group = master.group();
            *running.group.lock() = Some(group.clone());
            let resigned = async {
                running.terminated.notified().await;
                group.resign().await;
            };
            tokio::select! {
                error = master.clone().run() => return Err(error.into()),
                () = resigned => group.stop().await,
            }
            Ok(())
        }))
    }

    fn terminate(&self) {
        self.running.terminated.notify_one();
    }

    fn clean_up(&mut self) {
        self.running.group.lock().take();
        self.running = Arc::default();
    }

    fn lose_power(&mut self) {
        self.directory.cut_power();
    }
}
