//! When the reply to a stored push goes out, and whether it tells its client to slow down.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::outcome::{Envelope, Outcome};
use super::request::Push;
use super::slots::Slots;
use crate::protocol::Mode;
use crate::rpc::session::Reply;
use crate::worker::context::Context;
use crate::worker::fairness::{
    Connection, Destinations, Fairness, HELD_REPLY_BYTES, Pace, Producer, StoredPush,
};

/// What pacing needs of a push, which outlives its slots while it waits for a replica.
#[derive(Clone, Copy)]
pub struct Pacing {
    envelope: Envelope,
    stored: StoredPush,
    may_warn: bool,
}

impl Pacing {
    /// Call it when the batches have been stored.
    pub fn of(fairness: &Fairness, push: &Push<'_>, slots: &Slots, began: Instant) -> Self {
        let is_replica = push.envelope.mode == Mode::Replica;
        let backed_up = fairness.is_shared().then(|| {
            let volumes = slots
                .volumes()
                .filter(|one| one.write_behind.is_backed_up());
            let is_replica_full = slots.replica().is_some_and(|one| one.backlog.waiting() > 0);
            Destinations::new(volumes.map(|one| one.disk().number()), is_replica_full)
        });
        Self {
            envelope: push.envelope,
            stored: StoredPush {
                bytes: slots.sizes(push).map(|(_, len)| len as u64).sum(),
                backed_up: backed_up.unwrap_or_default(),
                is_replica,
                began,
            },
            // A stock primary passes on its replica's status in place of its own soft split.
            may_warn: !is_replica || push.envelope.is_merged || !slots.first().is_due_to_split(),
        }
    }

    /// Returns the outcome to report, and the reply if that has to wait.
    pub fn apply(
        self,
        context: &Arc<Context>,
        connection: &Connection,
        producer: &Arc<Producer>,
        outcome: Outcome,
    ) -> (Outcome, Option<BoxFuture<'static, Reply>>) {
        // A client that has to push again elsewhere must learn of it at once.
        if !outcome.has_stored_all() {
            return (outcome, None);
        }
        let hold = match context.fairness.pace(connection, producer, self.stored) {
            Pace::Now { is_congested } => return (self.warn(context, outcome, is_congested), None),
            Pace::Later(hold) => hold,
        };
        let (context, producer, held) = (context.clone(), producer.clone(), outcome.clone());
        let reply = async move {
            let is_congested = context.fairness.wait(&producer, hold).await;
            Reply::Short(self.warn(&context, held, is_congested).frame(self.envelope))
        };
        // The rest pays for its tickets and its places in the queues.
        debug_assert!(size_of_val(&reply) <= HELD_REPLY_BYTES * 3 / 4);
        (outcome, Some(reply.boxed()))
    }

    /// A reply has room for one status, and a split matters more.
    fn warn(self, context: &Context, outcome: Outcome, is_congested: bool) -> Outcome {
        if !(is_congested && self.may_warn) || outcome.has_splits() {
            return outcome;
        }
        context.fairness.note_congested();
        Outcome::Congested(self.envelope.mode)
    }
}
