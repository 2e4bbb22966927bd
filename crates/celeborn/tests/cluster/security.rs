//! Registration, SASL, the cluster's secret and TLS.

use std::path::Path;

use croupier_auth::tls::{Connector, Policy};
use croupier_base::settings::Settings;
use croupier_celeborn::master::Standing;
use croupier_celeborn::protocol::control::{MASTER, MASTER_INTERNAL, WORKER, WORKER_INTERNAL};
use croupier_celeborn::protocol::{Bare, Header, Mode, Slice, Typed, pack, pb};
use croupier_celeborn::security::{Security, prove};
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};

use crate::recording::{self, body, find, message};
use crate::support::{Machine, Wire, assert_refused, batch, read, settings, soon, write};

const AUTH: (&str, &str) = ("celeborn.auth.enabled", "true");
const STOCK: (&str, &str) = ("croupier.cluster.hasStockServers", "true");
const RECORDED: [&str; 2] = ["auth_client_0_5_4", "auth_client_0_7_0"];

/// Registers an application whose secret is `secret`.
pub async fn register(master: &Machine, id: &str, secret: &str) -> Result<Wire, String> {
    let mut wire = Wire::to(master.port()).await;
    for step in recording::of(RECORDED[0]).take(2) {
        wire.rpc(body(&step.request)).await?;
    }
    let request = pb::RegisterApplicationRequest {
        id: id.to_owned(),
        secret: secret.to_owned(),
    };
    wire.rpc(&request.to_bare().encode()).await?;
    Ok(wire)
}

pub async fn log_in(port: u16, id: &str, secret: &str) -> Result<Wire, String> {
    let mut wire = Wire::to(port).await;
    let outcome = soon(prove(&mut wire.0, id, &secret.into())).await;
    outcome.map(|()| wire).map_err(|error| error.to_string())
}

