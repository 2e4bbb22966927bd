//! `croupier inspect` on shuffle files and state directories, sound and damaged.

use std::fs;
use std::path::Path;

use croupier_base::checksum::crc32c;

use crate::support::{Executor, Node, Process};

/// Whether it passed, and what it printed with its columns closed up.
fn inspect(node: &Node, path: &Path, flags: &[&str]) -> (bool, String) {
    let output = node
        .croupier()
        .arg("inspect")
        .arg(path)
        .args(flags)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n");
    (output.status.success(), lines.collect())
}

#[track_caller]
fn assert_problem(node: &Node, path: &Path, problem: &str) {
    let (passed, text) = inspect(node, path, &[]);
    assert!(
        !passed && text.contains(&format!("problem: {problem}")),
        "{text}"
    );
}

fn offsets(values: &[i64]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_be_bytes())
        .collect()
}

#[test]
fn a_map_output_is_checked_from_any_of_its_files() {
    let node = Node::new();
    let executor = node.executor("app", "1");
    let data = executor.write_map(0, &[b"Wikipedia", b"", b"a"]);
    let sums = executor.write(
        "shuffle_0_0_0.checksum.ADLER32",
        &offsets(&[0x11e6_0398, 1, 0x62_0062]),
    );
    for path in [&data, &sums, &executor.place("shuffle_0_0_0.index")] {
        let (passed, text) = inspect(&node, path, &[]);
        assert!(
            passed && text.contains("0 0 9 matches\n1 9 0 matches\n2 9 1 matches\n"),
            "{text}"
        );
    }
    let json: serde_json::Value =
        serde_json::from_str(&inspect(&node, &data, &["--json"]).1).unwrap();
    assert_eq!(json["pieces"][2]["offset"], 9);

    fs::write(&data, "Wikipediab").unwrap();
    assert_problem(&node, &data, "partition 2 does not have its checksum");
    fs::write(&data, "Wiki").unwrap();
    assert_problem(
        &node,
        &data,
        "the data file has 4 bytes, and the index ends at 10",
    );
    executor.write("shuffle_0_0_0.index", &offsets(&[0, 9, -1]));
    assert_problem(&node, &data, "offset 2 of the index, -1, is out of order");
    executor.write("shuffle_0_0_0.index", &[0; 13]);
    assert_problem(&node, &data, "the index is cut short");
}

#[test]
fn a_companion_on_another_disk_is_found_with_dir() {
    let node = Node::new();
    let [first, second] = ["a", "b"].map(|disk| Executor::under(&node.path(disk), "app", "1"));
    let index = first.write("shuffle_0_0_0.index", &offsets(&[0, 3]));
    let data = second.write("shuffle_0_0_0.data", b"abc");
    assert!(
        inspect(&node, &index, &[])
            .1
            .contains("not checked: shuffle_0_0_0.data")
    );
    assert!(Process::refusal(node.croupier().arg("inspect").arg(&data)).contains("--dir"));
    assert!(inspect(&node, &data, &["--dir", first.directory.to_str().unwrap()]).0);
}

/// A bitmap of one map, in the portable Roaring format.
fn bitmap(map: u8) -> Vec<u8> {
    vec![
        0x3a, 0x30, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 16, 0, 0, 0, map, 0,
    ]
}

#[test]
fn a_merged_partition_is_checked_with_its_meta_file_and_checksums() {
    let node = Node::new();
    let executor = node.executor("app", "1");
    let write = |suffix, content: &[u8]| {
        executor.write(&format!("shuffleMerged_app_0_0_3.{suffix}"), content)
    };
    let meta = [bitmap(4), bitmap(5)].concat();
    write("index", &offsets(&[0, 2, 5]));
    write("meta", &meta);
    let data = write("data", b"abcde");
    assert!(inspect(&node, &data, &[]).0);

    let sums = [&meta[..], b"ab", b"cde"].map(|bytes| crc32c(bytes).to_be_bytes());
    write("crc32c", &[b"CRM1", sums.as_flattened()].concat());
    let (passed, text) = inspect(&node, &data, &[]);
    assert!(
        passed && text.contains("0 0 2 1 matches\n1 2 3 1 matches\n"),
        "{text}"
    );
    write("data", b"abcdX");
    assert_problem(&node, &data, "chunk 1 does not have its checksum");
    write("meta", &bitmap(4).repeat(2));
    assert_problem(&node, &data, "map 4 is in chunk 1 and in an earlier one");
    write("meta", &bitmap(4));
    assert_problem(
        &node,
        &data,
        "the meta file has no sound bitmap for chunk 1",
    );
}

#[test]
fn a_state_directory_is_listed_while_in_use_and_its_damage_is_found() {
    let node = Node::new();
    let service = node.start(&[]);
    service.connect().register(&node.executor("app", "7"));
    let (passed, text) = inspect(&node, &node.path("state"), &[]);
    assert!(
        passed && text.starts_with("application \"app\"\nexecutor \"7\" in"),
        "{text}"
    );
    service.stop();

    let log = fs::read(node.path("state/state.log")).unwrap();
    fs::write(node.path("state/state.log"), &log[..log.len() / 2]).unwrap();
    assert_problem(&node, &node.path("state"), "");
}

#[test]
fn anything_else_is_refused_by_name() {
    let node = Node::new();
    fs::write(node.path("notes.txt"), "").unwrap();
    for (name, cause) in [
        ("notes.txt", "expected an .index"),
        ("local", "not a state"),
        ("absent", "No such"),
    ] {
        let line = Process::refusal(node.croupier().args(["inspect", name]));
        assert!(line.contains(name) && line.contains(cause), "{line}");
    }
}
