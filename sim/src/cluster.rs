//! All machines of a run, and the loop that steps them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::client::ClientService;
use crate::history::{self, Event, Millis};
use crate::host::Host;
use crate::ledger::Ledger;
use crate::machine::{Device, Machine, MasterService, Outage, Service, WorkerService};
use crate::network::Network;
use crate::scenario::Scenario;

pub struct Cluster {
    pub scenario: Arc<Scenario>,
    pub network: Arc<Network>,
    pub ledger: Ledger,
    pub masters: Vec<Machine<MasterService>>,
    pub workers: Vec<Machine<WorkerService>>,
    pub clients: Vec<Machine<ClientService>>,
    last_leader: Option<(Host, u64)>,
}

impl Cluster {
    /// Workers keep their files under `root`.
    pub fn new(scenario: Arc<Scenario>, root: &Path) -> io::Result<Self> {
        let (network, ledger) = (Arc::new(Network::new(scenario.window)), Ledger::default());
        croupier_net::install(network.clone())?;
        let device = |host| Device::new(host, network.clone());
        let masters = scenario.masters().map(device).map(|device| {
            let service = MasterService::new(&device, &scenario);
            Machine::new(device, ledger.clone(), service)
        });
        let workers = scenario.workers().map(device).map(|device| {
            let service = WorkerService::new(&device, ledger.clone(), &scenario, root);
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
        let mut machines = Vec::from_iter(self.machines());
        while !history::has_failed() {
            let due = machines.iter_mut().map(|one| (one.next_step(), one));
            match due.min_by_key(|(at, _)| *at) {
                Some((at, machine)) if at <= end => {
                    history::advance_to(at);
                    machine.step();
                }
                _ => return history::advance_to(end),
            }
        }
    }

    /// Brings back the disks whose absence is over.
    pub fn mount_disks(&mut self) -> io::Result<()> {
        for worker in &mut self.workers {
            if worker.service.needs_restart_to_mount() {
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
