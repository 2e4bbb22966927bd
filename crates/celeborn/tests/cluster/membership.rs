//! A worker joining, following and leaving its master.

use std::sync::Arc;

use croupier_celeborn::client::{Connection, Shuffle};
use croupier_celeborn::master::Standing;
use croupier_celeborn::protocol::control::Content;
use croupier_celeborn::protocol::pb::{self, WorkerEvent};
use croupier_celeborn::protocol::{Bare, Header, Status, Typed};
use croupier_net::Server;
use parking_lot::Mutex;

use crate::recording::{body, find, message};
use crate::support::{
    HOST, Machine, Wire, assert_refused, batch, beating_fast, eventually, net_options, push, read,
    settings, soon, write,
};

/// Plays a master, whose replies have the bodies that `answer` gives.
pub fn play_master(
    machine: &Machine,
    answer: impl Fn(Bare) -> Vec<u8> + Send + Sync + 'static,
) -> Server {
    let answer = Arc::new(answer);
    let server = Server::start(machine.listener(0), net_options(), move |link| {
        let (mut wire, answer) = (Wire(link), answer.clone());
        async move {
            loop {
                let frame = wire.receive().await?;
                let Ok((Header::RpcRequest { id }, _)) = Header::decode_frame(&frame) else {
                    panic!("not a request");
                };
                wire.0
                    .send_bytes(Header::RpcResponse { id }.frame(&answer(message(&frame))));
            }
        }
    });
    server.unwrap()
}

/// The recorded redirect, with another leader's port.
fn redirect_to(port: u16) -> Vec<u8> {
    let (recorded, address) = (b"127.0.0.1:21645", format!("{HOST}:{port:05}"));
    let mut reply = body(find("ha_redirect", "#1").reply()).to_vec();
    for at in 0..reply.len() {
        if reply[at..].starts_with(recorded) {
            reply[at..][..recorded.len()].copy_from_slice(address.as_bytes());
        }
    }
    let Ok(Content::Failure(exception)) = Content::decode(&reply) else {
        panic!("not an exception");
    };
    assert_eq!(exception.leader.unwrap().internal_peer, address);
    reply
}

#[tokio::test]
async fn a_worker_follows_a_redirect_and_then_a_change_of_leader() {
    let [follower, first, second, machine] = std::array::from_fn(|_| Machine::new());
    let redirect = Arc::new(Mutex::new(redirect_to(first.port())));
    let named = redirect.clone();
    let _follower = play_master(&follower, move |_| named.lock().clone());
    let leader = first.master(&settings(&[]));
    let worker = machine.worker(&settings(&[]), &[follower.port()]).await;
    leader.sees(worker.id(), Standing::Available).await;

    let successor = second.master(&settings(&[]));
    *redirect.lock() = redirect_to(second.port());
    drop(leader);
    let _dead = Server::start(first.listener(0), net_options(), |_| async { Ok(()) }).unwrap();
    successor.sees(worker.id(), Standing::Available).await;
}

#[tokio::test]
async fn a_master_that_has_forgotten_a_worker_cannot_expire_its_data() {
    let (host, machine) = (Machine::new(), Machine::new());
    let master = host.master(&settings(&[]));
    let _worker = machine
        .worker(&beating_fast(&settings(&[])), &[host.port()])
        .await;
    let shuffle = write(&host.connect().await, "app-0", false).await;
    shuffle.commit(1).await.unwrap();
    drop(master);

    let registrations = Arc::new(Mutex::new(0));
    let counted = registrations.clone();
    let _forgetful = play_master(&host, move |request| {
        let reply = match request.parse::<pb::HeartbeatFromWorker>() {
            Ok(beat) => {
                let expired_shuffle_keys = beat.active_shuffle_keys;
                pb::HeartbeatFromWorkerResponse {
                    expired_shuffle_keys,
                    registered: false,
                    ..Default::default()
                }
                .to_bare()
            }
            Err(_) => {
                *counted.lock() += 1;
                pb::RegisterWorkerResponse {
                    success: true,
                    message: String::new(),
                }
                .to_bare()
            }
        };
        Content::Message(reply).encode()
    });
    eventually("new registrations", || *registrations.lock() >= 2).await;
    assert_eq!(
        read(&shuffle, &shuffle.locations[0]).await.unwrap(),
        batch()
    );
}

