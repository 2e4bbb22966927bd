//! How full each quota is.

use std::collections::BTreeMap;

use croupier_celeborn::protocol::pb;
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct Quota {
    /// Empty for the cluster.
    tenant: String,
    /// Empty for the cluster and for a whole tenant.
    user: String,
    stored_bytes: u64,
    files: u64,
    /// The part of `stored_bytes` that is in the remote store.
    store_bytes: u64,
    max_bytes: Option<u64>,
    max_files: Option<u64>,
    max_store_bytes: Option<u64>,
    /// Of the limit that is nearest.
    used_fraction: f64,
}

/// Those that have a limit, by tenant and user.
pub struct Quotas<'a>(BTreeMap<(&'a str, &'a str), Quota>);

impl<'a> Quotas<'a> {
    pub fn of(overview: &'a pb::Overview) -> Self {
        let limited = overview.quotas.iter().filter_map(|one| {
            let fraction = |(used, limit): (u64, Option<u64>)| match limit? {
                0 => Some(1.0),
                limit => Some(used as f64 / limit as f64),
            };
            let limits = [
                (one.stored_bytes, one.max_bytes),
                (one.files, one.max_files),
                (one.store_bytes, one.max_store_bytes),
            ];
            let quota = Quota {
                used_fraction: limits.into_iter().filter_map(fraction).reduce(f64::max)?,
                tenant: one.tenant.clone(),
                user: one.user.clone(),
                stored_bytes: one.stored_bytes,
                files: one.files,
                max_bytes: one.max_bytes,
                max_files: one.max_files,
                store_bytes: one.store_bytes,
                max_store_bytes: one.max_store_bytes,
            };
            Some(((&*one.tenant, &*one.user), quota))
        });
        Self(limited.collect())
    }

    /// The fullest of the cluster's, the tenant's and the user's own.
    pub fn nearest(&self, user: &pb::UserIdentifier) -> Option<Quota> {
        let holders = [
            ("", ""),
            (&*user.tenant_id, ""),
            (&*user.tenant_id, &*user.name),
        ];
        let applying = holders.iter().filter_map(|holder| self.0.get(holder));
        (applying.max_by(|one, other| one.used_fraction.total_cmp(&other.used_fraction))).cloned()
    }

    pub fn fullest_first(self) -> Vec<Quota> {
        let mut all = Vec::from_iter(self.0.into_values());
        all.sort_by(|one, other| other.used_fraction.total_cmp(&one.used_fraction));
        all
    }
}
