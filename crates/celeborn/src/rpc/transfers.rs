//! Times the chunks of one connection on their way into its socket.

use std::collections::VecDeque;

use croupier_base::metrics::Timer;
use tokio::time::Instant;

/// What an idle connection keeps room for.
const USUAL_CHUNKS: usize = 8;

pub(super) struct Transfers<'a> {
    timer: &'a Timer,
    /// The bytes of all replies so far.
    queued: u64,
    /// Where each chunk ends among those, and when it was queued. The chunks' leases bound it.
    under_way: VecDeque<(u64, Instant)>,
}

impl<'a> Transfers<'a> {
    pub fn new(timer: &'a Timer) -> Self {
        Self {
            timer,
            queued: 0,
            under_way: VecDeque::new(),
        }
    }

    pub fn note_queued(&mut self, bytes: u64, is_chunk: bool, now: Instant) {
        self.queued += bytes;
        if is_chunk {
            self.under_way.push_back((self.queued, now));
        }
    }

    /// A cipher adds a little to `unsent`, which can make a chunk seem to end with the next.
    pub fn note_unsent(&mut self, unsent: u64, now: Instant) {
        let sent = self.queued.saturating_sub(unsent);
        while let Some((_, began)) = self.under_way.pop_front_if(|(end, _)| *end <= sent) {
            self.timer.record(now - began);
        }
        if self.under_way.is_empty() {
            self.under_way.shrink_to(USUAL_CHUNKS);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_chunk_is_timed_until_its_last_byte_is_sent() {
        let (timer, mut now) = (Timer::default(), Instant::now());
        let mut transfers = Transfers::new(&timer);
        for (bytes, is_chunk) in [(100, true), (10, false), (100, true)] {
            transfers.note_queued(bytes, is_chunk, now);
        }
        for (unsent, millis) in [(111, 0.0), (110, 2000.0), (1, 2000.0), (0, 6000.0)] {
            now += Duration::from_secs(1);
            transfers.note_unsent(unsent, now);
            assert_eq!(timer.read().total_millis, millis);
        }
    }
}
