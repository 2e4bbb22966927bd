//! Replies that are held back until there is credit for them.

use std::collections::VecDeque;

use tokio::sync::oneshot;

/// Resolves when its reply may go. Dropping it gives up the reply's place, free of charge.
pub type ReplyPermit = oneshot::Receiver<()>;

/// Releases replies in order of arrival. The memory of those who keep the tickets bounds it.
#[derive(Default)]
pub struct ReplyQueue {
    credit: u64,
    /// Each with its cost.
    held: VecDeque<(u64, oneshot::Sender<()>)>,
}

impl ReplyQueue {
    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// `None` if the reply may go at once.
    pub fn enter(&mut self, cost: u64) -> Option<ReplyPermit> {
        self.held.pop_back_if(|(_, last)| last.is_closed());
        if self.held.is_empty() && self.credit >= cost {
            self.credit -= cost;
            return None;
        }
        let (sender, ticket) = oneshot::channel();
        self.held.push_back((cost, sender));
        Some(ticket)
    }

    /// Releases what the new credit pays for. If that is all, it keeps at most `savings`.
    pub fn grant(&mut self, credit: u64, savings: u64) {
        self.credit = self.credit.saturating_add(credit);
        let is_due = |credit, (cost, sender): &(u64, oneshot::Sender<()>)| {
            *cost <= credit || sender.is_closed()
        };
        while let Some((cost, sender)) = self.held.pop_front_if(|first| is_due(self.credit, first))
        {
            if sender.send(()).is_ok() {
                self.credit -= cost;
            }
        }
        if self.held.is_empty() {
            self.credit = self.credit.min(savings);
        }
    }

    /// Releases everything.
    pub fn open(&mut self) {
        *self = Self::default();
    }

    /// Forgets the replies whose tickets were dropped.
    pub fn tidy(&mut self) {
        self.held.retain(|(_, sender)| !sender.is_closed());
        self.held.shrink_to(2 * self.held.len());
    }
}

/// For tests, which have no task to wait in.
#[cfg(test)]
pub fn is_released(ticket: &mut ReplyPermit) -> bool {
    ticket.try_recv() != Err(oneshot::error::TryRecvError::Empty)
}
