//! With authentication, internal and replicate ports are closed unless the operator opens them.

use croupier_celeborn::client::Connection;
use croupier_celeborn::protocol::control::{MASTER_INTERNAL, WORKER_INTERNAL};
use croupier_celeborn::protocol::pb;

use super::support::run;
use crate::support::{Node, Process, Service};

const AUTH: [&str; 2] = ["--conf", "celeborn.auth.enabled=true"];
const STOCK: [&str; 2] = ["--conf", "croupier.cluster.hasStockServers=true"];

/// What a caller without any secret is told at each port for masters and workers.
fn answers_to_a_stranger(worker: &Service) -> [String; 3] {
    let connect = |name| Connection::open("127.0.0.1", worker.address(name).port());
    let request = pb::ApplicationMetaRequest {
        app_id: "app".to_owned(),
    };
    let ask = |name, endpoint| {
        let asking = async { connect(name).await?.ask(endpoint, &request).await };
        run::<pb::ApplicationMeta>(asking).unwrap_err().to_string()
    };
    let push = run(async {
        connect("replicate")
            .await?
            .push("app-0", "0-0", &[0; 16])
            .await
    });
    [
        ask("master-internal", MASTER_INTERNAL),
        ask("internal", WORKER_INTERNAL),
        format!("{push:?}"),
    ]
}

#[test]
fn a_worker_with_its_own_master_needs_no_set_up_and_admits_no_stranger() {
    let node = Node::new();
    let worker = Service::start(node.remote("worker").args(AUTH));
    node.sees(&["available"]);
    for answer in answers_to_a_stranger(&worker) {
        assert!(answer.contains("needs authentication"), "{answer}");
    }
}

#[test]
fn a_cluster_does_not_start_without_its_secret() {
    let node = Node::new();
    let joining = ["--master", "127.0.0.1:1"];
    for (role, flags) in [("master", &[][..]), ("worker", &joining)] {
        let line = Process::refusal(node.remote(role).args(AUTH).args(flags));
        assert!(line.contains("croupier.cluster.secretFile"), "{line}");
    }
}

#[test]
fn the_operator_can_open_the_ports_to_celeborn_s_servers() {
    let node = Node::new();
    let worker = Service::start(node.remote("worker").args(AUTH).args(STOCK));
    assert!(worker.process.has_logged("firewall"));
    for answer in answers_to_a_stranger(&worker) {
        assert!(!answer.contains("needs authentication"), "{answer}");
    }

    let group = [
        "--peers",
        "127.0.0.1:1,127.0.0.1:2",
        "--node",
        "127.0.0.1:1",
    ];
    let line = Process::refusal(node.remote("master").args(AUTH).args(STOCK).args(group));
    assert!(
        line.contains("several masters with authentication need it"),
        "{line}"
    );
}
