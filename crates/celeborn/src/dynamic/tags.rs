//! Named sets of workers, and the expressions that choose among them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{Invalid, MAX_NAME_BYTES, MAX_VALUE_BYTES, excerpt};
use crate::protocol::{WorkerId, is_plain_host};

/// Of one expression. An offer tries each on every worker.
const MAX_TAGS: usize = 16;

/// Tags that a worker must all have, in order of their names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TagExpression(Vec<String>);

impl TagExpression {
    /// The error says what was expected.
    pub fn parse(text: &str) -> Result<Self, String> {
        let expected =
            || format!("up to {MAX_TAGS} tags with commas between, in {MAX_VALUE_BYTES} bytes");
        if text.len() > MAX_VALUE_BYTES {
            return Err(expected());
        }
        let names = (text.split(',').map(str::trim)).filter(|name| !name.is_empty());
        let names = BTreeSet::from_iter(names);
        if names.len() > MAX_TAGS || names.iter().any(|name| Tags::check_name(name).is_err()) {
            return Err(expected());
        }
        Ok(Self(names.into_iter().map(String::from).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for TagExpression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}

/// One worker, or all workers of a host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TagTarget {
    Host(String),
    Worker(WorkerId),
}

impl TagTarget {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        match text.parse() {
            _ if is_plain_host(text) => Ok(Self::Host(text.to_owned())),
            Ok(id) => Ok(Self::Worker(id)),
            Err(_) => Err(Invalid::Member(excerpt(text))),
        }
    }
}

impl fmt::Display for TagTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => f.write_str(host),
            Self::Worker(id) => id.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct TagTargets {
    hosts: BTreeSet<String>,
    workers: BTreeSet<WorkerId>,
}

impl TagTargets {
    fn cover(&self, id: &WorkerId) -> bool {
        self.workers.contains(id) || self.hosts.contains(&id.host)
    }
}

/// The members of each tag. A tag exists while it has any, whether or not they are in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tags(BTreeMap<String, TagTargets>);

impl Tags {
    pub fn check_name(name: &str) -> Result<(), Invalid> {
        let is_good = (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.trim() == name
            && !name.contains(|c: char| c == ',' || c.is_control());
        (is_good.then_some(())).ok_or_else(|| Invalid::Tag(excerpt(name)))
    }

    pub fn add(&mut self, name: &str, member: TagTarget) {
        let members = self.0.entry(name.to_owned()).or_default();
        match member {
            TagTarget::Host(host) => members.hosts.insert(host),
            TagTarget::Worker(id) => members.workers.insert(id),
        };
    }

    pub fn remove(&mut self, name: &str, member: &TagTarget) {
        let Some(members) = self.0.get_mut(name) else {
            return;
        };
        match member {
            TagTarget::Host(host) => members.hosts.remove(host),
            TagTarget::Worker(id) => members.workers.remove(id),
        };
        if *members == TagTargets::default() {
            self.0.remove(name);
        }
    }

    pub fn has(&self, name: &str, member: &TagTarget) -> bool {
        self.0.get(name).is_some_and(|members| match member {
            TagTarget::Host(host) => members.hosts.contains(host),
            TagTarget::Worker(id) => members.workers.contains(id),
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn members(&self, name: &str) -> impl Iterator<Item = TagTarget> + use<'_> {
        self.0.get(name).into_iter().flat_map(|members| {
            let hosts = members.hosts.iter().cloned().map(TagTarget::Host);
            hosts.chain(members.workers.iter().cloned().map(TagTarget::Worker))
        })
    }

    /// Every tag with each of its members.
    pub fn iter(&self) -> impl Iterator<Item = (&str, TagTarget)> {
        (self.names()).flat_map(|name| self.members(name).map(move |member| (name, member)))
    }

    /// Whether the worker has all tags of the expression.
    pub fn matches(&self, expression: &TagExpression, id: &WorkerId) -> bool {
        (expression.0.iter()).all(|name| self.0.get(name).is_some_and(|members| members.cover(id)))
    }

    /// Turns the table around, so that a list of all workers need not try every tag on each.
    pub fn by_worker<'a>(&'a self) -> impl Fn(&WorkerId) -> BTreeSet<&'a str> {
        let mut index = BTreeMap::<_, Vec<_>>::new();
        for (name, member) in self.iter() {
            index.entry(member).or_default().push(name);
        }
        move |id| {
            let members = [
                TagTarget::Host(id.host.clone()),
                TagTarget::Worker(id.clone()),
            ];
            let names = members.iter().filter_map(|member| index.get(member));
            names.flatten().copied().collect()
        }
    }

    pub fn bytes(&self) -> usize {
        (self
            .iter()
            .map(|(name, member)| name.len() + member.to_string().len()))
        .sum()
    }
}
