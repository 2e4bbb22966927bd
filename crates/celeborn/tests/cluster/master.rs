//! A master, with the test as its workers and its applications.

use croupier_celeborn::client::{Connection, Shuffle};
use croupier_celeborn::protocol::control::{Content, MASTER, Request};
use croupier_celeborn::protocol::{Header, Status, Typed, WorkerId, pb};

use crate::support::{
    HOST, Machine, Wire, assert_refused, batch, beating_fast, eventually, settings, soon, write,
};

pub const INTERRUPTS: (&str, &str) = ("celeborn.quota.interruptShuffle.enabled", "true");

/// A master never connects to a worker, so nothing has to listen here.
pub fn worker(number: i32) -> WorkerId {
    WorkerId::new(HOST, [number; 4]).unwrap()
}

fn disks() -> Vec<pb::DiskInfo> {
    vec![pb::DiskInfo {
        mount_point: "/d".to_owned(),
        usable_space: 1 << 30,
        storage_type: 1,
        ..Default::default()
    }]
}

pub async fn register(master: &Connection, number: i32) {
    let request = pb::RegisterWorker {
        host: HOST.to_owned(),
        rpc_port: number,
        push_port: number,
        fetch_port: number,
        replicate_port: number,
        disks: disks(),
        ..Default::default()
    };
    let reply: pb::RegisterWorkerResponse = master.ask(MASTER, &request).await.unwrap();
    assert!(reply.success);
}

pub fn beat(number: i32, keys: &[&str]) -> pb::HeartbeatFromWorker {
    pb::HeartbeatFromWorker {
        host: HOST.to_owned(),
        rpc_port: number,
        push_port: number,
        fetch_port: number,
        replicate_port: number,
        disks: disks(),
        active_shuffle_keys: keys.iter().map(|&key| key.to_owned()).collect(),
        ..Default::default()
    }
}

pub async fn send(
    master: &Connection,
    beat: pb::HeartbeatFromWorker,
) -> pb::HeartbeatFromWorkerResponse {
    master.ask(MASTER, &beat).await.unwrap()
}

pub async fn expired(master: &Connection, keys: &[&str]) -> Vec<String> {
    send(master, beat(1, keys)).await.expired_shuffle_keys
}

pub fn slots() -> pb::RequestSlots {
    pb::RequestSlots {
        application_id: "app".to_owned(),
        partition_ids: vec![0, 1],
        ..Default::default()
    }
}

async fn offer(master: &Connection, request: pb::RequestSlots) -> pb::RequestSlotsResponse {
    master.ask(MASTER, &request).await.unwrap()
}

#[tokio::test]
async fn a_restart_expires_only_what_was_unregistered_and_a_replacement_nothing() {
    let (machine, keys) = (Machine::new(), ["app-0", "app-1"]);
    let master = machine.master(&settings(&[]));
    let connection = machine.connect().await;
    register(&connection, 1).await;
    let place = |key: &str| Shuffle::place(&connection, key.parse().unwrap(), 1, false);
    place(keys[0]).await.unwrap();
    place(keys[1])
        .await
        .unwrap()
        .unregister(&connection)
        .await
        .unwrap();
    drop(master);

    let master = machine.master(&settings(&[]));
    let connection = machine.connect().await;
    assert_eq!(
        offer(&connection, slots()).await.locations().unwrap().len(),
        2
    );
    assert_eq!(expired(&connection, &keys).await, ["app-1"]);
    drop(master);

    machine.lose_state();
    let master = machine.master(&settings(&[]));
    let reply = send(&machine.connect().await, beat(1, &keys)).await;
    assert!(!reply.registered && reply.expired_shuffle_keys.is_empty());
    assert_eq!(master.applications()[0].shuffle_ids, [0, 1]);
}

