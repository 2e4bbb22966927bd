//! Whether every driver uses this worker, as far as its master has said.

use std::fmt;

use tokio::time::Instant;

use crate::master::DRIVERS_MEMORY;
use crate::protocol::pb;

pub(super) enum Readiness {
    /// No heartbeat was answered since the worker's standing changed.
    Unknown,
    Confirmed,
    Refused(String),
    /// Celeborn's master does not say, so drivers get the longest time that they may need.
    UnsaidSince(Instant),
}

impl Readiness {
    /// Takes the reply to a heartbeat.
    pub fn note(&mut self, said: Option<pb::Readiness>, now: Instant) {
        *self = match (said, &*self) {
            (Some(said), _) if said.obstacle.is_empty() => Self::Confirmed,
            (Some(said), _) => Self::Refused(said.obstacle),
            (None, Self::UnsaidSince(since)) => Self::UnsaidSince(*since),
            (None, _) => Self::UnsaidSince(now),
        };
    }

    pub fn obstacle(&self, now: Instant) -> Option<String> {
        match self {
            Self::Unknown => Some("the master has not answered yet".to_owned()),
            Self::Confirmed => None,
            Self::Refused(obstacle) => Some(obstacle.clone()),
            Self::UnsaidSince(since) => (now < *since + DRIVERS_MEMORY).then(|| {
                format!(
                    "this master does not say whether drivers avoid the worker, so they get \
                     {DRIVERS_MEMORY:?}"
                )
            }),
        }
    }
}

/// What is known of why no master answers.
#[derive(Default)]
pub(super) struct Absence {
    pub was_in_touch: bool,
    pub cause: Option<String>,
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.was_in_touch {
            true => "no master answers any more",
            false => "no master answers, and none has since it started",
        })?;
        (self.cause.iter()).try_for_each(|cause| write!(f, ": {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_celeborn_s_master_a_worker_outwaits_the_drivers() {
        let (mut readiness, start) = (Readiness::Unknown, Instant::now());
        for now in [start, start + DRIVERS_MEMORY / 2] {
            readiness.note(None, now);
            assert!(readiness.obstacle(now).is_some());
        }
        assert_eq!(readiness.obstacle(start + DRIVERS_MEMORY), None);
    }
}
