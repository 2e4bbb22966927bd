//! How the daemon, or a master's cluster, was used in the last minutes, and by whom.

mod cluster;
mod history;
mod metrics;
mod node;
mod quota;
mod ranking;

use croupier_base::activity::Figures;
use croupier_celeborn::master::Master;
use serde::Serialize;

pub use self::history::{History, Sample};
pub use self::metrics::metrics;
pub use self::quota::{Quota, Quotas};
pub use self::ranking::{Ranking, UserRanking};
use crate::control_protocol::{self as protocol, ListApplicationsResponse, Traffic};
use crate::role::Role;

/// Every application and user, in any order.
#[derive(Default)]
pub struct Usage {
    applications: Vec<Application>,
    users: Vec<User>,
}

#[derive(Clone, Default, Serialize)]
struct Application {
    id: String,
    /// It is listed for its recent traffic, or for files that are yet to be deleted.
    has_ended: bool,
    executors: u32,
    shuffles: u32,
    /// Why a quota has it cancel its stages.
    interruption: String,
    #[serde(flatten)]
    account: Account,
    /// Since this process first saw it.
    #[serde(skip)]
    total: Figures,
}

#[derive(Clone, Default, Serialize)]
struct User {
    /// Those that have not ended.
    applications: u32,
    #[serde(flatten)]
    account: Account,
}

/// What applications and users have in common.
#[derive(Clone, Default, Serialize)]
struct Account {
    tenant: String,
    user: String,
    /// `None` while it is not known.
    stored_bytes: Option<u64>,
    #[serde(flatten)]
    recent: Traffic,
    /// Of those that apply, the one that is nearest to its limit.
    quota: Option<Quota>,
}

/// The master whose cluster's usage stands for this role's, since no data passes through it.
pub fn source(role: &dyn Role) -> Option<&Master> {
    role.master().filter(|_| role.name() == "master")
}

impl From<Figures> for Traffic {
    fn from(figures: Figures) -> Self {
        Self {
            sent_bytes: figures.sent,
            received_bytes: figures.received,
            disk_wait_seconds: figures.disk_wait.as_secs_f64(),
            network_wait_seconds: figures.network_wait.as_secs_f64(),
        }
    }
}

impl From<Usage> for ListApplicationsResponse {
    fn from(
        Usage {
            mut applications,
            mut users,
        }: Usage,
    ) -> Self {
        applications.retain(|one| !one.has_ended);
        applications.sort_unstable_by(|left, right| left.id.cmp(&right.id));
        users.sort_unstable_by(|left, right| left.account.name().cmp(&right.account.name()));
        let application = |one: Application| protocol::Application {
            app_id: one.id,
            executors: one.executors,
            shuffles: one.shuffles,
            bytes: one.account.stored_bytes.unwrap_or(0),
            is_unmeasured: one.account.stored_bytes.is_none(),
            tenant: one.account.tenant,
            user: one.account.user,
            recent: Some(one.account.recent),
        };
        let user = |one: User| protocol::User {
            applications: one.applications,
            bytes: one.account.stored_bytes.unwrap_or(0),
            is_unmeasured: one.account.stored_bytes.is_none(),
            tenant: one.account.tenant,
            user: one.account.user,
            recent: Some(one.account.recent),
        };
        Self {
            applications: applications.into_iter().map(application).collect(),
            users: users.into_iter().map(user).collect(),
        }
    }
}

impl Account {
    fn name(&self) -> (&str, &str) {
        (&self.tenant, &self.user)
    }
}
