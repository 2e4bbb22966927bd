//! The faults: how each is planned, and what it does. Each ends by itself.
//!
//! Half of the faults that strike a master strike the one that leads. Half of the kills and power
//! cuts wait for a disk job, and half of those on a worker for one that writes a commit record. A
//! write or a deletion in the store counts as such a job.

use std::io;

use fastrand::Rng;
use tracing::info;

use crate::cluster::Cluster;
use crate::history::{self, Event, Millis};
use crate::host::Host;
use crate::machine::{CrashPoint, Machine, MasterService, Outage};
use crate::scenario::{Scenario, pick};
use crate::store::StoreFault;

/// The longest that a process waits before it asks the store again.
const LONGEST_BACK_OFF: Millis = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The process ends between two steps, or amid a disk job, where a write is torn.
    Kill,
    /// A kill of which peers learn nothing until they send. What was not synced may be lost.
    PowerCut,
    /// SIGTERM, and a start once the process has exited.
    Restart,
    /// The process does not run, and then finds its clock far ahead. Its ports still accept.
    Pause,
    /// Packets arrive when it heals.
    Partition,
    OneWayPartition,
    /// A machine's packets take up to 1 s, so those of different connections overtake each other.
    Delay,
    /// Writes fail, on a worker or on a master.
    FullDisk,
    /// No disk job ends.
    StalledDisk,
    /// A worker's directory is moved away. A worker that starts meanwhile uses the mount point.
    AbsentDisk,
    /// A master is started again without its state.
    LostDisk,
    /// As by `croupier masters hand-over`.
    HandOver,
    /// All masters lose their state at once.
    EmptyStart,
    /// Of the store, for one machine or for all.
    Store(StoreFault),
    /// A worker's machine is lost, and another starts under its name.
    Wipe,
    /// The same, but the old process is only paused.
    Displacement,
}

impl Kind {
    pub const ALL: &[Self] = &[
        Self::Kill,
        Self::PowerCut,
        Self::Restart,
        Self::Pause,
        Self::Partition,
        Self::OneWayPartition,
        Self::Delay,
        Self::FullDisk,
        Self::StalledDisk,
        Self::AbsentDisk,
        Self::LostDisk,
        Self::HandOver,
        Self::EmptyStart,
        Self::Store(StoreFault::Slow),
        Self::Store(StoreFault::Flaky),
        Self::Store(StoreFault::Down),
        Self::Store(StoreFault::Silent),
        Self::Store(StoreFault::Damaging),
        Self::Wipe,
        Self::Displacement,
    ];

    fn can_strike(self, host: Host) -> bool {
        match self {
            Self::Pause | Self::Partition | Self::OneWayPartition | Self::Delay => true,
            Self::AbsentDisk | Self::Wipe | Self::Displacement => host.is_worker(),
            Self::LostDisk | Self::HandOver | Self::EmptyStart => host.is_master(),
            _ => host.is_master() || host.is_worker(),
        }
    }
}

#[derive(Debug)]
pub struct Fault {
    pub at: Millis,
    until: Millis,
    pub kind: Kind,
    pub target: Host,
    /// It strikes whichever master leads at the time, if one does.
    seeks_leader: bool,
}

impl Fault {
    pub fn plan(kind: Kind, scenario: &Scenario, random: &mut Rng) -> Self {
        let has_standby =
            |host: Host| host.is_worker() || (host.is_master() && scenario.masters().len() > 1);
        let is_fit = |&host: &Host| {
            kind.can_strike(host) && (has_standby(host) || !scenario.has_one_failure)
        };
        let at = random.u64(500..scenario.faults_end - 1000);
        let longest = pick(random, &[300, 2000, 6000, scenario.faults_end]);
        let target = pick(random, &Vec::from_iter(scenario.hosts().filter(is_fit)));
        Self {
            at,
            until: (scenario.faults_end).min(at + random.u64(longest / 10..longest)),
            kind,
            target,
            seeks_leader: target.is_master() && random.bool(),
        }
    }

    /// When the last request that it has made fail is tried again. Pauses double, so none is much
    /// longer than the fault.
    pub fn forgotten_at(&self) -> Millis {
        match self.kind {
            Kind::Store(StoreFault::Flaky | StoreFault::Down) => {
                self.until + LONGEST_BACK_OFF.min(1000 + 4 * (self.until - self.at))
            }
            _ => self.until,
        }
    }

