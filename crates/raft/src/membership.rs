//! The leader's decisions on who is a member, and the operator's commands that lead to them.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::errors::RaftError;
use openraft::{ChangeMembers, Instant, ReadPolicy};
use tokio::time::timeout;
use tracing::info;

use crate::error::CallError::{self, Refused};
use crate::group::{Group, Shared};
use crate::pb::{self, Greeting, MemberStatus, Peer, Role, reply::Answer, request::Call};
use crate::types::Metrics;

/// The most masters in a group.
pub const MAX_MEMBERS: usize = 9;
/// Followed by a name: the Raft address at which that master is welcome, or nothing once it has
/// been removed. It overrules the leader's settings.
const ADMISSION: &str = "group/admission/";
const MAX_ADMISSIONS: usize = 1024;
/// A learner gets its vote when it is no more entries behind.
const MAX_LAG: u64 = 100;
/// How long a command waits for there to be a leader.
const COMMAND_PATIENCE: Duration = Duration::from_secs(3);

type Change = ChangeMembers<u64, pb::Node>;

impl Group {
    /// The members by name, as the leader sees them. Without one, as this master does.
    pub async fn members(&self) -> Vec<MemberStatus> {
        let listed = timeout(COMMAND_PATIENCE, self.command(Call::List(pb::Nothing {}))).await;
        if let Ok(Ok(Answer::Roster(roster))) = listed {
            return roster.members;
        }
        let status = async |mut member: MemberStatus| {
            let profile = member.profile.clone().unwrap_or_default();
            let answers = profile.name == self.0.profile.name
                || self.0.greet(&profile.raft_address).await.is_ok();
            member.set_role(if answers {
                Role::Follower
            } else {
                Role::Unreachable
            });
            MemberStatus {
                lag: None,
                ..member
            }
        };
        join_all(self.0.roster(&self.0.metrics()).into_iter().map(status)).await
    }

    /// Lets a master join that the leader's settings do not list, or that was removed.
    pub async fn add(&self, peer: Peer) -> Result<(), CallError> {
        self.command(Call::Add(peer)).await.map(drop)
    }

    /// Takes a master out of the group. If it runs, it stops.
    pub async fn remove(&self, name: &str) -> Result<(), CallError> {
        self.command(Call::Remove(name.to_owned())).await.map(drop)
    }

    /// Has the named master lead, or whichever follower is best placed.
    pub async fn hand_over(&self, name: Option<&str>) -> Result<(), CallError> {
        let name = name.unwrap_or_default().to_owned();
        self.command(Call::HandOver(name)).await.map(drop)
    }

    /// Passes the lead on, if this master has it and another can take it.
    pub async fn resign(&self) {
        if self.0.term().is_some() {
            let _ = timeout(COMMAND_PATIENCE, self.0.hand_over("")).await;
        }
    }

    async fn command(&self, call: Call) -> Result<Answer, CallError> {
        let leader = timeout(COMMAND_PATIENCE, async {
            tokio::select! {
                _ = self.lead() => None,
                leader = self.next_leader() => Some(leader),
            }
        });
        match leader.await {
            Ok(None) => self.0.carry_out(call).await,
            Ok(Some(leader)) => self.0.ask(&leader, call).await,
            Err(_) => Err(CallError::unavailable("no master leads")),
        }
    }
}

impl Shared {
    pub async fn check_lead(&self) -> Result<(), CallError> {
        let confirmed = self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        (confirmed.map(drop)).map_err(|_| CallError::unavailable("that master does not lead"))
    }

    /// What the leader knows of each member, by name.
    pub fn roster(&self, metrics: &Metrics) -> Vec<MemberStatus> {
        let members = metrics.membership_config.nodes();
        let mut roster = Vec::from_iter(members.map(|(&id, node)| MemberStatus {
            profile: node.profile.clone(),
            role: self.role(metrics, id).into(),
            lag: self.lag(metrics, id),
        }));
        roster.sort_by_key(|member| member.profile.clone().map(|profile| profile.name));
        roster
    }

    fn role(&self, metrics: &Metrics, id: u64) -> Role {
        let answered = (metrics.heartbeat.as_ref()).and_then(|all| *all.get(&id)?);
        if id == self.id {
            Role::Leader
        } else if answered.is_none_or(|at| at.elapsed() >= self.longest_silence()) {
            Role::Unreachable
        } else if (metrics.membership_config.voter_ids()).any(|voter| voter == id) {
            Role::Follower
        } else {
            Role::Learner
        }
    }

    fn lag(&self, metrics: &Metrics, id: u64) -> Option<u64> {
        if id == self.id {
            return Some(0);
        }
        let matched = (*metrics.replication.as_ref()?.get(&id)?)?;
        Some(metrics.last_log_index?.saturating_sub(matched.index))
    }

