//! A cluster with a remote store: names, ports, placement, quotas and the sweep.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use croupier_base::settings::Settings;
use croupier_celeborn::client::{Connection, Shuffle};
use croupier_celeborn::master::Standing;
use croupier_celeborn::member::{self, Identity};
use croupier_celeborn::protocol::control::{Content, MASTER, WORKER};
use croupier_celeborn::protocol::{Location, Status, StorageType, Typed, WorkerId, pack, pb};
use croupier_celeborn::security::Security;
use croupier_storage::remote::testing::MemoryStore;
use croupier_storage::remote::{Operation, StoreError};
use tokio::sync::watch;

use crate::master::{beat, register, send, slots};
use crate::membership::play_master;
use crate::security::{self, log_in, with_cluster_secret};
use crate::support::*;

const DURABLE: (&str, &str) = ("croupier.store.durableCommits", "true");
const SWEEPS: (&str, &str) = ("croupier.store.sweepInterval", "1s");
const ONLY_S3: i32 = 16;

pub fn durable(name: &str) -> Settings {
    beating_fast(&settings(&[DURABLE, ("croupier.worker.name", name)]))
}

pub async fn former(settings: &Settings, masters: &[u16]) -> Option<Identity> {
    let masters = Vec::from_iter(masters.iter().map(|&port| (HOST.to_owned(), port)));
    let security = Security::for_worker(settings).unwrap();
    let asked = member::former_identity(settings, &security, &masters, HOST.parse().ok());
    soon(asked).await.unwrap()
}

pub fn ports_of(id: &WorkerId) -> [i32; 4] {
    [id.rpc_port, id.push_port, id.fetch_port, id.replicate_port].map(i32::from)
}

async fn join(machine: &Machine, settings: &Settings, master: &Machine) -> RunningWorker {
    let worker = machine.worker(settings, &[master.port()]).await;
    let is_ready = || !worker.data().is_waiting_for_store() && worker.is_in_touch();
    eventually("the worker has moved in", is_ready).await;
    let (master, ask) = (master.connect().await, pb::CheckWorkersAvailable {});
    soon(async {
        while !(master.ask::<pb::CheckWorkersAvailableResponse>(MASTER, &ask))
            .await
            .unwrap()
            .available
        {}
    })
    .await;
    worker
}

async fn committed(master: &Machine, key: &str) -> Shuffle {
    let shuffle = write(&master.connect().await, key, false).await;
    shuffle.commit(1).await.unwrap();
    shuffle
}

async fn assert_served(shuffle: &Shuffle) {
    assert_eq!(read(shuffle, &shuffle.locations[0]).await.unwrap(), batch());
}

fn keys(store: &MemoryStore, part: &str) -> BTreeSet<String> {
    let objects = store.objects.lock();
    (objects.keys().filter(|key| key.contains(part)).cloned()).collect()
}

fn metric(master: &RunningMaster, name: &str) -> f64 {
    let all = master.master.metrics();
    (all.iter().find(|one| one.name() == name)).map_or(0.0, |one| one.read().value())
}

/// Until one that began after the call has ended.
async fn sweep(master: &RunningMaster) {
    let before = metric(master, "storeSweeps");
    eventually("a sweep", || metric(master, "storeSweeps") >= before + 2.0).await;
}

#[tokio::test]
async fn a_wiped_worker_gets_its_ports_from_the_master_and_serves_what_it_had_committed() {
    let store = MemoryStore::default();
    let (host, machine) = (Machine::new(), Machine::with(&store));
    let master = host.master(&settings(&[]));
    assert_eq!(former(&durable("w"), &[host.port()]).await, None);
    let worker = join(&machine, &durable("w"), &host).await;
    let shuffles = [
        committed(&host, "app-0").await,
        committed(&host, "app-1").await,
    ];
    let (id, cluster) = (worker.id().clone(), worker.cluster().unwrap());
    drop((worker, master));
    machine.wipe();

    let _master = host.master(&settings(&[]));
    let identity = former(&durable("w"), &[host.port()]).await.unwrap();
    assert_eq!(identity.ports, ports_of(&id));
    assert_eq!(former(&durable("other"), &[host.port()]).await, None);
    let spilling = settings(&[("croupier.worker.name", "w")]);
    assert_eq!(former(&spilling, &[host.port()]).await, None);

    let worker = machine.worker(&durable("w"), &[host.port()]).await;
    assert_eq!(worker.cluster(), Some(cluster));
    for shuffle in &shuffles {
        assert_served(shuffle).await;
    }
}

