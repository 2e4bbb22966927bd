//! A worker, and the words for its states and orders, in the API's terms.

use std::collections::BTreeMap;

use croupier_base::host::epoch_millis;
use croupier_celeborn::protocol::pb::{self, WorkerEvent, WorkerState};
use croupier_celeborn::protocol::{self, StorageType};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::format;
use super::wire::{Failure, number};

/// As Celeborn lists them. Requests may write them in any case.
pub const EVENTS: [(&str, WorkerEvent); 6] = [
    ("None", WorkerEvent::None),
    ("Immediately", WorkerEvent::Immediately),
    ("Decommission", WorkerEvent::Decommission),
    ("DecommissionThenIdle", WorkerEvent::DecommissionThenIdle),
    ("Graceful", WorkerEvent::Graceful),
    ("Recommission", WorkerEvent::Recommission),
];
/// Stands for no notice of an interruption.
pub const NEVER: i64 = i64::MAX;
const DEFAULT_RACK: &str = "/default-rack";

#[derive(Clone, Default, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerId {
    pub host: String,
    #[serde(deserialize_with = "number")]
    pub rpc_port: i32,
    #[serde(deserialize_with = "number")]
    pub push_port: i32,
    #[serde(deserialize_with = "number")]
    pub fetch_port: i32,
    #[serde(deserialize_with = "number")]
    pub replicate_port: i32,
}

impl WorkerId {
    pub fn checked(&self) -> Result<protocol::WorkerId, Failure> {
        let ports = [
            self.rpc_port,
            self.push_port,
            self.fetch_port,
            self.replicate_port,
        ];
        Ok(protocol::WorkerId::new(&self.host, ports)?)
    }

    /// As `HOST:RPC:PUSH:FETCH:REPLICATE`.
    pub fn name(&self) -> String {
        self.checked().map(|id| id.to_string()).unwrap_or_default()
    }
}

/// Times are milliseconds since 1970.
#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerData {
    #[serde(flatten)]
    pub id: WorkerId,
    pub internal_port: i32,
    pub slot_used: i64,
    /// Null unless the leader has had a heartbeat from it.
    pub last_heartbeat_timestamp: Option<i64>,
    pub heartbeat_elapsed_seconds: Option<i64>,
    /// By directory.
    pub disk_infos: BTreeMap<String, String>,
    /// By user, and within that by application.
    pub resource_consumptions: BTreeMap<String, WorkerResourceConsumption>,
    pub worker_state: &'static str,
    pub worker_state_start_time: i64,
    pub next_interruption_notice: i64,
    pub network_location: String,
}

#[derive(Clone, Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerResourceConsumption {
    pub disk_bytes_written: i64,
    pub disk_file_count: i64,
    /// The part of `diskBytesWritten` that is in the remote store, of whatever kind.
    pub hdfs_bytes_written: i64,
    hdfs_file_count: i64,
    #[schema(no_recursion)]
    pub sub_resource_consumptions: BTreeMap<String, WorkerResourceConsumption>,
}

#[derive(Serialize, ToSchema)]
pub struct WorkerTimestampData {
    pub worker: WorkerData,
    pub timestamp: i64,
}

impl From<pb::WorkerDetails> for WorkerData {
    fn from(worker: pb::WorkerDetails) -> Self {
        let (id, status) = (
            worker.id.unwrap_or_default(),
            worker.status.unwrap_or_default(),
        );
        let slots = worker.disks.iter().map(|disk| disk.used_slots);
        let consumption = worker.consumption.into_iter();
        Self {
            id: WorkerId {
                host: id.host,
                rpc_port: id.rpc_port,
                push_port: id.push_port,
                fetch_port: id.fetch_port,
                replicate_port: id.replicate_port,
            },
            internal_port: worker.internal_port,
            slot_used: slots.fold(0, i64::saturating_add),
            last_heartbeat_timestamp: worker.heard_at,
            heartbeat_elapsed_seconds: worker
                .heard_at
                .map(|at| (epoch_millis() - at).max(0) / 1000),
            disk_infos: (worker.disks.iter())
                .map(|disk| (disk.mount_point.clone(), describe(disk)))
                .collect(),
            resource_consumptions: consumption
                .map(|(user, held)| (user, held.into()))
                .collect(),
            worker_state: state_name(status.state()),
            worker_state_start_time: status.state_start_time,
            next_interruption_notice: worker.interruption_at.unwrap_or(NEVER),
            network_location: match worker.rack.is_empty() {
                true => DEFAULT_RACK.to_owned(),
                false => worker.rack,
            },
        }
    }
}

/// A worker of which only the name is known.
impl From<&protocol::WorkerId> for WorkerData {
    fn from(id: &protocol::WorkerId) -> Self {
        Self::from(pb::WorkerDetails {
            id: Some(id.to_info()),
            internal_port: -1,
            ..Default::default()
        })
    }
}

impl From<pb::ResourceConsumption> for WorkerResourceConsumption {
    fn from(held: pb::ResourceConsumption) -> Self {
        let of = |disk_bytes_written, disk_file_count, hdfs_bytes_written| Self {
            hdfs_bytes_written,
            disk_bytes_written,
            disk_file_count,
            ..Self::default()
        };
        Self {
            sub_resource_consumptions: (held.applications.into_iter())
                .map(|(id, part)| {
                    (
                        id,
                        of(
                            part.disk_bytes_written,
                            part.disk_file_count,
                            part.hdfs_bytes_written,
                        ),
                    )
                })
                .collect(),
            ..of(
                held.disk_bytes_written,
                held.disk_file_count,
                held.hdfs_bytes_written,
            )
        }
    }
}

fn describe(disk: &pb::DiskInfo) -> String {
    let status = disk.status().as_str_name();
    format!(
        "DiskInfo(mountPoint: {}, usableSpace: {}, totalSpace: {}, avgFlushTime: {}, \
         avgFetchTime: {}, activeSlots: {}, storageType: {}) status: {}",
        disk.mount_point,
        format::bytes(disk.usable_space),
        format::bytes(disk.total_space),
        format::nanos(disk.avg_flush_time),
        format::nanos(disk.avg_fetch_time),
        disk.used_slots,
        StorageType::from_wire(disk.storage_type).map_or("UNKNOWN", StorageType::name),
        status.trim_start_matches("DISK_STATUS_"),
    )
}

pub fn event_name(event: WorkerEvent) -> &'static str {
    let found = EVENTS.iter().find(|(_, listed)| *listed == event);
    found.map_or("None", |(name, _)| name)
}

fn state_name(state: WorkerState) -> &'static str {
    match state {
        WorkerState::Normal => "Normal",
        WorkerState::Idle => "Idle",
        WorkerState::Exit => "Exit",
        WorkerState::InDecommissionThenIdle => "InDecommissionThenIdle",
        WorkerState::InDecommission => "InDecommission",
        // Celeborn's spelling.
        WorkerState::InGraceful => "InGraceFul",
        WorkerState::InExit => "InExit",
    }
}
