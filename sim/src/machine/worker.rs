//! A worker, with its files in a real directory.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use croupier_base::settings::Settings;
use croupier_celeborn::member::{self, Identity, Listeners, Member};
use croupier_celeborn::protocol::{Address, ShuffleKey, pb};
use croupier_celeborn::security::Security;
use croupier_celeborn::worker::Backends;
use croupier_disk::{Faults, Op, Space};
use croupier_net::{Listener, Server};
use croupier_state::Store;
use parking_lot::Mutex;

use super::unsynced::{Unsynced, is_record, list};
use super::{Device, Failure, MASTER_PORT, Main, Service};
use crate::history::{self, Millis};
use crate::ledger::Ledger;
use crate::scenario::{Scenario, Storage};
use crate::store::Bucket;

const HOME: &str = "croupier-worker";
const DISK_BYTES: u64 = 1 << 30;
const PORTS: [u16; 4] = [20_001, 20_002, 20_003, 20_004];

pub struct WorkerService {
    settings: Settings,
    masters: Vec<Address>,
    syncs_commits: bool,
    is_durable: bool,
    bucket: Option<Arc<Bucket>>,
    /// Those that it takes unless its state or a master has others.
    picked_ports: [u16; 4],
    /// What the process that runs has learnt from a master before its start.
    former: Arc<Mutex<Option<Identity>>>,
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
    /// With empty disks and no state. `wipes` counts those of all workers so far.
    pub fn new(
        device: &Arc<Device>,
        ledger: Ledger,
        scenario: &Scenario,
        bucket: Option<Arc<Bucket>>,
        (root, wipes): (&Path, u16),
    ) -> Self {
        let directories =
            ["disk1", "disk2"].map(|name| root.join(format!("{}-{wipes:02}/{name}", device.host)));
        let listed =
            (directories.each_ref()).map(|path| format!("{}{}", path.display(), scenario.capacity));
        let settings = scenario.worker_settings();
        Self {
            settings: settings.with("celeborn.worker.storage.dirs", listed.join(",")),
            masters: (scenario
                .masters()
                .map(|host| (host.ip().to_string(), MASTER_PORT)))
            .collect(),
            syncs_commits: scenario.syncs_commits,
            is_durable: scenario.storage == Storage::Durable,
            bucket,
            // Where the masters are sure to know its ports, it cannot guess them.
            picked_ports: PORTS
                .map(|port| port + 10 * wipes * u16::from(scenario.survives_wipes())),
            former: Arc::default(),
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

    /// `None` until it knows.
    pub fn shuffles(&self) -> Option<Vec<ShuffleKey>> {
        let data = self.running.as_ref()?.0.data();
        let held = data.shuffles().into_iter().map(|shuffle| shuffle.key);
        (!data.is_waiting_for_store()).then(|| held.collect())
    }

    pub fn cluster(&self) -> Option<String> {
        self.running.as_ref()?.0.cluster()
    }

    pub fn is_superseded(&self) -> bool {
        (self.running.as_ref()).is_some_and(|(member, _)| member.data().is_superseded())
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
                self.note_loss(history::now());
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

    /// Of what is on its disks, which durable commits do not depend on.
    fn note_loss(&self, until: Millis) {
        if !self.is_durable {
            self.ledger.note_loss(self.files.device.host, until);
        }
    }

    fn serve(&mut self, identity: &Identity) -> Result<Main, Failure> {
        if let Some(absence) = &mut self.absence {
            absence.was_replaced = true;
            let until = absence.until;
            self.note_loss(until);
        }
        let device = &self.files.device;
        let bind = |at: usize| {
            let port = (identity.ports.get(at)).map_or(self.picked_ports[at], |&port| port as u16);
            Listener::bind(device.host.port(port))
        };
        let listeners = Listeners {
            rpc: bind(0)?,
            push: bind(1)?,
            fetch: bind(2)?,
            replicate: bind(3)?,
            internal: None,
        };
        let backing = Backends {
            faults: Some(self.files.clone()),
            store: self.bucket.as_ref().map(|bucket| bucket.connect(device)),
        };
        let (member, servers) = Member::start(
            &self.settings,
            self.store.clone(),
            Security::for_worker(&self.settings)?,
            &self.directories[0],
            listeners,
            self.masters.clone(),
            backing,
        )?;
        (self.ledger).note_rpc_port(self.files.device.host, member.id().rpc_port.into());
        self.running = Some((member.clone(), servers));
        Ok(tokio::spawn(async {
            member.run().await;
            Ok(())
        }))
    }
}

impl Service for WorkerService {
    fn start(&mut self) -> Result<Main, Failure> {
        let identity = Identity::recall(&self.store);
        if !self.is_durable || !identity.ports.is_empty() {
            return self.serve(&identity);
        }
        let (settings, masters) = (self.settings.clone(), self.masters.clone());
        let (former, bind) = (self.former.clone(), Some(self.files.device.host.ip()));
        Ok(tokio::spawn(async move {
            let security = Security::for_worker(&settings)?;
            let found = member::former_identity(&settings, &security, &masters, bind).await?;
            *former.lock() = Some(found.unwrap_or_default());
            Ok(())
        }))
    }

    fn go_on(&mut self) -> Option<Result<Main, Failure>> {
        let former = self.former.lock().take()?;
        Some(self.serve(&former))
    }

    fn terminate(&self) {
        if let Some((member, _)) = &self.running {
            let member = member.clone();
            tokio::spawn(async move { member.order(pb::WorkerEvent::Graceful).await });
        }
    }

    fn clean_up(&mut self) {
        self.former.lock().take();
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
            self.note_loss(history::now());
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
