//! Limits on what a user, a tenant and the cluster may store.

use std::collections::BTreeMap;

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};

use super::usage::{Amount, UserUsage};
use crate::protocol::pb;

const ENABLED: Setting<bool> = Setting::flag(
    "celeborn.quota.enabled",
    "true",
    "Whether quotas apply. Over one, Spark starts no new shuffle here.",
);

/// Clients have a setting of the same name, and from 0.7 tell the master its value.
pub(super) const INTERRUPTS: Setting<bool> = Setting::flag(
    "celeborn.quota.interruptShuffle.enabled",
    "false",
    "Over a quota, the largest applications are told to cancel their stages, until the rest fit.",
);

macro_rules! limits {
    ($($scope:literal: $whose:literal),*) => {[$((
        $scope,
        Setting::size(
            concat!("celeborn.quota.", $scope, ".diskBytesWritten"),
            "",
            concat!("The most bytes that ", $whose, " may store. By default there is no limit."),
        ),
        Setting::count(
            concat!("celeborn.quota.", $scope, ".diskFileCount"),
            "",
            concat!("The most files that ", $whose, " may store. By default there is no limit."),
        ),
    )),*]};
}

const LIMITS: [(&str, Setting<u64>, Setting<usize>); 3] =
    limits!("user": "one user", "tenant": "one tenant", "cluster": "all users together");

pub(super) fn declarations() -> impl Iterator<Item = Declaration> {
    let limits = LIMITS.map(|(_, bytes, files)| [bytes.declaration, files.declaration]);
    let flags = [ENABLED.declaration, INTERRUPTS.declaration];
    limits.into_iter().flatten().chain(flags)
}

pub(super) struct Quotas {
    /// In the order of [`LIMITS`].
    limits: Option<[Amount; 3]>,
    pub interrupts: bool,
}

/// What will become of an application's data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Prospect {
    /// It has ended, or has been interrupted.
    Leaving,
    Staying,
    Interruptible,
}

/// The applications that share one quota.
#[derive(Default)]
struct Group<'a> {
    used: Amount,
    applications: BTreeMap<&'a str, Amount>,
}

impl Quotas {
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        const NONE: [Amount; 3] = [[u64::MAX; 2]; 3];
        let mut limits = NONE;
        for (limit, (_, bytes, files)) in limits.iter_mut().zip(&LIMITS) {
            let files = settings.given(files)?.map(|count| count as u64);
            *limit = [settings.given(bytes)?, files].map(|given| given.unwrap_or(u64::MAX));
        }
        let applies = settings.get(&ENABLED)? && limits != NONE;
        Ok(Self {
            limits: applies.then_some(limits),
            interrupts: settings.get(&INTERRUPTS)? && applies,
        })
    }

    /// Why the user may start no shuffle.
    pub fn check<'a>(
        &self,
        user: &pb::UserIdentifier,
        usage: impl Iterator<Item = (&'a str, &'a UserUsage)>,
    ) -> Option<String> {
        let (limits, own) = (self.limits?, user.key());
        let mut used = [Amount::default(); 3];
        for (holder, held) in usage {
            for scope in (0..3).filter(|&scope| group_of(holder, scope) == group_of(&own, scope)) {
                add(&mut used[scope], held.stored());
            }
        }
        (0..3).find_map(|scope| {
            let which = reached(used[scope], limits[scope])?;
            Some(describe(scope, which, used[scope]))
        })
    }

    /// The applications to interrupt, with the reasons: for each user, then each tenant, then the
    /// cluster, the largest until the rest fit.
    pub fn pick<'a>(
        &self,
        usage: impl Iterator<Item = (&'a str, &'a UserUsage)> + Clone,
        prospect: impl Fn(&str) -> Prospect,
    ) -> BTreeMap<&'a str, String> {
        let mut picked = BTreeMap::new();
        for (scope, &limit) in self.limits.iter().flatten().enumerate() {
            for Group { used, applications } in groups(usage.clone(), scope).into_values() {
                let (mut rest, mut candidates) = (used, Vec::new());
                for (id, amount) in applications {
                    match prospect(id) {
                        _ if picked.contains_key(id) => subtract(&mut rest, amount),
                        Prospect::Leaving => subtract(&mut rest, amount),
                        Prospect::Interruptible => candidates.push((id, amount)),
                        Prospect::Staying => {}
                    }
                }
                for which in 0..2 {
                    candidates.sort_by_key(|(_, amount)| amount[which]);
                    while rest[which] >= limit[which]
                        && let Some((id, amount)) = candidates.pop()
                    {
                        picked.insert(id, describe(scope, which, used));
                        subtract(&mut rest, amount);
                    }
                }
            }
        }
        picked
    }
}

/// The reply that gives an excess, or the lack of one.
pub(super) fn verdict(excess: Option<String>) -> pb::CheckQuotaResponse {
    pb::CheckQuotaResponse {
        available: excess.is_none(),
        reason: excess.unwrap_or_default(),
    }
}

fn groups<'a>(
    usage: impl Iterator<Item = (&'a str, &'a UserUsage)>,
    scope: usize,
) -> BTreeMap<&'a str, Group<'a>> {
    let mut groups = BTreeMap::<_, Group>::new();
    for (holder, held) in usage {
        let group = groups.entry(group_of(holder, scope)).or_default();
        add(&mut group.used, held.stored());
        for (id, part) in held.applications() {
            let sum = group.applications.entry(id).or_default();
            add(sum, part);
        }
    }
    groups
}

/// What the keys of the users who share a quota have in common.
fn group_of(user_key: &str, scope: usize) -> &str {
    [user_key, pb::UserIdentifier::tenant_of(user_key), ""][scope]
}

fn reached(used: Amount, limit: Amount) -> Option<usize> {
    (0..2).find(|&which| used[which] >= limit[which])
}

fn describe(scope: usize, which: usize, used: Amount) -> String {
    let (name, bytes, files) = &LIMITS[scope];
    let (used, key) = (used[which], [bytes.key(), files.key()][which]);
    format!("the {name} stores {used}, which reaches {key}")
}

fn add(sum: &mut Amount, part: Amount) {
    for (sum, more) in sum.iter_mut().zip(part) {
        *sum = sum.saturating_add(more);
    }
}

fn subtract(sum: &mut Amount, part: Amount) {
    *sum = [0, 1].map(|which| sum[which].saturating_sub(part[which]));
}
