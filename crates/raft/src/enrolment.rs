//! How a master comes to be a member: by founding a group with its peers, or by joining theirs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::error::{CallError, Error};
use crate::group::Shared;
use crate::membership::MAX_MEMBERS;
use crate::network::{LONG_PATIENCE, PATIENCE};
use crate::pb::{self, Greeting, Peer, reply::Answer, request::Call};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A wait is logged once it has lasted this long, and then at this interval.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// What the masters at some Raft addresses said, or why they did not.
type Greetings = BTreeMap<String, Result<Greeting, CallError>>;

impl Greeting {
    pub fn group(&self) -> u64 {
        self.node.as_ref().map_or(0, |node| node.group)
    }
}

impl Shared {
    pub fn greeting(&self) -> Greeting {
        let leader = self.leader(&self.metrics()).and_then(|id| self.member(id));
        Greeting {
            id: self.id,
            node: Some(pb::Node::new(self.group(), self.profile.clone())),
            peers: self.peers.clone(),
            leader: match self.term() {
                Some(_) if !*self.has_looked.borrow() => String::new(),
                Some(_) => self.profile.raft_address.clone(),
                None => leader.map_or_else(String::new, |node| node.raft_address().to_owned()),
            },
        }
    }

    pub async fn greet(&self, address: &str) -> Result<Greeting, CallError> {
        let hello = unaddressed(Call::Hello(pb::Nothing {}));
        match self.network.call(address, hello, PATIENCE).await? {
            Answer::Greeting(greeting) => Ok(greeting),
            _ => Err(CallError::malformed()),
        }
    }

