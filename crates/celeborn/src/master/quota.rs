//! Limits on what a user, a tenant and the cluster may store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::settings::{Declaration, Setting};
use tokio::time::Instant;
use tracing::warn;

use super::dynamic::Dynamic;
use super::leader_state::Cluster;
use super::usage::Amount;
use crate::dynamic::{Key, Level, Levels, Reach};
use crate::protocol::pb;

/// A review reads what every application stores.
const REVIEW_INTERVAL: Duration = Duration::from_secs(10);

const ENABLED: Setting<bool> = Setting::flag(
    "celeborn.quota.enabled",
    "true",
    "Whether [quotas](tenants.md#quotas) apply. Over one, Spark starts no new shuffle here.",
);

/// Clients have a setting of the same name, and from 0.7 tell the master its value.
pub(super) const INTERRUPTS: Setting<bool> = Setting::flag(
    "celeborn.quota.interruptShuffle.enabled",
    "false",
    "Over a quota, the largest applications are told to cancel their stages, until the rest fit.",
);

/// One kind of quota.
struct Scope {
    reach: Reach,
    enabled: Setting<bool>,
    bytes: Setting<u64>,
    files: Setting<i64>,
    store_bytes: Setting<u64>,
    /// Celeborn's scripts set it with the others. No file has an object of its own, so it is met.
    store_files: Setting<i64>,
}

macro_rules! scopes {
    ($($reach:ident $name:literal: $whose:literal),*) => {[$(Scope {
        reach: Reach::$reach,
        enabled: Setting::flag(
            concat!("celeborn.quota.", $name, ".enabled"),
            "true",
            concat!("Whether the limits on ", $whose, " apply."),
        ),
        bytes: Setting::size(
            concat!("celeborn.quota.", $name, ".diskBytesWritten"),
            "0",
            concat!("The most bytes that ", $whose, " may store, or 0 for no limit."),
        ),
        files: Setting::integer(
            concat!("celeborn.quota.", $name, ".diskFileCount"),
            "0",
            concat!("The most files that ", $whose, " may store, or 0 for no limit."),
        ),
        store_bytes: Setting::size(
            concat!("celeborn.quota.", $name, ".hdfsBytesWritten"),
            "0",
            concat!("The most bytes that ", $whose, " may have in the remote store, or 0 for no limit."),
        ),
        store_files: Setting::integer(concat!("celeborn.quota.", $name, ".hdfsFileCount"), "0", ""),
    }),*]};
}

static SCOPES: [Scope; 3] = scopes!(
    User "user": "one user", Tenant "tenant": "one tenant", System "cluster": "all users together"
);

pub(super) fn declarations() -> impl Iterator<Item = Declaration> {
    let limits = SCOPES.iter().flat_map(|scope| {
        let (bytes, files) = (scope.bytes.declaration, scope.files.declaration);
        [
            scope.enabled.declaration,
            bytes,
            files,
            scope.store_bytes.declaration,
        ]
    });
    limits.chain([ENABLED.declaration, INTERRUPTS.declaration])
}

pub(super) fn keys() -> impl Iterator<Item = Key> {
    let limits = SCOPES.iter().flat_map(|scope| {
        [
            Key::new(&scope.enabled, Reach::System),
            Key::new(&scope.bytes, scope.reach),
            Key::new(&scope.files, scope.reach),
            Key::new(&scope.store_bytes, scope.reach),
            Key::new(&scope.store_files, scope.reach),
        ]
    });
    limits.chain([&ENABLED, &INTERRUPTS].map(|flag| Key::new(flag, Reach::System)))
}

/// A tenant and a user who share a quota. An empty name stands for all.
type QuotaOwner<'a> = (&'a str, &'a str);

/// What will become of an application's data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Retention {
    /// It has ended, or has been interrupted.
    Leaving,
    Staying,
    Interruptible,
}

