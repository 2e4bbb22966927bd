//! State that a release wrote, which every later one has to open whole. Never write it again: a
//! new format gets a new directory in `tests/stored`.

use std::path::{Path, PathBuf};

use croupier_celeborn::client::{Connection, Error};
use croupier_celeborn::protocol::control::{Content, MASTER, MASTER_INTERNAL, Request};
use croupier_celeborn::protocol::{Typed, pb};
use croupier_ess::Settings;
use croupier_ess::client::{Client, MergeId};
use croupier_ess::protocol::PushCode;
use croupier_raft::read_records;

use crate::support::{Node, Service};

/// The root of the stored registrations. It need not exist.
const LOCAL_DIR: &str = "/srv/croupier-fixture";
const MERGE: MergeId = MergeId {
    attempt_id: 1,
    shuffle_id: 0,
    shuffle_merge_id: 3,
};

fn stored(state: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/stored")
        .join(state)
}

fn node_with(state: &str) -> Node {
    let node = Node::new();
    let mut copy = node.isolated("cp");
    assert!(
        copy.arg("-R")
            .arg(stored(state))
            .arg("state")
            .status()
            .unwrap()
            .success()
    );
    node
}

#[tokio::test]
async fn version_1_of_serve_has_its_executors_its_secret_and_its_merge() {
    let node = node_with("serve-1");
    let mut serve = node.serve_without_directories();
    serve.args(["--state-dir=state", "--local-dir", LOCAL_DIR]);
    let service = Service::start(serve.args([
        "--conf=spark.authenticate=true",
        "--conf=croupier.cleanup.interval=0",
    ]));
    assert_eq!(service.metric("registeredExecutorsSize"), 2);
    let settings = Settings::new()
        .with("spark.authenticate", "true")
        .with("spark.authenticate.secret", "of the fixture");
    let client = Client::connect(service.address("shuffle"), "app", &settings)
        .await
        .unwrap();
    for (shuffle_merge_id, code) in [(3, PushCode::TooLate), (2, PushCode::Stale)] {
        let merge = MergeId {
            shuffle_merge_id,
            ..MERGE
        };
        assert_eq!(client.push(merge, 9, 0, "late".into()).await.unwrap(), code);
    }
}

/// The rows of the stored partition's one batch, from the maps below `end_index`.
async fn stored_rows(worker: &Service, end_index: i32, is_local: bool) -> Result<Vec<u8>, Error> {
    let worker = Connection::open("127.0.0.1", worker.address("fetch").port()).await?;
    let open = pb::OpenStream {
        shuffle_key: "app-0".into(),
        file_name: "0-0-0".into(),
        end_index,
        read_local_shuffle: is_local,
        ..Default::default()
    };
    let stream: pb::StreamHandler = worker.call(&open).await?;
    Ok(match is_local {
        true => std::fs::read(stream.full_path).unwrap()[16..].to_vec(),
        false => worker.fetch_chunk(stream.stream_id, 0).await?.body[16..].to_vec(),
    })
}

async fn assert_has_its_identity_and_its_file(worker: &Service, fetch_port: u16) {
    assert_eq!(worker.address("fetch").port(), fetch_port);
    // A local reader has the file sorted, and the last reader gets that copy.
    for is_local in [false, true, false] {
        for end_index in [i32::MAX, 1] {
            let rows = stored_rows(worker, end_index, is_local).await.unwrap();
            assert_eq!(rows, "app-0".repeat(100).as_bytes());
        }
    }
    assert_eq!(worker.metric("SortedFiles"), 1);
}

#[tokio::test]
async fn version_1_of_a_worker_and_its_master_has_its_identity_and_its_file() {
    let node = node_with("worker-1");
    let service = Service::start(&mut node.remote("worker"));
    assert_has_its_identity_and_its_file(&service, 19_093).await;
    drop(service);
    let in_store = |state: &Path| {
        let stored = croupier_state::Inspection::of(state).unwrap();
        let keys = stored
            .records()
            .map(|(key, _)| String::from_utf8_lossy(key).into_owned());
        Vec::from_iter(keys.filter(|key| key.starts_with("master/")))
    };
    let (before, log) = (
        in_store(&stored("worker-1")),
        read_records(&node.path("state")).unwrap(),
    );
    assert_eq!(before.len(), 3);
    assert!(
        before
            .iter()
            .all(|key| log.iter().any(|record| record.key == *key))
    );
    assert!(in_store(&node.path("state")).is_empty());

    // Its record names no boot, so the file is checked at every start.
    let file = node.path("state/data/croupier-worker/app-0.1798279784568368/0-0-0");
    std::fs::write(file, [0; 516]).unwrap();
    let service = Service::start(&mut node.remote("worker"));
    for is_local in [false, true] {
        let error = stored_rows(&service, i32::MAX, is_local).await.unwrap_err();
        assert!(error.to_string().contains("fails its checksum"), "{error}");
    }
}

