//! What masters answer, in the terms of the control protocol.

use croupier_celeborn::protocol::ShuffleKey;
use croupier_celeborn::protocol::pb::{ApplicationOverview, WorkerOverview};
use croupier_celeborn::worker::ShuffleStatus;
use croupier_raft::MemberStatus;

use super::protocol::{Application, Master, Shuffle, Worker};

impl From<ApplicationOverview> for Application {
    fn from(application: ApplicationOverview) -> Self {
        Self {
            app_id: application.id,
            shuffles: application.shuffle_ids.len() as u32,
            ..Self::default()
        }
    }
}

impl From<WorkerOverview> for Worker {
    fn from(worker: WorkerOverview) -> Self {
        Self {
            id: worker.id,
            rack: worker.rack,
            state: worker.standing,
            disks: worker.disks,
            free_bytes: worker.free_bytes,
            stored_bytes: worker.stored_bytes,
            used_slots: worker.used_slots,
            seconds_since_heartbeat: worker.seconds_since_heartbeat,
        }
    }
}

impl From<MemberStatus> for Master {
    fn from(member: MemberStatus) -> Self {
        let role = member.role().name().to_owned();
        let profile = member.profile.unwrap_or_default();
        Self {
            name: profile.name,
            role,
            address: profile.address,
            raft_address: profile.raft_address,
            lag: member.lag,
        }
    }
}

impl From<ShuffleKey> for Shuffle {
    fn from(key: ShuffleKey) -> Self {
        Self {
            app_id: key.app_id,
            shuffle_id: key.shuffle_id,
            ..Self::default()
        }
    }
}

impl From<ShuffleStatus> for Shuffle {
    fn from(status: ShuffleStatus) -> Self {
        Self {
            bytes: Some(status.bytes),
            files: Some(status.files),
            ..status.key.into()
        }
    }
}