impl Scope {
    fn of(holder: QuotaOwner) -> &'static Self {
        &SCOPES[usize::from(holder.0.is_empty()) + usize::from(holder.1.is_empty())]
    }

    /// Those of its limits, in the order of an [`Amount`].
    fn keys(&self) -> [&'static str; 3] {
        [self.bytes.key(), self.files.key(), self.store_bytes.key()]
    }

    /// Whose quota of this kind the user with this key counts towards. What the table of usage
    /// has no room to name counts only for the cluster.
    fn holder<'a>(&self, user_key: &'a str) -> Option<QuotaOwner<'a>> {
        match (self.reach, pb::UserIdentifier::parts_of(user_key)) {
            (Reach::System, _) => Some(("", "")),
            (_, ("", _) | (_, "")) => None,
            (Reach::Tenant, (tenant, _)) => Some((tenant, "")),
            (Reach::User, holder) => Some(holder),
        }
    }
}

struct Quota<'a> {
    holder: QuotaOwner<'a>,
    limits: [Option<u64>; 3],
}

impl<'a> Quota<'a> {
    fn of(holder @ (tenant, user): QuotaOwner<'a>, levels: &Levels) -> Self {
        let scope = Scope::of(holder);
        let applies =
            [&ENABLED, &scope.enabled].map(|flag| levels.system(flag) != Some(false)) == [true; 2];
        let bytes = levels.inherited(&scope.bytes, tenant, user);
        let files = levels.inherited(&scope.files, tenant, user);
        let in_store = levels.inherited(&scope.store_bytes, tenant, user);
        // Celeborn has two ways to say that there is no limit: 0 or less, and the largest number.
        let is_limit = |limit: &u64| applies && (1..i64::MAX as u64).contains(limit);
        let limits = [bytes, files.map(|count| count.max(0) as u64), in_store];
        Self {
            holder,
            limits: limits.map(|limit| limit.filter(is_limit)),
        }
    }

    fn is_reached(&self, used: Amount, which: usize) -> bool {
        self.limits[which].is_some_and(|limit| used[which] >= limit)
    }

    fn describe(&self, used: Amount, which: usize) -> String {
        let (scope, level) = (
            Scope::of(self.holder),
            Level::named(self.holder.0, self.holder.1),
        );
        let (unit, key) = (
            ["bytes", "files", "bytes remotely"][which],
            scope.keys()[which],
        );
        let (used, limit) = (used[which], self.limits[which].unwrap_or_default());
        format!("{level} stores {used} {unit}, and the limit is {limit} by {key}")
    }
}

/// Limits and use at one moment, so that a long list of them is made without the cluster's lock.
pub(super) struct Snapshot {
    levels: Arc<Levels>,
    /// By user key.
    stored: Vec<(String, Amount)>,
}

impl Snapshot {
    /// Those of the cluster, of all who store anything, and of all with a limit of their own.
    pub fn rows(&self) -> Vec<pb::Quota> {
        let levels = &self.levels;
        let mut used = BTreeMap::from([(("", ""), [0; 3])]);
        for (tenant, user, values) in levels.iter() {
            let scope = Scope::of((tenant, user));
            if scope.keys().iter().any(|&key| values.contains_key(key)) {
                used.extend([((tenant, ""), [0; 3]), ((tenant, user), [0; 3])]);
            }
        }
        for (key, stored) in &self.stored {
            for holder in SCOPES.iter().filter_map(|scope| scope.holder(key)) {
                let sum = used.entry(holder).or_default();
                *sum = add(*sum, *stored);
            }
        }
        let rows = used
            .into_iter()
            .map(|(holder, [stored_bytes, files, store_bytes])| {
                let [max_bytes, max_files, max_store_bytes] = Quota::of(holder, levels).limits;
                pb::Quota {
                    tenant: holder.0.to_owned(),
                    user: holder.1.to_owned(),
                    stored_bytes,
                    files,
                    max_bytes,
                    max_files,
                    store_bytes,
                    max_store_bytes,
                }
            });
        rows.collect()
    }
}

