//! openraft's types, and their form in files and messages.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use openraft::EntryPayload;
use openraft::type_config::alias::StoredMembershipOf;

use crate::pb::{self, entry::Payload};
use crate::system::Runtime;

openraft::declare_raft_types!(pub Types: D = pb::Changes, R = (), Node = pb::Node, AsyncRuntime = Runtime);

pub type LeaderId = openraft::impls::leader_id_adv::LeaderId<u64, u64>;
pub type Entry = openraft::Entry<LeaderId, EntryPayload<pb::Changes, Membership>>;
pub type LogId = openraft::LogId<LeaderId>;
pub type Vote = openraft::Vote<LeaderId>;
pub type Membership = openraft::Membership<u64, pb::Node>;
pub type Applied = openraft::SnapshotMeta<LeaderId, Membership>;
pub type Metrics = openraft::RaftMetrics<Types>;

/// A value that has a protobuf form.
pub trait Encoded: Sized {
    type Message: prost::Message + Default;

    fn to_message(&self) -> Self::Message;

    /// `None` if the message makes no sense.
    fn from_message(message: Self::Message) -> Option<Self>;

    fn to_bytes(&self) -> Vec<u8> {
        prost::Message::encode_to_vec(&self.to_message())
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Self::from_message(prost::Message::decode(bytes).ok()?)
    }
}

/// openraft adds to terms and indexes without checking.
const LARGEST_COUNT: u64 = u64::MAX / 2;

impl Encoded for LogId {
    type Message = pb::LogId;

    fn to_message(&self) -> pb::LogId {
        pb::LogId {
            term: self.leader_id.term,
            leader: self.leader_id.node_id,
            index: self.index,
        }
    }

    fn from_message(id: pb::LogId) -> Option<Self> {
        let leader = LeaderId {
            term: id.term,
            node_id: id.leader,
        };
        (id.term.max(id.index) < LARGEST_COUNT).then(|| Self::new(leader, id.index))
    }
}

impl Encoded for Vote {
    type Message = pb::Vote;

    fn to_message(&self) -> pb::Vote {
        pb::Vote {
            term: self.leader_id.term,
            candidate: self.leader_id.node_id,
            is_committed: self.committed,
        }
    }

    fn from_message(vote: pb::Vote) -> Option<Self> {
        (vote.term < LARGEST_COUNT).then(|| match vote.is_committed {
            true => Self::new_committed(vote.term, vote.candidate),
            false => Self::new(vote.term, vote.candidate),
        })
    }
}

impl Encoded for Membership {
    type Message = pb::Membership;

    fn to_message(&self) -> pb::Membership {
        let voters = |ids: &BTreeSet<u64>| pb::Voters {
            ids: ids.iter().copied().collect(),
        };
        let member = |(&id, node): (_, &pb::Node)| pb::Member {
            id,
            node: Some(node.clone()),
        };
        pb::Membership {
            voters: self.get_joint_config().iter().map(voters).collect(),
            members: self.nodes().map(member).collect(),
        }
    }

    fn from_message(message: pb::Membership) -> Option<Self> {
        let voters = (message.voters.into_iter()).map(|voters| BTreeSet::from_iter(voters.ids));
        let members = (message.members.into_iter()).map(|member| Some((member.id, member.node?)));
        let members: BTreeMap<_, _> = members.collect::<Option<_>>()?;
        Self::new(voters.collect(), members).ok()
    }
}

impl Encoded for Entry {
    type Message = pb::Entry;

    fn to_message(&self) -> pb::Entry {
        pb::Entry {
            id: Some(self.log_id.to_message()),
            payload: match &self.payload {
                EntryPayload::Blank => None,
                EntryPayload::Normal(changes) => Some(Payload::Changes(changes.clone())),
                EntryPayload::Membership(all) => Some(Payload::Membership(all.to_message())),
            },
        }
    }

    fn from_message(entry: pb::Entry) -> Option<Self> {
        Some(Self {
            log_id: read(entry.id)?,
            payload: match entry.payload {
                None => EntryPayload::Blank,
                Some(Payload::Changes(changes)) => EntryPayload::Normal(changes),
                Some(Payload::Membership(all)) => EntryPayload::Membership(read(Some(all))?),
            },
        })
    }
}

impl Encoded for Applied {
    type Message = pb::Applied;

    fn to_message(&self) -> pb::Applied {
        pb::Applied {
            last: write(&self.last_log_id),
            membership_id: write(self.last_membership.log_id()),
            membership: Some(self.last_membership.membership().to_message()),
        }
    }

    fn from_message(applied: pb::Applied) -> Option<Self> {
        let (id, membership) = (read(applied.membership_id), read(applied.membership)?);
        Some(Self {
            last_log_id: read(applied.last),
            last_membership: StoredMembershipOf::<Types>::new(id, membership),
        })
    }
}

/// Reads a field of a message.
pub fn read<T: Encoded>(field: Option<T::Message>) -> Option<T> {
    T::from_message(field?)
}

/// Makes an optional field of a message.
pub fn write<T: Encoded>(value: &Option<T>) -> Option<T::Message> {
    value.as_ref().map(T::to_message)
}

impl pb::Node {
    pub fn new(group: u64, profile: pb::Profile) -> Self {
        let profile = Some(profile);
        Self { group, profile }
    }

    pub fn name(&self) -> &str {
        self.profile.as_ref().map_or("", |profile| &profile.name)
    }

    pub fn raft_address(&self) -> &str {
        (self.profile.as_ref()).map_or("", |profile| &profile.raft_address)
    }
}

impl pb::Change {
    /// About what it takes in a message.
    pub(crate) fn bytes(&self) -> usize {
        prost::Message::encoded_len(self)
    }
}

impl pb::Role {
    /// As `croupier masters` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Learner => "learner",
            Self::Follower => "follower",
            Self::Leader => "leader",
        }
    }
}

impl fmt::Display for pb::Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} changes", self.changes.len())
    }
}

/// The most of changes that one entry, or one part of a snapshot, holds beside its first.
pub const PART_BYTES: usize = 256 << 10;

/// Splits changes into parts that each fit a message. There is at least one.
pub fn in_parts(
    changes: impl IntoIterator<Item = pb::Change>,
) -> impl Iterator<Item = Vec<pb::Change>> {
    let (mut changes, mut is_first) = (changes.into_iter(), true);
    std::iter::from_fn(move || {
        let (mut part, mut bytes) = (Vec::new(), 0);
        while bytes < PART_BYTES
            && let Some(change) = changes.next()
        {
            bytes += change.bytes();
            part.push(change);
        }
        (std::mem::take(&mut is_first) || !part.is_empty()).then_some(part)
    })
}
