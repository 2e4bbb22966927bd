//! The usage of this process.

use std::collections::BTreeMap;

use croupier_base::activity::{Figures, Tenant};

use super::{Account, Application, History, Usage, User};
use crate::control_protocol as protocol;
use crate::role::Role;

impl Usage {
    pub fn of_node(role: &dyn Role, history: &History) -> Self {
        let (totals, baseline) = (role.activity().by_tenant(), history.baseline());
        let present = role.applications();
        let ended = history.note_applications(&present, &totals);
        let present = present.into_iter().map(|one| (one, false));

        let mut applications = Vec::new();
        let mut users = BTreeMap::<_, (u32, Option<u64>, Figures)>::new();
        for (one, has_ended) in present.chain(ended.into_iter().map(|one| (one, true))) {
            let tenant = Tenant::named(&one.app_id);
            let total = totals.get(&tenant).copied().unwrap_or_default();
            let recent = baseline.added(tenant, total);
            if has_ended && recent == Figures::default() {
                continue;
            }
            let stored_bytes = (!one.is_unmeasured).then_some(one.bytes);
            if !one.user.is_empty() {
                let name = (one.tenant.clone(), one.user.clone());
                let (count, stored, sum) =
                    (users.entry(name)).or_insert((0, Some(0), Figures::default()));
                *count += u32::from(!has_ended);
                *stored = stored
                    .zip(stored_bytes)
                    .map(|(sum, more)| sum.saturating_add(more));
                *sum = [*sum, recent].into_iter().sum();
            }
            let protocol::Application { tenant, user, .. } = one;
            applications.push(Application {
                id: one.app_id,
                has_ended,
                executors: one.executors,
                shuffles: one.shuffles,
                interruption: String::new(),
                account: account((tenant, user), stored_bytes, recent),
                total,
            });
        }
        let user = |(name, (applications, stored, recent))| User {
            applications,
            account: account(name, stored, recent),
        };
        let users = users.into_iter().map(user).collect();
        Self {
            applications,
            users,
        }
    }
}

fn account(
    (tenant, user): (String, String),
    stored_bytes: Option<u64>,
    recent: Figures,
) -> Account {
    Account {
        tenant,
        user,
        stored_bytes,
        recent: recent.into(),
        quota: None,
    }
}
