//! Counts a connection's bytes and waits for the application that it serves.

use croupier_base::activity::{Activity, Resource, Tenant, Usage, Waiting};

pub(crate) struct Traffic {
    activity: Activity,
    tenant: Option<Tenant>,
    usage: Usage,
    /// The bytes that came before any application was named, which can be a whole large push.
    unclaimed: u64,
    blocked: Option<Waiting>,
}

impl Traffic {
    pub(crate) fn new(activity: &Activity) -> Self {
        Self {
            activity: activity.clone(),
            tenant: None,
            usage: activity.unattributed(),
            unclaimed: 0,
            blocked: None,
        }
    }

    pub(crate) fn attribute_to(&mut self, tenant: Tenant) {
        if self.tenant.replace(tenant) != Some(tenant) {
            self.usage = self.activity.usage(tenant);
        }
        if self.unclaimed > 0 {
            (self.activity).claim_received(&self.usage, std::mem::take(&mut self.unclaimed));
        }
    }

    pub(crate) fn note_read(&mut self, bytes: usize) {
        if self.tenant.is_none() {
            self.unclaimed += bytes as u64;
        }
        self.usage.add_received(bytes as u64);
    }

    /// `is_blocked` says that the flush ended on a full socket.
    pub(crate) fn note_flush(&mut self, sent: u64, is_blocked: bool) {
        if sent > 0 {
            self.usage.add_sent(sent);
        }
        if is_blocked != self.blocked.is_some() {
            self.blocked = is_blocked.then(|| self.usage.wait_for(Resource::Network));
        }
    }
}