#[tokio::test]
async fn with_authentication_a_wiped_worker_proves_itself_and_admits_running_applications() {
    let (store, secrets) = (MemoryStore::default(), tempfile::tempdir().unwrap());
    let (host, machine) = (Machine::new(), Machine::with(&store));
    let secured = |settings: Settings| {
        let settings = settings.with("celeborn.auth.enabled", "true");
        with_cluster_secret(secrets.path(), "ours", settings)
    };
    let (own, masters) = (secured(durable("w")), [host.internal_port()]);
    let _master = host.master(&secured(settings(&[])));
    let id = machine.worker(&own, &masters).await.id().clone();
    let _driver = security::register(&host, "app", "secret").await.unwrap();
    machine.wipe();

    let identity = former(&own, &masters).await.unwrap();
    assert_eq!(identity.ports, ports_of(&id));
    assert_eq!(identity.internal_port, i32::from(machine.internal_port()));
    let _worker = machine.worker(&own, &masters).await;
    log_in(id.fetch_port, "app", "secret").await.unwrap();
}

#[tokio::test]
async fn the_default_name_is_the_host_with_the_rpc_port_if_that_is_set() {
    let (host, machine) = (Machine::new(), Machine::new());
    let _master = host.master(&settings(&[]));
    let fixed = settings(&[("celeborn.worker.rpc.port", "7001")]);
    for (settings, name) in [(settings(&[]), HOST), (fixed, "127.0.0.1-7001")] {
        assert_eq!(machine.worker(&settings, &[host.port()]).await.name(), name);
    }
}

#[tokio::test]
async fn celeborn_s_master_gives_no_ports_and_each_list_of_masters_is_a_cluster() {
    let store = MemoryStore::default();
    let (host, machine) = (Machine::new(), Machine::with(&store));
    let _stock = play_master(&host, |request| {
        let reply = match request.parse::<pb::HeartbeatFromWorker>() {
            Ok(beat) => pb::HeartbeatFromWorkerResponse {
                registered: beat.rpc_port != 0,
                ..Default::default()
            }
            .to_bare(),
            Err(_) => pb::RegisterWorkerResponse {
                success: request.kind == pb::RegisterWorker::TYPE,
                message: String::new(),
            }
            .to_bare(),
        };
        Content::Message(reply).encode()
    });
    assert_eq!(former(&durable("w"), &[host.port()]).await, None);
    let (worker, other) = (
        machine.worker(&durable("w"), &[host.port()]).await,
        Machine::with(&store),
    );
    let namesake = other
        .worker(&durable("w"), &[host.port(), other.port()])
        .await;
    let have_moved_in =
        || !worker.data().is_waiting_for_store() && !namesake.data().is_waiting_for_store();
    eventually("both have moved in", have_moved_in).await;
    let holders = keys(&store, "croupier/celeborn-");
    let clusters = Vec::from_iter(
        holders
            .iter()
            .map(|key| key.split_once("/w/holders/").unwrap().0),
    );
    assert!(
        matches!(clusters[..], [one, another] if one != another),
        "{holders:?}"
    );
}

#[tokio::test]
async fn a_worker_finds_its_files_without_a_master_also_after_the_masters_have_lost_their_state() {
    let store = MemoryStore::default();
    let (host, machine) = (Machine::with(&store), Machine::with(&store));
    let master = host.master(&settings(&[SWEEPS]));
    let worker = join(&machine, &durable("w"), &host).await;
    let (first, before) = (committed(&host, "app-0").await, worker.cluster());
    drop(master);
    host.lose_state();

    let master = host.master(&settings(&[SWEEPS]));
    eventually("a new cluster", || worker.cluster() != before).await;
    master.sees(worker.id(), Standing::Available).await;
    let second = committed(&host, "app-1").await;
    sweep(&master).await;
    drop((worker, master));

    let hangs_up = |_| async { Ok(()) };
    let _dead = croupier_net::Server::start(host.listener(0), net_options(), hangs_up).unwrap();
    let _worker = machine.worker(&durable("w"), &[host.port()]).await;
    assert_served(&first).await;
    assert_served(&second).await;
}