    pub fn inject(&self, cluster: &mut Cluster) -> io::Result<()> {
        let leader = cluster.leader().filter(|_| self.seeks_leader);
        let (target, until) = (leader.map_or(self.target, |(host, _)| host), self.until);
        info!("fault: {:?} of {target} until {until} ms", self.kind);
        cluster.ledger.note_trouble(target, until);
        let faults_end = cluster.scenario.faults_end;
        let machine = cluster.machine(target);
        let event = match self.kind {
            Kind::Kill | Kind::PowerCut => {
                let (is_power_cut, seeks_record) = (
                    self.kind == Kind::PowerCut,
                    target.is_worker() && fastrand::bool(),
                );
                match fastrand::bool() {
                    true => machine.device.set_trap(CrashPoint {
                        spared: fastrand::u32(..if seeks_record { 3 } else { 12 }),
                        seeks_record,
                        is_power_cut,
                        downtime: until - self.at,
                        deadline: faults_end,
                    }),
                    false => machine.kill(Outage {
                        is_power_cut,
                        until,
                    }),
                }
                return Ok(());
            }
            Kind::Restart => {
                machine.visit(|service| service.terminate());
                return Ok(());
            }
            Kind::Pause => {
                machine.pause(until);
                Event::Pause
            }
            Kind::FullDisk => {
                machine.device.fill(until);
                // Reads from the store pass through the disk.
                if cluster.bucket.is_some() {
                    cluster.ledger.note_absence(target, until);
                }
                Event::FullDisk
            }
            Kind::StalledDisk => {
                machine.device.stall(until);
                Event::StalledDisk
            }
            Kind::Delay => {
                (cluster.network.wires()).delay(target, fastrand::u64(50..1000), until);
                Event::Delay
            }
            Kind::Partition => {
                partition(cluster, target, [true, true], until);
                Event::Partition
            }
            Kind::OneWayPartition => {
                let is_mute = fastrand::bool();
                partition(cluster, target, [is_mute, !is_mute], until);
                Event::OneWayPartition
            }
            Kind::AbsentDisk if cluster.worker(target).service.unmount(until)? => {
                cluster.ledger.note_absence(target, until);
                Event::AbsentDisk
            }
            Kind::AbsentDisk => return Ok(()),
            // A group survives the loss of a disk only while a majority has the state.
            Kind::LostDisk if cluster.group_obstacle().is_some() => return Ok(()),
            Kind::LostDisk => {
                lose_disk(cluster.master(target), until);
                Event::LostDisk
            }
            Kind::HandOver => {
                cluster.master(target).visit(MasterService::hand_over);
                return Ok(());
            }
            Kind::EmptyStart => {
                for master in &mut cluster.masters {
                    lose_disk(master, fastrand::u64(history::now()..=until));
                }
                Event::EmptyStart
            }
            Kind::Store(store_fault) => {
                let is_shared = !cluster.scenario.has_one_failure && fastrand::u8(..3) > 0;
                for host in cluster
                    .scenario
                    .hosts()
                    .filter(|&it| it == target || is_shared)
                {
                    (cluster.bucket.iter()).for_each(|it| it.afflict(host, store_fault, until));
                    cluster.ledger.note_absence(host, self.forgotten_at());
                }
                Event::StoreFault
            }
            Kind::Wipe | Kind::Displacement => {
                cluster.wipe(target, until, self.kind == Kind::Displacement);
                Event::Wipe
            }
        };
        history::count(event);
        Ok(())
    }
}

/// Cuts a machine off from all others, from the masters, or from some at random.
fn partition(cluster: &Cluster, target: Host, [outward, inward]: [bool; 2], until: Millis) {
    let scenario = &cluster.scenario;
    let mut others = Vec::from_iter(scenario.hosts().filter(|&host| host != target));
    match fastrand::u8(..3) {
        _ if scenario.has_one_failure => {}
        0 if !target.is_master() || fastrand::bool() => {}
        0 | 1 => others.retain(|host| host.is_master()),
        _ => others.retain(|_| fastrand::bool()),
    }
    info!("it is cut off from {others:?}, outward: {outward}, inward: {inward}");
    let peers = others.iter().filter(|host| host.is_master()).count();
    // A master that keeps a majority may go on leading, and rightly give up those it cannot hear.
    let may_lead = target.is_master() && peers < 2;
    let mut wires = cluster.network.wires();
    for other in others {
        if outward {
            wires.cut(target, other, until);
        }
        if inward {
            wires.cut(other, target, until);
        }
        if may_lead {
            cluster.ledger.note_trouble(other, until);
        }
    }
}

fn lose_disk(master: &mut Machine<MasterService>, until: Millis) {
    master.stop(Outage {
        is_power_cut: false,
        until,
    });
    master.service.lose_disk();
}
