use tokio::time::Instant;

use super::{MOMENT, State, TIMEOUT, disk, worker};
use crate::master::workers::{Refused, Standing, Workers};
use crate::protocol::WorkerId;
use crate::protocol::pb::{self, WorkerEvent, WorkerState};

fn start(state: &State, now: Instant) -> Workers {
    Workers::recover(&mut state.stored(), state.journal.clone(), TIMEOUT, now)
}

fn join(all: &mut Workers, now: Instant) -> WorkerId {
    let request = pb::RegisterWorker {
        disks: vec![disk(1)],
        ..Default::default()
    };
    all.register(worker("a", 1), request, now).unwrap();
    worker("a", 1)
}

fn beat(state: WorkerState) -> pb::HeartbeatFromWorker {
    pb::HeartbeatFromWorker {
        disks: vec![disk(1)],
        worker_status: Some(pb::WorkerStatus {
            state: state.into(),
            state_start_time: 0,
        }),
        ..Default::default()
    }
}

#[test]
fn a_worker_is_excluded_while_it_cannot_take_files() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    let id = join(&mut all, now);
    let troubles: [fn(&mut pb::HeartbeatFromWorker); 4] = [
        |beat| beat.high_workload = true,
        |beat| beat.disks[0].usable_space = 0,
        |beat| beat.disks[0].status = pb::DiskStatus::IoHang.into(),
        |beat| beat.disks.clear(),
    ];
    for trouble in troubles {
        let mut report = beat(WorkerState::Normal);
        trouble(&mut report);
        all.heartbeat(&id, report, now);
        assert_eq!(all.all[&id].standing(), Standing::Excluded);
        all.heartbeat(&id, beat(WorkerState::Normal), now);
        assert_eq!(all.all[&id].standing(), Standing::Available);
    }
}

#[test]
fn a_silent_worker_is_lost_until_it_registers_again() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    let (id, unknown) = (join(&mut all, now), worker("b", 1));
    all.sweep(now + TIMEOUT - MOMENT);
    assert!(!all.is_gone(&id) && !all.is_gone(&unknown));

    let later = now + TIMEOUT;
    all.sweep(later);
    assert!(all.is_gone(&id) && all.is_gone(&unknown));
    assert_eq!(all.heartbeat(&id, beat(WorkerState::Normal), later), None);
    join(&mut all, later);
    assert_eq!(all.all[&id].standing(), Standing::Available);
}

#[test]
fn an_order_outlasts_a_restart_and_is_repeated_until_it_is_obeyed() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    let id = join(&mut all, now);
    assert!(all.order(&id, WorkerEvent::DecommissionThenIdle));

    let mut all = start(&state, now);
    assert_eq!(all.all[&id].standing(), Standing::Decommissioning);
    let events = [WorkerState::Normal, WorkerState::Normal, WorkerState::Idle]
        .map(|state| all.heartbeat(&id, beat(state), now).unwrap());
    let order = WorkerEvent::DecommissionThenIdle;
    assert_eq!(events, [order, order, WorkerEvent::None]);
    assert_eq!(all.all[&id].standing(), Standing::Idle);
}

#[test]
fn a_worker_that_starts_anew_is_not_told_to_exit_again() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    let id = join(&mut all, now);
    all.order(&id, WorkerEvent::Graceful);
    join(&mut all, now);
    assert_eq!(
        all.heartbeat(&id, beat(WorkerState::Normal), now),
        Some(WorkerEvent::None)
    );
}

#[test]
fn a_new_leader_claims_no_heartbeat_that_it_has_not_had() {
    let (state, now) = (State::new(), Instant::now());
    let id = join(&mut start(&state, now), now);
    let mut all = start(&state, now);
    all.excuse(MOMENT, now + MOMENT);
    assert_eq!(all.all[&id].heard_at, None);
    all.heartbeat(&id, beat(WorkerState::Normal), now);
    assert!(all.all[&id].heard_at.is_some());
}

#[test]
fn a_draining_worker_that_falls_silent_is_lost_only_if_it_held_data() {
    use WorkerState::{Idle, InDecommissionThenIdle, InGraceful, Normal};
    let cases: [(&[_], _, _); 5] = [
        (&[Idle], false, Standing::Decommissioned),
        (&[Idle, InGraceful], false, Standing::Decommissioned),
        (&[InDecommissionThenIdle], true, Standing::Lost),
        (&[InDecommissionThenIdle, InGraceful], true, Standing::Lost),
        (&[Idle, Normal, InGraceful], false, Standing::Lost),
    ];
    for (states, holds_data, standing) in cases {
        let (state, now) = (State::new(), Instant::now());
        let mut all = start(&state, now);
        let id = join(&mut all, now);
        for &state in states {
            let mut report = beat(state);
            (report.consumption).extend(holds_data.then(|| ("`t`.`u`".into(), Default::default())));
            all.heartbeat(&id, report, now);
        }
        assert!(!all.forget(&id));
        all.sweep(now + TIMEOUT);
        assert_eq!(all.all[&id].standing(), standing, "{states:?}");
        assert!(all.is_gone(&id) && all.forget(&id) && all.all.is_empty());
    }
}

#[test]
fn an_exclusion_outlasts_restarts_of_the_worker_and_of_the_master() {
    let (state, now) = (State::new(), Instant::now());
    let (mut all, ids) = (start(&state, now), [worker("a", 1)]);
    all.exclude(&ids, &[]).unwrap();
    let id = join(&mut all, now);
    assert_eq!(all.all[&id].standing(), Standing::Excluded);

    let mut all = start(&state, now);
    all.heartbeat(&id, beat(WorkerState::Normal), now);
    assert_eq!(all.all[&id].standing(), Standing::Excluded);
    all.exclude(&[], &ids).unwrap();
    assert_eq!(all.all[&id].standing(), Standing::Available);
    assert!(start(&state, now).exclusions.is_empty());
}

#[test]
fn exclusions_beyond_the_limit_change_nothing() {
    let (state, now) = (State::new(), Instant::now());
    let mut all = start(&state, now);
    let ids = Vec::from_iter((0..=10_000).map(|port| worker("a", port)));
    assert_eq!(all.exclude(&ids, &[]), Err(Refused::Exclusions));
    assert!(all.exclusions.is_empty() && state.stored().exclusions.is_empty());
    all.exclude(&ids[1..], &[]).unwrap();
}
