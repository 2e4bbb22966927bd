//! An application id that is used again, with no word from a master, as under Celeborn's.

use croupier_celeborn::protocol::{Location, Status, Typed, pb};
use croupier_celeborn::security::{Caller, Received};

use crate::support::*;

/// A driver's connection, which is open until this is dropped.
fn driver(address: &str) -> Caller {
    Caller::unrestricted().sent_by(Some(address.to_owned()))
}

async fn reserve(worker: &Worker, driver: &Caller, epoch: i32) -> String {
    let request = Worker::reservation(&[Location {
        epoch,
        ..worker.location(0)
    }]);
    let reply = soon(
        worker
            .data_plane
            .answer(Received::new(driver, request.to_bare())),
    )
    .await;
    let reply: pb::ReserveSlotsResponse = reply.unwrap().parse().unwrap();
    reply.reason
}

/// On a new connection, as an executor of any run might.
async fn push(worker: &Worker, id: &str, batch: &Batch) -> Status {
    let pusher = worker.pusher().await;
    let reply = soon(pusher.request(|number| push_header(number, KEY, id), &batch.0)).await;
    let status = reply.unwrap().first().copied().unwrap_or(0);
    Status::from_wire(status.into()).unwrap()
}

/// Writes partition 0 as a client does, which revives it at each hard split. Returns the ids of
/// all its epochs.
async fn write(worker: &Worker, driver: &Caller, file: &[Batch]) -> Vec<String> {
    let mut ids = Vec::new();
    for epoch in 0..10 {
        assert_eq!(reserve(worker, driver, epoch).await, "");
        let id = format!("0-{epoch}");
        ids.push(id.clone());
        if push(worker, &id, &file[0]).await != Status::HardSplit {
            worker.push_all(KEY, &id, &file[1..]).await;
            return ids;
        }
    }
    panic!("every epoch is split");
}

/// Ends the stage, with each map's winning attempt, and reads what was committed.
async fn finish(worker: &Worker, ids: &[String], map_attempts: &[i32]) -> Vec<Batch> {
    let request = pb::CommitFiles {
        map_attempts: map_attempts.to_vec(),
        ..Worker::commit_request(ids)
    };
    let reply: pb::CommitFilesResponse = worker.ask(&request).await;
    assert_eq!(reply.status, i32::from(Status::Success));
    let mut rows = Vec::new();
    for id in reply.committed_primary_ids {
        rows.extend(worker.read(&format!("{id}-0"), WHOLE).await);
    }
    rows
}

#[tokio::test]
async fn an_executor_that_outlives_its_driver_adds_no_rows_to_the_next_run() {
    let (stale, file) = (interleaved(2, 2, 7), interleaved(2, 2, 10));
    for has_expired in [false, true] {
        let worker = Worker::start(&[]);
        // The executor has yet to learn that the first epoch was split and committed.
        let ids = write(&worker, &driver("a:1"), &stale).await;
        reserve(&worker, &driver("a:1"), 1).await;
        finish(&worker, &ids, &[-1, -1]).await;
        if has_expired {
            worker.data_plane.expire(&shuffle_key(0));
        }
        let ids = write(&worker, &driver("a:2"), &file).await;
        for id in ["0-0", "0-1"] {
            push(&worker, id, &stale[0]).await;
        }
        assert_eq!(finish(&worker, &ids, &[0, 0]).await, file);
    }
}

#[tokio::test]
async fn the_lost_attempt_of_a_finished_stage_adds_no_rows_to_the_next_run() {
    let (worker, file) = (Worker::start(&[]), interleaved(2, 2, 10));
    let stale = interleaved(2, 2, 7);
    let ids = write(&worker, &driver("a:1"), &stale).await;
    finish(&worker, &ids, &[1, 0]).await;
    let ids = write(&worker, &driver("a:2"), &file).await;
    push(&worker, "0-0", &stale[0]).await;
    assert_eq!(finish(&worker, &ids, &[0, 0]).await, file);
}

#[tokio::test]
async fn the_epochs_of_a_job_that_repeats_do_not_climb() {
    let (worker, file) = (Worker::start(&[]), interleaved(2, 2, 10));
    write(&worker, &driver("a:0"), &file).await;
    for run in 1..5 {
        let ids = write(&worker, &driver(&format!("a:{run}")), &file).await;
        assert_eq!(ids, ["0-0", "0-1"]);
        assert_eq!(finish(&worker, &ids, &[0, 0]).await, file);
    }
}

#[tokio::test]
async fn a_revive_from_the_same_address_is_not_handed_an_earlier_run_s_file() {
    let file = interleaved(2, 2, 10);
    for is_committed in [false, true] {
        let (worker, second) = (Worker::start(&[]), driver("a:1"));
        reserve(&worker, &driver("a:1"), 2).await;
        worker.push_all(KEY, "0-2", &file).await;
        if is_committed {
            finish(&worker, &["0-2".to_owned()], &[0, 0]).await;
        }
        assert_says(reserve(&worker, &second, 2).await, "another run is using");
        // Nor after a reservation that could have been either run's.
        assert_eq!(reserve(&worker, &second, 1).await, "");
        assert_says(reserve(&worker, &second, 2).await, "another run is using");
        // A map that is told that it has ended drops the rest of its rows.
        finish(&worker, &["0-1".to_owned()], &[-1, -1]).await;
        assert_eq!(push(&worker, "0-1", &file[0]).await, Status::HardSplit);
    }
}

