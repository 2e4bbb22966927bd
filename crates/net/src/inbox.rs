//! Input that has not been used yet. A quiet connection holds no buffer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use croupier_base::budget::{Account, Lease, Reserve};

use crate::overdraft::{Overdraft, OverdraftPermit, Waiter};

/// While memory is scarce, little is read beyond what the caller wants.
const SMALLEST_READ: usize = 512;
/// The same inside a cipher's record, whose length the caller does not know.
pub(crate) const FRUGAL_READ: usize = 4 << 10;
const USUAL_READ: usize = 16 << 10;
const LARGEST_READ: usize = 256 << 10;
/// From this length on, a read of its own costs a message less than a copy does.
const LEAST_UNCOPIED: usize = 32 << 10;

pub(crate) struct Inbox {
    pub(crate) bytes: Vec<u8>,
    start: usize,
    /// Grows while reads fill it.
    read_size: usize,
    lease: Lease,
    /// What other pools pay of the message at hand.
    pub(crate) prepaid: usize,
    wait: Option<Box<(Reserve, Waiter)>>,
    has_polled_wait: bool,
    overdraft: Overdraft,
    permit: Option<OverdraftPermit>,
}

impl Inbox {
    pub(crate) fn new(account: &Account, overdraft: Overdraft) -> Self {
        Self {
            bytes: Vec::new(),
            start: 0,
            read_size: USUAL_READ,
            lease: account.empty_lease(),
            prepaid: 0,
            wait: None,
            has_polled_wait: false,
            overdraft,
            permit: None,
        }
    }

    pub(crate) fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// `elsewhere`, here and below, is the input that the layers hold.
    pub(crate) fn consume(&mut self, count: usize, elsewhere: usize) {
        self.start += count;
        if self.is_prepaid() || self.permit.is_some() {
            self.prepaid = 0;
            let _until_freed = self.permit.take();
            self.rest(0, elsewhere);
        }
    }

    /// Consumes `count` bytes and returns them, in the buffer itself if that holds little else.
    pub(crate) fn take(&mut self, count: usize, elsewhere: usize) -> Vec<u8> {
        let is_alone = self.start == 0 && self.bytes.len() - count <= count / 8;
        if count < LEAST_UNCOPIED || !is_alone {
            let copy = self.unread()[..count].to_vec();
            self.consume(count, elsewhere);
            return copy;
        }
        let rest = self.bytes.split_off(count);
        let mut taken = std::mem::replace(&mut self.bytes, rest);
        taken.shrink_to(count + SMALLEST_READ);
        self.consume(0, elsewhere);
        taken
    }

    /// Makes room for a long message that is to be [taken](Self::take), and for no more than the
    /// header of the next. Returns the length of both, if memory is spare.
    pub(crate) fn try_room_to_take(&mut self, wanted: usize) -> Option<usize> {
        let most = wanted + SMALLEST_READ;
        if wanted < LEAST_UNCOPIED || !self.try_speculate(most) {
            return None;
        }
        self.compact();
        (self.wait, self.read_size) = (None, USUAL_READ);
        Some(most)
    }

    pub(crate) fn take_unread(&mut self) -> Vec<u8> {
        self.compact();
        std::mem::take(&mut self.bytes)
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub(crate) fn is_prepaid(&self) -> bool {
        self.prepaid > 0
    }

    /// Holds room for `bytes` if the pool can do without them for long: input that was read on
    /// speculation may have to wait for a slow destination.
    pub(crate) fn try_speculate(&mut self, bytes: usize) -> bool {
        let own = bytes.saturating_sub(self.prepaid);
        let (pool, more) = (
            self.lease.account().pool(),
            own.saturating_sub(self.lease.bytes()),
        );
        let is_spare = pool.used() + more <= pool.guaranteed() / 2 && pool.wanted() == 0;
        more == 0 || (is_spare && self.lease.try_grow_to(own))
    }

    /// How much may be read now, on the way to `wanted` unread bytes.
    pub(crate) fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        elsewhere: usize,
    ) -> Poll<usize> {
        self.compact();
        let (held, prepaid) = (self.bytes.len() + elsewhere, self.prepaid);
        // A long message gets all its memory at once, since messages that each hold half could
        // wait for each other for ever. While memory is spare, it first has to begin to arrive.
        let whole = wanted + elsewhere;
        let believed = if self.is_believed() { whole } else { 0 };
        let step = match elsewhere {
            0 => SMALLEST_READ,
            _ => FRUGAL_READ,
        };
        let least = whole.max(held + step);
        loop {
            let reads_ahead = self.try_speculate(believed.max(held + self.read_size));
            if reads_ahead || self.try_pay(least.saturating_sub(prepaid)) {
                self.wait = None;
                self.bytes.reserve_exact(believed.saturating_sub(held));
                return Poll::Ready(self.read_size.min(match reads_ahead {
                    true => usize::MAX,
                    false => least - held,
                }));
            }
            if self.wait.is_none() {
                // What an earlier message left may be just what another waiter lacks.
                self.rest(0, elsewhere);
            }
            ready!(self.poll_wait(cx, least.saturating_sub(prepaid + self.lease.bytes())));
        }
    }

    fn is_believed(&self) -> bool {
        self.bytes.len() >= USUAL_READ || self.is_prepaid()
    }

    fn try_pay(&mut self, bytes: usize) -> bool {
        if self.permit.is_some() {
            self.lease.settle(bytes.max(self.lease.bytes()));
        }
        self.lease.try_grow_to(bytes)
    }

    fn poll_wait(&mut self, cx: &mut Context<'_>, missing: usize) -> Poll<()> {
        self.has_polled_wait = true;
        let (reserve, waiter) = &mut **self.wait.get_or_insert_with(|| {
            let (account, held) = (self.lease.account(), self.lease.bytes());
            let waiter = self.overdraft.waiter(account.pool(), held, missing);
            Box::new((account.reserve(missing), waiter))
        });
        match (Pin::new(reserve).poll(cx), &mut waiter.permit) {
            (Poll::Ready(granted), _) => self.lease.absorb(granted),
            (Poll::Pending, Some(permit)) => self.permit = Some(ready!(permit.as_mut().poll(cx))),
            (Poll::Pending, None) => return Poll::Pending,
        }
        self.wait = None;
        Poll::Ready(())
    }

    /// Gives up a wait that was not polled since the last call, so that it holds up no other.
    pub(crate) fn drop_neglected_wait(&mut self) {
        if !std::mem::take(&mut self.has_polled_wait) {
            self.wait = None;
        }
    }

    pub(crate) fn note_read(&mut self, count: usize) {
        if count >= self.read_size {
            self.read_size = (2 * self.read_size).min(LARGEST_READ);
        } else if count < self.read_size / 8 {
            self.read_size = (self.read_size / 2).max(USUAL_READ);
        }
    }

    /// Gives back what is not needed before more arrives.
    pub(crate) fn rest(&mut self, wanted: usize, elsewhere: usize) {
        self.compact();
        self.bytes
            .shrink_to(if self.is_believed() { wanted } else { 0 });
        let held = self.bytes.capacity() + elsewhere;
        self.lease.settle(held.saturating_sub(self.prepaid));
        if held == 0 {
            self.permit = None;
        }
    }

    fn compact(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.start));
    }
}
