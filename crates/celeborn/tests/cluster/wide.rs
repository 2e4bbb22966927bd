//! The widest shuffle, on the control ports.

use croupier_celeborn::client::{Connection, Shuffle};
use croupier_celeborn::master::Standing;
use croupier_celeborn::protocol::control::{MASTER, WORKER};
use croupier_celeborn::protocol::{Location, MAX_PARTITIONS, Mode, Place, pack, pb, unpack};

use crate::master::register;
use crate::support::{HOST, Machine, assert_refused, settings};

const PARTITIONS: i32 = MAX_PARTITIONS as i32;

fn slots(partitions: i32) -> pb::RequestSlots {
    pb::RequestSlots {
        application_id: "app".to_owned(),
        partition_ids: (0..partitions).collect(),
        should_replicate: true,
        packed: true,
        ..Default::default()
    }
}

#[tokio::test]
async fn a_million_partitions_are_offered_with_replicas_and_one_more_is_refused() {
    let machine = Machine::new();
    let master = machine.master(&settings(&[]));
    let connection = machine.connect().await;
    for number in 1..=2 {
        register(&connection, number).await;
    }
    let ask = async |request| {
        connection
            .ask::<pb::RequestSlotsResponse>(MASTER, &request)
            .await
    };
    let refusal = ask(slots(PARTITIONS + 1)).await;
    assert_refused(refusal, "has 1048577 partitions, and the limit is 1048576");
    assert!(master.applications().is_empty());

    let offer = ask(slots(PARTITIONS)).await.unwrap().packed_worker_resource;
    assert_eq!(offer.len(), 2);
    let mut primaries = 0;
    for resource in offer.into_values() {
        let copies = unpack(&resource.locations.unwrap()).unwrap();
        assert!(copies.iter().map(|copy| copy.id).eq(0..PARTITIONS));
        assert!((copies.iter()).all(|copy| copy.peer.as_ref().unwrap() != &copy.place));
        primaries += copies
            .iter()
            .filter(|one| one.mode == Mode::Primary)
            .count();
    }
    assert_eq!(primaries, MAX_PARTITIONS);
}

#[tokio::test]
async fn a_worker_reads_requests_that_name_a_million_slots() {
    let (host, machine) = (Machine::new(), Machine::new());
    let _master = host.master(&settings(&[]));
    let budget = settings(&[("croupier.memory.limit", "2g")]);
    let worker = machine.worker(&budget, &[host.port()]).await;
    let connection = Connection::open(HOST, worker.id().rpc_port).await.unwrap();
    let place = Place {
        worker: worker.id().clone().into(),
        mount_point: "".into(),
        storage_type: 1,
        available_storage_types: 0,
    };
    let location = |id| Location {
        id,
        epoch: 0,
        mode: Mode::Primary,
        place: place.clone(),
        peer: Some(place.clone()),
    };
    // The last slot is faulty, which shows that all were read without opening any.
    let locations = Vec::from_iter((1..PARTITIONS).chain([-1]).map(location));
    let request = pb::ReserveSlots {
        application_id: "app".to_owned(),
        packed: Some(pack(&locations)),
        ..Default::default()
    };
    let reply: pb::ReserveSlotsResponse = connection.ask(WORKER, &request).await.unwrap();
    assert!(reply.reason.contains("partition id"), "{}", reply.reason);

    let request = pb::CommitFiles {
        application_id: "app".to_owned(),
        primary_ids: (0..PARTITIONS).map(|id| format!("{id}-0")).collect(),
        ..Default::default()
    };
    let reply: pb::CommitFilesResponse = connection.ask(WORKER, &request).await.unwrap();
    assert!(reply.failed_primary_ids == request.primary_ids);
}

#[tokio::test]
async fn a_worker_near_its_limit_is_not_offered_until_it_has_room_again() {
    let (host, machine) = (Machine::new(), Machine::new());
    let master = host.master(&settings(&[]));
    // No heartbeat is due while the test runs.
    let small = settings(&[
        ("croupier.memory.limit", "16m"),
        ("celeborn.master.heartbeat.worker.timeout", "1h"),
    ]);
    let worker = machine.worker(&small, &[host.port()]).await;
    master.sees(worker.id(), Standing::Available).await;
    let (connection, mut shuffles) = (host.connect().await, Vec::new());
    for number in 0.. {
        let key = format!("app-{number}").parse().unwrap();
        let Ok(shuffle) = Shuffle::place(&connection, key, 500, false).await else {
            break;
        };
        if shuffle.reserve().await.is_err() {
            break;
        }
        shuffles.push(shuffle);
    }
    master.sees(worker.id(), Standing::Excluded).await;

    for shuffle in shuffles {
        shuffle.commit(0).await.unwrap();
    }
    master.sees(worker.id(), Standing::Available).await;
}