#[tokio::test]
async fn a_worker_that_waits_for_its_store_is_not_ready_and_gets_no_slots() {
    let (is_up, store) = (Arc::new(AtomicBool::new(false)), MemoryStore::default());
    let answers = is_up.clone();
    let store = store.behind(move |_, _| {
        let down = || StoreError::Failed("it is down".to_owned());
        Box::pin(std::future::ready(
            answers.load(SeqCst).then_some(()).ok_or_else(down),
        ))
    });
    let (host, machine) = (Machine::new(), Machine::with(&store));
    let master = host.master(&settings(&[]));
    let worker = machine.worker(&durable("w"), &[host.port()]).await;
    master.sees(worker.id(), Standing::Excluded).await;
    let waits = || worker.obstacle().as_deref() == Some("it waits for its store");
    eventually("it says why", waits).await;

    is_up.store(true, SeqCst);
    eventually("it is ready", || worker.obstacle().is_none()).await;
}

#[tokio::test]
async fn of_two_processes_under_one_name_the_earlier_steps_aside_without_a_word() {
    let store = MemoryStore::default();
    let (host, [first, second]) = (Machine::new(), [&store; 2].map(Machine::with));
    let master = host.master(&settings(&[]));
    let mut old = join(&first, &durable("w"), &host).await;
    let done = committed(&host, "app-0").await;
    let open = write(&host.connect().await, "app-1", false).await;

    let new = join(&second, &durable("w"), &host).await;
    assert_refused(open.commit(1).await, "CommitFiles");
    assert!(old.obstacle().unwrap().contains("croupier.worker.name"));
    assert_served(&done).await;
    let mut moved = done.locations[0].clone();
    moved.place.worker = new.id().clone().into();
    assert_eq!(read(&done, &moved).await.unwrap(), batch());

    eventually("its heartbeats end", || !old.is_in_touch()).await;
    old.order(pb::WorkerEvent::Graceful).await.unwrap();
    soon(&mut old.task).await.unwrap();
    assert!(master.has(old.id(), Standing::Available), "it has spoken");
    let identity = former(&durable("w"), &[host.port()]).await.unwrap();
    assert_eq!(identity.ports, ports_of(new.id()));
}

#[tokio::test]
async fn drivers_are_told_to_avoid_a_lost_durable_worker_and_not_to_give_it_up() {
    let store = MemoryStore::default();
    let (host, [first, second]) = (Machine::new(), [&store; 2].map(Machine::with));
    let master = host.master(&settings(&[]));
    let workers = [
        join(&first, &durable("w"), &host).await,
        join(&second, &settings(&[]), &host).await,
    ];
    for worker in &workers {
        worker.order(pb::WorkerEvent::Immediately).await.unwrap();
        master.sees(worker.id(), Standing::Lost).await;
    }
    let ids = workers.each_ref().map(|worker| worker.id().to_info());
    let beat = pb::HeartbeatFromApplication {
        app_id: "app".to_owned(),
        workers_to_check: ids.to_vec(),
        should_response: true,
        ..Default::default()
    };
    let reply: pb::HeartbeatFromApplicationResponse =
        host.connect().await.ask(MASTER, &beat).await.unwrap();
    assert_eq!(reply.excluded_workers, ids[..1]);
    assert_eq!(reply.unknown_workers, ids[1..]);
    assert!(former(&durable("w"), &[host.port()]).await.is_some());
}

async fn reserve(key: &str, location: Location, mask: i32) -> Shuffle {
    let shuffle = Shuffle {
        key: key.parse().unwrap(),
        locations: vec![location],
    };
    let request = pb::ReserveSlots {
        application_id: shuffle.key.app_id.clone(),
        shuffle_id: shuffle.key.shuffle_id,
        split_threshold: 1 << 30,
        available_storage_types: mask,
        packed: Some(pack(&shuffle.locations)),
        ..Default::default()
    };
    let port = shuffle.locations[0].place.worker.rpc_port;
    let worker = Connection::open(HOST, port).await.unwrap();
    let reply: pb::ReserveSlotsResponse = worker.ask(WORKER, &request).await.unwrap();
    assert_eq!(reply.status, i32::from(Status::Success), "{}", reply.reason);
    shuffle
}

