//! `croupier import`, with a script in Java's place. Stores that Spark wrote are met in
//! `cargo xtask interop`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use croupier_ess::Settings;
use croupier_ess::client::{Client, MergeId};
use croupier_ess::protocol::{BlockId, PushCode, layout};
use serde_json::json;

use crate::support::{Executor, Node, Process, Service, eventually};

const SECRET: &str = "a secret of the application's own";
/// The map indexes `{3}`, as a portable bitmap.
const BITMAP: [u8; 18] = [58, 48, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 16, 0, 0, 0, 3, 0];
const FINALIZED: MergeId = MergeId {
    attempt_id: 2,
    shuffle_id: 5,
    shuffle_merge_id: 1,
};

type Entry = (String, String);

/// An import that finds `entries` in its one store.
fn import(node: &Node, entries: &[Entry]) -> Command {
    for directory in [
        "spark/jars",
        "jdk/bin",
        "from/registeredExecutors.ldb",
        "tmp",
    ] {
        fs::create_dir_all(node.path(directory)).unwrap();
    }
    let echo = |(key, value): &Entry| {
        format!(
            "echo 'entry {} {}'\n",
            STANDARD.encode(key),
            STANDARD.encode(value)
        )
    };
    let script: String = entries.iter().map(echo).collect();
    // The shell reads the script, because a file that was just written may be busy for `exec`.
    fs::write(node.path("jdk/script"), script).unwrap();
    let java = node.path("jdk/bin/java");
    if !java.exists() {
        let mut write = node.isolated("sh");
        write.args(["-c", r"printf '#!/bin/sh\n. jdk/script\n' > jdk/bin/java"]);
        assert!(write.status().unwrap().success());
        fs::set_permissions(java, Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = node.croupier();
    command
        .env("JAVA_HOME", node.path("jdk"))
        .env("TMPDIR", node.path("tmp"));
    command.args(["import", "--from=from", "--spark-home=spark"]);
    command.arg("--local-dir").arg(node.path("local"));
    command.args(["--state-dir", "state"]);
    command
}

fn run(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    (output.status.code(), String::from_utf8(printed).unwrap())
}

fn registration(executor: &Executor, manager: &str) -> Entry {
    let key = json!({"appId": executor.app_id, "execId": executor.exec_id});
    let value = json!({"localDirs": [executor.directory], "subDirsPerLocalDir": 64, "shuffleManager": manager});
    (format!("AppExecShuffleInfo;{key}"), value.to_string())
}

fn secret(value: &str) -> Entry {
    (
        r#"AppCreds;{"appId":"app"}"#.to_owned(),
        json!(value).to_string(),
    )
}

fn finalized(attempt: i32, shuffle: i32, merge: i32) -> Entry {
    let key = json!({"appId": "app", "attemptId": attempt, "shuffleId": shuffle, "shuffleMergeId": merge});
    (format!("AppAttemptShuffleFinalized;{key}"), String::new())
}

/// Writes a merged partition as Spark leaves it, and returns its files.
fn write_merged(directories: &[PathBuf]) -> [PathBuf; 3] {
    let index = [0_u64, 6].map(u64::to_be_bytes).concat();
    [
        ("data", &b"merged"[..]),
        ("index", &index),
        ("meta", &BITMAP),
    ]
    .map(|(suffix, content)| {
        let path = layout::path(
            directories,
            64,
            &format!("shuffleMerged_app_5_1_0.{suffix}"),
        );
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_running_application_carries_on() {
    let node = Node::new();
    let executor = node.executor("app", "1");
    executor.write_map(0, &[b"rows"]);
    // The first executor to register, which decided the order, is not among those stored.
    let merge_dirs =
        ["local/other/merge_manager_2", "local/app/merge_manager_2"].map(|dir| node.path(dir));
    let merged_files = write_merged(&merge_dirs);
    let entries = [
        registration(
            &executor,
            r#"sort:{"mergeDir":"merge_manager_2","attemptId":"2"}}}"#,
        ),
        secret(&STANDARD.encode(SECRET)),
        (
            r#"AppAttemptPathInfo;{"appId":"app","attemptId":2}"#.to_owned(),
            json!({"activeLocalDirs": merge_dirs, "subDirsPerLocalDir": 64}).to_string(),
        ),
        finalized(2, 5, 1),
        finalized(2, 5, 0),
        finalized(1, 6, 0),
        ("LaterKind;{}".to_owned(), String::new()),
    ];
    let counts = "1 executor, 1 secret and 1 finalized merge of 1 application\n\
                  Skipped 1 record of an unknown kind\n";
    let rehearsal = run(import(&node, &entries).arg("--dry-run"));
    assert_eq!(rehearsal, (Some(0), format!("Would import {counts}")));
    assert!(!node.path("state").exists());
    for _ in 0..2 {
        assert_eq!(
            run(&mut import(&node, &entries)),
            (Some(0), format!("Imported {counts}"))
        );
    }
    assert_eq!(
        fs::read_dir(node.path("tmp")).unwrap().count(),
        0,
        "copies remain"
    );

    let service = node.start(&["spark.authenticate=true"]);
    let settings = Settings::new()
        .with("spark.authenticate", "true")
        .with("spark.authenticate.secret", SECRET);
    let client = Client::connect(service.address("shuffle"), "app", &settings)
        .await
        .unwrap();
    let fetch = async |block: &str| {
        let block: BlockId = block.parse().unwrap();
        client
            .fetch("1", &[block])
            .collect()
            .await
            .unwrap()
            .remove(0)
    };
    assert_eq!(fetch("shuffle_0_0_0").await, "rows");
    assert_eq!(fetch("shuffleChunk_5_1_0_0").await, "merged");
    let chunks = client.merged_meta(FINALIZED, 0).await.unwrap();
    assert_eq!(chunks.iter().flatten().collect::<Vec<_>>(), [3]);
    assert_eq!(
        client.push(FINALIZED, 4, 0, "late".into()).await.unwrap(),
        PushCode::TooLate
    );

    client.remove_merge(FINALIZED).await.unwrap();
    eventually("the deletion", || {
        !merged_files.iter().any(|file| file.exists())
    });
}

#[test]
fn a_refused_executor_is_named_and_the_rest_is_imported() {
    let node = Node::new();
    let inside = node.executor("app", "1");
    let outside = Executor::under(&node.path("elsewhere"), "app", "2\nx");
    let entries = [&outside, &inside].map(|executor| registration(executor, "sort"));
    for flags in [&["--dry-run"][..], &[]] {
        let (code, output) = run(import(&node, &entries).args(flags));
        let lines: Vec<_> = output.lines().collect();
        assert_eq!((code, lines.len()), (Some(1), 2), "{output}");
        assert!(lines[0].contains("1 executor,"), "{output}");
        assert!(
            lines[1].starts_with("Refused executor 2") && lines[1].contains("--local-dir"),
            "{output}"
        );
    }
    assert_eq!(node.start(&[]).metric("registeredExecutorsSize"), 1);
}

#[test]
fn stores_that_are_not_understood_import_nothing() {
    let node = Node::new();
    let good = registration(&node.executor("app", "1"), "sort");
    let faults = [
        (
            (
                "StoreVersion".to_owned(),
                r#"{"major":2,"minor":0}"#.to_owned(),
            ),
            "format 2",
        ),
        ((good.0.clone(), "{}".to_owned()), "localDirs"),
        (secret(SECRET), "not Base64"),
    ];
    for (entry, cause) in faults {
        let refusal = Process::refusal(&mut import(&node, &[good.clone(), entry]));
        assert!(
            refusal.contains(cause) && !refusal.contains(SECRET),
            "{refusal}"
        );
    }
    assert!(!node.path("state").exists());
}

#[test]
fn mistakes_are_refused_by_name() {
    let node = Node::new();
    let mut command = import(&node, &[]);
    let service = Service::start(&mut node.serve());
    let refusal = Process::refusal(&mut command);
    assert!(
        refusal.contains("state") && refusal.contains("in use"),
        "{refusal}"
    );
    service.stop();

    fs::create_dir(node.path("from/registeredExecutors.rdb")).unwrap();
    assert!(Process::refusal(&mut command).contains("both LevelDB and RocksDB"));
    command.args(["--conf", "spark.shuffle.service.db.backend=rocksdb"]);
    assert_eq!(run(&mut command).0, Some(0));

    let removals = [
        ("jdk/bin", "JAVA_HOME"),
        ("from", "from: No such file"),
        ("spark/jars", "is not a Spark"),
    ];
    for (directory, cause) in removals {
        fs::remove_dir_all(node.path(directory)).unwrap();
        let refusal = Process::refusal(&mut command);
        assert!(refusal.contains(cause), "{refusal}");
    }
}