impl Cluster {
    /// Why the user may start no shuffle.
    pub fn excess(&self, user: &pb::UserIdentifier) -> Option<String> {
        let key = user.key();
        SCOPES.iter().find_map(|scope| {
            let quota = Quota::of(scope.holder(&key)?, self.dynamic.levels());
            if quota.limits == [None; 3] {
                return None;
            }
            let prefix = match scope.reach {
                Reach::User => &key,
                Reach::Tenant => pb::UserIdentifier::tenant_prefix(&key),
                Reach::System => "",
            };
            let sharers = self.workers.usage.users_with_prefix(prefix);
            let used = sharers.fold([0; 3], |sum, user| add(sum, user.stored()));
            let which = (0..3).find(|&which| quota.is_reached(used, which))?;
            Some(quota.describe(used, which))
        })
    }

    pub fn quotas(&self) -> Snapshot {
        let users = self.workers.usage.users();
        Snapshot {
            levels: self.dynamic.levels().clone(),
            stored: (users.map(|(key, user)| (key.to_owned(), user.stored()))).collect(),
        }
    }

    /// Changes the dynamic settings. Whoever fits a raised quota is no longer interrupted.
    pub fn change_dynamic<T>(&mut self, now: Instant, change: impl FnOnce(&mut Dynamic) -> T) -> T {
        let before = self.dynamic.levels().clone();
        let outcome = change(&mut self.dynamic);
        if !Arc::ptr_eq(&before, self.dynamic.levels()) {
            self.applications.lift_interruptions();
            self.next_quota_review = now;
        }
        outcome
    }

    pub fn review_quotas(&mut self, now: Instant) {
        if now < self.next_quota_review || self.dynamic.levels().system(&INTERRUPTS) != Some(true) {
            return;
        }
        self.next_quota_review = now + REVIEW_INTERVAL;
        for (app_id, reason) in self.pick() {
            warn!("application {app_id} is told to cancel its stages: {reason}");
            self.applications.interrupt(&app_id, reason);
        }
    }

    /// The applications to interrupt, with the reasons: for each user, then each tenant, then the
    /// cluster, the largest until the rest fit.
    fn pick(&self) -> BTreeMap<String, String> {
        let mut picked = BTreeMap::new();
        for scope in &SCOPES {
            let mut groups = BTreeMap::<_, (Amount, BTreeMap<_, Amount>)>::new();
            for (key, user) in self.workers.usage.users() {
                let Some(holder) = scope.holder(key) else {
                    continue;
                };
                let (used, applications) = groups.entry(holder).or_default();
                *used = add(*used, user.stored());
                for (id, stored) in user.applications() {
                    let sum = applications.entry(id).or_default();
                    *sum = add(*sum, stored);
                }
            }
            for (holder, (used, applications)) in groups {
                let quota = Quota::of(holder, self.dynamic.levels());
                let (mut rest, mut candidates) = (used, Vec::new());
                for (id, amount) in applications {
                    match self.applications.retention(id) {
                        _ if picked.contains_key(id) => rest = subtract(rest, amount),
                        Retention::Leaving => rest = subtract(rest, amount),
                        Retention::Interruptible => candidates.push((id, amount)),
                        Retention::Staying => {}
                    }
                }
                for which in 0..3 {
                    candidates.sort_by_key(|(_, amount)| amount[which]);
                    while quota.is_reached(rest, which)
                        && let Some((id, amount)) = candidates.pop()
                    {
                        picked.insert(id.to_owned(), quota.describe(used, which));
                        rest = subtract(rest, amount);
                    }
                }
            }
        }
        picked
    }
}

/// The reply that gives an objection, or the lack of one.
pub(super) fn verdict(objection: Option<String>) -> pb::CheckQuotaResponse {
    pb::CheckQuotaResponse {
        available: objection.is_none(),
        reason: objection.unwrap_or_default(),
    }
}

fn add(sum: Amount, more: Amount) -> Amount {
    [0, 1, 2].map(|which| sum[which].saturating_add(more[which]))
}

fn subtract(sum: Amount, part: Amount) -> Amount {
    [0, 1, 2].map(|which| sum[which].saturating_sub(part[which]))
}
