//! What the daemon learns from whether a driver listens, where no Worker knows of its run.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use crate::support::standalone::{Driver, Jvm, SETTINGS, STANDALONE, driver_reached, unique_id};
use crate::support::{Executor, Node, Service, eventually};

/// An executor as this Worker lays it out, whose only block holds the Worker's name.
fn under(node: &Node, worker: &str, app_id: &str, exec_id: &str) -> Executor {
    let directory = node.path(&format!(
        "local/spark-{worker}/executor-{app_id}/blockmgr-{exec_id}"
    ));
    fs::create_dir_all(&directory).unwrap();
    let executor = Executor {
        app_id: app_id.to_owned(),
        exec_id: exec_id.to_owned(),
        directory,
    };
    executor.write_map(0, &[worker.as_bytes()]);
    executor
}

/// Runs the executor under a Worker, and kills both.
fn orphan(node: &Node, service: &mut Service, executor: &Executor, driver: &Driver) {
    let (worker, _input) = Jvm::worker(node, executor, driver);
    worker.with_driver(service, executor);
}

fn rows(service: &Service, executor: &Executor) -> Result<Vec<u8>, String> {
    service.connect().fetch(executor, "shuffle_0_0_0")
}

fn has_files(executor: &Executor) -> bool {
    fs::read_dir(&executor.directory).is_ok_and(|mut entries| entries.next().is_some())
}

/// For a line that may come before the service is ready.
fn await_logged(service: &mut Service, text: &str) {
    if !service.process.has_logged(text) {
        service.process.wait_for(text);
    }
}

/// Returns after as many rounds as it takes to remove an application.
fn remove_a_witness(node: &Node, service: &mut Service) {
    let (witness, mut driver) = (under(node, "w", &unique_id(), "0"), Driver::new());
    orphan(node, service, &witness, &driver);
    driver.end();
    (service.process).wait_for(&format!("{:?} has ended", witness.app_id));
}

#[test]
fn a_killed_workers_files_go_when_the_driver_ends_also_while_the_daemon_is_down() {
    let (node, mut driver) = (Node::new(), Driver::new());
    let mut service = node.start(SETTINGS);
    let executor = under(&node, "killed", &unique_id(), "0");
    orphan(&node, &mut service, &executor, &driver);
    assert_eq!(driver.received(), b"");
    remove_a_witness(&node, &mut service);
    assert_eq!(rows(&service, &executor).unwrap(), b"killed");
    service.stop();

    driver.end();
    let mut service = node.start(SETTINGS);
    await_logged(&mut service, "its Worker and its driver are gone");
    eventually("the files are deleted", || !has_files(&executor));
    assert_eq!(service.metric("applicationsWithoutDriver"), 1);
    assert_eq!(service.metric("registeredExecutorsSize"), 0);
}

/// Makes its directory anew until that is clearly younger than the processes that run now.
fn remake(executor: &Executor) {
    let later = SystemTime::now() + Duration::from_millis(50);
    eventually("the clock has moved on", || {
        fs::remove_dir_all(&executor.directory).unwrap();
        executor.write_map(0, &[b"rows"]);
        fs::metadata(&executor.directory)
            .unwrap()
            .created()
            .unwrap()
            > later
    });
}

#[test]
fn an_imported_executor_is_matched_only_with_a_process_that_is_older_than_its_directory() {
    let (node, mut driver) = (Node::new(), Driver::new());
    if fs::metadata(node.path("local")).unwrap().created().is_err() {
        return eprintln!("skipped: this file system does not tell when a directory was made");
    }
    let [imported, earlier] = ["a", "b"].map(|worker| under(&node, worker, &unique_id(), "0"));
    let its_own = Jvm::worker(&node, &imported, &driver);
    remake(&imported);
    let of_a_later_run = Jvm::worker(&node, &earlier, &driver);
    // As `import` does, this stores them and looks for no process.
    let service = node.start(&["croupier.cleanup.interval=0"]);
    service.connect().register(&imported);
    service.connect().register(&earlier);
    service.stop();

    let mut service = node.start(SETTINGS);
    await_logged(&mut service, &driver_reached(&imported));
    drop((its_own, of_a_later_run));
    driver.end();
    eventually("the files are deleted", || !has_files(&imported));
    remove_a_witness(&node, &mut service);
    assert!(rows(&service, &earlier).is_ok());
}

