//! Reserving and destroying slots, and the directories they get.

use croupier_base::settings::Settings;
use croupier_celeborn::protocol::{Status, Typed, pb};
use croupier_celeborn::security::{Caller, Received};
use croupier_celeborn::worker::DataPlane;

use crate::support::*;

fn destroy(ids: &[&str]) -> pb::DestroyWorkerSlots {
    pb::DestroyWorkerSlots {
        shuffle_key: KEY.to_owned(),
        primary_locations: ids.iter().map(|&id| id.to_owned()).collect(),
        ..Default::default()
    }
}

#[tokio::test]
async fn a_repeated_reservation_keeps_what_was_pushed_or_committed() {
    let worker = Worker::start(&[]);
    let file = interleaved(2, 2, 10);
    worker.store(0, 0, &file).await;
    worker.reserve(1..2).await;
    worker.push_all(KEY, "1-0", &file).await;
    worker.reserve(0..2).await;
    worker.commit(&["0-0", "1-0"]).await;
    for name in ["0-0-0", "1-0-0"] {
        assert_eq!(worker.read(name, WHOLE).await, file);
    }
    let status = worker.data_plane.shuffles().remove(0);
    assert_eq!(
        (status.key, status.files, status.bytes),
        (shuffle_key(0), 2, 8 * 26)
    );
}

#[tokio::test]
async fn what_is_not_served_is_refused_by_name() {
    let worker = Worker::start(&[("croupier.memory.limit", "16m")]);
    let usual = || Worker::reservation(&[worker.location(0)]);
    let too_many: Vec<_> = (0..50_000)
        .map(|partition| worker.location(partition))
        .collect();
    let requests = [
        (
            pb::ReserveSlots {
                partition_type: 2,
                ..usual()
            },
            "partition type",
        ),
        (
            pb::ReserveSlots {
                available_storage_types: 4,
                ..usual()
            },
            "HDFS",
        ),
        (
            pb::ReserveSlots {
                available_storage_types: 16,
                ..usual()
            },
            "S3",
        ),
        (Worker::reservation(&[worker.location(-1)]), "partition id"),
        (Worker::reservation(&too_many), "croupier.memory.limit"),
    ];
    for (request, name) in requests {
        let reply: pb::ReserveSlotsResponse = worker.ask(&request).await;
        assert_eq!(reply.status, i32::from(Status::ReserveSlotsFailed));
        assert_says(reply.reason, name);
    }
    assert_eq!(worker.data_plane.open_slots(), 0);
}

#[tokio::test]
async fn neither_an_application_id_nor_a_mount_point_leads_out_of_the_storage_directory() {
    let worker = Worker::start(&[("celeborn.worker.storage.dirs", "DIR/a/b")]);
    let mut location = worker.location(0);
    location.place.mount_point = worker.dir.path().to_str().unwrap().into();
    for application_id in ["../../x", "..", "a b", "app"].map(str::to_owned) {
        let key = format!("{application_id}-0");
        let commit = pb::CommitFiles {
            application_id: application_id.clone(),
            ..Worker::commit_request(&["0-0"])
        };
        let request = pb::ReserveSlots {
            application_id,
            ..Worker::reservation(&[location.clone()])
        };
        if worker
            .ask::<pb::ReserveSlotsResponse>(&request)
            .await
            .status
            == 0
        {
            worker.push_all(&key, "0-0", &[batch(0, 0, 1)]).await;
            worker.ask::<pb::CommitFilesResponse>(&commit).await;
        }
    }
    let (paths, home) = (
        worker.paths(),
        worker.dir.path().join("a/b/croupier-worker"),
    );
    assert!(!paths.is_empty());
    assert!(
        paths
            .iter()
            .all(|path| path.ancestors().nth(2) == Some(&home)),
        "{paths:?}"
    );
}

