use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use super::*;

#[derive(Default)]
struct Woken(AtomicUsize);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn poll(wait: &mut (impl Future<Output = Lease> + Unpin), woken: &Arc<Woken>) -> Poll<Lease> {
    Pin::new(wait).poll(&mut Context::from_waker(&Waker::from(woken.clone())))
}

#[test]
fn a_greedy_account_cannot_take_the_last_quarter() {
    let pool = Pool::new(1 << 20);
    let greedy = pool.account();
    let held = greedy.try_reserve(pool.largest_lease()).unwrap();
    assert!(greedy.try_reserve(1).is_none());
    assert!(pool.account().try_reserve(MODEST_BYTES).is_some());
    assert!(pool.account().try_reserve(MODEST_BYTES + 1).is_none());
    drop(held);
    assert_eq!((pool.used(), greedy.held()), (0, 0));
}

#[test]
fn the_smallest_waiter_goes_first_and_wakes_the_next() {
    let pool = Pool::new(1 << 20);
    let held = pool.account().try_reserve(pool.largest_lease()).unwrap();
    let (large_woken, small_woken) = (Arc::<Woken>::default(), Arc::<Woken>::default());
    let mut large = pool.account().reserve(400_000);
    let mut small = pool.account().reserve(100_000);
    assert!(poll(&mut large, &large_woken).is_pending());
    assert!(poll(&mut small, &small_woken).is_pending());
    assert_eq!((pool.waiting(), pool.wanted()), (2, 500_000));

    drop(held);
    assert_eq!(
        (small_woken.0.load(SeqCst), large_woken.0.load(SeqCst)),
        (1, 0)
    );
    let granted = poll(&mut small, &small_woken);
    assert!(granted.is_ready());
    assert_eq!(large_woken.0.load(SeqCst), 1);
    drop(large);
    assert_eq!(
        (pool.waiting(), pool.wanted(), pool.used()),
        (0, 0, 100_000)
    );
}

fn fill(account: &Account, step: usize) -> Vec<Lease> {
    std::iter::from_fn(|| account.try_reserve(step)).collect()
}

#[test]
fn a_share_borrows_what_is_idle_and_never_another_ones_guarantee() {
    let root = Pool::new(100 << 20);
    let (busy, quiet) = (root.share(8 << 20, 100 << 20), root.share(12 << 20, 0));
    let held = fill(&busy.account(), 1 << 20);
    assert!((44..=48).contains(&held.len()), "{}", held.len());
    assert!(busy.account().try_reserve(MODEST_BYTES).is_some());
    assert_eq!(fill(&quiet.account(), 1 << 20).len(), 9);
    drop(held);
    assert_eq!(root.used(), 20 << 20);
    drop((busy, quiet));
    assert_eq!(root.used(), 0);
}

#[test]
fn stuck_destinations_leave_memory_to_the_next() {
    let root = Pool::new(64 << 20);
    let destination = || root.share(0, 16 << 20).account();
    let stuck = Vec::from_iter((0..6).map(|_| fill(&destination(), 4 << 10)));
    assert_eq!(stuck[0].len(), 4096);
    assert!(destination().try_reserve(1 << 20).is_some());
}

#[test]
fn the_stuck_of_a_crowd_leave_memory_to_those_who_hold_little() {
    for (limit, greedy_mib) in [(4 << 20, 4), (usize::MAX, 24)] {
        let root = Pool::new(64 << 20);
        let crowd = root.share_for_crowd(limit);
        let stuck = fill(&crowd.account(), 1 << 20);
        assert_eq!(stuck.len(), greedy_mib);
        let modest = || crowd.account().try_reserve(MODEST_BYTES);
        let _modest = Vec::from_iter(std::iter::from_fn(modest));
        assert_eq!(root.used(), 32 << 20);
    }
}