#[tokio::test]
async fn version_2_of_a_worker_and_its_master_also_knows_which_run_has_the_id() {
    let node = node_with("worker-2");
    let service = Service::start(&mut node.remote("worker"));
    let master = Connection::open("127.0.0.1", service.address("master").port());
    let master = master.await.unwrap();
    let beat = pb::HeartbeatFromApplication {
        app_id: "app".into(),
        ..Default::default()
    };
    for (driver_port, holds_the_id) in [(2, false), (1, true)] {
        let request = Request {
            endpoint: MASTER,
            content: Content::Message(beat.to_bare()),
        };
        let request = request.encode_from("127.0.0.1", driver_port);
        let reply = master.rpc(&request).await.unwrap();
        let is_accepted = matches!(Content::decode(&reply), Ok(Content::Message(_)));
        assert_eq!(is_accepted, holds_the_id);
    }
    assert_has_its_identity_and_its_file(&service, 19_193).await;
}

#[tokio::test]
async fn version_2_of_serve_has_its_executors_its_merge_and_its_deletion() {
    let node = node_with("serve-2");
    let mut serve = node.serve_without_directories();
    serve.args(["--state-dir=state", "--local-dir", LOCAL_DIR]);
    let service = Service::start(&mut serve);
    assert!(!service.process.has_logged("skipping"));
    assert_eq!(service.metric("registeredExecutorsSize"), 2);
    let settings = Settings::new();
    let client = Client::connect(service.address("shuffle"), "app", &settings);
    let late = client.await.unwrap().push(MERGE, 9, 0, "late".into()).await;
    assert_eq!(late.unwrap(), PushCode::TooLate);
    // The merge is from another boot, and its files are not here.
    crate::support::eventually("it is verified", || {
        service.metric("lostMergedPartitions") == 1
    });
    service.stop();
    let stored = croupier_state::Inspection::of(&node.path("state")).unwrap();
    assert!(
        stored
            .records()
            .any(|(key, _)| key.starts_with(b"deletion/"))
    );
}

#[tokio::test]
async fn version_1_of_a_master_s_log_has_its_shuffle_its_worker_and_its_secret() {
    let node = node_with("master-1");
    std::fs::write(node.path("secret"), "of the cluster").unwrap();
    let mut master = node.remote("master");
    master.arg("--conf=celeborn.auth.enabled=true");
    let service = Service::start(master.arg("--conf=croupier.cluster.secretFile=secret"));
    assert_eq!(service.metric("RegisteredShuffleCount"), 1);
    assert_eq!(service.metric("WorkerCount"), 1);
    drop(service);

    let service = Service::start(master.arg("--conf=croupier.cluster.hasStockServers=true"));
    let internal = Connection::open("127.0.0.1", service.address("master-internal").port());
    let request = pb::ApplicationMetaRequest {
        app_id: "app".into(),
    };
    let meta: pb::ApplicationMeta = internal
        .await
        .unwrap()
        .ask(MASTER_INTERNAL, &request)
        .await
        .unwrap();
    assert_eq!(meta.secret, "of the fixture");
}

#[test]
fn version_2_of_a_master_s_log_has_its_dynamic_settings_and_its_tags() {
    let node = node_with("master-2");
    let _service = Service::start(&mut node.remote("master"));
    let settings = node.order_json(&["dynamic"])["settings"].take();
    let rows = (settings.as_array().unwrap().iter())
        .map(|one| ["tenant", "user", "key", "value"].map(|name| one[name].as_str().unwrap()));
    let expected = [
        ["", "", "celeborn.quota.cluster.diskFileCount", "9"],
        ["research", "", "celeborn.tags.tagsExpr", "ssd"],
        [
            "research",
            "ada",
            "celeborn.quota.user.diskBytesWritten",
            "4g",
        ],
    ];
    assert_eq!(Vec::from_iter(rows), expected);
    let tag = node.order_json(&["tags"])["tags"][0].take();
    let members = [0, 1].map(|index| &tag["members"][index]["name"]);
    assert_eq!(tag["name"], "ssd");
    assert_eq!(members, ["host-a", "host-b:1:2:3:4"]);
}
