//! The daemon's answers as text for people.

use comfy_table::{Table, presets};

use super::protocol::{
    Application, ApplicationStoppedResponse, DescribeApplicationResponse, DrainResponse,
    ListApplicationsResponse, Master, ReloadResponse, Setting, Shuffle, StatusResponse, Traffic,
    User, Worker,
};
use crate::logging::one_line;

/// The role that counts executors. The others count shuffles.
const NODE_LOCAL: &str = "serve";

pub fn status(status: &StatusResponse) -> String {
    let (minutes, seconds) = (status.uptime_seconds / 60, status.uptime_seconds % 60);
    let (days, hours) = (minutes / (24 * 60), minutes / 60 % 24);
    let mut facts = vec![
        ("Version", status.version.clone()),
        ("Role", status.role.clone()),
        ("Health", status.health.clone()),
    ];
    facts.extend(
        status
            .problems
            .iter()
            .map(|one| ("Problem", one.reason.clone())),
    );
    facts.extend([
        ("Process", status.process_id.to_string()),
        (
            "Uptime",
            format!("{days}d {hours}h {}m {seconds}s", minutes % 60),
        ),
        ("Log level", status.log_level.clone()),
        ("Applications", status.applications.to_string()),
    ]);
    if status.role == NODE_LOCAL {
        facts.push(("Executors", status.executors.to_string()));
    }
    let listeners = (status.listeners.iter()).map(|listener| {
        [
            format!("Address for {}", listener.name),
            listener.address.clone(),
        ]
    });
    table(
        facts
            .into_iter()
            .map(|(name, value)| [name.to_owned(), value])
            .chain(listeners),
    )
}

pub fn readiness(status: &StatusResponse) -> String {
    match status.ready {
        true => "Ready.".to_owned(),
        false => format!("Not ready: {}.", one_line(&status.obstacle)),
    }
}

pub fn usage(role: &str, list: &ListApplicationsResponse) -> String {
    if list.applications.is_empty() {
        return "No applications.".to_owned();
    }
    let stored = |bytes, is_unmeasured| {
        if is_unmeasured {
            "?".to_owned()
        } else {
            size(bytes)
        }
    };
    let name = |tenant: &str, user: &str| match (tenant, user) {
        (_, "") => "-".to_owned(),
        ("", user) => user.to_owned(),
        (tenant, user) => format!("{tenant}/{user}"),
    };
    let application = |app: &Application| {
        let [sent, received, disk, network] = traffic(app.recent);
        let parts = if role == NODE_LOCAL {
            app.executors
        } else {
            app.shuffles
        };
        let (id, user) = (app.app_id.clone(), name(&app.tenant, &app.user));
        let stored = stored(app.bytes, app.is_unmeasured);
        [
            id,
            parts.to_string(),
            stored,
            sent,
            received,
            disk,
            network,
            user,
        ]
    };
    let user = |user: &User| {
        let [sent, received, disk, network] = traffic(user.recent);
        let (name, count) = (
            name(&user.tenant, &user.user),
            user.applications.to_string(),
        );
        let stored = stored(user.bytes, user.is_unmeasured);
        [name, count, stored, sent, received, disk, network]
    };
    let parts = if role == NODE_LOCAL {
        "EXECUTORS"
    } else {
        "SHUFFLES"
    };
    let [sent, received, disk, network] = ["SENT", "RECEIVED", "DISK WAIT", "NETWORK WAIT"];
    let titles = [
        "APPLICATION",
        parts,
        "STORED",
        sent,
        received,
        disk,
        network,
        "USER",
    ];
    let mut text = titled(titles, list.applications.iter().map(application)) + "\n\n";
    if !list.users.is_empty() {
        let titles = [
            "USER",
            "APPLICATIONS",
            "STORED",
            sent,
            received,
            disk,
            network,
        ];
        text += &(titled(titles, list.users.iter().map(user)) + "\n\n");
    }
    text + "Traffic and waits are those of the last 5 minutes."
}

fn traffic(recent: Option<Traffic>) -> [String; 4] {
    let recent = recent.unwrap_or_default();
    [
        size(recent.sent_bytes),
        size(recent.received_bytes),
        format!("{:.1} s", recent.disk_wait_seconds),
        format!("{:.1} s", recent.network_wait_seconds),
    ]
}

fn applications(role: &str, applications: &[Application]) -> String {
    if applications.is_empty() {
        return "No applications.".to_owned();
    }
    if role == NODE_LOCAL {
        let row = |app: &Application| [app.app_id.clone(), app.executors.to_string()];
        return titled(["APPLICATION", "EXECUTORS"], applications.iter().map(row));
    }
    let row = |app: &Application| {
        [
            app.app_id.clone(),
            app.shuffles.to_string(),
            size(app.bytes),
        ]
    };
    titled(
        ["APPLICATION", "SHUFFLES", "STORED"],
        applications.iter().map(row),
    )
}

