//! The operations run on three masters and three replicating workers, each on a host of its own.
//! Celeborn's client keeps its own retries and time-outs.

use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use xtask::masters::{MASTERS, Masters};
use xtask::network::{Host, Network};
use xtask::process::Signal;
use xtask::remote::{Launch, Node};

use super::carried::Carried;
use super::queries::{self, Queries, Running};
use super::remote::{strike, submit};
use crate::interop::case::{Context, Suite};
use crate::interop::celeborn::cluster::{OFFERS, WORKERS};
use crate::interop::celeborn::job::Client;
use crate::interop::celeborn::security::Security;

const KILLS: u32 = 10;
const PAUSE: Duration = Duration::from_secs(60);
/// Longer than a worker takes between two heartbeats, whose replies say what to delete.
const CUT: Duration = Duration::from_secs(35);

pub fn plain(context: &Context) -> Result<()> {
    run(context, &Security::default())
}

pub fn secure(context: &Context) -> Result<()> {
    run(context, &Security::encrypted(&context.sandbox)?)
}

fn run(context: &Context, security: &Security) -> Result<()> {
    let (binary, sandbox) = (&context.binary, &context.sandbox);
    let data = queries::data(Suite::Short)?;
    let mut network = Network::new(sandbox)?;
    let hosts = [
        network.add_host()?,
        network.add_host()?,
        network.add_host()?,
    ];
    let masters = Masters::start(binary, sandbox, hosts, &security.servers)?;
    let addresses = masters.internal_addresses()?;
    let workers = (0..WORKERS).map(|number| {
        Launch::worker(binary, sandbox, &format!("worker-{number}"), &addresses)?
            .on(network.add_host()?)
            .with_settings(&security.servers)
            .start(sandbox)
    });
    let mut workers = workers.collect::<Result<Vec<_>>>()?;
    masters.await_available(sandbox, WORKERS)?;
    let client = Client::V0_5.settings_with_default_waits(&masters.addresses()?)?;
    let application = submit(sandbox, &client.and(&security.spark))?;
    let mut queries = Queries::new(sandbox, application, data)?;

    let before = Carried::now(&queries, &workers)?;
    let mut operator = Operator {
        network: &network,
        hosts,
        masters,
        workers: &mut workers,
    };
    queries.run_through(|running| operator.operate(running))?;
    queries.run_next()?;
    operator.masters.await_available(sandbox, WORKERS)?;
    before.require_all_since(&queries, &workers)?;
    queries.application.driver.finish()
}

/// Each of its steps ends with the driver served by the leader, and all masters caught up.
struct Operator<'a> {
    network: &'a Network<'a>,
    hosts: [Host; MASTERS],
    masters: Masters,
    workers: &'a mut [Node],
}

impl Operator<'_> {
    fn operate(&mut self, running: &Running) -> Result<()> {
        for number in 1..=KILLS {
            (self.kill(running)).with_context(|| format!("kill {number} of the leader"))?;
        }
        self.pause(running).context("the leader's pause")?;
        self.cut_off(running).context("the cut")?;
        self.upgrade(running).context("the upgrade")
    }

    /// The leader stays dead until the driver has done without it.
    fn kill(&mut self, running: &Running) -> Result<()> {
        let former = self.strike_leader(running, |_, leader| leader.kill())?;
        self.await_offer(running, Some(former))?;
        self.masters.rejoin(running.sandbox, former)
    }

    fn pause(&mut self, running: &Running) -> Result<()> {
        let former = self.strike_leader(running, |_, it| it.process.signal(Signal::STOP))?;
        self.masters.await_successor(running.sandbox, former)?;
        thread::sleep(PAUSE);
        self.masters.nodes[former].process.signal(Signal::CONT)?;
        self.await_recovery(running)
    }

    /// The driver and the workers still reach the former leader.
    fn cut_off(&mut self, running: &Running) -> Result<()> {
        let (network, hosts) = (self.network, self.hosts);
        let others = |leader| (0..MASTERS).filter(move |&other| other != leader);
        let former = self.strike_leader(running, |leader, _| {
            others(leader).try_for_each(|other| network.cut(hosts[leader], hosts[other]))
        })?;
        self.await_offer(running, Some(former))?;
        let offers = self.masters.nodes[former].metric(OFFERS)?;
        thread::sleep(CUT);
        for (metric, expected) in [
            ("IsActiveMaster", 0),
            ("RaftHasLeader", 0),
            (OFFERS, offers),
        ] {
            let actual = self.masters.nodes[former].metric(metric)?;
            ensure!(actual == expected, "cut off, its {metric} became {actual}");
        }
        others(former).try_for_each(|other| network.mend(hosts[former], hosts[other]))?;
        self.await_recovery(running)
    }

    /// As `docs/high-availability.md` describes it, from the leader on.
    fn upgrade(&mut self, running: &Running) -> Result<()> {
        let first = self.strike_leader(running, |_, leader| leader.stop())?;
        self.masters.rejoin(running.sandbox, first)?;
        for number in (0..MASTERS).filter(|&number| number != first) {
            self.masters.nodes[number].stop()?;
            self.masters.rejoin(running.sandbox, number)?;
        }
        self.await_recovery(running)
    }

    /// Brings `fault` upon the leader while a shuffle is being written, and returns its position.
    fn strike_leader(
        &mut self,
        running: &Running,
        mut fault: impl FnMut(usize, &mut Node) -> Result<()>,
    ) -> Result<usize> {
        let mut leader = 0;
        strike(running, &mut self.workers[0], |_| {
            leader = self.masters.await_leader(running.sandbox)?;
            fault(leader, &mut self.masters.nodes[leader])
        })?;
        Ok(leader)
    }

    fn await_recovery(&self, running: &Running) -> Result<()> {
        for node in &self.masters.nodes {
            node.await_ready(running.sandbox)?;
        }
        self.await_offer(running, None)
    }

    /// Waits until the driver has had slots from any master but `absent`, which may not answer.
    fn await_offer(&self, running: &Running, absent: Option<usize>) -> Result<()> {
        let offers = || -> Result<u64> {
            let asked = (0..MASTERS).filter(|&number| Some(number) != absent);
            (asked.map(|number| self.masters.nodes[number].metric(OFFERS))).sum()
        };
        let before = offers()?;
        running.wait_until("slots from a master", || Ok(offers()? > before))
    }
}
