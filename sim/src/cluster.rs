//! All machines of a run, and the loop that steps them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::client::ClientService;
use crate::history::{self, Event, Millis};
use crate::host::Host;
use crate::ledger::Ledger;
use crate::machine::{Device, Machine, MasterService, Outage, Service, Stray, WorkerService};
use crate::network::Network;
use crate::scenario::{Scenario, Storage};
use crate::store::Bucket;

pub struct Cluster {
    pub scenario: Arc<Scenario>,
    pub network: Arc<Network>,
    pub ledger: Ledger,
    pub masters: Vec<Machine<MasterService>>,
    pub workers: Vec<Machine<WorkerService>>,
    pub clients: Vec<Machine<ClientService>>,
    pub bucket: Option<Arc<Bucket>>,
    strays: Vec<Stray>,
    root: PathBuf,
    wipes: u16,
    last_leader: Option<(Host, u64)>,
}

impl Cluster {
    /// Workers keep their files under `root`.
    pub fn new(scenario: Arc<Scenario>, root: &Path) -> io::Result<Self> {
        let (network, ledger) = (Arc::new(Network::new(scenario.window)), Ledger::default());
        croupier_net::install(network.clone())?;
        let bucket = (scenario.storage != Storage::Disks).then(|| Bucket::new(ledger.clone()));
        let device = |host| Device::new(host, network.clone());
        let masters = scenario.masters().map(device).map(|device| {
            let service = MasterService::new(&device, &scenario, bucket.clone());
            Machine::new(device, ledger.clone(), service)
        });
        let workers = scenario.workers().map(device).map(|device| {
            let service = WorkerService::new(
                &device,
                ledger.clone(),
                &scenario,
                bucket.clone(),
                (root, 0),
            );
            Machine::new(device, ledger.clone(), service)
        });
        let clients = scenario.clients().map(device).map(|device| {
            let service = ClientService::new(device.host, ledger.clone(), scenario.clone());
            Machine::new(device, ledger.clone(), service)
        });
        Ok(Self {
            masters: masters.collect(),
            workers: workers.collect(),
            clients: clients.collect(),
            bucket,
            strays: Vec::new(),
            root: root.to_owned(),
            wipes: 0,
            last_leader: None,
            scenario,
            network,
            ledger,
        })
    }

    pub fn machine(&mut self, host: Host) -> &mut Machine<dyn Service> {
        let found = self.machines().find(|machine| machine.host == host);
        found.expect("faults are planned for the scenario's machines")
    }

    pub fn master(&mut self, host: Host) -> &mut Machine<MasterService> {
        let found = self.masters.iter_mut().find(|master| master.host == host);
        found.expect("faults are planned for the scenario's machines")
    }

    pub fn worker(&mut self, host: Host) -> &mut Machine<WorkerService> {
        let found = self.workers.iter_mut().find(|worker| worker.host == host);
        found.expect("faults are planned for the scenario's machines")
    }

    /// Gives a worker's name and address to a machine with empty disks and no state. The old one
    /// loses power, and the new one starts at `until`. Or the old one is only paused until then.
    pub fn wipe(&mut self, host: Host, until: Millis, is_only_paused: bool) {
        let (scenario, now) = (self.scenario.clone(), history::now());
        self.wipes += 1;
        let device = Device::new(host, self.network.clone());
        let (ledger, bucket) = (self.ledger.clone(), self.bucket.clone());
        let service =
            WorkerService::new(&device, ledger, &scenario, bucket, (&self.root, self.wipes));
        let successor = Machine::new(device, self.ledger.clone(), service);
        let gone_at = if is_only_paused {
            let successor = successor.starting_at(now + fastrand::u64(1..300));
            let stray = Stray::displace(self.worker(host), successor, [until, scenario.faults_end]);
            self.strays.extend(stray);
            // Clients that are still connected to it find only what it had.
            self.ledger.note_displacement(host, scenario.faults_end);
            scenario.faults_end
        } else {
            let is_power_cut = true;
            self.worker(host).stop(Outage {
                is_power_cut,
                until,
            });
            *self.worker(host) = successor.starting_at(until.max(now + 1));
            now
        };
        if !scenario.survives_wipes() {
            self.ledger.note_loss(host, gone_at);
        }
    }

    /// The master that leads in the latest term, and that term.
    pub fn leader(&self) -> Option<(Host, u64)> {
        let leaders = self.masters.iter().filter_map(|master| {
            let figures = master.visit(|service| Some(service.group()?.figures()))??;
            figures.is_leader.then_some((master.host, figures.term))
        });
        leaders.max_by_key(|&(_, term)| term)
    }

    /// `None` if all masters run, vote and are in touch with a leader.
    pub fn group_obstacle(&self) -> Option<String> {
        self.masters.iter().find_map(|master| {
            let obstacle = master.visit(|service| match service.group() {
                None => Some("it is reading its log"),
                Some(group) if group.figures().voters != self.masters.len() => {
                    Some("its group has too few or too many voters")
                }
                Some(group) => group.obstacle(),
            });
            let obstacle = obstacle.unwrap_or(Some("it does not run"))?;
            Some(format!("{}: {obstacle}", master.host))
        })
    }

    pub fn count_elections(&mut self) {
        if let Some(leader) = self.leader()
            && self
                .last_leader
                .replace(leader)
                .is_some_and(|last| last != leader)
        {
            history::count(Event::Election);
        }
    }

    fn machines(&mut self) -> impl Iterator<Item = &mut Machine<dyn Service>> {
        fn any<S: Service + 'static>(machine: &mut Machine<S>) -> &mut Machine<dyn Service> {
            machine
        }
        (self.masters.iter_mut().map(any))
            .chain(self.workers.iter_mut().map(any))
            .chain(self.clients.iter_mut().map(any))
    }

    /// Stops early at a violation.
    pub fn run_until(&mut self, end: Millis) {
        let mut strays = std::mem::take(&mut self.strays);
        let mut machines = Vec::from_iter(self.machines());
        while !history::has_failed() {
            let due = machines.iter_mut().map(|one| (one.next_step(), one));
            let due = due.min_by_key(|(at, _)| *at).filter(|(at, _)| *at <= end);
            let before = due.as_ref().map_or(end, |(at, _)| *at);
            if let Some(stray) = strays.iter_mut().min_by_key(|one| one.next_step())
                && stray.next_step() <= before
            {
                history::advance_to(stray.next_step());
                stray.step();
            } else if let Some((at, machine)) = due {
                history::advance_to(at);
                machine.step();
            } else {
                history::advance_to(end);
                break;
            }
        }
        strays.retain(|stray| history::now() < stray.ends_at);
        self.strays = strays;
        self.bucket.iter().for_each(|bucket| bucket.land());
    }

    /// Does an operator's work: brings back the disks whose absence is over, and restarts a worker
    /// that has lost its name to a process that is gone.
    pub fn repair(&mut self) -> io::Result<()> {
        for worker in &mut self.workers {
            let is_usurped = self.strays.is_empty() && self.ledger.take_usurpation(worker.host);
            if is_usurped || worker.service.needs_restart_to_mount() {
                worker.stop(AT_ONCE);
            }
            worker.service.mount_if_due()?;
        }
        Ok(())
    }
}

const AT_ONCE: Outage = Outage {
    is_power_cut: false,
    until: 0,
};

impl Drop for Cluster {
    fn drop(&mut self) {
        let running = self.machines().filter(|machine| machine.is_up());
        running.for_each(|machine| machine.stop(AT_ONCE));
    }
}
