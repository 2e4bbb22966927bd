//! The usage of a cluster, as its leader has summed it.

use std::collections::HashMap;

use croupier_base::activity::Figures;
use croupier_celeborn::protocol::pb;

use super::{Account, Application, Quotas, Usage, User};

impl Usage {
    pub fn of_cluster(overview: &pb::Overview) -> Self {
        let quotas = Quotas::of(overview);
        let account = |user: &Option<pb::UserIdentifier>, usage: Option<pb::Usage>| {
            let (mut user, usage) = (user.clone().unwrap_or_default(), usage.unwrap_or_default());
            if !user.name.is_empty() {
                // As the workers spell it, so that an application finds its user.
                user = pb::UserIdentifier::from_key(&user.key());
            }
            Account {
                quota: quotas.nearest(&user),
                tenant: user.tenant_id,
                user: user.name,
                stored_bytes: Some(usage.stored_bytes),
                recent: Figures::from(usage.recent.unwrap_or_default()).into(),
            }
        };
        let live = overview.applications.iter().map(|one| (one, false));
        let ended = overview.ended_applications.iter().map(|one| (one, true));
        let applications = Vec::from_iter(live.chain(ended).map(|(one, has_ended)| Application {
            id: one.id.clone(),
            has_ended,
            shuffles: one.shuffle_ids.len() as u32,
            interruption: one.interruption.clone(),
            account: account(&one.user, one.usage),
            ..Application::default()
        }));

        let mut counts = HashMap::<_, u32>::new();
        for one in applications.iter().filter(|one| !one.has_ended) {
            *counts.entry(one.account.name()).or_default() += 1;
        }
        let users = overview.usage.iter().flat_map(|usage| &usage.users);
        let users = Vec::from_iter(users.map(|one| {
            let account = account(&one.user, one.usage);
            let applications = counts.get(&account.name()).copied().unwrap_or(0);
            User {
                applications,
                account,
            }
        }));
        Self {
            applications,
            users,
        }
    }
}