#[tokio::test]
async fn the_recorded_handshakes_get_the_recorded_replies() {
    let (host, machine) = (Machine::new(), Machine::new());
    let _master = host.master(&settings(&[AUTH, STOCK]));
    let worker = machine
        .worker(&settings(&[AUTH, STOCK]), &[host.internal_port()])
        .await;
    for client in RECORDED {
        let mut wire = Wire::to(host.port()).await;
        for step in recording::of(client).filter(|one| one.to == "master") {
            assert_eq!(
                wire.exchange(&step.request).await.unwrap(),
                step.reply(),
                "{}",
                step.what
            );
        }
        let steps = Vec::from_iter(recording::of(client).filter(|one| one.to == "worker push"));
        let mut wire = Wire::to(worker.id().push_port).await;
        let challenge = wire.exchange(&steps[0].request).await.unwrap();
        let without_nonce = |frame| {
            let directives = str::from_utf8(body(frame)).unwrap().split(',');
            Vec::from_iter(
                directives.filter(|one| !one.starts_with("nonce=") && *one != "qop=\"auth\""),
            )
        };
        assert_eq!(without_nonce(&challenge), without_nonce(steps[0].reply()));
        // It answers another challenge.
        assert!(wire.rpc(body(&steps[1].request)).await.is_err());

        let app: pb::RegisterApplicationRequest =
            message(&find(client, "#74").request).parse().unwrap();
        log_in(worker.id().push_port, &app.id, &app.secret)
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_worker_takes_a_secret_that_celeborn_s_master_sends_ahead() {
    let (host, machine) = (Machine::new(), Machine::new());
    let _master = host.master(&settings(&[AUTH, STOCK]));
    let worker = machine
        .worker(&settings(&[AUTH, STOCK]), &[host.internal_port()])
        .await;
    let sent = &find(RECORDED[1], "#78").request;
    let meta: pb::ApplicationMeta = message(sent).parse().unwrap();
    assert!(
        log_in(worker.id().fetch_port, &meta.app_id, &meta.secret)
            .await
            .is_err()
    );

    let mut wire = Wire::to(machine.internal_port()).await;
    wire.0.send_bytes(sent.clone());
    // A reply shows that the one-way message before it was taken.
    let empty = pb::ApplicationMeta::default();
    assert!(
        wire.ask::<pb::OneWayMessageResponse>(WORKER_INTERNAL, &empty)
            .await
            .is_err()
    );
    log_in(worker.id().fetch_port, &meta.app_id, &meta.secret)
        .await
        .unwrap();
}

#[tokio::test]
async fn every_port_for_applications_needs_the_secret_which_outlasts_a_restart() {
    let (host, machine) = (Machine::new(), Machine::new());
    let master = host.master(&settings(&[AUTH, STOCK]));
    let _alive = register(&host, "app", "right").await.unwrap();
    drop(master);
    let _master = host.master(&settings(&[AUTH, STOCK]));
    assert_refused(register(&host, "app", "wrong").await, "already registered");

    let worker = machine
        .worker(&settings(&[AUTH, STOCK]), &[host.internal_port()])
        .await;
    let id = worker.id();
    for port in [host.port(), id.rpc_port, id.push_port, id.fetch_port] {
        let stranger = Wire::to(port)
            .await
            .ask::<pb::CheckQuotaResponse>(MASTER, &pb::CheckQuota::default())
            .await;
        assert_refused(stranger, "needs authentication");
        assert!(log_in(port, "app", "wrong").await.is_err());
        assert!(log_in(port, "other", "right").await.is_err());
        log_in(port, "app", "right").await.unwrap();
    }
}

#[tokio::test]
async fn an_application_can_touch_only_its_own_shuffles() {
    let (host, machine) = (Machine::new(), Machine::new());
    let _master = host.master(&settings(&[AUTH, STOCK]));
    let worker = machine
        .worker(&settings(&[AUTH, STOCK]), &[host.internal_port()])
        .await;
    let (id, app_id, key) = (worker.id(), || "owner".to_owned(), || "owner-0".to_owned());
    let connect = async |app| {
        let master = register(&host, app, app).await.unwrap();
        let port = async |port| log_in(port, app, app).await.unwrap();
        [
            master,
            port(id.rpc_port).await,
            port(id.push_port).await,
            port(id.fetch_port).await,
        ]
    };
    let (mut owner, mut other) = (connect("owner").await, connect("other").await);
    // Each request is refused to the other application, and then serves the owner.
    macro_rules! only_the_owner {
        ($port:literal, $($call:tt)*) => {{
            assert_refused(other[$port].$($call)*.await, "not authorized");
            owner[$port].$($call)*.await.unwrap()
        }};
    }

    let info = pb::RegisterApplicationInfo {
        app_id: app_id(),
        ..Default::default()
    };
    only_the_owner!(0, ask::<pb::OneWayMessageResponse>(MASTER, &info));
    let beat = pb::HeartbeatFromApplication {
        app_id: app_id(),
        ..Default::default()
    };
    only_the_owner!(0, ask::<pb::OneWayMessageResponse>(MASTER, &beat));
    let slots = pb::RequestSlots {
        application_id: app_id(),
        partition_ids: vec![0],
        ..Default::default()
    };
    let offer = only_the_owner!(0, ask::<pb::RequestSlotsResponse>(MASTER, &slots));
    let reserve = pb::ReserveSlots {
        application_id: app_id(),
        split_threshold: 1 << 20,
        packed: Some(pack(&offer.locations().unwrap())),
        ..Default::default()
    };
    only_the_owner!(1, ask::<pb::ReserveSlotsResponse>(WORKER, &reserve));
    let push = Header::PushData {
        id: 1,
        mode: Mode::Primary,
        shuffle_key: "owner-0",
        unique_id: "0-0",
    };
    only_the_owner!(2, request(push.clone(), &batch()));
    let commit = pb::CommitFiles {
        application_id: app_id(),
        primary_ids: vec!["0-0".to_owned()],
        ..Default::default()
    };
    only_the_owner!(1, ask::<pb::CommitFilesResponse>(WORKER, &commit));
    let open = pb::OpenStream {
        shuffle_key: key(),
        file_name: "0-0-0".to_owned(),
        end_index: i32::MAX,
        ..Default::default()
    };
    let opened = only_the_owner!(3, rpc(&open.to_bare().encode()));
    let pb::StreamHandler { stream_id, .. } = Bare::decode(&opened).unwrap().parse().unwrap();
    let slice = Slice {
        stream_id,
        chunk_index: 0,
        offset: 0,
        len: i32::MAX,
    };
    assert_eq!(
        only_the_owner!(3, request(Header::ChunkFetchRequest(slice), &[])),
        batch()
    );
    let destroy = pb::DestroyWorkerSlots {
        shuffle_key: key(),
        ..Default::default()
    };
    only_the_owner!(1, ask::<pb::DestroyWorkerSlotsResponse>(WORKER, &destroy));
    let revise = pb::ReviseLostShuffles {
        app_id: app_id(),
        ..Default::default()
    };
    only_the_owner!(0, ask::<pb::ReviseLostShufflesResponse>(MASTER, &revise));
    let unregister = pb::UnregisterShuffle {
        app_id: app_id(),
        ..Default::default()
    };
    only_the_owner!(0, ask::<pb::UnregisterShuffleResponse>(MASTER, &unregister));
    let several = pb::BatchUnregisterShuffles {
        app_id: app_id(),
        ..Default::default()
    };
    only_the_owner!(
        0,
        ask::<pb::BatchUnregisterShuffleResponse>(MASTER, &several)
    );
    let lost = pb::ApplicationLost {
        app_id: app_id(),
        ..Default::default()
    };
    only_the_owner!(0, ask::<pb::ApplicationLostResponse>(MASTER, &lost));

    let secret = pb::ApplicationMetaRequest { app_id: app_id() };
    assert_refused(
        other[0].ask::<pb::ApplicationMeta>(MASTER, &secret).await,
        "not authorized",
    );
    let joining = other[0]
        .ask::<pb::RegisterWorkerResponse>(MASTER, &pb::RegisterWorker::default())
        .await;
    assert_refused(joining, "not authorized");
    let planted = pb::ApplicationMeta {
        app_id: app_id(),
        secret: "other".to_owned(),
    };
    assert!(
        other[1]
            .ask::<pb::OneWayMessageResponse>(WORKER, &planted)
            .await
            .is_err()
    );
}

pub fn with_cluster_secret(directory: &Path, content: &str, settings: Settings) -> Settings {
    let path = directory.join(hex::encode(content));
    std::fs::write(&path, content).unwrap();
    settings.with("croupier.cluster.secretFile", path.to_str().unwrap())
}

#[tokio::test]
async fn internal_ports_take_only_the_cluster_s_secret() {
    let [host, machine, outsider] = std::array::from_fn(|_| Machine::new());
    let directory = tempfile::tempdir().unwrap();
    let knowing = |secret| with_cluster_secret(directory.path(), secret, settings(&[AUTH]));
    let master = host.master(&knowing("ours"));
    let worker = machine
        .worker(&knowing("\u{feff}ours\r\n"), &[host.internal_port()])
        .await;
    master.sees(worker.id(), Standing::Available).await;
    let stranger = outsider
        .worker(&knowing("theirs"), &[host.internal_port()])
        .await;
    let stranger_id = stranger.id().to_string();
    assert!(master.workers().iter().all(|one| one.id != stranger_id));

    register(&host, "app", "secret").await.unwrap();
    for port in [
        host.internal_port(),
        machine.internal_port(),
        worker.id().replicate_port,
    ] {
        assert!(log_in(port, "app", "secret").await.is_err());
        let request = pb::ApplicationMetaRequest {
            app_id: "app".to_owned(),
        };
        let outcome = Wire::to(port)
            .await
            .ask::<pb::ApplicationMeta>(MASTER_INTERNAL, &request)
            .await;
        assert_refused(outcome, "needs authentication");
    }
}

#[tokio::test]
async fn without_authentication_the_public_port_is_no_way_round_the_cluster_s_secret() {
    let (host, machine) = (Machine::new(), Machine::new());
    let directory = tempfile::tempdir().unwrap();
    let knowing = with_cluster_secret(directory.path(), "ours", settings(&[]));
    let master = host.master(&knowing);
    let worker = machine.worker(&knowing, &[host.internal_port()]).await;
    master.sees(worker.id(), Standing::Available).await;

    let mut wire = Wire::to(host.port()).await;
    let (join, order) = (
        pb::RegisterWorker::default(),
        pb::WorkerEventRequest::default(),
    );
    let joining = wire.ask::<pb::RegisterWorkerResponse>(MASTER, &join).await;
    assert_refused(joining, "not authorized");
    let ordering = wire.ask::<pb::WorkerEventResponse>(MASTER, &order).await;
    assert_refused(ordering, "not authorized");
    let check = pb::CheckWorkersAvailable {};
    let reply = wire.ask::<pb::CheckWorkersAvailableResponse>(MASTER, &check);
    assert!(reply.await.unwrap().available);
}

/// Settings with a new key, whose certificate is also the only one trusted.
pub fn with_key(path: &Path, mut settings: Settings) -> Settings {
    let made = rcgen::generate_simple_self_signed(["croupier".to_owned()]).unwrap();
    let certificate = Certificate::from_der(made.cert.der()).unwrap();
    let key = PrivateKey::from_der(&made.signing_key.serialize_der()).unwrap();
    let chain = PrivateKeyChain::new("key", key, [certificate.clone()]);
    for (name, entry) in [
        ("key", KeyStoreEntry::PrivateKeyChain(chain)),
        ("trust", KeyStoreEntry::Certificate(certificate)),
    ] {
        let (mut store, path) = (KeyStore::new(), path.with_extension(name));
        store.add_entry(name, entry);
        let writer = store
            .writer("password")
            .encryption_iterations(1)
            .mac_iterations(1);
        std::fs::write(&path, writer.write().unwrap()).unwrap();
        settings.set(format!("celeborn.ssl.{name}Store"), path.to_str().unwrap());
        settings.set(format!("celeborn.ssl.{name}StorePassword"), "password");
    }
    settings
}

#[tokio::test]
async fn replicas_travel_under_tls_and_the_cluster_s_secret() {
    let [host, first, second] = std::array::from_fn(|_| Machine::new());
    let directory = tempfile::tempdir().unwrap();
    let secured = with_key(
        &directory.path().join("a"),
        settings(&[("celeborn.ssl.replicate.enabled", "true")]),
    );
    let secured = with_cluster_secret(directory.path(), "ours", secured);
    let master = host.master(&secured);
    let mut workers = Vec::new();
    for machine in [&first, &second] {
        let worker = machine.worker(&secured, &[host.internal_port()]).await;
        master.sees(worker.id(), Standing::Available).await;
        workers.push(worker);
    }
    let shuffle = write(&host.connect().await, "app-0", true).await;
    shuffle.commit(1).await.unwrap();
    assert_eq!(
        read(&shuffle, &shuffle.locations[1]).await.unwrap(),
        batch()
    );
    assert!(
        log_in(workers[0].id().replicate_port, "croupier-cluster", "ours")
            .await
            .is_err()
    );
}

#[tokio::test]
async fn tls_covers_every_port_and_a_worker_checks_its_master() {
    let [host, machine, wary] = std::array::from_fn(|_| Machine::new());
    let directory = tempfile::tempdir().unwrap();
    let keyed = |name| {
        with_key(
            &directory.path().join(name),
            settings(&[("celeborn.ssl.enabled", "true")]),
        )
    };
    let ours = keyed("a");
    let master = host.master(&ours);
    let worker = machine.worker(&ours, &[host.port()]).await;
    master.sees(worker.id(), Standing::Available).await;
    assert!(!wary.worker(&keyed("b"), &[host.port()]).await.is_in_touch());

    let connector = Connector::new(None, &Policy::new("TLSv1.2", &[]).unwrap()).unwrap();
    let heartbeat = Header::Heartbeat.frame(&[]);
    for port in worker
        .id()
        .ports()
        .map(|port| port as u16)
        .into_iter()
        .chain([host.port()])
    {
        let mut wire = Wire::to(port).await;
        wire.0.push_layer(connector.connect().unwrap()).unwrap();
        assert_eq!(wire.exchange(&heartbeat).await.unwrap(), heartbeat);
        let mut plain = Wire::to(port).await;
        plain.0.send_bytes(heartbeat.clone());
        assert!(soon(plain.0.fill(heartbeat.len())).await.is_err());
    }
}

#[test]
fn a_mistake_in_the_settings_names_its_key() {
    let tls = ("celeborn.ssl.push.enabled", "true");
    let mistakes: [&[_]; 4] = [
        &[AUTH, ("celeborn.internal.port.enabled", "false")],
        &[("croupier.cluster.secretFile", "no-such-file")],
        &[tls, ("celeborn.ssl.push.keyStore", "no-such-file")],
        &[tls, ("celeborn.ssl.protocol", "SSLv3")],
    ];
    for pairs in mistakes {
        assert_refused(
            Security::for_worker(&settings(pairs)),
            pairs[pairs.len() - 1].0,
        );
    }
}
