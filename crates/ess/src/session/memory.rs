//! The memory for a connection's next request, from its application's shares.
//!
//! A stream's memory comes back only after its chunks were asked for, and those requests may lie
//! behind the opening of further streams. Connections that all wait to open one would therefore
//! wait for ever. So they take turns at a spare share, each until it has asked for what it opened.

use std::sync::Arc;
use std::task::{Context, Poll};

use croupier_base::budget::{Account, Lease, Pool, Reserve};
use croupier_net::Link;
use futures_util::FutureExt;

use crate::protocol::Purpose;
use crate::requests::request_bytes;
use crate::shares::Shares;

/// Has room for the registration of an executor with dozens of directories.
const SMALL_CALL_BYTES: usize = 8 << 10;

pub(super) struct RequestMemory {
    shares: Arc<Shares>,
    accounts: Vec<Account>,
    /// For the frame that is arriving.
    granted: Option<Lease>,
    for_input: Option<Lease>,
    wait: Option<Box<Wait>>,
    permit: Option<SparePermit>,
}

struct Wait {
    usual: Reserve,
    permit: Option<Reserve>,
    spare: Option<Reserve>,
}

struct SparePermit {
    _lease: Lease,
    spare: Account,
    /// The latest that was opened under the permit.
    stream_id: Option<i64>,
}

impl RequestMemory {
    pub(super) fn new(shares: Arc<Shares>) -> Self {
        Self {
            shares,
            accounts: Vec::new(),
            granted: None,
            for_input: None,
            wait: None,
            permit: None,
        }
    }

    pub(super) fn is_granted(&self) -> bool {
        self.granted.is_some()
    }

    pub(super) fn take(&mut self) -> Option<Lease> {
        self.granted.take()
    }

    /// Ready when the request of `len` bytes that the input starts with is paid for.
    pub(super) fn poll_grant(
        &mut self,
        cx: &mut Context<'_>,
        link: &mut Link,
        purpose: Purpose,
        len: usize,
    ) -> Poll<()> {
        // So that a peer who sends half of a frame holds no memory of other applications.
        let for_input = match link.input().len() < len {
            true => len + Link::PREPAY_MARGIN,
            false => 0,
        };
        let bytes = request_bytes(len) + for_input;
        let pool = match purpose {
            Purpose::OpensStream => &self.shares.streams,
            Purpose::UsesRegistry if len <= SMALL_CALL_BYTES => &self.shares.small_calls,
            Purpose::UsesRegistry | Purpose::Other => &self.shares.other_calls,
        };
        let account = account_in(&mut self.accounts, link, pool);
        let at_once = self.wait.is_none().then(|| account.try_reserve(bytes));
        let lease = at_once.flatten().or_else(|| {
            self.wait.get_or_insert_with(|| {
                Box::new(Wait {
                    usual: account.reserve(bytes),
                    permit: None,
                    spare: None,
                })
            });
            self.poll_wait(cx, link, purpose == Purpose::OpensStream)
        });
        let Some(mut lease) = lease else {
            return Poll::Pending;
        };
        if for_input > 0 {
            // The link knows the account already.
            link.prepay(for_input, std::iter::empty());
            self.for_input = Some(lease.split(for_input));
        }
        (self.granted, self.wait) = (Some(lease), None);
        Poll::Ready(())
    }

    fn poll_wait(&mut self, cx: &mut Context<'_>, link: &Link, may_spare: bool) -> Option<Lease> {
        let wait = self.wait.as_mut()?;
        let lease = ready_now(wait.usual.poll_unpin(cx));
        if lease.is_some() || !may_spare {
            return lease;
        }
        if self.permit.is_none() {
            let queue = || account_in(&mut self.accounts, link, &self.shares.spare_turn).reserve(1);
            self.permit = Some(SparePermit {
                _lease: ready_now(wait.permit.get_or_insert_with(queue).poll_unpin(cx))?,
                spare: account_in(&mut self.accounts, link, &self.shares.spare_streams),
                stream_id: None,
            });
        }
        let (spare, bytes) = (&self.permit.as_ref()?.spare, wait.usual.bytes());
        let spare = wait.spare.get_or_insert_with(|| spare.reserve(bytes));
        ready_now(spare.poll_unpin(cx))
    }

    /// Gives up its places, which would hold up others while the connection cannot go on.
    pub(super) fn stop_waiting(&mut self) {
        self.wait = None;
    }

    pub(super) fn note_opened(&mut self, stream_id: i64) {
        if let Some(permit) = &mut self.permit {
            permit.stream_id = Some(stream_id);
        }
    }

    /// Gives back what the frame has not used, and a permit that has served its purpose.
    pub(super) fn end_frame(&mut self, has_unasked_chunks: impl Fn(i64) -> bool) {
        (self.granted, self.for_input) = (None, None);
        if self.wait.is_none() {
            // Clients ask for the chunks of their streams in the order in which these were opened.
            (self.permit).take_if(|permit| !permit.stream_id.is_some_and(has_unasked_chunks));
        }
    }

    /// Whether it waits for memory that others have to give back. One that has filled the spare
    /// share by itself waits for nobody.
    pub(super) fn waits_for_others(&self) -> bool {
        let is_alone = |SparePermit { spare, .. }: &SparePermit| {
            (1..=spare.held()).contains(&spare.pool().used())
        };
        self.wait.is_some() && !self.permit.as_ref().is_some_and(is_alone)
    }
}

/// The connection's account in `pool`, which is opened at its first use.
pub(super) fn account_in(accounts: &mut Vec<Account>, link: &Link, pool: &Arc<Pool>) -> Account {
    let known = accounts.iter().find(|one| Arc::ptr_eq(one.pool(), pool));
    known.cloned().unwrap_or_else(|| {
        let account = link.account(pool);
        accounts.push(account.clone());
        account
    })
}

fn ready_now<T>(poll: Poll<T>) -> Option<T> {
    match poll {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}
