//! Which disk each copy of each partition goes to.
//!
//! Disks take turns in proportion to their weight. Replicas go to another failure domain: a rack
//! if that is asked for and there are several, else a host, else a worker.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use croupier_base::planted::Bug;
use fastrand::Rng;

use super::workers::takes_files;
use crate::protocol::{Mode, Place, Row, WorkerId, pb};

/// Differences in latency well below this are noise.
const LATENCY_FLOOR_NANOS: f64 = 1e6;
/// No disk is given less than this share of the best one's turns.
const LEAST_SHARE: f64 = 1e-6;
/// Even a small shuffle has this many workers to choose from, so that it finds disks with room.
const LEAST_CHOICE: usize = 128;
const NO_PEER: u32 = u32::MAX;

/// A worker that may be given slots. It has a disk that takes files.
pub(super) struct Candidate<'a> {
    pub id: &'a Arc<WorkerId>,
    pub rack: &'a str,
    /// Then what does not fit on its disks moves there.
    pub has_store: bool,
    /// Their `used_slots` are raised by what is placed.
    pub disks: &'a mut [pb::DiskInfo],
}

/// Places the partitions on at most `max_workers` candidates, after putting them in a random
/// order. `None` if there are too few.
pub(super) fn place(
    request: &pb::RequestSlots,
    candidates: &mut [Candidate],
    max_workers: usize,
    partition_size: u64,
    rng: &mut Rng,
) -> Option<Placement> {
    let copies = 1 + usize::from(request.should_replicate);
    if candidates.len() < copies {
        return None;
    }
    rng.shuffle(candidates);
    let domain = Domain::choose(request, candidates);
    if let Some(other) = domain.first_stranger(candidates) {
        candidates.swap(1, other);
    }
    // Weighing more workers than there are slots would cost time and spread them no further.
    let enough = LEAST_CHOICE.max(copies * request.partition_ids.len());
    let chosen = max_workers.min(enough).max(copies).min(candidates.len());
    let candidates = &mut candidates[..chosen];

    let targets = targets(request, candidates, partition_size);
    let mut domains = BTreeMap::<_, Vec<usize>>::new();
    for (number, target) in targets.iter().enumerate() {
        let name = domain.of(target.worker, &candidates[target.worker]);
        domains.entry(name).or_default().push(number);
    }
    let domains = Vec::from_iter(domains.into_values());
    let weights = |numbers: &Vec<usize>| Vec::from_iter(numbers.iter().map(|&n| targets[n].weight));
    let totals = Vec::from_iter(domains.iter().map(|one| weights(one).iter().sum()));
    let (mut primaries, mut replicas) = (
        WeightedRoundRobin::new(&totals, rng),
        WeightedRoundRobin::new(&totals, rng),
    );
    let mut within = Vec::from_iter(
        domains
            .iter()
            .map(|one| WeightedRoundRobin::new(&weights(one), rng)),
    );
    let mut take = |domain: usize| {
        let number = domains[domain][within[domain].turn(None)?];
        let disk = &mut candidates[targets[number].worker].disks[targets[number].disk];
        disk.used_slots = disk.used_slots.saturating_add(1);
        Some(number as u32)
    };
    let mut by_worker = vec![Vec::new(); chosen];
    let mut add = |id, mode, target: u32, peer| {
        let slot = Slot {
            id,
            mode,
            target,
            peer,
        };
        by_worker[targets[target as usize].worker].push(slot);
    };
    for &id in &request.partition_ids {
        let home = primaries.turn(None)?;
        let primary = take(home)?;
        if request.should_replicate {
            let replica = match Bug::BlindPlacement.is_planted() {
                true => primary,
                false => take(replicas.turn(Some(home))?)?,
            };
            add(id, Mode::Primary, primary, replica);
            add(id, Mode::Replica, replica, primary);
        } else {
            add(id, Mode::Primary, primary, NO_PEER);
        }
    }
    Some(Placement { targets, by_worker })
}

/// A shuffle's slots, in 16 bytes each.
pub(super) struct Placement {
    targets: Vec<Target>,
    by_worker: Vec<Vec<Slot>>,
}

#[derive(Clone)]
struct Slot {
    id: i32,
    mode: Mode,
    /// Its disk and that of the other copy, as positions among the targets.
    target: u32,
    peer: u32,
}

