use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Node, Process, Service, eventually};

fn command(node: &Node, words: &str) -> Command {
    let mut command = node.croupier();
    command
        .args(words.split(' '))
        .arg("--state-dir")
        .arg(node.path("state"));
    command
}

#[track_caller]
fn text(node: &Node, words: &str, code: i32) -> String {
    let output = command(node, words).output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json(node: &Node, words: &str, code: i32) -> Value {
    serde_json::from_str(&text(node, &format!("{words} --json"), code)).unwrap()
}

#[track_caller]
fn refusal(node: &Node, words: &str) -> String {
    Process::refusal(&mut command(node, words))
}

/// Each application's id, executors, shuffles and bytes.
fn listed(applications: &Value) -> Value {
    let row = |one: &Value| {
        json!([
            one["app_id"],
            one["executors"],
            one["shuffles"],
            one["bytes"]
        ])
    };
    applications.as_array().unwrap().iter().map(row).collect()
}

/// `app-a` has two executors, and `app-b` one.
fn busy_node() -> (Node, Service) {
    let node = Node::new();
    let service = node.start(&["croupier.usage.interval=0"]);
    for (app, executor) in [("app-b", "1"), ("app-a", "2"), ("app-a", "1")] {
        service.connect().register(&node.executor(app, executor));
    }
    (node, service)
}

#[test]
fn status_describes_the_running_daemon() {
    let (node, service) = busy_node();
    let status = json(&node, "status", 0);
    assert_eq!(status["process_id"], service.process.id());
    assert_eq!(
        (&status["applications"], &status["executors"]),
        (&json!(2), &json!(3))
    );
    assert_eq!(status["health"], "ok");

    let table = text(&node, "status", 0);
    let has_row = |name: &str, value: &str| {
        table
            .lines()
            .any(|row| row.starts_with(name) && row.ends_with(value))
    };
    assert!(has_row("Version", env!("CARGO_PKG_VERSION")), "{table}");
    for name in ["shuffle", "http", "control"] {
        let address = service.address(name).to_string();
        assert!(has_row(&format!("Address for {name}"), &address), "{table}");
    }
}

#[test]
fn apps_lists_and_describes_applications() {
    let (node, _service) = busy_node();
    let table = text(&node, "apps", 0);
    let starts = [
        "APPLICATION  EXECUTORS  STORED  SENT  ",
        "app-a        2          ?       ",
        "app-b        1          ?       ",
    ];
    let mut lines = table.lines();
    assert!(
        starts
            .iter()
            .all(|start| lines.next().unwrap().starts_with(start)),
        "{table}"
    );
    let applications = listed(&json(&node, "apps", 0)["applications"]);
    assert_eq!(
        applications,
        json!([["app-a", 2, 0, 0], ["app-b", 1, 0, 0]])
    );

    let directory = node.executor("app-a", "2").directory;
    let second = &json(&node, "apps describe app-a", 0)["executors"][1];
    assert_eq!(
        (&second["executor_id"], &second["local_dirs"]),
        (&json!("2"), &json!([directory]))
    );
    assert!(text(&node, "apps describe app-a", 0).ends_with(&format!("{}\n", directory.display())));
    assert_eq!(
        refusal(&node, "apps describe x"),
        "croupier: the daemon knows no application \"x\""
    );
}

#[test]
fn a_client_s_text_cannot_drive_the_terminal() {
    let node = Node::new();
    let service = node.start(&[]);
    service
        .connect()
        .register(&node.executor("app\u{1b}[2J\nforged", "1"));
    let table = text(&node, "apps", 0);
    assert!(table.contains(r"app\u{1b}[2J\nforged"), "{table}");
}

#[test]
fn apps_remove_forgets_for_good_and_deletes_only_when_asked() {
    let (node, service) = busy_node();
    let (kept, deleted) = (node.executor("app-a", "1"), node.executor("app-b", "1"));
    let (kept_file, deleted_file) = (kept.write_map(0, &[b"a"]), deleted.write_map(0, &[b"b"]));
    assert_eq!(
        service.connect().fetch(&kept, "shuffle_0_0_0").unwrap(),
        b"a"
    );

    assert_eq!(
        text(&node, "apps remove app-a", 0),
        "Removed app-a. If it still runs, its next executor here registers it again.\n"
    );
    assert!(service.connect().fetch(&kept, "shuffle_0_0_0").is_err());
    assert!(refusal(&node, "apps remove app-a").contains("knows no application"));
    assert_eq!(
        json(&node, "apps remove app-b --delete-files", 0),
        json!({"known": true, "may_return": false})
    );
    eventually("the files are deleted", || !deleted_file.exists());
    assert!(kept_file.exists());

    drop(service);
    let _restarted = node.start(&[]);
    assert_eq!(text(&node, "apps", 0), "No applications.\n");
}

#[test]
fn drain_names_the_holders_until_there_are_none() {
    let (node, _service) = busy_node();
    let held = text(&node, "drain", 3);
    assert!(held.starts_with("Not safe") && held.contains("app-a") && held.contains("app-b"));
    text(&node, "apps remove app-a", 0);
    let mut held = json(&node, "drain --wait --timeout 1", 3);
    held["holders"] = listed(&held["holders"]);
    let holders = json!([["app-b", 1, 0, 0]]);
    assert_eq!(
        held,
        json!({"safe_to_remove": false, "holders": holders, "decommissioning": false})
    );
    text(&node, "apps remove app-b", 0);
    assert!(text(&node, "drain", 0).starts_with("Safe to remove"));
}

#[test]
fn drain_waits_for_the_last_application_across_a_restart() {
    let (node, service) = busy_node();
    let mut drain = Process::spawn(command(&node, "drain --wait").stdout(Stdio::null()));
    drain.wait_for("waiting for 2 applications");
    // Without its address, the command cannot stray to whoever gets the port next.
    fs::remove_file(node.path("state/control.address")).unwrap();
    drop(service);
    drain.wait_for("still waiting");
    let _restarted = node.start(&[]);
    text(&node, "apps remove app-a", 0);
    drain.wait_for("waiting for app-b");
    text(&node, "apps remove app-b", 0);
    assert!(drain.wait().success());
}

#[test]
fn a_command_for_another_role_says_which_role_the_daemon_has() {
    let node = Node::new();
    let _service = node.start(&[]);
    for words in ["workers", "drain --cancel"] {
        assert!(refusal(&node, words).contains("the daemon is `croupier serve`"));
    }
}

#[test]
fn log_level_shows_and_changes_the_level() {
    let node = Node::new();
    let mut service = node.start(&[]);
    assert_eq!(text(&node, "log-level", 0), "info\n");
    assert_eq!(
        json(&node, "log-level debug", 0),
        json!({"previous": "info", "level": "debug"})
    );
    let mut stray = TcpStream::connect(service.address("control")).unwrap();
    stray.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert!(
        io::read_to_string(stray)
            .unwrap()
            .contains("Hadoop IPC port")
    );
    service.process.wait_for("DEBUG closed an RPC connection");
    assert!(refusal(&node, "log-level loud").contains("error, warn, info, debug or trace"));
    assert_eq!(json(&node, "status", 0)["log_level"], "debug");
}

#[test]
fn reload_applies_what_it_can_and_nothing_of_a_bad_file() {
    let node = Node::new();
    let file = node.path("settings.conf");
    fs::write(&file, "").unwrap();
    let _service = Service::start(node.serve().arg("--properties-file").arg(&file));
    fs::write(&file, "croupier.log.level warn\nspark.authenticate true\n").unwrap();
    let report = "Applied: croupier.log.level. Waiting for a restart: spark.authenticate.\n";
    assert_eq!(text(&node, "reload", 0), report);
    fs::write(
        &file,
        "croupier.log.level error\ncroupier.metrics.report.interval soon\n",
    )
    .unwrap();
    assert!(refusal(&node, "reload").contains("croupier.metrics.report.interval"));
    assert_eq!(text(&node, "log-level", 0), "warn\n");
}

#[test]
fn a_command_that_cannot_reach_the_daemon_says_where_it_looked() {
    let node = Node::new();
    let path = |name: &str| node.path(name).display().to_string();
    let absent = refusal(&node, "status");
    assert!(absent.contains(&path("state/control.key")) && absent.ends_with("--state-dir"));
    let by_default = Process::refusal(node.croupier().arg("drain"));
    assert!(
        by_default.contains(&path("home/.local/state/croupier")),
        "{by_default}"
    );

    drop(node.start(&[]));
    // Bound but not listening, so the port refuses connections and stays ours.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = closed.local_addr().unwrap();
    fs::write(node.path("state/control.address"), address.to_string()).unwrap();
    let expected = format!(
        "{address}, named in {}: Connection refused",
        path("state/control.address")
    );
    let stopped = refusal(&node, "apps");
    assert!(stopped.contains(&expected), "{stopped}");

    let other_node = Node::new();
    let other = other_node.start(&[]);
    fs::write(
        node.path("state/control.address"),
        other.address("control").to_string(),
    )
    .unwrap();
    assert!(refusal(&node, "status").ends_with("the daemon there has another control key"));
}

#[test]
fn any_working_state_directory_leads_to_the_daemon() {
    let node = Node::new();
    let _service = Service::start(node.serve().args(["--state-dir", "copy"]));
    let works = |words: &[&str]| {
        node.croupier()
            .args(words)
            .output()
            .unwrap()
            .status
            .success()
    };
    // Reading a named pipe hangs, as reading a hung disk does.
    fs::create_dir(node.path("hung")).unwrap();
    assert!(
        node.isolated("mkfifo")
            .arg("hung/control.key")
            .status()
            .unwrap()
            .success()
    );
    assert!(works(&[
        "apps",
        "--state-dir",
        "hung",
        "--state-dir",
        "lost",
        "--state-dir",
        "copy"
    ]));

    fs::remove_file(node.path("copy/control.address")).unwrap();
    eventually("the address is back", || {
        works(&["status", "--state-dir", "copy"])
    });
}
