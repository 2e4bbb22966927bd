//! Measuring what applications have on the disks.

use std::time::Duration;

use croupier_disk::Op;
use croupier_ess::DiskHealth;

use crate::support::*;

#[test]
fn an_application_on_a_bad_disk_has_no_size_and_holds_up_no_other() {
    let node = Node::start(&[
        ("croupier.disk.hungAfter", "200ms"),
        ("croupier.disk.probeInterval", "20ms"),
    ]);
    let executors = [("failing", 0), ("hung", 1), ("well", 2)]
        .map(|(id, disk)| node.register(id, "1", &[disk]));
    executors
        .iter()
        .for_each(|executor| drop(executor.write("a", &[0; 100])));
    let failing = node.host.faults.fail(Op::List, &node.host.roots[0], ENOSPC);
    let hung = node.host.faults.hang(None, &node.host.roots[1]);
    until(|| node.handler.disks()[1].health == DiskHealth::Hung);

    let handler = node.handler.clone();
    let mut measuring = tokio::task::JoinSet::new();
    wait(async { measuring.spawn(handler.keep_measuring(Duration::from_millis(10))) });
    let sizes = || ["failing", "hung", "well"].map(|id| node.handler.footprint(id).bytes);
    until(|| sizes() == [None, None, Some(100)]);
    executors[2].write("b", &[0; 11]);
    until(|| sizes() == [None, None, Some(111)]);
    drop((failing, hung));
    until(|| sizes() == [Some(100), Some(100), Some(111)]);
}

#[test]
fn a_walk_that_has_used_up_its_turn_goes_on_where_it_stopped() {
    let node = Node::start(&[]);
    let executor = node.register("app", "1", &[0]);
    (0..50).for_each(|number| drop(executor.write(&number.to_string(), &[0; 3])));
    let slow = node.host.faults.hang(Op::Stat, &executor.dirs[0]);
    let handler = node.handler.clone();
    let mut measuring = tokio::task::JoinSet::new();
    wait(async { measuring.spawn(handler.keep_measuring(PATIENCE)) });

    slow.let_through(10);
    slow.wait_until_caught(11);
    // Longer than a turn.
    std::thread::sleep(Duration::from_millis(5));
    drop(slow);
    until(|| node.handler.footprint("app").bytes.is_some());
    assert_eq!(node.handler.footprint("app").bytes, Some(150));
}
