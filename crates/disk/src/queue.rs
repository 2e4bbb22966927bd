//! A queue that takes its tenants in turn, however much each has waiting.

use std::collections::VecDeque;

use croupier_base::activity::Tenant;
use croupier_base::host::HashMap;

pub(crate) struct FairQueue<T> {
    waiting: HashMap<Tenant, VecDeque<T>>,
    turns: VecDeque<Tenant>,
    len: usize,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            waiting: HashMap::default(),
            turns: VecDeque::new(),
            len: 0,
        }
    }
}

impl<T> FairQueue<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn push(&mut self, tenant: Tenant, item: T) {
        let own = self.waiting.entry(tenant).or_default();
        if own.is_empty() {
            self.turns.push_back(tenant);
        }
        own.push_back(item);
        self.len += 1;
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let tenant = self.turns.pop_front()?;
        let own = self.waiting.get_mut(&tenant)?;
        let item = own.pop_front();
        if own.is_empty() {
            self.waiting.remove(&tenant);
        } else {
            self.turns.push_back(tenant);
        }
        self.len -= 1;
        item
    }

    /// Takes out the items that are not wanted any more.
    pub(crate) fn extract(&mut self, unwanted: impl Fn(&T) -> bool) -> Vec<T> {
        let mut taken = Vec::new();
        self.waiting.retain(|_, own| {
            for item in std::mem::take(own) {
                if unwanted(&item) {
                    taken.push(item)
                } else {
                    own.push_back(item)
                }
            }
            !own.is_empty()
        });
        self.turns
            .retain(|tenant| self.waiting.contains_key(tenant));
        self.len -= taken.len();
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_with_one_item_waits_for_one_of_a_tenant_with_many() {
        let mut queue = FairQueue::default();
        (0..500).for_each(|item| queue.push(Tenant::named("many"), item));
        queue.push(Tenant::named("one"), 1000);
        queue.push(Tenant::named("gone"), 2000);
        assert_eq!(queue.extract(|&item| item == 1 || item == 2000).len(), 2);
        let order: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        assert_eq!((&order[..4], order.len()), (&[0, 1000, 2, 3][..], 500));
        assert_eq!(queue.len(), 0);
    }
}
