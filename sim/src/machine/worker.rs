//! A worker, with its files in a real directory.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use croupier_base::settings::Settings;
use croupier_celeborn::member::{Listeners, Member};
use croupier_celeborn::protocol::{Address, ShuffleKey, pb};
use croupier_celeborn::security::Security;
use croupier_disk::{Faults, Op, Space};
use croupier_net::{Listener, Server};
use croupier_state::Store;
use parking_lot::Mutex;

use super::unsynced::{Unsynced, is_record, list};
use super::{Device, Failure, MASTER_PORT, Main, Service};
use crate::history::{self, Millis};
use crate::ledger::Ledger;
use crate::scenario::Scenario;

const HOME: &str = "croupier-worker";
const DISK_BYTES: u64 = 1 << 30;

pub struct WorkerService {
    settings: Settings,
    masters: Vec<Address>,
    syncs_commits: bool,
    store: Arc<Store>,
    ledger: Ledger,
    files: Arc<Files>,
    directories: [PathBuf; 2],
    absence: Option<Absence>,
    running: Option<(Member, Vec<Server>)>,
}

/// The first directory is unmounted.
struct Absence {
    until: Millis,
    /// The worker was started meanwhile, and uses the mount point.
    was_replaced: bool,
}

impl WorkerService {
    pub fn new(device: &Arc<Device>, ledger: Ledger, scenario: &Scenario, root: &Path) -> Self {
        let directories =
            ["disk1", "disk2"].map(|name| root.join(format!("{}/{name}", device.host)));
        let listed = directories.each_ref().map(|path| path.to_string_lossy());
        let settings = scenario.worker_settings();
        Self {
            settings: settings.with("celeborn.worker.storage.dirs", listed.join(",")),
            masters: (scenario
                .masters()
                .map(|host| (host.ip().to_string(), MASTER_PORT)))
            .collect(),
            syncs_commits: scenario.syncs_commits,
            store: Store::in_memory().into(),
            ledger,
            files: Arc::new(Files {
                device: device.clone(),
                state: Mutex::default(),
            }),
            directories,
            absence: None,
            running: None,
        }
    }

    pub fn shuffles(&self) -> Vec<ShuffleKey> {
        let held = (self.running.iter()).flat_map(|(member, _)| member.data().shuffles());
        held.map(|shuffle| shuffle.key).collect()
    }

    /// The directories of shuffles that are on its disks.
    pub fn stored(&self) -> io::Result<Vec<PathBuf>> {
        let mut stored = Vec::new();
        for home in self.homes() {
            stored.extend(list(&home)?.into_iter().filter(|path| path.is_dir()));
        }
        Ok(stored)
    }

    /// Returns false if the disk is not there to be taken away.
    pub fn unmount(&mut self, until: Millis) -> io::Result<bool> {
        if self.absence.is_some() || !self.directories[0].exists() {
            return Ok(false);
        }
        fs::rename(&self.directories[0], self.unmounted())?;
        self.absence = Some(Absence {
            until,
            was_replaced: false,
        });
        Ok(true)
    }

    /// Whether the disk is due back, and a worker that never saw it has to be restarted for that.
    pub fn needs_restart_to_mount(&self) -> bool {
        (self.absence.as_ref()).is_some_and(|it| it.until <= history::now() && it.was_replaced)
    }

    pub fn mount_if_due(&mut self) -> io::Result<()> {
        if let Some(absence) = self.absence.take_if(|it| it.until <= history::now()) {
            if absence.was_replaced {
                fs::remove_dir_all(&self.directories[0])?;
                self.ledger
                    .note_loss(self.files.device.host, history::now());
            }
            fs::rename(self.unmounted(), &self.directories[0])?;
        }
        Ok(())
    }

    fn unmounted(&self) -> PathBuf {
        self.directories[0].with_extension("unmounted")
    }

    fn homes(&self) -> impl Iterator<Item = PathBuf> {
        let homes = self.directories.iter().map(|path| path.join(HOME));
        homes.filter(|home| home.exists())
    }
}

impl Service for WorkerService {
    fn start(&mut self) -> Result<Main, Failure> {
        let host = self.files.device.host;
        if let Some(absence) = &mut self.absence {
            absence.was_replaced = true;
            self.ledger.note_loss(host, absence.until);
        }
        let listeners = Listeners {
            rpc: Listener::bind(host.port(20_001))?,
            push: Listener::bind(host.port(20_002))?,
            fetch: Listener::bind(host.port(20_003))?,
            replicate: Listener::bind(host.port(20_004))?,
            internal: None,
        };
        let (member, servers) = Member::start_with_faults(
            &self.settings,
            self.store.clone(),
            Security::for_worker(&self.settings)?,
            &self.directories[0],
            listeners,
            self.masters.clone(),
            Some(self.files.clone()),
        )?;
        self.running = Some((member.clone(), servers));
        Ok(tokio::spawn(async {
            member.run().await;
            Ok(())
        }))
    }

    fn terminate(&self) {
        if let Some((member, _)) = &self.running {
            let member = member.clone();
            tokio::spawn(async move { member.order(pb::WorkerEvent::Graceful).await });
        }
    }

    fn clean_up(&mut self) {
        if let Some((member, _)) = self.running.take() {
            member.data().close();
        }
    }

    fn lose_power(&mut self) {
        let mut state = self.files.state.lock();
        state.boots += 1;
        for home in self.homes() {
            (state.unsynced.cut_power(&home)).expect("the simulation's directory is usable");
        }
        if !self.syncs_commits {
            self.ledger
                .note_loss(self.files.device.host, history::now());
        }
    }
}

/// Sees each operation on the worker's files.
struct Files {
    device: Arc<Device>,
    state: Mutex<FilesState>,
}

#[derive(Default)]
struct FilesState {
    boots: u128,
    unsynced: Unsynced,
}

impl Faults for Files {
    fn before(&self, op: Op, path: &Path) -> io::Result<()> {
        // A deletion goes through a directory in the order of the real file system.
        let name = path
            .file_name()
            .filter(|_| op != Op::Unlink && op != Op::Probe);
        history::record((op, name));
        match op {
            Op::Open | Op::Stat | Op::Read | Op::List | Op::Probe => return Ok(()),
            _ => self.device.before_change(is_record(path))?,
        }
        let unsynced = &mut self.state.lock().unsynced;
        match op {
            Op::Sync => unsynced.note_sync(path)?,
            Op::Unlink => unsynced.note_deletion(path),
            Op::Create | Op::Write => self.device.before_growth()?,
            _ => {}
        }
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space {
            total: DISK_BYTES,
            free: if self.device.is_full() { 0 } else { DISK_BYTES },
            block: 4096,
            free_inodes: None,
        })
    }

    fn boot_id(&self) -> Option<u128> {
        Some(1 + self.state.lock().boots)
    }

    fn wait_for_device(&self, _: &Path) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let device = self.device.clone();
        Box::pin(async move { device.wait().await })
    }
}