#[tokio::test]
async fn the_shuffles_of_a_silent_application_expire() {
    let machine = Machine::new();
    let master = machine.master(&settings(&[(
        "celeborn.master.heartbeat.application.timeout",
        "1s",
    )]));
    let connection = machine.connect().await;
    register(&connection, 1).await;
    assert_eq!(offer(&connection, slots()).await.status, 0);
    eventually("the time-out", || master.applications().is_empty()).await;
    assert_eq!(expired(&connection, &["app-0"]).await, ["app-0"]);
}

#[tokio::test]
async fn shuffles_are_unregistered_and_revived_in_batches() {
    let machine = Machine::new();
    let _master = machine.master(&settings(&[]));
    let (connection, app_id) = (machine.connect().await, "app".to_owned());
    let request = pb::BatchUnregisterShuffles {
        app_id: app_id.clone(),
        shuffle_ids: vec![0, 1],
        ..Default::default()
    };
    let reply: pb::BatchUnregisterShuffleResponse = connection.ask(MASTER, &request).await.unwrap();
    assert_eq!((reply.status, reply.shuffle_ids), (0, vec![0, 1]));
    let request = pb::ReviseLostShuffles {
        app_id,
        lost_shuffles: vec![0],
        ..Default::default()
    };
    let _: pb::ReviseLostShufflesResponse = connection.ask(MASTER, &request).await.unwrap();
    assert_eq!(
        expired(&connection, &["app-0", "app-1", "app-2"]).await,
        ["app-1"]
    );
}

#[tokio::test]
async fn a_request_that_comes_before_the_first_worker_waits_for_it() {
    let machine = Machine::new();
    let _master = machine.master(&settings(&[]));
    let connection = machine.connect().await;
    let (reply, ()) =
        soon(async { tokio::join!(offer(&connection, slots()), register(&connection, 1)) }).await;
    assert_eq!(reply.status, 0);
}

#[tokio::test]
async fn too_few_workers_give_the_statuses_that_clients_know() {
    let machine = Machine::new();
    let _master = machine.master(&settings(&[(
        "celeborn.master.heartbeat.worker.timeout",
        "20s",
    )]));
    let connection = machine.connect().await;
    register(&connection, 1).await;
    let replicated = pb::RequestSlots {
        should_replicate: true,
        ..slots()
    };
    assert_eq!(
        offer(&connection, replicated).await.status,
        Status::SlotNotAvailable as i32
    );
    let picky = pb::RequestSlots {
        excluded_workers: vec![worker(1).to_info()],
        ..slots()
    };
    assert_eq!(
        offer(&connection, picky).await.status,
        Status::WorkerExcluded as i32
    );
}

#[tokio::test]
async fn spark_is_told_to_fall_back_while_every_worker_has_a_high_workload() {
    // A quarter of this is how long a new master waits for more workers before it says no.
    let timeout = ("celeborn.master.heartbeat.worker.timeout", "20s");
    let machine = Machine::new();
    let _master = machine.master(&settings(&[timeout]));
    let connection = machine.connect().await;
    register(&connection, 1).await;
    for (high_workload, status) in [(true, Status::WorkerExcluded), (false, Status::Success)] {
        let beat = pb::HeartbeatFromWorker {
            high_workload,
            ..beat(1, &[])
        };
        assert!(send(&connection, beat).await.registered);
        let check = connection.ask(MASTER, &pb::CheckWorkersAvailable {}).await;
        let pb::CheckWorkersAvailableResponse { available } = check.unwrap();
        assert_eq!(available, !high_workload);
        assert_eq!(offer(&connection, slots()).await.status, status as i32);
    }
}