#[test]
fn an_application_stays_while_its_worker_or_an_executor_runs() {
    let node = Node::new();
    let mut service = node.start(SETTINGS);
    let mut driver = Driver::new();
    let [tended, running] = ["a", "b"].map(|worker| under(&node, worker, &unique_id(), "0"));
    let (worker, input) = Jvm::worker(&node, &tended, &driver);
    let worker = worker.with_driver(&mut service, &tended);
    drop(input);
    let (killed, input) = Jvm::worker(&node, &running, &driver);
    drop(killed.with_driver(&mut service, &running));
    driver.end();
    service.stop();

    let mut service = node.start(SETTINGS);
    remove_a_witness(&node, &mut service);
    assert!(rows(&service, &tended).is_ok() && rows(&service, &running).is_ok());
    drop((worker, input));
    eventually("both go", || !has_files(&tended) && !has_files(&running));
}

#[test]
fn a_driver_that_is_silent_or_was_never_reached_proves_nothing() {
    let node = Node::new();
    let mut service = node.start(SETTINGS);
    let [distant, shielded] = ["a", "b"].map(|worker| under(&node, worker, &unique_id(), "0"));
    let [mut silent, mut refusing] = [Driver::new(), Driver::new()];
    refusing.end();
    let jvm = Jvm::start(&node, &shielded, &refusing.url(), STANDALONE);
    drop(jvm.registered(&mut service, &shielded));
    remove_a_witness(&node, &mut service);
    assert!(rows(&service, &shielded).is_ok());

    orphan(&node, &mut service, &distant, &silent);
    silent.fall_silent();
    for _ in 0..3 {
        service.process.wait_for("is Silent");
    }
    assert!(rows(&service, &distant).is_ok());
}

#[test]
fn a_driver_that_was_not_reached_at_first_is_tried_again() {
    let (node, mut driver) = (Node::new(), Driver::new());
    let mut service = node.start(SETTINGS);
    let executor = under(&node, "a", &unique_id(), "0");
    driver.end();
    let _jvm = Jvm::start(&node, &executor, &driver.url(), STANDALONE);
    service.connect().register(&executor);
    service.process.wait_for("cannot reach the driver");
    driver.listen();
    await_logged(&mut service, &driver_reached(&executor));
}

#[test]
fn runs_side_by_side_under_one_id_stay_until_the_last_has_ended() {
    let (node, app_id) = (Node::new(), unique_id());
    let mut service = node.start(SETTINGS);
    let [mut first, mut second] = [("a", "0"), ("b", "1")].map(|(worker, exec_id)| {
        let run = (under(&node, worker, &app_id, exec_id), Driver::new());
        orphan(&node, &mut service, &run.0, &run.1);
        run
    });
    first.1.end();
    remove_a_witness(&node, &mut service);
    assert_eq!(rows(&service, &second.0).unwrap(), b"b");
    second.1.end();
    eventually("both go", || !has_files(&first.0) && !has_files(&second.0));
}

#[test]
fn another_workers_newcomer_is_refused_until_the_earlier_driver_has_ended() {
    let (node, app_id) = (Node::new(), unique_id());
    // So that it is the registration that finds out.
    let settings = &[SETTINGS, &["croupier.cleanup.interval=1h"]].concat();
    let mut service = node.start(settings);
    let [old, new] = ["old", "new"].map(|worker| under(&node, worker, &app_id, "0"));
    let [mut driver, rival] = [Driver::new(), Driver::new()];
    orphan(&node, &mut service, &old, &driver);
    service.stop();

    let service = node.start(settings);
    let _newcomer = Jvm::worker(&node, &new, &rival);
    let assert_refused = || {
        let began = Instant::now();
        let refusal = service.connect().call(new.registration()).unwrap_err();
        assert!(refusal.contains("another run"), "{refusal}");
        assert!(began.elapsed() < Duration::from_secs(5), "Spark gives up");
        assert_eq!(rows(&service, &old).unwrap(), b"old");
    };
    assert_refused();
    driver.fall_silent();
    assert_refused();

    driver.end();
    eventually("it is admitted", || {
        service.connect().call(new.registration()).is_ok()
    });
    assert_eq!(rows(&service, &new).unwrap(), b"new");
    eventually("the earlier files are deleted", || !has_files(&old));
}

#[test]
fn with_no_process_to_see_another_workers_newcomer_waits_for_the_directories_to_go() {
    let (node, app_id) = (Node::new(), unique_id());
    let service = node.start(&["croupier.cleanup.interval=1h"]);
    let [old, new] = ["old", "new"].map(|worker| under(&node, worker, &app_id, "0"));
    service.connect().register(&old);
    let refusal = service.connect().call(new.registration()).unwrap_err();
    assert!(refusal.contains("another run"), "{refusal}");
    assert_eq!(rows(&service, &old).unwrap(), b"old");

    fs::remove_dir_all(node.path("local/spark-old")).unwrap();
    eventually("it is admitted", || {
        service.connect().call(new.registration()).is_ok()
    });
    assert_eq!(rows(&service, &new).unwrap(), b"new");
}
