//! Starts from state directories that are damaged, missing, newer, old or large.

use std::fs;
use std::path::Path;
use std::process::Command;

use croupier_base::checksum::crc32c;
use croupier_ess::protocol::Frame;

use crate::doctor::{doctor, found};
use crate::support::{Executor, Node, Process, Service, eventually};

type Damage = fn(&Path);

const DAMAGES: [Damage; 3] = [
    |log| edit(log, |bytes| bytes.truncate(bytes.len() - 1)),
    |log| edit(log, |bytes| *bytes.last_mut().unwrap() ^= 0x10),
    |log| fs::remove_file(log).unwrap(),
];

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn with_two_copies(node: &Node) -> Command {
    let mut command = node.serve();
    command.arg("--state-dir").arg(node.path("second"));
    command
}

fn wait_until_all_good(service: &Service) {
    eventually("every copy is good", || {
        let health = service.json("/health");
        health["state"]
            .as_array()
            .unwrap()
            .iter()
            .all(|copy| copy["condition"] == "good")
    });
}

/// Leaves two complete copies that hold one executor.
fn registered(node: &Node) -> Executor {
    let executor = node.executor("app", "1");
    executor.write_map(0, &[b"kept"]);
    let service = Service::start(&mut with_two_copies(node));
    wait_until_all_good(&service);
    service.connect().register(&executor);
    service.stop();
    executor
}

#[track_caller]
fn assert_serves(service: &Service, executor: &Executor) {
    assert_eq!(
        service.connect().fetch(executor, "shuffle_0_0_0").unwrap(),
        b"kept"
    );
}

#[test]
fn a_damaged_copy_is_set_aside_reported_and_rebuilt() {
    for damage in DAMAGES {
        let node = Node::new();
        let executor = registered(&node);
        damage(&node.path("state/state.log"));
        let damaged = fs::read(node.path("state/state.log")).ok();

        let mut service = Service::start(&mut with_two_copies(&node));
        assert_serves(&service, &executor);
        wait_until_all_good(&service);
        let health = service.json("/health");
        assert!(
            health["state"][0]["damage"]
                .as_str()
                .unwrap()
                .contains("state.log")
        );
        assert!(health["state"][1]["damage"].is_null());
        assert_eq!(health["problems"][0]["state"], "state_damaged");
        service.process.signal(rustix::process::Signal::TERM);
        service.process.wait();
        assert!(
            service
                .process
                .log
                .iter()
                .any(|line| line.contains("WARN") && line.contains("state.log"))
        );
        assert_eq!(fs::read(node.path("state/state.log.damaged")).ok(), damaged);

        assert_serves(&node.start(&[]), &executor);
    }
}

#[test]
fn a_copy_that_is_missing_whole_is_rebuilt() {
    let node = Node::new();
    let executor = registered(&node);
    fs::remove_dir_all(node.path("state")).unwrap();
    let service = Service::start(&mut with_two_copies(&node));
    wait_until_all_good(&service);
    service.stop();
    assert_serves(&node.start(&[]), &executor);
}

#[test]
fn a_copy_that_cannot_be_written_degrades_health_and_returns_by_itself() {
    let node = Node::new();
    let executor = registered(&node);
    fs::remove_dir_all(node.path("second")).unwrap();
    fs::write(node.path("second"), "in the way").unwrap();
    let service = Service::start(&mut with_two_copies(&node));
    assert_serves(&service, &executor);
    service.connect().register(&node.executor("app", "2"));
    eventually("health is degraded", || {
        service.json("/health")["status"] == "degraded"
    });
    assert_eq!(service.get("/health").0, 200);

    fs::remove_file(node.path("second")).unwrap();
    wait_until_all_good(&service);
    assert_eq!(service.json("/health")["status"], "ok");
}

