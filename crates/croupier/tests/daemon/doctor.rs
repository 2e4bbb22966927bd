//! `croupier doctor`.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

use crate::support::{Node, Process};

/// The doctor for a daemon's own command line.
pub fn doctor(node: &Node, daemon: &Command) -> Command {
    let mut command = node.croupier();
    command.arg("doctor").args(daemon.get_args()).arg("--json");
    command.envs((daemon.get_envs()).filter_map(|(name, value)| Some((name, value?))));
    command
}

/// Each finding with this verdict, with its fix. The exit code has to agree with them.
#[track_caller]
pub fn found(doctor: &mut Command, verdict: &str) -> String {
    let output = doctor.output().unwrap();
    let findings: Vec<Value> =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let has_problem = findings
        .iter()
        .any(|finding| finding["verdict"] == "problem");
    assert_eq!(output.status.code(), Some(has_problem.into()));
    assert!(
        findings
            .iter()
            .all(|one| one["fix"].is_string() != (one["verdict"] == "ok"))
    );
    let chosen = findings
        .iter()
        .filter(|finding| finding["verdict"] == verdict);
    chosen.map(Value::to_string).collect()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text}");
    }
}

#[test]
fn a_sound_node_has_no_problem_in_any_role_and_is_left_as_it_was() {
    let node = Node::new();
    for daemon in [node.serve(), node.remote("worker"), node.remote("master")] {
        assert_eq!(found(&mut doctor(&node, &daemon), "problem"), "");
        assert_mentions(
            &found(&mut doctor(&node, &daemon), "warning"),
            &["authentication is off"],
        );
    }
    assert!(!node.path("state").exists());
}

#[test]
fn a_taken_port_is_a_problem_unless_the_daemon_has_it() {
    let node = Node::new();
    let check = |port: u16, verdict| {
        let mut command = node.croupier();
        command.args([
            "doctor",
            "--json",
            "--bind=127.0.0.1",
            "--http-port=0",
            "--control-port=0",
        ]);
        command.arg("--state-dir").arg(node.path("state"));
        found(command.arg(format!("--port={port}")), verdict)
    };
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let problem = check(other.local_addr().unwrap().port(), "problem");
    assert_mentions(&problem, &["spark.shuffle.service.port", "ss -ltnp"]);
    let service = node.start(&[]);
    assert_mentions(
        &check(service.address("shuffle").port(), "ok"),
        &["the daemon has", "health is ok"],
    );
}

#[test]
fn a_bad_setting_is_named() {
    let node = Node::new();
    for (daemon, setting, named) in [
        (
            node.serve(),
            "croupier.memory.limt=1g",
            "croupier.memory.limit",
        ),
        (
            node.serve(),
            "spark.network.timeout=soon",
            "spark.network.timeout",
        ),
        (node.serve(), "spark.ssl.rpc.enabled=true", "spark.ssl.rpc"),
        (
            node.remote("worker"),
            "croupier.worker.rangeRead=fast",
            "rangeRead",
        ),
        (
            node.remote("master"),
            "celeborn.master.heartbeat.worker.timeout=x",
            "worker.timeout",
        ),
    ] {
        assert_mentions(
            &found(doctor(&node, &daemon).args(["--conf", setting]), "problem"),
            &[named],
        );
    }
}

#[test]
fn unusable_directories_and_a_damaged_state_are_problems() {
    let node = Node::new();
    node.start(&[]).stop();
    fs::write(node.path("state/state.log"), "not a log").unwrap();
    fs::write(node.path("file"), "").unwrap();
    let mut serve = doctor(&node, &node.serve());
    let problems = found(serve.args(["--local-dir", "absent"]), "problem");
    assert_mentions(
        &problems,
        &["absent cannot be entered", "is damaged", "--start-empty"],
    );
    let mut worker = doctor(&node, &node.remote("worker"));
    assert_mentions(
        &found(worker.args(["--dir", "file/data"]), "problem"),
        &["file cannot be written"],
    );
}

#[test]
fn a_low_descriptor_limit_is_a_warning() {
    let node = Node::new();
    let mut limited = node.through_shell(
        r#"ulimit -n 256 && exec "$@""#,
        &doctor(&node, &node.serve()),
    );
    assert_mentions(
        &found(&mut limited, "warning"),
        &["the limit is 256", "LimitNOFILE"],
    );
}

#[test]
fn a_missing_kerberos_library_is_named_and_stops_a_daemon_that_has_operators() {
    let node = Node::new();
    // The loader takes this for the library, whether or not the system has one.
    fs::write(node.path("libgssapi_krb5.so.2"), "").unwrap();
    let mut daemon = node.serve();
    daemon.env("LD_LIBRARY_PATH", node.path(""));
    assert_eq!(found(&mut doctor(&node, &daemon), "problem"), "");

    for setting in [
        "croupier.kerberos.principal=croupier/one@R",
        "croupier.kerberos.keytab=keys",
        "croupier.control.operators=ann",
    ] {
        daemon.args(["--conf", setting]);
    }
    let cause = ["the Kerberos library is missing", "libgssapi-krb5-2"];
    assert_mentions(&found(&mut doctor(&node, &daemon), "problem"), &cause);
    assert_mentions(&Process::refusal(&mut daemon), &cause);
}
