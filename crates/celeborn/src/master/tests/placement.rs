use std::collections::HashSet;
use std::sync::Arc;

use proptest::prelude::*;

use super::{disk, worker};
use crate::master::slots::{self, Candidate};
use crate::protocol::{Location, Mode, Place, Row, pb};

/// A rack, a host and one disk.
type Machine = (u8, u8, pb::DiskInfo);

/// The machines in this rack have a store.
const WITH_STORE: &str = "255";

fn request(partitions: i32, should_replicate: bool) -> pb::RequestSlots {
    pb::RequestSlots {
        partition_ids: (0..partitions).collect(),
        should_replicate,
        should_rack_aware: true,
        ..Default::default()
    }
}

fn place(
    request: &pb::RequestSlots,
    machines: &[Machine],
    most: usize,
    seed: u64,
) -> Option<Vec<Location>> {
    let mut workers = Vec::from_iter(machines.iter().zip(0..).map(|((rack, host, disk), port)| {
        (
            Arc::new(worker(&format!("{rack}.{host}"), port)),
            rack.to_string(),
            [disk.clone()],
        )
    }));
    let candidates = workers.iter_mut().map(|(id, rack, disks)| Candidate {
        id,
        rack,
        has_store: rack == WITH_STORE,
        disks,
    });
    let rng = &mut fastrand::Rng::with_seed(seed);
    let candidates = &mut Vec::from_iter(candidates);
    let placement = slots::place(request, candidates, most, 64 << 20, rng)?;
    let copies = (0..machines.len()).flat_map(|worker| placement.on(worker));
    let primaries = copies.filter(|copy| copy.mode == Mode::Primary);
    let mut primaries = Vec::from_iter(primaries.map(Row::to_location));
    primaries.sort_by_key(|primary| primary.id);
    Some(primaries)
}

fn shares(disks: [pb::DiskInfo; 2]) -> [usize; 2] {
    let placed = place(&request(1000, false), &disks.map(|disk| (0, 0, disk)), 2, 1).unwrap();
    [0, 1].map(|port| {
        placed
            .iter()
            .filter(|one| one.place.worker.rpc_port == port)
            .count()
    })
}

#[test]
fn slots_follow_free_space() {
    let [small, large] = shares([disk(100), disk(300)]);
    assert!(small.abs_diff(250) <= 1, "{small} and {large}");
}

#[test]
fn a_small_disk_with_a_store_behind_it_gets_as_many_slots_as_the_largest() {
    let machines = [(255, 0, disk(1)), (0, 0, disk(300))];
    let placed = place(&request(1000, false), &machines, 2, 1).unwrap();
    let on_small = placed.iter().filter(|one| one.place.worker.rpc_port == 0);
    assert!(on_small.count().abs_diff(500) <= 1);
}

#[test]
fn a_slow_or_busy_disk_gets_fewer_slots() {
    let slow = pb::DiskInfo {
        avg_flush_time: 100_000_000,
        ..disk(100)
    };
    let busy = pb::DiskInfo {
        used_slots: 3200,
        ..disk(100)
    };
    for loaded in [slow, busy] {
        let [few, many] = shares([loaded, disk(100)]);
        assert!(few > 0 && 2 * few < many, "{few} and {many}");
    }
}

#[test]
fn one_worker_cannot_hold_both_copies() {
    assert_eq!(place(&request(1, true), &[(0, 0, disk(1))], 9, 1), None);
}

proptest! {
    #[test]
    fn copies_lie_as_far_apart_as_the_cluster_allows(
        machines in prop::collection::vec((0..2u8, 0..2u8, (1..10_000i64).prop_map(disk)), 2..7),
        most in 1..8usize,
        seed: u64,
    ) {
        let placed = place(&request(50, true), &machines, most, seed).unwrap();
        prop_assert!(placed.iter().map(|one| one.id).eq(0..50));
        let site = |place: &Place| {
            let (rack, host, _) = machines[usize::from(place.worker.rpc_port)];
            (rack, host)
        };
        let has_racks = machines.iter().any(|one| one.0 != machines[0].0);
        let has_hosts = machines.iter().any(|one| one.1 != machines[0].1);
        let mut used = HashSet::new();
        for Location { place, peer, .. } in &placed {
            let peer = peer.as_ref().unwrap();
            prop_assert_ne!(&place.worker, &peer.worker);
            prop_assert_eq!(site(place).0 != site(peer).0, has_racks);
            prop_assert_eq!(site(place) != site(peer), has_racks || has_hosts);
            used.extend([&place.worker, &peer.worker]);
        }
        prop_assert!(used.len() <= most.max(2));
    }
}