#[test]
fn the_control_address_is_published_where_no_new_file_can_be_made() {
    let node = Node::new();
    node.start(&[]).stop();
    let file = node.path("state/control.address");
    fs::write(&file, "an address that is out of date\n").unwrap();
    fs::create_dir(node.path("state/control.address.new")).unwrap();
    let service = node.start(&[]);
    let expected = format!("{}\n", service.address("control"));
    eventually("the address is published", || {
        fs::read_to_string(&file).unwrap() == expected
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_control_address_that_cannot_be_replaced_is_removed() {
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
    use std::os::fd::AsRawFd;

    let node = Node::new();
    node.start(&[]).stop();
    // As on a full file system that copies on write.
    let stale = memfd_create("stale", MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC).unwrap();
    rustix::io::write(&stale, b"127.0.0.1:1\n").unwrap();
    fcntl_add_seals(&stale, SealFlags::WRITE).unwrap();
    let file = node.path("state/control.address");
    let target = format!("/proc/{}/fd/{}", std::process::id(), stale.as_raw_fd());
    fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink(target, &file).unwrap();
    fs::create_dir(node.path("state/control.address.new")).unwrap();
    assert!(file.exists());
    let _service = node.start(&[]);
    eventually("the address is gone", || !file.exists());
}

#[test]
fn with_no_good_copy_the_start_stops_and_names_the_flag_that_starts_empty() {
    for damage in DAMAGES {
        let node = Node::new();
        let executor = registered(&node);
        damage(&node.path("state/state.log"));
        damage(&node.path("second/state.log"));
        let line = Process::refusal(&mut with_two_copies(&node));
        assert!(
            line.contains("no good copy") && line.contains("--start-empty"),
            "{line}"
        );

        let service = Service::start(with_two_copies(&node).arg("--start-empty"));
        assert_eq!(service.metric("registeredExecutorsSize"), 0);
        service.connect().register(&executor);
        service.stop();
        // A flag that was left in a unit file must not cost the next restart its state.
        assert_serves(
            &Service::start(with_two_copies(&node).arg("--start-empty")),
            &executor,
        );
    }
}

#[test]
#[ignore = "needs root and /etc/fstab"]
fn a_state_disk_that_is_not_mounted_stops_the_start() {
    let node = Node::new();
    let entry = format!("disk {} xfs\n", node.path("state").display());
    fs::write(node.path("fstab"), entry).unwrap();
    // Each process has the mount to itself, so that it ends with the process.
    let script = r#"exec unshare -m sh -ec 'mount --bind fstab /etc/fstab; exec "$@"' sh "$@""#;
    let with_table = |command: &Command| node.through_shell(script, command);
    let line = Process::refusal(&mut with_table(&node.serve()));
    assert!(line.contains("is not mounted"), "{line}");
    let problems = found(&mut with_table(&doctor(&node, &node.serve())), "problem");
    assert!(problems.contains("is not mounted"), "{problems}");
    Service::start(with_table(&node.serve()).arg("--start-empty")).stop();
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let node = Node::new();
    registered(&node);
    let log = node.path("state/state.log");
    edit(&log, |bytes| {
        bytes[8..12].copy_from_slice(&2_u32.to_le_bytes());
        let checksum = crc32c(&bytes[..12]);
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    });
    let before = fs::read(&log).unwrap();
    let line = Process::refusal(node.serve().arg("--start-empty"));
    assert!(
        line.contains("newer Croupier") && line.contains("version is 2"),
        "{line}"
    );
    assert_eq!(fs::read(&log).unwrap(), before);
}

#[test]
fn a_restart_brings_back_100_000_registrations() {
    const APPLICATIONS: usize = 100;
    const EXECUTORS: i64 = 1000;
    let node = Node::new();
    let service = node.start(&[]);
    let mut connection = service.connect();
    let mut executors =
        Vec::from_iter((0..APPLICATIONS).map(|app| node.executor(&format!("app-{app}"), "0")));
    for executor in &mut executors {
        executor.write_map(0, &[b"kept"]);
        for id in 0..EXECUTORS {
            executor.exec_id = id.to_string();
            connection
                .send_request(id, executor.registration())
                .unwrap();
        }
        for _ in 0..EXECUTORS {
            assert!(matches!(
                connection.receive().unwrap(),
                Frame::RpcResponse { .. }
            ));
        }
    }
    drop(service);

    let service = node.start(&[]);
    assert_eq!(service.metric("registeredExecutorsSize"), 100_000);
    executors
        .iter()
        .for_each(|executor| assert_serves(&service, executor));
}