#[test]
fn an_empty_share_takes_one_lease_over_its_limit() {
    let share = Pool::new(64 << 20).share(0, 1 << 20);
    let _held = share.account().try_reserve(share.largest_lease()).unwrap();
    assert!(share.account().try_reserve(1).is_none());
}

#[test]
fn a_release_in_one_share_wakes_a_waiter_in_another() {
    let root = Pool::new(4 << 20);
    let (one, other) = (root.share(0, 4 << 20), root.share(0, 4 << 20).share(0, 1));
    let held = one.account().try_reserve(3 << 20).unwrap();
    let (mut wait, woken) = (other.account().reserve(2 << 20), Arc::<Woken>::default());
    assert!(poll(&mut wait, &woken).is_pending());
    assert_eq!((root.waiting(), woken.0.load(SeqCst)), (1, 0));
    assert!(one.shortfall() > 0);
    drop(held);
    assert_eq!(woken.0.load(SeqCst), 1);
    assert!(poll(&mut wait, &woken).is_ready());
    assert_eq!((root.waiting(), root.wanted(), root.used()), (0, 0, 0));
}

#[test]
fn threads_that_share_a_tree_stay_inside_it_and_return_everything() {
    let root = Pool::new(1 << 20);
    let middle = root.share(200_000, 1 << 20);
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (root, account) = (&root, middle.share(0, 1 << 20).account());
            scope.spawn(move || {
                let mut held = std::collections::VecDeque::new();
                for step in 0..20_000 {
                    match account.try_reserve((seed + step) * 7919 % 90_000) {
                        Some(lease) => held.push_back(lease),
                        None => drop(held.pop_front()),
                    }
                    assert!(root.used() <= root.limit());
                }
            });
        }
    });
    assert_eq!((middle.used(), root.used()), (0, 200_000));
}

#[test]
fn an_arrival_queue_lets_no_small_request_pass_a_large_one() {
    let queue = ArrivalQueue::new(&Pool::new(4 << 20));
    let (held, woken) = (queue.try_reserve(2 << 20), Arc::<Woken>::default());
    let (mut large, mut small) = (pin!(queue.reserve(2 << 20)), pin!(queue.reserve(1)));
    assert!(poll(&mut large, &woken).is_pending());
    assert!(poll(&mut small, &woken).is_pending());
    assert_eq!(queue.waiting(), 2);
    drop(held);
    assert!(poll(&mut small, &woken).is_pending());
    assert!(poll(&mut large, &woken).is_ready());
    assert!(poll(&mut small, &woken).is_ready());
    assert_eq!(queue.waiting(), 0);
}

#[test]
fn an_arrival_queue_ends_with_the_shortage_and_not_when_all_its_waiters_have_run() {
    let queue = ArrivalQueue::new(&Pool::new(4 << 20));
    let (held, woken) = (queue.try_reserve(3 << 20), Arc::<Woken>::default());
    let mut waiters = Vec::from_iter((0..4).map(|_| Box::pin(queue.reserve(1 << 20))));
    assert!((waiters.iter_mut()).all(|waiter| poll(waiter, &woken).is_pending()));
    drop(held);
    let first = poll(&mut waiters[0], &woken);
    assert!(first.is_ready());
    assert_eq!((queue.waiting(), queue.account().held()), (1, 3 << 20));
    // What was granted to one that gives up goes to the next.
    drop(waiters.remove(1));
    assert!(poll(&mut waiters[1], &woken).is_ready());
    assert!(poll(&mut waiters[2], &woken).is_ready());
    assert_eq!((queue.waiting(), queue.account().held()), (0, 1 << 20));
}

#[test]
fn a_table_finds_a_share_for_as_long_as_it_is_held() {
    let table = ShareTable::default();
    let held = table.get(&0, || Pool::new(1));
    (1..100).for_each(|key| drop(table.get(&key, || Pool::new(2))));
    assert!(Arc::ptr_eq(&held, &table.get(&0, || Pool::new(3))));
    assert_eq!(table.get(&1, || Pool::new(3)).limit(), 3);
}
