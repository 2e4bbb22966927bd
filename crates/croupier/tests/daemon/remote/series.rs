//! `/metrics/prometheus` has Celeborn's names and labels, and true figures.

use croupier_stores::testing::MockS3;

use super::support::{FAST_BEATS, assert_readable, batch, push, write};
use crate::support::{Node, Service, eventually};

const TOP_APPLICATION: &str = "celeborn.metrics.worker.app.topResourceConsumption.count=1";

/// A worker with a master of its own and a store, and with the metrics that exist only while it
/// holds data.
pub fn start_with_every_metric(node: &Node, s3: &MockS3) -> Service {
    let mut command = node.with_store("worker", s3);
    for setting in [TOP_APPLICATION, "celeborn.quota.user.diskBytesWritten=1g"] {
        command.args(["--conf", setting]);
    }
    let worker = Service::start(command.args(["--conf", "celeborn.worker.heartbeat.timeout=20s"]));
    write(&worker, "app-0", false);
    eventually("a heartbeat", || worker.metric("ClusterStoredBytes") > 0);
    worker
}

/// The values of the series `metrics_<name>` that have all these labels.
fn values(service: &Service, name: &str, labels: &[&str]) -> Vec<f64> {
    let (start, (_, text)) = (
        format!("metrics_{name}{{"),
        service.get("/metrics/prometheus"),
    );
    let is_wanted =
        |line: &&str| line.starts_with(&start) && labels.iter().all(|one| line.contains(one));
    let value = |line: &str| line.rsplit(' ').next().unwrap().parse().unwrap();
    text.lines().filter(is_wanted).map(value).collect()
}

#[track_caller]
fn value(service: &Service, name: &str, labels: &[&str]) -> f64 {
    let found = values(service, name, labels);
    assert_eq!(found.len(), 1, "{name} with {labels:?}");
    found[0]
}

#[test]
fn a_workers_series_count_what_was_written_and_read() {
    let node = Node::new();
    let worker = Service::start(node.remote("worker").args([
        "--conf",
        "celeborn.metrics.extraLabels=env=qa",
        "--conf",
        TOP_APPLICATION,
    ]));
    let shuffles = ["small-0", "larger-0", "larger-1"].map(|key| write(&worker, key, false));
    assert_readable(&shuffles[0], &shuffles[0].locations[0]);
    let port = format!(":{}\"", worker.address("http").port());
    let own = |name| value(&worker, name, &[r#"role="Worker""#, r#"env="qa""#, &port]);
    for (name, count) in [
        ("RegisteredShuffleCount_Value", 3),
        ("RunningApplicationCount_Value", 2),
        ("WriteDataSuccessCount_Count", 3),
        ("PartitionFileSizeBytes_Count", 3),
        ("FetchLocalChunkSuccessCount_Count", 2),
        ("FetchChunkTransferSize_Count", 2),
        ("FlushWorkingQueueSize_Value", 0),
        ("UnreleasedShuffleCount_Value", 0),
    ] {
        assert_eq!(own(name), f64::from(count), "{name}");
    }
    eventually("both transfers", || {
        own("FetchChunkTransferTime_Count") == 2.0
    });
    let sizes = shuffles.each_ref().map(|one| batch(one).len() as f64);
    assert!((own("FetchChunkTransferSize_Max") / sizes[0] - 1.0).abs() < 0.1);
    assert!(own("LocalFlushSize_Count") >= sizes.iter().sum());
    assert!(own("DeviceOSFreeBytes_Value") > 0.0 && own("JVMCPUTime_Value") > 0.0);
    let written = [r#"operation="write""#, r#"status="success""#];
    assert_eq!(
        value(&worker, "MetadataOperationStatusCount_Count", &written),
        3.0
    );
    // A reservation and a commit for each shuffle.
    assert_eq!(
        value(
            &worker,
            "RpcProcessTime_Count",
            &[r#"name="WorkerEndpoint""#]
        ),
        6.0
    );
    let of_user = [r#"role="Worker""#, "tenantId="];
    assert_eq!(values(&worker, "diskFileCount_Value", &of_user), [3.0, 2.0]);
    assert_eq!(
        value(
            &worker,
            "diskFileCount_Value",
            &[r#"applicationId="larger""#]
        ),
        2.0
    );
    assert_eq!(
        value(
            &worker,
            "RegisteredShuffleCount_Value",
            &[r#"role="Master""#]
        ),
        3.0
    );

    push(&worker, "small-1", false).unwrap();
    node.order(&["drain"]);
    assert_eq!(
        value(&worker, "healthState_Value", &[r#"state="draining""#]),
        1.0
    );
    assert_eq!(own("UnreleasedShuffleCount_Value"), 4.0);
    assert_eq!(own("UnreleasedPartitionLocationCount_Value"), 1.0);

    drop(worker);
    let worker = Service::start(&mut node.remote("worker"));
    let read = [r#"operation="read""#, r#"status="success""#];
    assert_eq!(
        value(&worker, "MetadataOperationStatusCount_Count", &read),
        3.0
    );
}

#[test]
fn a_masters_series_add_up_its_workers() {
    let (host, nodes) = (Node::new(), [Node::new(), Node::new()]);
    let master = host.start_master(0);
    let start = |node: &Node| {
        let dirs = format!(
            "celeborn.worker.storage.dirs={}:capacity=64m",
            node.path("data").display()
        );
        let address = master.address("master").to_string();
        Service::start(
            node.remote("worker")
                .args(["--master", &address, "--conf", &dirs])
                .args(FAST_BEATS),
        )
    };
    let first = start(&nodes[0]);
    assert!(push(&master, "refused-0", true).is_err());
    let cause = [r#"statusCode="SLOT_NOT_AVAILABLE""#];
    assert_eq!(value(&master, "RequestSlotsFailed_Count", &cause), 1.0);

    let workers = [first, start(&nodes[1])];
    write(&master, "app-0", true);
    for name in [
        "ActiveShuffleSize_Value",
        "ActiveShuffleFileCount_Value",
        "DeviceCelebornFreeBytes_Value",
        "DeviceCelebornTotalBytes_Value",
        "diskBytesWritten_Value",
    ] {
        eventually(name, || {
            let sum: f64 = workers.iter().map(|one| value(one, name, &[])).sum();
            sum > 0.0 && values(&master, name, &[r#"role="Master""#]) == [sum]
        });
    }
    assert_eq!(master.metric("ClusterCapacityBytes"), 128 << 20);
}

#[test]
fn a_worker_that_reaches_no_master_counts_its_failed_registrations() {
    let (other, node) = (Node::new(), Node::new());
    let service = other.start(&[]);
    assert_eq!(service.get("/metrics/prometheus").0, 404);
    let worker = node.start_worker(service.address("http"));
    eventually("a failure", || {
        value(&worker, "RegisterWithMasterFailCount_Count", &[]) >= 1.0
    });
}
