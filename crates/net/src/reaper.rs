//! Which connections to close. A close costs a client a retry, a stage or its trust in a worker,
//! so only a peer that has stopped moving is closed, and only for the sake of another.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use croupier_base::budget::Pool;
use croupier_base::host::HashMap;
use croupier_base::settings::Setting;
use tokio::time::Instant;

use crate::status::Status;

/// The setting behind [`Options::stall_timeout`](crate::Options::stall_timeout).
pub const STALL_TIMEOUT: Setting<Duration> = Setting::seconds(
    "croupier.network.stallTimeout",
    "30s",
    "A client that moves no byte for this long, though it could, is closed if others wait for \
     its memory or its place.",
);

/// A peer that has not passed the handshake gets this part of the time-out.
const STRANGERS_PART: u32 = 10;

/// The stalled connections whose memory is needed by others, the largest holders first.
pub(crate) fn hoarders<'a, T>(
    connections: impl Iterator<Item = (T, &'a Status)>,
    stall_timeout: Duration,
    now: Instant,
) -> Vec<T> {
    let mut stalled: Vec<_> = connections
        .filter(|(_, status)| is_stalled(status, stall_timeout, now))
        .map(|(id, status)| (id, status.holdings()))
        .filter(|(_, holdings)| !holdings.is_empty())
        .collect();
    stalled.sort_by_cached_key(|(_, holdings)| {
        Reverse(holdings.iter().map(|(_, held)| held).sum::<usize>())
    });
    let mut missing: HashMap<*const Pool, usize> = HashMap::default();
    stalled.retain(|(_, holdings)| {
        let mut is_needed = false;
        for (pool, held) in holdings {
            let missing = (missing.entry(Arc::as_ptr(pool))).or_insert_with(|| pool.shortfall());
            is_needed |= *missing > 0;
            *missing = missing.saturating_sub(*held);
        }
        is_needed
    });
    stalled.into_iter().map(|(id, _)| id).collect()
}

/// Up to `count` connections that can make way for new ones: strangers if there are any, else
/// those that hold nothing, the quietest first.
pub(crate) fn idlers<'a, T>(
    connections: impl Iterator<Item = (T, &'a Status)>,
    count: usize,
    stall_timeout: Duration,
    now: Instant,
) -> Vec<T> {
    let mut all: Vec<_> = connections.collect();
    let is_stranger = |(_, status): &(T, &Status)| !status.is_admitted.load(Relaxed);
    if all.iter().any(is_stranger) {
        all.retain(is_stranger);
    }
    all.retain(|(_, status)| is_stalled(status, stall_timeout, now));
    all.sort_by_cached_key(|(_, status)| (status.holds_memory(), Reverse(status.quiet_for(now))));
    all.into_iter().take(count).map(|(id, _)| id).collect()
}

fn is_stalled(status: &Status, timeout: Duration, now: Instant) -> bool {
    let patience = match status.is_admitted.load(Relaxed) {
        true => timeout,
        false => timeout / STRANGERS_PART,
    };
    status.stalled_for(now) > patience
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    #[test]
    fn only_a_stalled_holder_of_wanted_memory_is_closed() {
        let pool = Pool::new(4 << 20);
        let statuses = [Status::new(), Status::new(), Status::new()];
        let held = statuses.iter().zip([500, 1000, 1500]).map(|(status, kib)| {
            let account = pool.account();
            status.is_admitted.store(true, Relaxed);
            status.accounts.lock().push(account.clone());
            account.try_reserve(kib << 10).unwrap()
        });
        let _held = Vec::from_iter(held);
        statuses[2].waits_for_us.store(true, Relaxed);
        let after = |time| hoarders(statuses.iter().enumerate(), TIMEOUT, Instant::now() + time);
        assert!(after(2 * TIMEOUT).is_empty());

        let mut waiter = pool.account().reserve(500 << 10);
        assert!((&mut waiter).now_or_never().is_none());
        assert!(after(TIMEOUT / 2).is_empty());
        assert_eq!(after(2 * TIMEOUT), [1]);
    }
}