#[tokio::test]
async fn data_outlasts_a_master_without_state_and_goes_when_it_is_unregistered() {
    let (host, machine) = (Machine::new(), Machine::new());
    let master = host.master(&settings(&[]));
    let worker = machine
        .worker(&beating_fast(&settings(&[])), &[host.port()])
        .await;
    let kept = write(&host.connect().await, "app-0", false).await;
    let dropped = write(&host.connect().await, "app-1", false).await;
    kept.commit(1).await.unwrap();
    drop(master);

    host.lose_state();
    let master = host.master(&settings(&[]));
    master.sees(worker.id(), Standing::Available).await;
    dropped.unregister(&host.connect().await).await.unwrap();
    eventually("the expiry", || worker.data().shuffles().len() == 1).await;
    assert_eq!(read(&kept, &kept.locations[0]).await.unwrap(), batch());
}

#[tokio::test]
async fn a_graceful_stop_waits_for_the_commit_and_keeps_the_data() {
    let (host, machine) = (Machine::new(), Machine::new());
    let master = host.master(&settings(&[]));
    let mut worker = machine
        .worker(&beating_fast(&settings(&[])), &[host.port()])
        .await;
    let (id, shuffle) = (
        worker.id().clone(),
        write(&host.connect().await, "app-0", false).await,
    );

    assert!(master.order(id.clone(), WorkerEvent::Graceful).await);
    eventually("the order", || worker.standing() == Standing::Stopping).await;
    assert_eq!(push(&shuffle).await.unwrap(), [Status::HardSplit as u8]);
    assert_refused(shuffle.reserve().await, Status::WorkerShutdown.name());
    assert!(!worker.task.is_finished());
    shuffle.commit(1).await.unwrap();
    soon(&mut worker.task).await.unwrap();
    assert!(master.has(&id, Standing::Stopping));
    drop(worker);

    let _worker = machine.worker(&settings(&[]), &[host.port()]).await;
    master.sees(&id, Standing::Available).await;
    assert_eq!(
        read(&shuffle, &shuffle.locations[0]).await.unwrap(),
        batch()
    );
}

#[tokio::test]
async fn a_graceful_stop_splits_map_partitions_only_when_its_time_runs_out() {
    const TIMEOUT: &str = "celeborn.worker.graceful.shutdown.checkSlotsFinished.timeout";
    for (timeout, runs_out) in [("1h", false), ("40ms", true)] {
        let (host, machine) = (Machine::new(), Machine::new());
        let master = host.master(&settings(&[]));
        let settings = settings(&[(TIMEOUT, timeout)]);
        let mut worker = machine.worker(&settings, &[host.port()]).await;
        master.sees(worker.id(), Standing::Available).await;
        let (connection, key) = (host.connect().await, "app-0".parse().unwrap());
        let shuffle = Shuffle::place(&connection, key, 1, false).await.unwrap();
        shuffle.reserve_map_partitions().await.unwrap();

        worker.order(WorkerEvent::Graceful).await.unwrap();
        if runs_out {
            soon(&mut worker.task).await.unwrap();
        }
        let handshake = pb::PushDataHandShake {
            shuffle_key: shuffle.key.to_string(),
            partition_unique_id: shuffle.locations[0].unique_id(),
            num_partitions: 1,
            ..Default::default()
        };
        let task = Connection::open(HOST, worker.id().push_port).await.unwrap();
        let reply = task.rpc(&handshake.to_bare().encode()).await.unwrap();
        assert_eq!(reply[..] == [Status::HardSplit as u8], runs_out);
    }
}

