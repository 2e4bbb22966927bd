//! The one place that decides whether a caller may send a message.

use std::borrow::Cow;

use super::{Caller, Unauthorized};
use crate::protocol::{Bare, DecodeError, Sender, Typed};

/// A request and its caller. Ports hand on nothing else, and neither its type nor its content can
/// be read unless the rule for that type allows the caller.
pub struct Received<'a> {
    caller: Cow<'a, Caller>,
    message: Bare<'a>,
}

/// Why a [`Received`] cannot be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Denied {
    #[error(transparent)]
    Unauthorized(#[from] Unauthorized),
    #[error("message type {0} is not served on this port")]
    NotServed(i32),
    #[error(transparent)]
    Malformed(#[from] DecodeError),
}

impl<'a> Received<'a> {
    /// What `caller` has sent.
    pub fn new(caller: &'a Caller, message: Bare<'a>) -> Self {
        let caller = Cow::Borrowed(caller);
        Self { caller, message }
    }

    /// A control request, which gives the address on which its driver listens.
    pub(crate) fn sent_by(caller: &Caller, address: Option<String>, message: Bare<'a>) -> Self {
        let caller = Cow::Owned(caller.sent_by(address));
        Self { caller, message }
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Its [`Typed::TYPE`], if the caller may send messages of that type.
    pub(crate) fn kind(&self) -> Result<i32, Denied> {
        let kind = self.message.kind;
        match Sender::of(kind) {
            Sender::Owner | Sender::OwnerOfData | Sender::AnyApplication => {}
            Sender::Server => self.caller.authorize_server()?,
            Sender::Master => self.caller.authorize_master()?,
            Sender::Nobody => return Err(Denied::NotServed(kind)),
        }
        Ok(kind)
    }

    /// Its content, if the caller may also speak for the application that it names.
    pub(crate) fn parse<M: Typed>(&self) -> Result<M, Denied> {
        self.kind()?;
        let message: M = self.message.parse()?;
        if let Some(app_id) = message.owner() {
            self.caller.authorize(app_id)?;
        }
        Ok(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::pb;

    /// For an application `a`, a worker and a master.
    fn who_may_send<M: Typed>(message: M) -> [bool; 3] {
        let callers = [
            Caller::application("a"),
            Caller::unrestricted(),
            Caller::master(),
        ];
        callers.map(|caller| {
            let received = Received::new(&caller, message.to_bare());
            received.parse::<M>().is_ok()
        })
    }

    #[test]
    fn each_kind_of_rule_admits_only_its_senders() {
        let lost = |app_id: &str| pb::ApplicationLost {
            app_id: app_id.to_owned(),
            ..Default::default()
        };
        assert_eq!(who_may_send(lost("a")), [true, true, true]);
        assert_eq!(who_may_send(lost("b")), [false, true, true]);
        assert_eq!(who_may_send(pb::CheckQuota::default()), [true, true, true]);
        assert_eq!(who_may_send(pb::WorkerLost::default()), [false, true, true]);
        assert_eq!(who_may_send(pb::ChangeTag::default()), [false, false, true]);
        assert_eq!(who_may_send(pb::Census::default()), [false, false, false]);
    }

    #[test]
    fn a_message_without_content_is_checked_when_its_type_is_read() {
        let caller = Caller::application("a");
        let received = Received::new(&caller, pb::OverviewRequest {}.to_bare());
        assert!(matches!(received.kind(), Err(Denied::Unauthorized(_))));
    }
}