#[tokio::test]
async fn applications_learn_which_workers_to_avoid_and_get_spare_ones() {
    let machine = Machine::new();
    let _master = machine.master(&settings(&[]));
    let connection = machine.connect().await;
    for number in 1..=5 {
        register(&connection, number).await;
    }
    send(
        &connection,
        pb::HeartbeatFromWorker {
            high_workload: true,
            ..beat(1, &[])
        },
    )
    .await;
    let infos = |number| vec![worker(number).to_info()];
    let leaving = pb::ReportWorkerDecommission {
        workers: infos(2),
        ..Default::default()
    };
    let _: pb::OneWayMessageResponse = connection.ask(MASTER, &leaving).await.unwrap();
    let lost = pb::WorkerLost {
        host: HOST.to_owned(),
        rpc_port: 3,
        push_port: 3,
        fetch_port: 3,
        replicate_port: 3,
        ..Default::default()
    };
    let _: pb::WorkerLostResponse = connection.ask(MASTER, &lost).await.unwrap();

    let reply = offer(
        &connection,
        pb::RequestSlots {
            max_workers: 1,
            ..slots()
        },
    )
    .await;
    assert!(
        reply
            .worker_resource
            .keys()
            .eq(&[4, 5].map(|number| worker(number).to_string()))
    );
    let mut counts = Vec::from_iter(
        reply
            .worker_resource
            .values()
            .map(|one| one.primaries.len()),
    );
    counts.sort_unstable();
    assert_eq!(counts, [0, 2]);

    let request = pb::HeartbeatFromApplication {
        app_id: "app".to_owned(),
        workers_to_check: (1..=6).flat_map(infos).collect(),
        should_response: true,
        ..Default::default()
    };
    let reply: pb::HeartbeatFromApplicationResponse =
        connection.ask(MASTER, &request).await.unwrap();
    assert_eq!(
        [
            reply.excluded_workers,
            reply.shutting_workers,
            reply.unknown_workers
        ],
        [1, 2, 3].map(infos)
    );
    assert_eq!(reply.registered_shuffles, [0]);
}

#[tokio::test]
async fn quotas_are_summed_over_workers() {
    let machine = Machine::new();
    let limits = [
        ("celeborn.quota.user.diskBytesWritten", "1k"),
        ("celeborn.quota.tenant.diskFileCount", "4"),
    ];
    let _master = machine.master(&settings(&limits));
    let connection = machine.connect().await;
    let user = |tenant: &str, name: &str| pb::UserIdentifier {
        tenant_id: tenant.to_owned(),
        name: name.to_owned(),
    };
    let held = pb::ResourceConsumption {
        disk_bytes_written: 600,
        disk_file_count: 2,
        ..Default::default()
    };
    let mut reasons = Vec::new();
    for number in [1, 2] {
        register(&connection, number).await;
        let consumption = [(user("t", "a").key(), held.clone())].into();
        send(
            &connection,
            pb::HeartbeatFromWorker {
                consumption,
                ..beat(number, &[])
            },
        )
        .await;
        for asker in [user("t", "a"), user("t", "b"), user("u", "a")] {
            let request = pb::CheckQuota { user: Some(asker) };
            let reply: pb::CheckQuotaResponse = connection.ask(MASTER, &request).await.unwrap();
            assert_eq!(reply.available, reply.reason.is_empty());
            reasons.push(reply.reason.rsplit(' ').next().unwrap().to_owned());
        }
    }
    assert_eq!(reasons, ["", "", "", limits[0].0, limits[1].0, ""]);
}

pub async fn is_interrupted(master: &Connection, app_id: &str) -> bool {
    let beat = pb::HeartbeatFromApplication {
        app_id: app_id.to_owned(),
        should_response: true,
        ..Default::default()
    };
    let reply: pb::HeartbeatFromApplicationResponse = master.ask(MASTER, &beat).await.unwrap();
    let verdict = reply.check_quota_response.unwrap();
    assert_eq!(verdict.available, verdict.reason.is_empty());
    !verdict.available
}