impl Placement {
    /// The copies on the candidate at this position.
    pub fn on(&self, worker: usize) -> impl Iterator<Item = Row<'_>> + Clone {
        (self.by_worker.get(worker).into_iter().flatten()).map(|slot| Row {
            id: slot.id,
            epoch: 0,
            mode: slot.mode,
            place: &self.targets[slot.target as usize].place,
            peer: self.targets.get(slot.peer as usize).map(|one| &one.place),
        })
    }
}

#[derive(Clone, Copy)]
enum Domain {
    Rack,
    Host,
    Worker,
}

impl Domain {
    fn choose(request: &pb::RequestSlots, candidates: &[Candidate]) -> Self {
        let wanted: &[Self] = match (request.should_replicate, request.should_rack_aware) {
            (true, true) => &[Self::Rack, Self::Host],
            (true, false) => &[Self::Host],
            (false, _) => &[],
        };
        let has_two = |domain: &Self| domain.first_stranger(candidates).is_some();
        wanted.iter().copied().find(has_two).unwrap_or(Self::Worker)
    }

    fn of<'a>(self, position: usize, candidate: &Candidate<'a>) -> (&'a str, usize) {
        match self {
            Self::Rack => (candidate.rack, 0),
            Self::Host => (&candidate.id.host, 0),
            Self::Worker => ("", position),
        }
    }

    /// The first candidate that is not in the domain of the very first.
    fn first_stranger(self, candidates: &[Candidate]) -> Option<usize> {
        let name = |position| self.of(position, &candidates[position]);
        (1..candidates.len()).find(|&position| name(position) != name(0))
    }
}

struct Target {
    worker: usize,
    disk: usize,
    place: Place,
    weight: f64,
}

fn targets(request: &pb::RequestSlots, all: &[Candidate], partition_size: u64) -> Vec<Target> {
    let disks = || {
        let numbered = all.iter().enumerate().flat_map(|(worker, candidate)| {
            (candidate.disks.iter().enumerate()).map(move |(disk, info)| (worker, disk, info))
        });
        numbered.filter(|(.., info)| takes_files(info))
    };
    let latency = |info: &pb::DiskInfo| {
        LATENCY_FLOOR_NANOS + info.avg_flush_time.max(0) as f64 + info.avg_fetch_time.max(0) as f64
    };
    let usual = disks().map(|(.., info)| latency(info)).sum::<f64>() / disks().count() as f64;
    let most_free = disks().map(|(.., info)| info.usable_space).max();
    let target = |(worker, disk, info): (usize, usize, &pb::DiskInfo)| {
        // Promised space is only an estimate, so it lowers the weight and never closes a disk.
        let free =
            (most_free.filter(|_| all[worker].has_store)).unwrap_or(info.usable_space) as f64;
        let promised = info.used_slots.max(0) as f64 * partition_size as f64;
        Target {
            worker,
            disk,
            weight: free * free / (free + promised) / (usual + latency(info)),
            place: Place {
                worker: all[worker].id.clone(),
                mount_point: info.mount_point.as_str().into(),
                storage_type: info.storage_type,
                available_storage_types: request.available_storage_types,
            },
        }
    };
    disks().map(target).collect()
}

/// Gives turns in proportion to weights, evenly spread: the next is whoever is due soonest.
struct WeightedRoundRobin {
    due: BinaryHeap<Reverse<(u64, usize)>>,
    periods: Vec<u64>,
}

impl WeightedRoundRobin {
    fn new(weights: &[f64], rng: &mut Rng) -> Self {
        const SHORTEST_PERIOD: f64 = 1e6;
        let best = weights.iter().copied().fold(0.0, f64::max);
        let period = |weight: &f64| (SHORTEST_PERIOD / (weight / best).max(LEAST_SHARE)) as u64;
        let periods = Vec::from_iter(weights.iter().map(period));
        // Random starts keep small shuffles from all going to the heaviest.
        let starts = periods.iter().map(|&period| rng.u64(..=period));
        Self {
            due: starts.zip(0..).map(Reverse).collect(),
            periods,
        }
    }

    fn turn(&mut self, except: Option<usize>) -> Option<usize> {
        let is_barred = except == self.due.peek().map(|Reverse((_, who))| *who);
        let barred = is_barred.then(|| self.due.pop()).flatten();
        let Reverse((at, who)) = self.due.pop()?;
        self.due.extend(barred);
        self.due.push(Reverse((at + self.periods[who], who)));
        Some(who)
    }
}