#[tokio::test]
async fn a_slot_goes_to_the_directory_that_the_master_chose() {
    let worker = Worker::start(&[(
        "celeborn.worker.storage.dirs",
        "DIR/a, DIR/b/:disktype=SSD:flushthread=8",
    )]);
    for (partition, disk) in (0..).zip(worker.data_plane.disks().into_iter().rev()) {
        let mut location = worker.location(partition);
        location.place.mount_point = disk.mount_point.as_str().into();
        worker.reserve_with(Worker::reservation(&[location])).await;
        let reply = worker.store(0, partition, &[batch(7, partition, 1)]).await;
        let info = reply
            .committed_primary_storage_infos
            .into_values()
            .next()
            .unwrap();
        assert_eq!(info.storage_type, 2 - partition);
        let places = worker.places_of(&batch(7, partition, 1));
        assert!(matches!(&places[..], [(path, _)] if path.starts_with(disk.mount_point)));
    }
}

#[tokio::test]
async fn destroying_removes_open_slots_and_spares_committed_files() {
    let worker = Worker::start(&[("celeborn.worker.flusher.buffer.size", "1k")]);
    let reply: pb::DestroyWorkerSlotsResponse = worker.ask(&destroy(&["0-0"])).await;
    assert_eq!(reply.status, i32::from(Status::ShuffleUnregistered));
    let file = interleaved(2, 2, 1000);
    worker.store(0, 0, &file).await;
    worker.reserve(1..2).await;
    worker.push_all(KEY, "1-0", &file).await;
    worker.until_flushed().await;

    let reply: pb::DestroyWorkerSlotsResponse = worker.ask(&destroy(&["0-0", "1-0", "2-0"])).await;
    assert_eq!(reply.failed_primaries, ["0-0"]);
    let reply: pb::DestroyWorkerSlotsResponse = worker.ask(&destroy(&["1-0", "2-0", "x"])).await;
    assert_eq!(reply, pb::DestroyWorkerSlotsResponse::default());
    let status = worker.data_plane.shuffles().remove(0);
    assert_eq!((status.files, status.bytes), (1, 4 * 1016));
    assert_eq!(worker.read("0-0-0", WHOLE).await, file);
    worker.store(0, 1, &file[..1]).await;
    assert_eq!(worker.read("1-0-0", WHOLE).await, file[..1]);
}

#[tokio::test]
async fn another_application_can_neither_reserve_nor_commit_nor_destroy() {
    let worker = Worker::start(&[]);
    worker.reserve(0..1).await;
    let requests = [
        Worker::reservation(&[worker.location(1)]).to_bare(),
        Worker::commit_request(&["0-0"]).to_bare(),
        destroy(&["0-0"]).to_bare(),
    ];
    for request in requests {
        let answer = worker
            .data_plane
            .answer(Received::new(&Caller::application("app"), request))
            .await;
        assert_says(answer.unwrap_err(), "not authorized");
    }
    assert_eq!(worker.data_plane.open_slots(), 1);
}

#[test]
fn settings_that_cannot_work_stop_the_start_and_name_the_cause() {
    let (running, dir) = (Worker::start(&[]), tempfile::tempdir().unwrap());
    let under_a_file = running.dir.path().join("croupier-worker/lock/x");
    let dirs = "celeborn.worker.storage.dirs";
    let cases = [
        (
            dirs,
            running.dir.path().to_str().unwrap(),
            "another worker is using",
        ),
        (
            dirs,
            under_a_file.to_str().unwrap(),
            "cannot store shuffle data in",
        ),
        (
            dirs,
            "hdfs://name/x",
            "hdfs storage goes in croupier.store.url",
        ),
        (dirs, "x:disktype=HDFS", "HDFS storage is not served"),
        (dirs, "x:capasity=1g", "capasity"),
        ("croupier.memory.limit", "1m", "at least 16m"),
        ("croupier.worker.rangeRead", "fast", "auto, gather or sort"),
    ];
    for (key, value, cause) in cases {
        let opened = DataPlane::open(&Settings::new().with(key, value), dir.path(), None);
        assert_says(opened.err().expect(value), cause);
    }
}