pub fn workers(workers: &[Worker]) -> String {
    if workers.is_empty() {
        return "No workers.".to_owned();
    }
    let row = |worker: &Worker| {
        [
            worker.id.clone(),
            worker.state.clone(),
            worker.rack.clone(),
            worker.disks.to_string(),
            size(worker.free_bytes),
            worker.used_slots.to_string(),
            (worker.seconds_since_heartbeat)
                .map_or("none yet".to_owned(), |ago| format!("{ago} s ago")),
        ]
    };
    let titles = [
        "WORKER",
        "STATE",
        "RACK",
        "DISKS",
        "FREE",
        "SLOTS",
        "HEARTBEAT",
    ];
    titled(titles, workers.iter().map(row))
}

pub fn removal(role: &str, app_id: &str, answer: &ApplicationStoppedResponse) -> String {
    let app_id = one_line(app_id);
    if role == NODE_LOCAL {
        format!("Removed {app_id}. If it still runs, its next executor here registers it again.")
    } else if answer.may_return {
        format!(
            "The shuffles of {app_id} have expired, but its driver has not exited. If it is alive, \
             it will be listed again and write them anew: stop it in your cluster manager."
        )
    } else {
        format!("Removed {app_id}.")
    }
}

pub fn shuffles(shuffles: &[Shuffle]) -> String {
    let row = |one: &Shuffle| [one.app_id.clone(), one.shuffle_id.to_string()];
    match shuffles.first() {
        None => "No shuffles.".to_owned(),
        Some(Shuffle { bytes: None, .. }) => {
            titled(["APPLICATION", "SHUFFLE"], shuffles.iter().map(row))
        }
        Some(_) => {
            let rows = shuffles.iter().map(|one| {
                let [app_id, shuffle_id] = row(one);
                [
                    app_id,
                    shuffle_id,
                    one.files().to_string(),
                    size(one.bytes()),
                ]
            });
            titled(["APPLICATION", "SHUFFLE", "FILES", "STORED"], rows)
        }
    }
}

pub fn settings(settings: &[Setting]) -> String {
    if settings.is_empty() {
        return "All settings have their defaults.".to_owned();
    }
    table(
        settings
            .iter()
            .map(|one| [one.key.clone(), one.value.clone()]),
    )
}

pub fn masters(masters: &[Master]) -> String {
    if masters.is_empty() {
        return "No masters: the group has not formed yet.".to_owned();
    }
    let row = |master: &Master| {
        [
            master.name.clone(),
            master.role.clone(),
            master.lag.map_or("?".to_owned(), |lag| lag.to_string()),
            master.address.clone(),
            master.raft_address.clone(),
        ]
    };
    titled(
        ["MASTER", "ROLE", "LAG", "ADDRESS", "RAFT"],
        masters.iter().map(row),
    )
}

pub fn executors(application: &DescribeApplicationResponse) -> String {
    if application.executors.is_empty() {
        return "No executors.".to_owned();
    }
    let rows = (application.executors.iter())
        .map(|executor| [executor.executor_id.clone(), executor.local_dirs.join(", ")]);
    titled(["EXECUTOR", "DIRECTORIES"], rows)
}

pub fn drain(role: &str, drain: &DrainResponse) -> String {
    let mut text = String::new();
    if drain.decommissioning {
        text += "The worker takes no new data, until `croupier drain --cancel`.\n";
    }
    if drain.safe_to_remove {
        return text + "Safe to remove: no application holds this node.";
    }
    text += "Not safe to remove: these applications may still read from this node.\n";
    text + &applications(role, &drain.holders)
}

pub fn reload(reloaded: &ReloadResponse) -> String {
    let list = |keys: &[String]| match keys {
        [] => "nothing".to_owned(),
        keys => one_line(&keys.join(", ")),
    };
    let (applied, waiting) = (list(&reloaded.applied), list(&reloaded.need_restart));
    format!("Applied: {applied}. Waiting for a restart: {waiting}.")
}

pub fn size(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0) as usize {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power - 1];
            format!(
                "{:.1} {unit}",
                bytes as f64 / (1_u64 << (10 * power)) as f64
            )
        }
    }
}

pub fn titled<const N: usize>(
    titles: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    table([titles.map(str::to_owned)].into_iter().chain(rows))
}

/// Ids and paths come from Spark's clients, and must not drive the terminal.
fn table<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.map(|row| row.map(|cell| one_line(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