    /// Takes one step for a master that asks again until it is a voter under its present profile.
    pub async fn admit(&self, newcomer: Greeting) -> Result<(), CallError> {
        let _turn = self.changing.lock().await;
        self.check_lead().await?;
        let (id, group, metrics) = (newcomer.id, self.group(), self.metrics());
        if ![0, group].contains(&newcomer.group()) {
            return Err(CallError::unavailable("that leader is of another cluster"));
        }
        let node = newcomer.node.clone().ok_or_else(CallError::malformed)?;
        let (node, members) = (pb::Node { group, ..node }, &metrics.membership_config);
        let is_voter = |id: &u64| members.voter_ids().any(|voter| voter == *id);
        let mut namesakes = named(&metrics, node.name());
        namesakes.remove(&id);
        let (earlier_voters, earlier_learners) = namesakes.into_iter().partition(is_voter);
        let changes = match members.get_node(&id) {
            None => {
                self.check_welcome(&metrics, &node, &newcomer.peers)?;
                self.check_address(id, &node).await?;
                info!("master {} joins", node.name());
                let add = Change::AddNodes([(id, node)].into());
                vec![Change::RemoveNodes(earlier_learners), add]
            }
            Some(known) if *known != node => {
                if known.name() != node.name() && !named(&metrics, node.name()).is_empty() {
                    let (was, is) = (known.name(), node.name());
                    return Err(Refused(format!(
                        "it has the state of master {was} and the id of master {is}, so correct \
                         one of the two"
                    )));
                }
                let before = known.raft_address();
                if self
                    .greet(before)
                    .await
                    .is_ok_and(|other| other.id == id && other.node.as_ref() == Some(known))
                {
                    return Err(Refused(format!(
                        "its state is a copy of that of the master at {before}, which runs. Give \
                         it an empty state directory"
                    )));
                }
                self.check_address(id, &node).await?;
                vec![Change::SetNodes([(id, node)].into())]
            }
            Some(_) if !is_voter(&id) && self.lag(&metrics, id).is_some_and(|n| n <= MAX_LAG) => {
                info!("master {} has caught up, and votes", node.name());
                let add = Change::AddVoterIds([id].into());
                vec![add, Change::RemoveVoters(earlier_voters)]
            }
            Some(_) => return Ok(()),
        };
        self.change(Change::Batch(changes)).await
    }

    /// Where a master of this name may join: `None` if it is unknown, and empty if it was removed.
    fn address_of(&self, metrics: &Metrics, name: &str) -> Option<String> {
        let mut members = metrics.membership_config.nodes();
        let member = members.find(|(_, node)| node.name() == name);
        let listed = self.peers.iter().find(|peer| peer.name == name);
        (member.map(|(_, node)| node.raft_address().to_owned()))
            .or_else(|| String::from_utf8(self.records.get(&format!("{ADMISSION}{name}"))?).ok())
            .or_else(|| Some(listed?.raft_address.clone()))
    }

    fn check_welcome(
        &self,
        metrics: &Metrics,
        node: &pb::Node,
        its_peers: &[Peer],
    ) -> Result<(), CallError> {
        let (name, address) = (node.name(), node.raft_address());
        let add = format!("`croupier masters add {name} {address}`");
        let problem = match self.address_of(metrics, name) {
            None => format!("the group has no master {name}. Correct the peer list, or run {add}"),
            Some(known) if known.is_empty() => {
                format!("it was removed. To take it back, run {add}")
            }
            Some(known) if known != address => format!(
                "the group has master {name} at {known}. Correct the peer list, or run `croupier \
                 masters remove {name}` and {add}"
            ),
            Some(_) if named(metrics, name).is_empty() && is_full(metrics) => {
                format!("the group has its limit of {MAX_MEMBERS} masters, so remove one")
            }
            Some(_) => {
                let is_wrong = |peer: &&Peer| {
                    (self.address_of(metrics, &peer.name))
                        .is_none_or(|known| !known.is_empty() && known != peer.raft_address)
                };
                let Some(Peer { name, raft_address }) = its_peers.iter().find(is_wrong) else {
                    return Ok(());
                };
                format!(
                    "its peer list has master {name} at {raft_address}, and the group does not. \
                     Correct the list, or run `croupier masters add {name} {raft_address}`"
                )
            }
        };
        Err(Refused(problem))
    }

    /// Keeps a master that only claims another's address from displacing it.
    async fn check_address(&self, id: u64, node: &pb::Node) -> Result<(), CallError> {
        let address = node.raft_address();
        match id == self.id || self.greet(address).await?.id == id {
            true => Ok(()),
            false => Err(Refused(format!(
                "another master answers at {address}, so correct this one's id or peer list"
            ))),
        }
    }