#[tokio::test]
async fn a_later_driver_gets_its_own_rows_also_at_the_same_address_and_after_a_restart() {
    let mut worker = Worker::start(&[]);
    for (round, address) in ["a:1", "a:2", "a:2", "a:2", "b:2"].into_iter().enumerate() {
        let file = interleaved(2, 2, round);
        let ids = write(&worker, &driver(address), &file).await;
        // One run leaves its slot open.
        if round != 1 {
            worker.commit(&ids).await;
            worker = worker.restart(&[]);
            assert_eq!(finish(&worker, &ids, &[]).await, file);
        }
    }
}

#[tokio::test]
async fn a_second_driver_is_refused_while_the_first_is_connected() {
    let (worker, first, file) = (Worker::start(&[]), driver("a:1"), interleaved(2, 2, 10));
    assert_eq!(reserve(&worker, &first, 0).await, "");
    worker.push_all(KEY, "0-0", &file).await;
    // Drivers in different containers can have one address.
    for address in ["a:2", "a:1"] {
        let refusal = reserve(&worker, &driver(address), 0).await;
        assert_says(refusal, "another run is using");
    }
    // Neither a repeat nor a revive on a new connection begins anew.
    assert_eq!(reserve(&worker, &first, 0).await, "");
    assert_eq!(reserve(&worker, &driver("a:1"), 1).await, "");
    worker.commit(&["0-0"]).await;
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
}

#[tokio::test]
async fn a_revive_that_names_a_committed_file_is_refused_and_leaves_it() {
    let (worker, file) = (Worker::start(&[]), interleaved(2, 2, 10));
    assert_eq!(reserve(&worker, &driver("a:1"), 1).await, "");
    worker.push_all(KEY, "0-1", &file).await;
    worker.commit(&["0-1"]).await;
    let refusal = reserve(&worker, &driver("a:1"), 1).await;
    assert_says(refusal, "another run is using");
    assert_eq!(worker.read("0-1-0", WHOLE).await, file);
}

#[tokio::test]
async fn an_expiry_that_arrives_late_spares_the_next_run() {
    let worker = Worker::start(&[]);
    reserve(&worker, &driver("a:1"), 0).await;
    let reported = worker.data_plane.shuffles().remove(0);
    reserve(&worker, &driver("a:2"), 0).await;
    worker.data_plane.expire_reported(&reported);
    assert_eq!(worker.data_plane.open_slots(), 1);
}

/// Commits partition 0 on one disk, and its next epoch on another while the first is away.
async fn with_a_disk_away_at_one_start(drivers: [&str; 2], file: &[Batch]) -> Worker {
    const BOTH: [(&str, &str); 1] = [("celeborn.worker.storage.dirs", "DIR/a,DIR/b")];
    let worker = Worker::start(&BOTH);
    reserve(&worker, &driver(drivers[0]), 0).await;
    worker.push_all(KEY, "0-0", file).await;
    worker.commit(&["0-0"]).await;
    let [disk, away] = ["a", "away"].map(|name| worker.dir.path().join(name));
    assert!(worker.path_of("segment-0").starts_with(&disk));

    let dir = worker.stop();
    std::fs::rename(&disk, &away).unwrap();
    std::fs::write(&disk, "no directory").unwrap();
    let worker = Worker::start_in(dir, &BOTH, Caller::unrestricted());
    assert_eq!(worker.data_plane.shuffles(), []);
    reserve(&worker, &driver(drivers[1]), 1).await;
    worker.push_all(KEY, "0-1", &file[1..]).await;
    worker.commit(&["0-1"]).await;

    std::fs::remove_file(&disk).unwrap();
    std::fs::rename(&away, &disk).unwrap();
    worker.restart(&BOTH).restart(&BOTH)
}

#[tokio::test]
async fn a_disk_that_was_away_at_one_start_keeps_its_committed_files() {
    let file = interleaved(2, 2, 10);
    let worker = with_a_disk_away_at_one_start(["a:1", "a:1"], &file).await;
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
    assert_eq!(worker.read("0-1-0", WHOLE).await, file[1..]);
    worker.data_plane.expire(&shuffle_key(0));
    until("both directories are gone", || worker.paths().is_empty()).await;
}

#[tokio::test]
async fn a_disk_that_comes_back_adds_no_earlier_run_s_files() {
    let file = interleaved(2, 2, 10);
    let worker = with_a_disk_away_at_one_start(["a:1", "a:2"], &file).await;
    assert_eq!(worker.commit(&["0-0"]).await.failed_primary_ids, ["0-0"]);
    assert_eq!(worker.read("0-1-0", WHOLE).await, file[1..]);
    until("the earlier run is gone", || worker.paths().len() == 2).await;
}
