//! `croupier yarn-health`.

use std::process::{Child, Stdio};

use super::serve;
use crate::support::{Node, Service};

fn check(node: &Node, wait: &str) -> Child {
    let mut command = node.croupier();
    command.args(["yarn-health", "--hadoop-conf-dir=conf", "--wait", wait]);
    command.stdout(Stdio::piped()).spawn().unwrap()
}

#[track_caller]
fn verdict(check: Child) -> String {
    let output = check.wait_with_output().unwrap();
    assert!(
        output.status.success(),
        "a NodeManager ignores a script that fails"
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_node_is_healthy_only_while_its_daemon_answers() {
    let node = Node::new();
    let unconfigured = verdict(check(&node, "0"));
    assert!(unconfigured.starts_with("ERROR") && unconfigured.contains("yarn-site.xml"));

    let mut command = serve(&node, &[]);
    assert!(verdict(check(&node, "0")).starts_with("ERROR"));
    let service = Service::start(&mut command);
    assert!(verdict(check(&node, "0")).starts_with("OK"));
    drop(service);
    assert!(verdict(check(&node, "0")).starts_with("ERROR"));

    let patient = check(&node, "60");
    let _service = Service::start(&mut command);
    assert!(verdict(patient).starts_with("OK"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_state_disk_refuses_nothing_keeps_the_node_healthy_and_is_written_later() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let node = Node::new();
    let mut command = serve(&node, &[]);
    // At its limit on file sizes a process gets an error in place of the signal.
    let limited = r#"trap '' XFSZ && exec "$@""#;
    let service = Service::start(&mut node.through_shell(limited, &command));
    let limit_files_to = |current| {
        let (process, maximum) = (Pid::from_raw(service.process.id() as i32), None);
        prlimit(process, Resource::Fsize, Rlimit { current, maximum }).unwrap();
    };
    // Its answer shows that what the start had to write is written too.
    service
        .connect()
        .register(&super::executor(&node, &super::app_id(2)));
    limit_files_to(Some(0));

    let executor = super::executor(&node, &super::app_id(1));
    executor.write_map(0, &[b"kept"]);
    service.connect().register(&executor);
    assert_eq!(service.json("/health")["status"], "degraded");
    assert_eq!(
        service.json("/health")["problems"][0]["state"],
        "state_unwritten"
    );
    assert_eq!(service.get("/health").0, 200);
    assert_eq!(service.metric("stateUnwrittenChanges"), 1);
    assert!(verdict(check(&node, "0")).starts_with("OK"));

    limit_files_to(None);
    crate::support::eventually("the change is written", || {
        service.json("/health")["status"] == "ok"
    });
    drop(service);
    let block = (Service::start(&mut command).connect()).fetch(&executor, "shuffle_0_0_0");
    assert_eq!(block.unwrap(), b"kept");
}