/// The applications that heartbeats tell to stop, when each of two workers holds this many bytes
/// of each. An id is a tenant, a user and a word: `ended` has ended, and `deaf` declines.
async fn interrupted(limits: &[(&str, &str)], held: &[(&'static str, i64)]) -> Vec<&'static str> {
    let machine = Machine::new();
    let _master = machine.master(&settings(limits));
    let connection = machine.connect().await;
    let mut report = beat(0, &[]);
    for &(id, bytes) in held {
        let user = pb::UserIdentifier {
            tenant_id: id[..1].to_owned(),
            name: id[1..2].to_owned(),
        };
        let sum = report.consumption.entry(user.key()).or_default();
        sum.disk_bytes_written += bytes;
        (sum.applications.entry(id.to_owned()).or_default()).disk_bytes_written = bytes;
        let info = pb::RegisterApplicationInfo {
            app_id: id.to_owned(),
            user: Some(user),
            extra_info: [(INTERRUPTS.0.to_owned(), (!id.ends_with("deaf")).to_string())].into(),
        };
        if !id.ends_with("ended") {
            let _: pb::OneWayMessageResponse = connection.ask(MASTER, &info).await.unwrap();
        }
    }
    for number in [1, 2] {
        register(&connection, number).await;
        let beat = pb::HeartbeatFromWorker {
            consumption: report.consumption.clone(),
            ..beat(number, &[])
        };
        send(&connection, beat).await;
    }
    let mut stopped = Vec::new();
    for &(id, _) in held.iter().filter(|(id, _)| !id.ends_with("ended")) {
        stopped.extend(is_interrupted(&connection, id).await.then_some(id));
    }
    stopped
}

#[tokio::test]
async fn a_quota_interrupts_only_the_largest_applications_until_the_rest_fit() {
    let user = ("celeborn.quota.user.diskBytesWritten", "1000");
    let held = [("ta-1", 100), ("ta-2", 450), ("ta-3", 300), ("tb-1", 480)];
    assert_eq!(interrupted(&[user], &held).await, [""; 0]);
    assert_eq!(interrupted(&[INTERRUPTS, user], &held).await, ["ta-2"]);

    let tenant = ("celeborn.quota.tenant.diskBytesWritten", "1500");
    let both = interrupted(&[INTERRUPTS, user, tenant], &held).await;
    assert_eq!(both, ["ta-2", "tb-1"]);

    let cluster = ("celeborn.quota.cluster.diskBytesWritten", "1000");
    let held = [
        ("ta-ended", 900),
        ("ta-deaf", 400),
        ("ua-1", 90),
        ("va-1", 50),
    ];
    assert_eq!(interrupted(&[INTERRUPTS, cluster], &held).await, ["ua-1"]);
}

#[tokio::test]
async fn a_worker_tells_the_master_what_each_application_stores() {
    let (host, machine) = (Machine::new(), Machine::new());
    let settings = settings(&[INTERRUPTS, ("celeborn.quota.user.diskFileCount", "3")]);
    let master = host.master(&settings);
    let _worker = machine
        .worker(&beating_fast(&settings), &[host.port()])
        .await;
    let connection = host.connect().await;
    for key in ["small-0", "large-0", "large-1"] {
        write(&connection, key, false).await;
    }
    let is_reported = || master.workers()[0].stored_bytes == 3 * batch().len() as u64;
    eventually("all three files are reported", is_reported).await;
    assert!(!is_interrupted(&connection, "small").await);
    assert!(is_interrupted(&connection, "large").await);
}

#[tokio::test]
async fn what_is_not_served_is_refused_by_name() {
    let machine = Machine::new();
    let master = machine.master(&settings(&[]));
    let connection = machine.connect().await;
    for (request, cause) in [
        (
            pb::RequestSlots {
                available_storage_types: 4 | 16,
                ..slots()
            },
            "[HDFS, S3]",
        ),
        (
            pb::RequestSlots {
                tags_expr: "fast,".repeat(200),
                ..slots()
            },
            "tags",
        ),
        (
            pb::RequestSlots {
                application_id: "../x".to_owned(),
                ..slots()
            },
            "application id",
        ),
        (
            pb::RequestSlots {
                shuffle_id: -1,
                ..slots()
            },
            "shuffle id",
        ),
        (
            pb::RequestSlots {
                partition_ids: vec![0; 1 << 20],
                ..slots()
            },
            "partitions",
        ),
    ] {
        assert_refused(
            connection
                .ask::<pb::RequestSlotsResponse>(MASTER, &request)
                .await,
            cause,
        );
    }
    assert!(master.applications().is_empty());
}

#[tokio::test]
async fn a_bad_request_fails_alone_and_a_huge_one_at_once() {
    let machine = Machine::new();
    let _master = machine.master(&settings(&[]));
    let mut wire = Wire::to(machine.port()).await;
    let quota = pb::CheckQuota::default();
    assert!(wire.rpc(b"\0\0\0\x01xnot Java").await.is_err());
    assert_refused(
        wire.ask::<pb::CheckQuotaResponse>("Other", &quota).await,
        MASTER,
    );
    assert_refused(
        wire.ask::<pb::CheckQuotaResponse>(MASTER, &pb::CommitFiles::default())
            .await,
        "type 30",
    );
    assert_refused(
        wire.rpc(&pb::SaslRequest::default().to_bare().encode())
            .await,
        "authentication off",
    );
    let heartbeat = Header::Heartbeat.frame(&[]);
    assert_eq!(wire.exchange(&heartbeat).await.unwrap(), heartbeat);
    let plain = Request {
        endpoint: MASTER,
        content: Content::Plain(quota.to_bare()),
    };
    let reply = wire.rpc(&plain.encode()).await.unwrap();
    assert!(matches!(Content::decode(&reply), Ok(Content::Plain(_))));

    let mut start = Vec::new();
    Header::RpcRequest { id: 9 }.encode(1 << 30, &mut start);
    let reply = wire.exchange(&start).await.unwrap();
    assert!(matches!(
        Header::decode_frame(&reply),
        Ok((Header::RpcFailure { id: 9, .. }, _))
    ));
}

#[tokio::test]
async fn a_request_over_the_limit_costs_its_connection_nothing() {
    let machine = Machine::new();
    let _master = machine.master(&settings(&[]));
    let master = machine.connect().await;
    assert_refused(soon(master.rpc(&vec![0; 64 << 20])).await, "limit");
    soon(register(&master, 1)).await;
}

#[tokio::test]
async fn requests_are_all_answered_when_they_come_faster_than_their_replies_are_read() {
    let machine = Machine::new();
    let _master = machine.master(&settings(&[]));
    register(&machine.connect().await, 1).await;
    let mut wire = Wire::to(machine.port()).await;
    for shuffle_id in 0..300 {
        let request = pb::RequestSlots {
            shuffle_id,
            partition_ids: (0..1000).collect(),
            ..slots()
        };
        let request = Request {
            endpoint: MASTER,
            content: Content::Message(request.to_bare()),
        };
        let id = shuffle_id.into();
        (wire.0).send_bytes(Header::RpcRequest { id }.frame(&request.encode()));
    }
    let mut answered = Vec::new();
    while answered.len() < 300 {
        let reply = soon(wire.receive()).await.unwrap();
        let (Header::RpcResponse { id }, body) = Header::decode_frame(&reply).unwrap() else {
            panic!("a request failed");
        };
        assert!(body.len() > 16 << 10, "no slots were offered");
        answered.push(id);
    }
    answered.sort_unstable();
    assert_eq!(answered, Vec::from_iter(0..300));
}

#[tokio::test]
async fn tls_at_a_plain_port_ends_the_connection() {
    let machine = Machine::new();
    let _master = machine.master(&settings(&[]));
    let mut wire = Wire::to(machine.port()).await;
    // Read as a frame, this start of a ClientHello is a request with a header of 369 MB.
    let hello = [0x16, 3, 1, 2, 3, 1, 0, 1, 0xff, 3, 3];
    let end = wire.exchange(&hello).await.unwrap_err();
    assert!(end.is_ordinary(), "{end}");
}