#[tokio::test]
async fn a_client_that_asks_only_for_s3_is_placed_on_the_workers_with_a_store() {
    let (host, machine) = (Machine::new(), Machine::with(&MemoryStore::default()));
    let _master = host.master(&settings(&[]));
    let master = host.connect().await;
    let request = pb::RequestSlots {
        available_storage_types: ONLY_S3,
        partition_ids: (0..20).collect(),
        packed: true,
        ..slots()
    };
    register(&master, 1).await;
    let refused = master
        .ask::<pb::RequestSlotsResponse>(MASTER, &request)
        .await;
    assert_refused(refused, "[S3]");

    let worker = join(&machine, &settings(&[]), &host).await;
    let offer: pb::RequestSlotsResponse = master.ask(MASTER, &request).await.unwrap();
    let listed = Vec::from_iter(offer.packed_worker_resource.keys().cloned());
    assert_eq!(
        listed,
        [worker.id().to_string()],
        "revives go to any listed"
    );

    let offered = offer.locations().unwrap().remove(0);
    let revived = |epoch, storage_type: StorageType, mask| {
        let mut location = Location {
            epoch,
            ..offered.clone()
        };
        location.place.mount_point = "".into();
        location.place.storage_type = storage_type.into();
        location.place.available_storage_types = mask;
        location
    };
    let of_0_5 = revived(2, StorageType::Memory, 0);
    for location in [
        offered.clone(),
        revived(1, StorageType::S3, ONLY_S3),
        of_0_5,
    ] {
        let shuffle = reserve("app-0", location, ONLY_S3).await;
        assert!(push(&shuffle).await.unwrap().is_empty());
        shuffle.commit(1).await.unwrap();
        assert_served(&shuffle).await;
    }
}

#[tokio::test]
async fn bytes_in_the_store_count_against_both_kinds_of_quota() {
    for key in ["hdfsBytesWritten", "diskBytesWritten"] {
        let (host, machine) = (Machine::new(), Machine::with(&MemoryStore::default()));
        let key = format!("celeborn.quota.user.{key}");
        let master = host.master(&settings(&[(&key, "10")]));
        let _worker = join(&machine, &durable("w"), &host).await;
        let user = pb::UserIdentifier::from_key("`default`.`default`");
        let (connection, request) = (host.connect().await, pb::CheckQuota { user: Some(user) });
        let ask = || connection.ask::<pb::CheckQuotaResponse>(MASTER, &request);
        assert!(ask().await.unwrap().available);

        committed(&host, "app-0").await;
        let is_reported = || metric(&master, "ClusterStoreBytes") >= batch().len() as f64;
        eventually("the worker's report", is_reported).await;
        let verdict = ask().await.unwrap();
        assert!(verdict.reason.ends_with(&key), "{verdict:?}");
    }
}

#[tokio::test]
async fn the_master_sweeps_what_has_ended_after_a_worker_that_never_returns_and_nothing_else() {
    let store = MemoryStore::default();
    let (host, machine) = (Machine::with(&store), Machine::with(&store));
    let master = host.master(&settings(&[SWEEPS]));
    let worker = join(&machine, &durable("w"), &host).await;
    let [_live, ended] = [committed(&host, "a-0").await, committed(&host, "a-1").await];
    let cluster = worker.cluster().unwrap();
    drop(worker);

    let own = store.objects.lock().clone();
    let mut kept = keys(&store, "");
    kept.retain(|key| !key.contains("/a-1_"));
    assert!(kept.len() + 3 <= own.len(), "{own:?}");
    let mut objects = store.objects.lock().clone();
    for (key, content) in own {
        for other in [format!("{cluster}0"), "celeborn".to_owned()] {
            kept.insert(key.replace(&cluster, &other));
            objects.insert(key.replace(&cluster, &other), content.clone());
        }
    }
    for (name, is_kept) in [("ownerless/segment-0", false), ("damaged/owner", true)] {
        let key = format!("croupier/{cluster}/w/{name}");
        objects.insert(key.clone(), "bytes".into());
        kept.extend(is_kept.then_some(key));
    }
    *store.objects.lock() = objects;
    ended.unregister(&host.connect().await).await.unwrap();

    sweep(&master).await;
    assert_eq!(keys(&store, ""), kept);
    assert_eq!(metric(&master, "storeSweptFolders"), 2.0);
    assert!(metric(&master, "storeSweepFailures") > 0.0);
}