#[tokio::test]
async fn a_decommissioned_worker_serves_what_it_holds_and_then_leaves() {
    let (host, machine) = (Machine::new(), Machine::new());
    let master = host.master(&settings(&[]));
    let mut worker = machine
        .worker(&beating_fast(&settings(&[])), &[host.port()])
        .await;
    let connection = host.connect().await;
    let shuffle = write(&connection, "app-0", false).await;
    shuffle.commit(1).await.unwrap();

    let request = pb::WorkerEventRequest {
        workers: vec![worker.id().to_info()],
        event: WorkerEvent::Decommission.into(),
        ..Default::default()
    };
    let reply: pb::WorkerEventResponse = connection.ask("MasterEndpoint", &request).await.unwrap();
    assert!(reply.success);
    eventually("the order", || {
        worker.standing() == Standing::Decommissioning
    })
    .await;
    assert_eq!(
        read(&shuffle, &shuffle.locations[0]).await.unwrap(),
        batch()
    );
    assert!(!worker.task.is_finished());

    shuffle.unregister(&connection).await.unwrap();
    soon(&mut worker.task).await.unwrap();
    master.sees(worker.id(), Standing::Decommissioned).await;
}

#[tokio::test]
async fn a_worker_that_is_drained_and_then_stopped_is_not_lost() {
    use WorkerEvent::{Decommission, DecommissionThenIdle, Graceful};
    for orders in [&[DecommissionThenIdle, Graceful][..], &[Decommission]] {
        let (host, machine) = (Machine::new(), Machine::new());
        let master = host.master(&settings(&[]));
        let mut worker = machine.worker(&settings(&[]), &[host.port()]).await;
        master.sees(worker.id(), Standing::Available).await;
        for &order in orders {
            worker.order(order).await.unwrap();
        }
        soon(&mut worker.task).await.unwrap();
        master.sees(worker.id(), Standing::Decommissioned).await;
    }
}

#[tokio::test]
async fn a_drained_worker_gets_no_slots_even_after_a_restart_until_it_is_recommissioned() {
    let [host, machine, other] = std::array::from_fn(|_| Machine::new());
    let master = host.master(&settings(&[]));
    let stays = other.worker(&settings(&[]), &[host.port()]).await;
    let worker = machine.worker(&settings(&[]), &[host.port()]).await;
    worker
        .order(WorkerEvent::DecommissionThenIdle)
        .await
        .unwrap();
    master.sees(worker.id(), Standing::Idle).await;
    drop(worker);

    let worker = machine
        .worker(&beating_fast(&settings(&[])), &[host.port()])
        .await;
    eventually("idleness", || worker.standing() == Standing::Idle).await;
    master.sees(worker.id(), Standing::Idle).await;
    let shuffle = Shuffle::place(&host.connect().await, "app-0".parse().unwrap(), 20, false)
        .await
        .unwrap();
    assert!(
        shuffle
            .locations
            .iter()
            .all(|one| *one.place.worker == *stays.id())
    );

    master
        .order(worker.id().clone(), WorkerEvent::Recommission)
        .await;
    master.sees(worker.id(), Standing::Available).await;
    write(&host.connect().await, "app-1", true)
        .await
        .commit(1)
        .await
        .unwrap();
}

#[tokio::test]
async fn an_order_to_exit_at_once_waits_for_nothing() {
    let (host, machine) = (Machine::new(), Machine::new());
    let master = host.master(&settings(&[]));
    let mut worker = machine
        .worker(&beating_fast(&settings(&[])), &[host.port()])
        .await;
    write(&host.connect().await, "app-0", false).await;
    master
        .order(worker.id().clone(), WorkerEvent::Immediately)
        .await;
    soon(&mut worker.task).await.unwrap();
    master.sees(worker.id(), Standing::Lost).await;
}

#[tokio::test]
async fn a_worker_that_leaves_with_files_in_the_middle_of_its_draining_is_lost() {
    use WorkerEvent::{Decommission, DecommissionThenIdle, Immediately};
    let impatient = settings(&[("celeborn.worker.decommission.forceExitTimeout", "1s")]);
    for orders in [&[DecommissionThenIdle, Immediately][..], &[Decommission]] {
        let (host, machine) = (Machine::new(), Machine::new());
        let master = host.master(&settings(&[]));
        let mut worker = machine.worker(&impatient, &[host.port()]).await;
        write(&host.connect().await, "app-0", false).await;
        for &order in orders {
            worker.order(order).await.unwrap();
            if order == DecommissionThenIdle {
                master.sees(worker.id(), Standing::Decommissioning).await;
            }
        }
        soon(&mut worker.task).await.unwrap();
        master.sees(worker.id(), Standing::Lost).await;
    }
}
