//! What the daemon learns from executors' processes, with no web UI configured.

use crate::support::standalone::{Driver, Jvm, SETTINGS, STANDALONE, unique_id};
use crate::support::{Executor, Node, eventually};

#[test]
fn a_standalone_executors_spills_go_when_its_process_ends_also_while_the_daemon_is_down() {
    let (node, app_id) = (Node::new(), unique_id());
    let mut service = node.start(SETTINGS);
    let [first, second, running] = ["1", "2", "3"].map(|exec_id| {
        let executor = node.executor(&app_id, exec_id);
        executor.write_map(0, &[b"kept"]);
        let jvm =
            Jvm::start(&node, &executor, "driver", STANDALONE).registered(&mut service, &executor);
        (jvm, executor.write("temp_local_1", b"spill"), executor)
    });
    drop(first.0);
    eventually("the spill is deleted", || !first.1.exists());
    service.stop();
    assert!(second.1.exists());

    drop(second.0);
    let service = node.start(SETTINGS);
    eventually("the spill is deleted", || !second.1.exists());
    for executor in [&first.2, &second.2] {
        assert_eq!(
            service.connect().fetch(executor, "shuffle_0_0_0").unwrap(),
            b"kept"
        );
    }
    assert!(running.1.exists());
}

#[test]
fn a_yarn_executor_without_output_is_forgotten_and_its_files_are_left_to_yarn() {
    let (node, app_id) = (Node::new(), unique_id());
    let mut service = node.start(SETTINGS);
    let [idle, caching] = ["1", "2"].map(|exec_id| node.executor(&app_id, exec_id));
    let spill = idle.write("temp_local_1", b"spill");
    caching.write("rdd_0_0", b"cached");
    service.connect().register(&node.executor(&app_id, "3"));
    for executor in [&caching, &idle] {
        drop(Jvm::start(&node, executor, "driver", &[]).registered(&mut service, executor));
    }
    eventually("one is forgotten", || {
        service.metric("registeredExecutorsSize") == 2
    });
    assert_eq!(
        service.connect().fetch(&caching, "rdd_0_0").unwrap(),
        b"cached"
    );
    assert!(spill.exists());
}

#[test]
fn a_second_run_under_one_id_is_refused_while_the_first_goes_on_and_then_reads_its_own_rows() {
    let (node, app_id) = (Node::new(), unique_id());
    // So that it is the registration that removes the first run.
    let mut service = node.start(&[SETTINGS, &["croupier.cleanup.interval=1h"]].concat());
    let [old, colleague] = ["0", "1"].map(|exec_id| node.executor(&app_id, exec_id));
    let old_file = old.write_map(0, &[b"first"]);
    let mut driver = Driver::new();
    let jvms = [&old, &colleague].map(|executor| {
        Jvm::start(&node, executor, &driver.url(), STANDALONE).with_driver(&mut service, executor)
    });
    driver.end();
    let new = Executor::under(&node.path("local/later"), &app_id, "0");
    new.write_map(0, &[b"second"]);
    // A dead executor's output is needed for as long as its run goes on.
    for jvm in jvms {
        let refusal = service.connect().call(new.registration()).unwrap_err();
        assert!(refusal.contains("another run"), "{refusal}");
        assert_eq!(
            service.connect().fetch(&old, "shuffle_0_0_0").unwrap(),
            b"first"
        );
        drop(jvm);
    }
    service.connect().register(&new);
    assert_eq!(
        service.connect().fetch(&new, "shuffle_0_0_0").unwrap(),
        b"second"
    );
    eventually("the first run's files are deleted", || !old_file.exists());
}

/// Executor 0, as a Worker lays it out in the directory that it made for the application's id.
fn under_worker(node: &Node, app_id: &str, for_application: &str, own: &str) -> Executor {
    let directory = node.path(&format!("local/spark-w/{for_application}/blockmgr-{own}"));
    std::fs::create_dir_all(&directory).unwrap();
    let executor = Executor {
        directory,
        ..node.executor(app_id, "0")
    };
    executor.write_map(0, &[own.as_bytes()]);
    executor
}

#[test]
fn a_run_without_a_process_here_keeps_its_rows_until_its_worker_has_seen_it_end() {
    for is_visible in [true, false] {
        let (node, app_id) = (Node::new(), unique_id());
        let mut service = node.start(SETTINGS);
        let old = under_worker(&node, &app_id, "executor-a", "first");
        service.connect().register(&old);
        if is_visible {
            drop(Jvm::start(&node, &old, "first", STANDALONE).registered(&mut service, &old));
        }
        let rival = under_worker(&node, &app_id, "executor-a", "rival");
        let jvm = is_visible.then(|| Jvm::start(&node, &rival, "rival", STANDALONE));
        let refusal = service.connect().call(rival.registration()).unwrap_err();
        assert!(refusal.contains("another run"), "{refusal}");
        let rows = || service.connect().fetch(&old, "shuffle_0_0_0").unwrap();
        assert_eq!(rows(), b"first");
        drop(jvm);

        let later = under_worker(&node, &app_id, "executor-b", "later");
        service.connect().register(&later);
        assert_eq!(rows(), b"later");
    }
}

/// A Master that has taken over knows only the live executors, and repeats the ids of others.
#[test]
fn one_driver_may_repeat_the_id_of_a_dead_executor() {
    let (node, app_id) = (Node::new(), unique_id());
    let mut service = node.start(SETTINGS);
    let [old, new] = ["old", "new"].map(|own| under_worker(&node, &app_id, "executor-a", own));
    let [dead, _colleague] = [&old, &node.executor(&app_id, "1")].map(|executor| {
        Jvm::start(&node, executor, "driver", STANDALONE).registered(&mut service, executor)
    });
    drop(dead);
    let _jvm = Jvm::start(&node, &new, "driver", STANDALONE).registered(&mut service, &new);
    assert_eq!(
        service.connect().fetch(&new, "shuffle_0_0_0").unwrap(),
        b"new"
    );
}