#[tokio::test]
async fn a_sweep_takes_an_earlier_run_s_folder_and_leaves_the_later_run_s_under_the_same_key() {
    let store = MemoryStore::default();
    let (host, [first, second]) = (Machine::with(&store), [&store; 2].map(Machine::with));
    let master = host.master(&settings(&[]));
    let worker = join(&first, &durable("first"), &host).await;
    let earlier = committed(&host, "app-0").await;
    worker.order(pb::WorkerEvent::Immediately).await.unwrap();
    master.sees(worker.id(), Standing::Lost).await;
    drop(worker);
    earlier.unregister(&host.connect().await).await.unwrap();
    let _worker = join(&second, &durable("second"), &host).await;
    committed(&host, "app-0").await;
    let later = keys(&store, "/second/app-0_");
    assert!(!later.is_empty() && !keys(&store, "/first/app-0_").is_empty());
    drop(master);

    sweep(&host.master(&settings(&[SWEEPS]))).await;
    assert_eq!(keys(&store, "/app-0_"), later);
}

#[tokio::test]
async fn nothing_is_left_of_a_name_that_is_gone_for_good() {
    let store = MemoryStore::default();
    let (host, machine) = (Machine::with(&store), Machine::with(&store));
    let master = host.master(&settings(&[]));
    let worker = join(&machine, &durable("w"), &host).await;
    committed(&host, "app-0").await;
    drop((worker, master));

    let hasty = [
        SWEEPS,
        ("celeborn.master.heartbeat.application.timeout", "1s"),
        ("celeborn.master.heartbeat.worker.timeout", "1s"),
    ];
    let _master = host.master(&settings(&hasty));
    eventually("an empty store", || keys(&store, "").is_empty()).await;
    assert_eq!(former(&durable("w"), &[host.port()]).await, None);
}

#[tokio::test]
async fn a_sweep_spares_a_folder_whose_owner_appears_between_its_requests() {
    let (store, (held, opened)) = (MemoryStore::default(), watch::channel(false));
    let listed = Arc::new(AtomicBool::new(false));
    let has_listed = listed.clone();
    let slow = store.behind(move |operation, key| {
        let is_held = operation == Operation::List && key.contains("/app-0_");
        has_listed.fetch_or(is_held, SeqCst);
        let mut opened = opened.clone();
        Box::pin(async move {
            let _ = opened.wait_for(|&is_open| is_open || !is_held).await;
            Ok(())
        })
    });
    let (host, machine) = (Machine::with(&slow), Machine::with(&store));
    let master = host.master(&settings(&[]));
    let _worker = join(&machine, &durable("w"), &host).await;
    committed(&host, "app-0").await;
    drop(master);
    let whole = store.objects.lock().clone();
    (store.objects.lock()).retain(|key, _| !key.ends_with("/owner"));

    let master = host.master(&settings(&[SWEEPS]));
    eventually("the sweep lists it", || listed.load(SeqCst)).await;
    *store.objects.lock() = whole.clone();
    held.send_replace(true);
    sweep(&master).await;
    assert_eq!(*store.objects.lock(), whole);
}

#[tokio::test]
async fn only_a_worker_with_a_store_has_the_cluster_named() {
    let host = Machine::new();
    let _master = host.master(&settings(&[]));
    let master = host.connect().await;
    assert_eq!(send(&master, beat(1, &[])).await.cluster, "");
    let with_store = pb::HeartbeatFromWorker {
        has_store: true,
        ..beat(1, &[])
    };
    let cluster = send(&master, with_store.clone()).await.cluster;
    assert!(!cluster.is_empty());
    assert_eq!(send(&master, with_store).await.cluster, cluster);
}