    /// Resolves when this master turns out not to belong where its settings put it.
    pub async fn stay_enrolled(&self) -> Error {
        let (mut pause, mut reported) = (SHORTEST_PAUSE, Instant::now());
        loop {
            match self.enrol().await {
                Err(error) => return error,
                Ok(None) => reported = Instant::now(),
                Ok(Some(wait)) if reported.elapsed() >= REPORT_INTERVAL => {
                    warn!("{wait}");
                    reported = Instant::now();
                }
                Ok(Some(_)) => {}
            }
            self.has_looked.send_replace(true);
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause + SHORTEST_PAUSE);
        }
    }

    /// Takes the next step, and says what it waits for, if anything.
    async fn enrol(&self) -> Result<Option<String>, Error> {
        let metrics = self.metrics();
        let members = &metrics.membership_config;
        let is_settled = self.leader(&metrics).is_some()
            && members.voter_ids().any(|id| id == self.id)
            && (members.get_node(&self.id))
                .is_some_and(|node| node.profile.as_ref() == Some(&self.profile));
        // A few that lead themselves may be strays, beside the group that most peers are in.
        let is_few = 2 * members.voter_ids().count() <= self.peers.len();
        if is_settled && !is_few {
            return Ok(None);
        }
        let listed = self.peers.iter().map(|peer| peer.raft_address.as_str());
        let known = members.nodes().filter(|(id, _)| **id != self.id);
        let known = known.map(|(_, node)| node.raft_address());
        let replies = self.greet_all(listed.chain(known).collect()).await;
        self.check_cluster(&replies, is_few)?;
        if is_settled || self.term().is_some() && self.admit(self.greeting()).await.is_ok() {
            return Ok(None);
        }
        let greetings = || replies.values().flatten();
        if self.group() == 0 && greetings().all(|greeting| greeting.group() == 0) {
            return self.found(replies).await;
        }
        let is_ours = |greeting: &&Greeting| [0, greeting.group()].contains(&self.group());
        let leaders = greetings().filter(is_ours).map(|one| one.leader.as_str());
        let leaders = BTreeSet::from_iter(leaders.filter(|leader| !leader.is_empty()));
        match leaders.is_empty() {
            true => Ok(Some(format!("waiting for a leader{}", silent(&replies)))),
            false => self.join(leaders).await,
        }
    }

    async fn greet_all(&self, mut addresses: BTreeSet<&str>) -> Greetings {
        addresses.remove(self.profile.raft_address.as_str());
        let ask = async |address: String| {
            let greeting = self.greet(&address).await;
            (address, greeting)
        };
        let addresses = Vec::from_iter(addresses.into_iter().map(str::to_owned));
        Greetings::from_iter(join_all(addresses.into_iter().map(ask)).await)
    }

    /// This master is the stray if most listed masters are in one other group. Of two small groups
    /// that list each other, the one that does not serve yet gives way, or else either one.
    fn check_cluster(&self, replies: &Greetings, is_few: bool) -> Result<(), Error> {
        let (own, mut others) = (self.group(), BTreeMap::<_, Vec<_>>::new());
        for Peer { raft_address, .. } in &self.peers {
            if let Some(Ok(greeting)) = replies.get(raft_address)
                && own != 0
                && ![0, own].contains(&greeting.group())
            {
                let lists_us = (greeting.peers.iter())
                    .any(|peer| peer.raft_address == self.profile.raft_address);
                let gives_way = !*self.has_looked.borrow() || lists_us && own < greeting.group();
                if is_few && gives_way && !greeting.leader.is_empty() {
                    return Err(Error::OtherCluster(raft_address.clone()));
                }
                (others.entry(greeting.group()).or_default()).push(raft_address.as_str());
            }
        }
        match others.values().find(|all| 2 * all.len() > self.peers.len()) {
            Some(addresses) => Err(Error::OtherCluster(addresses.join(" and "))),
            None => Ok(()),
        }
    }

    /// A group is founded only by all listed masters together, since one that is down may hold
    /// the state of a group that exists.
    async fn found(&self, mut replies: Greetings) -> Result<Option<String>, Error> {
        let lists = replies.values().flatten().map(|greeting| &greeting.peers);
        if let Some(other) = lists.into_iter().find(|list| **list != self.peers).cloned() {
            let theirs = other.iter().take(MAX_MEMBERS);
            replies = (self.greet_all(theirs.map(|peer| &*peer.raft_address).collect())).await;
            let holders = replies.values().flatten().filter(|one| one.peers == other);
            let (own, others) = (describe(&self.peers), describe(&other));
            return match 2 * holders.count() > other.len() {
                true => Err(Error::WrongPeers { own, others }),
                false => Ok(Some(format!(
                    "the peer lists differ: {own} here, {others} there"
                ))),
            };
        }
        let all = replies.values().flatten().cloned().chain([self.greeting()]);
        let (group, mut members) = (fastrand::u64(1..), BTreeMap::new());
        for Greeting { id, node, .. } in all {
            members.extend(node.map(|node| (id, pb::Node { group, ..node })));
        }
        let is_there = |peer: &Peer| members.values().any(|node| node.name() == peer.name);
        if !self.peers.iter().all(is_there) {
            let wait = "a new group waits until all its masters run, each under its own id";
            return Ok(Some(format!("{wait}{}", silent(&replies))));
        }
        let is_first = (self.peers.first()).is_some_and(|first| first.name == self.profile.name);
        if is_first && self.raft.initialize(members).await.is_ok() {
            info!("founded a group of {}", describe(&self.peers));
        }
        Ok(None)
    }

    async fn join(&self, leaders: BTreeSet<&str>) -> Result<Option<String>, Error> {
        let mut refusal = None;
        for leader in leaders {
            let request = unaddressed(Call::Join(self.greeting()));
            match self.network.call(leader, request, LONG_PATIENCE).await {
                Ok(_) => return Ok(Some(format!("catching up with the leader at {leader}"))),
                Err(CallError::Unavailable(cause)) => {
                    return Ok(Some(format!("cannot join the leader at {leader}: {cause}")));
                }
                Err(CallError::Refused(reason)) => {
                    let leader = leader.to_owned();
                    refusal = Some(Error::NotAdmitted { leader, reason });
                }
            }
        }
        refusal.map_or(Ok(None), Err)
    }
}

fn unaddressed(call: Call) -> pb::Request {
    pb::Request {
        call: Some(call),
        ..pb::Request::default()
    }
}

fn describe(peers: &[Peer]) -> String {
    let describe = |Peer { name, raft_address }: &Peer| match name == raft_address {
        true => name.clone(),
        false => format!("{name} at {raft_address}"),
    };
    format!(
        "[{}]",
        Vec::from_iter(peers.iter().map(describe)).join(", ")
    )
}

fn silent(replies: &Greetings) -> String {
    let errors = replies.values().filter_map(|one| one.as_ref().err());
    errors.map(|error| format!("; {error}")).collect()
}
