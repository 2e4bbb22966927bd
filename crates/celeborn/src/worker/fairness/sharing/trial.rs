//! Finds out whether it pays to share the network.
//!
//! A worker cannot see where a push is slowed on its way. If that is a link which the users share,
//! holding one back gives the other as much. If each has a slow link of its own it only loses
//! throughput, and then the worker leaves the network alone for a while.

/// The part of its throughput that the worker must keep.
const KEPT: f64 = 0.85;
/// What is left after a period of the throughput to compare with, since demand changes too.
const FADING: f64 = 0.99;
/// In periods. Each failure doubles the pause.
const FIRST_PAUSE: u32 = 8;
const LONGEST_PAUSE: u32 = 128;
/// After so many periods of sharing, earlier failures are forgotten.
const PROVEN_AFTER: u32 = 40;

#[derive(Default)]
pub struct NetworkTrial {
    rate: f64,
    best_rate: f64,
    good_periods: u32,
    last_pause: u32,
    pause_left: u32,
}

impl NetworkTrial {
    /// Takes the throughput of a period, and says whether to pause during the next.
    pub fn end_period(&mut self, rate: f64, was_shared: bool) -> bool {
        self.rate += (rate - self.rate) / 4.0;
        self.pause_left = self.pause_left.saturating_sub(1);
        self.best_rate = match was_shared {
            true => self.rate.max(self.best_rate * FADING),
            false => self.rate,
        };
        if self.rate < self.best_rate * KEPT {
            self.last_pause = (2 * self.last_pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            (self.pause_left, self.good_periods) = (self.last_pause, 0);
            self.best_rate = self.rate;
        } else if was_shared && self.good_periods < PROVEN_AFTER {
            self.good_periods += 1;
        } else if was_shared {
            self.last_pause = 0;
        }
        self.pause_left > 0
    }
}
