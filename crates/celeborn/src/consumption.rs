//! What users and applications store, as series of a worker's or a master's metrics.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use croupier_base::metrics::Metric;

use crate::protocol::pb::UserIdentifier;

/// Clients choose these names, so only the largest get series.
pub(crate) const MOST_SERIES: usize = 100;

/// Bytes and files, by holder.
pub(crate) struct Consumption<K>(BTreeMap<K, [u64; 2]>);

impl<K: Ord> FromIterator<(K, [u64; 2])> for Consumption<K> {
    fn from_iter<I: IntoIterator<Item = (K, [u64; 2])>>(parts: I) -> Self {
        let mut all = BTreeMap::<K, [u64; 2]>::new();
        for (holder, part) in parts {
            let sum = all.entry(holder).or_default();
            *sum = [0, 1].map(|which| sum[which].saturating_add(part[which]));
        }
        Self(all)
    }
}

impl<K> Consumption<K> {
    pub fn total(&self) -> [u64; 2] {
        let sum =
            |which: usize| (self.0.values()).fold(0, |sum, one| one[which].saturating_add(sum));
        [0, 1].map(sum)
    }

    /// Those with the most bytes.
    pub fn largest(self) -> impl Iterator<Item = (K, [u64; 2])> {
        let mut all = Vec::from_iter(self.0);
        all.sort_by_key(|&(_, amount)| Reverse(amount));
        all.into_iter().take(MOST_SERIES)
    }
}

/// A gauge of the bytes and one of the files, with Celeborn's labels for the user of `user_key`.
pub(crate) fn of_user(
    names: [(&str, &'static str); 2],
    user_key: &str,
    amount: [u64; 2],
) -> [Metric; 2] {
    let (tenant, name) = UserIdentifier::parts_of(user_key);
    [0, 1].map(|which| {
        Metric::value(names[which].0, names[which].1, amount[which] as f64)
            .labelled("tenantId", tenant)
            .labelled("name", name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_largest_holders_get_series_and_the_total_has_all() {
        let parts = (1..=1000).chain([1; 2000]);
        let all = Consumption::from_iter(parts.map(|holder| (holder, [holder, 1])));
        assert_eq!(all.total(), [502_500, 3000]);
        let largest = Vec::from_iter(all.largest());
        assert_eq!(largest.len(), MOST_SERIES);
        assert_eq!(largest[..2], [(1, [2001, 2001]), (1000, [1000, 1])]);
    }
}
