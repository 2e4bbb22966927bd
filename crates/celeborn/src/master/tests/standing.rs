use tokio::time::Instant;

use super::{MOMENT, State, TIMEOUT, disk, worker};
use crate::master::workers::{Standing, Workers};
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
