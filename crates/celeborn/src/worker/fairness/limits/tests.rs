use std::collections::VecDeque;

use croupier_base::settings::Settings;

use super::super::queue::is_released;
use super::*;

const PUSH_BYTES: u64 = 64 << 10;
const MIB: f64 = (1 << 20) as f64;
const TICK: Duration = Duration::from_millis(10);
const TICKS_IN_PERIOD: u32 = 25;
const USER_HIGH: &str = "userProduceSpeed.high.watermark";

fn key(end: &str) -> String {
    format!("celeborn.worker.congestionControl.{end}")
}

fn limits(settings: &[(&str, &str)]) -> RateLimits {
    let settings: Settings = settings
        .iter()
        .map(|&(end, value)| (key(end), value))
        .collect();
    RateLimits::new(Config::new(&settings).unwrap())
}

/// Offers so many pushes in each tick, while its window has room.
struct Client {
    user: Arc<User>,
    per_tick: usize,
    held: VecDeque<ReplyPermit>,
    pushes: u64,
}

fn client(limits: &RateLimits, tenant: &str, name: &str, per_tick: usize) -> Client {
    Client {
        user: limits.user(tenant, name),
        per_tick,
        held: VecDeque::new(),
        pushes: 0,
    }
}

/// Returns each client's MiB a second, rounded.
fn run(limits: &RateLimits, clients: &mut [Client], seconds: u32, buffered: usize) -> Vec<u64> {
    for _ in 0..4 * seconds {
        for _ in 0..TICKS_IN_PERIOD {
            for client in &mut *clients {
                while client.held.pop_front_if(is_released).is_some() {}
                for _ in 0..client.per_tick.min(64 - client.held.len()) {
                    client.held.extend(client.user.note_push(PUSH_BYTES));
                    client.pushes += 1;
                }
            }
            limits.tick(TICK);
        }
        limits.end_period(TICK * TICKS_IN_PERIOD, 0, buffered);
    }
    let bytes = |client: &mut Client| (std::mem::take(&mut client.pushes) * PUSH_BYTES) as f64;
    let speeds = clients
        .iter_mut()
        .map(bytes)
        .map(|bytes| bytes / MIB / f64::from(seconds));
    speeds.map(|speed| speed.round() as u64).collect()
}

fn settled(limits: &RateLimits, clients: &mut [Client]) -> Vec<u64> {
    run(limits, clients, 20, 0);
    run(limits, clients, 20, 0)
}

fn congested(clients: &[Client]) -> Vec<bool> {
    clients.iter().map(|one| one.user.is_congested()).collect()
}

#[test]
fn a_user_is_held_to_its_limit_and_told_so_until_it_is_below_the_low_watermark() {
    let low = ("userProduceSpeed.low.watermark", "10m");
    let limits = limits(&[("enabled", "true"), (USER_HIGH, "20m"), low]);
    let mut clients = [
        client(&limits, "t", "fast", 16),
        client(&limits, "t", "slow", 2),
    ];
    assert_eq!(settled(&limits, &mut clients), [20, 13]);
    assert_eq!(congested(&clients), [true, false]);
    clients[0].per_tick = 2;
    assert_eq!(settled(&limits, &mut clients), [13, 13]);
    assert_eq!(congested(&clients), [true, false]);
    clients[0].per_tick = 1;
    settled(&limits, &mut clients);
    assert_eq!(congested(&clients), [false, false]);
}

#[test]
fn the_limit_of_a_worker_is_divided_equally_except_for_what_a_user_leaves() {
    let limits = limits(&[
        ("enabled", "true"),
        ("workerProduceSpeed.high.watermark", "66m"),
    ]);
    let users = [("a", 64), ("b", 8), ("c", 1), ("idle", 0)];
    let mut clients = users.map(|(name, per_tick)| client(&limits, "t", name, per_tick));
    assert_eq!(settled(&limits, &mut clients), [30, 30, 6, 0]);
    assert_eq!(congested(&clients), [true, true, false, false]);
}

#[test]
fn dynamic_limits_go_by_user_and_tenant_and_can_be_lifted() {
    let limits = limits(&[]);
    let users = [("t", "a"), ("t", "b"), ("t", "exempt"), ("other", "a")];
    let mut clients = users.map(|(tenant, name)| client(&limits, tenant, name, 16));
    let mut dynamic = Levels::default();
    dynamic.set("t", "", &key(USER_HIGH), "10m");
    dynamic.set("t", "a", &key(USER_HIGH), "30m");
    dynamic.set("t", "exempt", &key(USER_HIGH), "0");
    limits.set_dynamic(dynamic.into());
    assert_eq!(settled(&limits, &mut clients), [30, 10, 100, 100]);
    limits.set_dynamic(Arc::default());
    assert_eq!(run(&limits, &mut clients, 1, 0), [100; 4]);
    assert_eq!(congested(&clients), [false; 4]);
}

#[test]
fn limits_of_the_file_need_the_switch_and_none_survives_its_being_off() {
    let speed = |settings: &[_], dynamic: Levels| {
        let limits = limits(settings);
        limits.set_dynamic(dynamic.into());
        settled(&limits, &mut [client(&limits, "t", "a", 16)])[0]
    };
    assert_eq!(speed(&[(USER_HIGH, "1m")], Levels::default()), 100);
    let mut dynamic = Levels::default();
    dynamic.set("", "", &key(USER_HIGH), "2m");
    assert_eq!(
        speed(&[("enabled", "true"), (USER_HIGH, "1m")], dynamic.clone()),
        2
    );
    assert_eq!(speed(&[("enabled", "false")], dynamic), 100);
}

#[test]
fn a_full_disk_buffer_congests_those_above_the_average() {
    let (high, low) = (
        ("diskBuffer.high.watermark", "100"),
        ("diskBuffer.low.watermark", "50"),
    );
    let limits = limits(&[("enabled", "true"), high, low]);
    let mut clients = [client(&limits, "t", "a", 16), client(&limits, "t", "b", 4)];
    for (buffered, is_congested) in [(70, false), (101, true), (70, true), (40, false)] {
        assert_eq!(run(&limits, &mut clients, 1, buffered), [100, 25]);
        assert_eq!(congested(&clients), [is_congested, false], "{buffered}");
    }
}

#[test]
fn a_user_is_forgotten_after_the_inactive_interval() {
    let limits = limits(&[("user.inactive.interval", "100s")]);
    run(&limits, &mut [client(&limits, "t", "a", 16)], 60, 0);
    assert_eq!((limits.speeds().users[0].1 / MIB).round(), 100.0);
    run(&limits, &mut [], 99, 0);
    assert_eq!(limits.speeds().users[0].1.round(), 0.0);
    run(&limits, &mut [], 2, 0);
    assert!(limits.state.lock().users.is_empty());
}