    pub async fn invite(&self, Peer { name, raft_address }: Peer) -> Result<(), CallError> {
        let _turn = self.changing.lock().await;
        self.check_lead().await?;
        let metrics = self.metrics();
        if self.peers.is_empty() {
            let problem = "this master has no Raft port: start it with --peers or \
                           celeborn.master.ha.enabled first";
            return Err(Refused(problem.to_owned()));
        } else if !named(&metrics, &name).is_empty() {
            return match self.address_of(&metrics, &name) {
                Some(known) if known != raft_address => Err(Refused(format!(
                    "master {name} is a member at {known}: remove it first"
                ))),
                _ => Ok(()),
            };
        } else if is_full(&metrics) {
            return Err(Refused(format!("a group has up to {MAX_MEMBERS} masters")));
        }
        self.set_admission(&name, raft_address).await
    }

    pub async fn remove(&self, name: &str) -> Result<(), CallError> {
        let _turn = self.changing.lock().await;
        self.check_lead().await?;
        let metrics = self.metrics();
        if self.address_of(&metrics, name).is_none() {
            return Err(Refused(format!("there is no master {name}")));
        }
        let leaving = named(&metrics, name);
        let staying = (metrics.membership_config.voter_ids()).filter(|id| !leaving.contains(id));
        let roles = Vec::from_iter(staying.map(|id| self.role(&metrics, id)));
        if 2 * roles
            .iter()
            .filter(|&&one| one != Role::Unreachable)
            .count()
            <= roles.len()
        {
            let problem = format!("without master {name}, no majority of the others answers");
            return Err(Refused(problem));
        }
        self.set_admission(name, String::new()).await?;
        let is_voter = |id: &u64| metrics.membership_config.voter_ids().any(|one| one == *id);
        let (voters, learners) = leaving.into_iter().partition(is_voter);
        info!("master {name} is removed");
        let changes = vec![Change::RemoveNodes(learners), Change::RemoveVoters(voters)];
        self.change(Change::Batch(changes)).await
    }

    /// An empty name stands for the follower that is least behind.
    pub async fn hand_over(&self, name: &str) -> Result<(), CallError> {
        self.check_lead().await?;
        if name == self.profile.name {
            return Ok(());
        }
        let metrics = self.metrics();
        let able = (metrics.membership_config.nodes()).filter(|&(&id, node)| {
            self.role(&metrics, id) == Role::Follower && ["", node.name()].contains(&name)
        });
        // Of those that are equally far, the one that answered last is the likeliest to be alive.
        let rank = |&(id, _): &(&u64, _)| {
            let answered = (metrics.heartbeat.as_ref()).and_then(|all| *all.get(id)?);
            (
                self.lag(&metrics, *id).unwrap_or(u64::MAX),
                answered.map(|at| at.elapsed()),
            )
        };
        let (&id, node) = able.min_by_key(rank).ok_or_else(|| match name {
            "" => Refused("no follower answers".to_owned()),
            _ => Refused(format!("master {name} is not a follower that answers")),
        })?;
        info!("handing the lead to master {}", node.name());
        let transfer = self.raft.trigger();
        match tokio::join!(biased; self.hear_from(id), transfer.transfer_leader(id)) {
            (true, _) => Ok(()),
            _ => Err(CallError::Unavailable(format!(
                "master {} did not take over",
                node.name()
            ))),
        }
    }

    /// Completes a change of the voters that a leader has left half made.
    pub async fn finish_change(&self) {
        let membership = self.metrics().membership_config;
        if membership.get_joint_config().len() > 1
            && let Ok(_turn) = self.changing.try_lock()
        {
            let _ = self.change(Change::AddVoterIds(BTreeSet::new())).await;
        }
    }

    async fn change(&self, change: Change) -> Result<(), CallError> {
        settled(self.raft.change_membership(change, false)).await
    }

    async fn set_admission(&self, name: &str, address: String) -> Result<(), CallError> {
        let (key, mut count) = (format!("{ADMISSION}{name}"), 0);
        self.records.scan(ADMISSION, |_, _| count += 1);
        if count >= MAX_ADMISSIONS && self.records.get(&key).is_none() {
            return Err(Refused(format!(
                "the group has used {count} ids: use one again"
            )));
        }
        let value = Some(address.into_bytes());
        let changes = vec![pb::Change { key, value }];
        settled(self.raft.client_write(pb::Changes { changes })).await
    }
}

/// A write waits for as long as no majority answers, and must not hold up the next command so long.
async fn settled<T, E: std::error::Error>(
    write: impl Future<Output = Result<T, RaftError<crate::types::Types, E>>>,
) -> Result<(), CallError> {
    match timeout(COMMAND_PATIENCE, write).await {
        Ok(outcome) => outcome.map(drop).map_err(CallError::unavailable),
        Err(_) => Err(CallError::unavailable(
            "no majority has confirmed the change yet",
        )),
    }
}

/// There are two while a master that lost its disk catches up.
fn named(metrics: &Metrics, name: &str) -> BTreeSet<u64> {
    let members = metrics.membership_config.nodes();
    let named = members.filter(|(_, node)| node.name() == name);
    named.map(|(&id, _)| id).collect()
}

fn is_full(metrics: &Metrics) -> bool {
    metrics.membership_config.nodes().count() >= MAX_MEMBERS
}
