//! Celeborn's older routes, which answer in plain text. Each renders what its JSON route gives.

pub mod master;
pub mod member;
pub mod process;

use std::fmt::Display;

use axum::response::{IntoResponse, Response};

use super::format;
use super::wire::Failure;
use super::worker_data::{NEVER, WorkerData, WorkerResourceConsumption, WorkerTimestampData};
use crate::logging::one_line;

type Reply = Result<Text, Failure>;

/// Lines under a title. A name from a client cannot break one.
struct Text(String);

impl Text {
    /// Celeborn's titles differ in how many signs stand on each side, and scripts may match them.
    fn titled(before: usize, title: &str, after: usize) -> Self {
        Self(String::new()).title(before, title, after)
    }

    fn title(self, before: usize, title: &str, after: usize) -> Self {
        self.line(format!(
            "{} {title} {}",
            "=".repeat(before),
            "=".repeat(after)
        ))
    }

    fn line(mut self, line: impl Display) -> Self {
        self.0 += &one_line(&line.to_string());
        self.0.push('\n');
        self
    }

    fn lines(self, lines: impl IntoIterator<Item = impl Display>) -> Self {
        lines.into_iter().fold(self, Self::line)
    }

    fn dated(self, workers: Vec<WorkerTimestampData>) -> Self {
        let line = |one: WorkerTimestampData| {
            columns(&one.worker.id.name(), 50, format::date(one.timestamp))
        };
        self.lines(workers.into_iter().map(line))
    }

    fn worker(self, worker: WorkerData) -> Self {
        let or_none = |value: Option<i64>| value.map_or("None".to_owned(), |n| n.to_string());
        let or_empty = |count: usize| if count == 0 { "empty" } else { "" };
        let (id, disks, users) = (worker.id, worker.disk_infos, worker.resource_consumptions);
        let notice = Some(worker.next_interruption_notice).filter(|&at| at != NEVER);
        let (state, since) = (worker.worker_state, worker.worker_state_start_time);
        self.lines([
            String::new(),
            format!("Host: {}", id.host),
            format!("RpcPort: {}", id.rpc_port),
            format!("PushPort: {}", id.push_port),
            format!("FetchPort: {}", id.fetch_port),
            format!("ReplicatePort: {}", id.replicate_port),
            format!("InternalPort: {}", worker.internal_port),
            format!("SlotsUsed: {}", worker.slot_used),
            format!(
                "LastHeartbeat: {}",
                or_none(worker.last_heartbeat_timestamp)
            ),
            format!(
                "HeartbeatElapsedSeconds: {}",
                or_none(worker.heartbeat_elapsed_seconds)
            ),
            format!("Disks: {}", or_empty(disks.len())),
        ])
        .lines(
            (0..)
                .zip(disks.values())
                .map(|(n, disk)| format!("  DiskInfo{n}: {disk}")),
        )
        .line(format!(
            "UserResourceConsumption: {}",
            or_empty(users.len())
        ))
        .lines(users.iter().map(|(user, held)| {
            format!(
                "  UserIdentifier: {user}, ResourceConsumption: {}",
                consumption(held)
            )
        }))
        .lines([
            "WorkerRef: null".to_owned(),
            format!("WorkerStatus: WorkerStatus{{state={state}, stateStartTime={since}}}"),
            format!("NetworkLocation: {}", worker.network_location),
            format!("NextInterruptionNotice: {}", or_none(notice)),
        ])
    }
}

impl IntoResponse for Text {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}

/// However long the first is, a blank parts them.
fn columns(first: &str, width: usize, second: impl Display) -> String {
    format!("{first:<0$} {second}", width - 1)
}

fn consumption(held: &WorkerResourceConsumption) -> String {
    let parts = held.sub_resource_consumptions.iter();
    let parts = Vec::from_iter(parts.map(|(id, part)| format!("{id} -> {}", consumption(part))));
    let parts = match parts.is_empty() {
        true => "empty".to_owned(),
        false => format!("({})", parts.join(",")),
    };
    format!(
        "ResourceConsumption(diskBytesWritten: {}, diskFileCount: {}, hdfsBytesWritten: {}, \
         hdfsFileCount: 0, subResourceConsumptions: {parts})",
        format::bytes(held.disk_bytes_written),
        held.disk_file_count,
        format::bytes(held.hdfs_bytes_written),
    )
}

fn shuffle_list(keys: Vec<String>) -> Text {
    Text::titled(23, "Shuffle Key List", 28).lines(keys)
}

fn application_list(lines: impl IntoIterator<Item = String>) -> Text {
    Text::titled(17, "LifecycleManager Application List", 22).lines(lines)
}
