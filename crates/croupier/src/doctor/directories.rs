//! Whether this user can do in each directory what the daemon has to.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use croupier_state::Inspection;
use rustix::fs::{Access, access, statvfs};

use super::finding::Finding;
use super::plan::Plan;

const STATE: &str = "state directory";
const LOCAL: &str = "local directory";
const STORAGE: &str = "storage directory";
const PATIENCE: Duration = Duration::from_secs(10);
/// A shared temporary directory can hold millions.
const MOST_ENTRIES: usize = 10_000;
const LEAST_FREE_PERCENT: u64 = 5;

type Check = fn(&Path) -> Finding;

/// Each on a thread of its own, so that a hung disk is a finding too.
pub fn check(plan: &Plan) -> Vec<Finding> {
    let kinds: [(_, _, Check); 3] = [
        (STATE, &plan.state_dirs, state),
        (LOCAL, &plan.local_dirs, local),
        (STORAGE, &plan.storage_dirs, storage),
    ];
    let mut started = Vec::new();
    for (subject, paths, check) in kinds {
        for path in paths {
            let ((sender, finding), own) = (mpsc::channel(), path.clone());
            thread::spawn(move || drop(sender.send(check(&own))));
            started.push((subject, path, finding));
        }
    }
    let deadline = Instant::now() + PATIENCE;
    let waited = started.into_iter().map(|(subject, path, finding)| {
        let time_left = deadline.saturating_duration_since(Instant::now());
        finding.recv_timeout(time_left).unwrap_or_else(|_| {
            let detail = about(path, format!("has not answered in {PATIENCE:?}"));
            Finding::problem(
                subject,
                detail,
                "see `dmesg`, and replace or leave out that disk",
            )
        })
    });
    waited.collect()
}

fn state(path: &Path) -> Finding {
    if let Some(point) = croupier_state::unmounted_disk(path) {
        let detail = format!("is on {}, which is not mounted", point.display());
        return Finding::problem(
            STATE,
            about(path, detail),
            "mount it, or correct /etc/fstab",
        );
    }
    let nearest = match writable(STATE, path) {
        Ok(nearest) => nearest,
        Err(finding) => return finding,
    };
    match Inspection::of(path).map(|found| found.damage) {
        Err(error) => {
            let fix = match error.kind() {
                ErrorKind::Unsupported => "run the release that wrote it",
                _ => "check as the daemon's user, and give that user the directory's files",
            };
            Finding::problem(STATE, about(path, format!("cannot be read: {error}")), fix)
        }
        Ok(Some(damage)) => Finding::problem(
            STATE,
            about(path, format!("is damaged: {damage}")),
            "a start rebuilds it from a good --state-dir; without one, pass --start-empty",
        ),
        Ok(None) if File::open(nearest).is_ok_and(|dir| croupier_sys::is_in_memory(&dir)) => {
            Finding::warning(
                STATE,
                about(path, "is in memory, so a reboot empties it"),
                "put --state-dir on a disk",
            )
        }
        Ok(None) => with_room(STATE, path, nearest),
    }
}

fn storage(path: &Path) -> Finding {
    writable(STORAGE, path).map_or_else(
        |finding| finding,
        |nearest| with_room(STORAGE, path, nearest),
    )
}

fn local(path: &Path) -> Finding {
    // With the dot, it has to be a directory.
    if let Err(error) = access(path.join("."), Access::EXEC_OK) {
        let detail = about(
            path,
            format!("cannot be entered: {}", io::Error::from(error)),
        );
        return Finding::problem(
            LOCAL,
            detail,
            "mount or create it, and let this user pass through it",
        );
    }
    let entries = fs::read_dir(path)
        .into_iter()
        .flatten()
        .flatten()
        .take(MOST_ENTRIES);
    let is_sparks = |name: &str| {
        ["spark-", "blockmgr-", "usercache"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    let mut sparks = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_sparks));
    let is_closed = |entry: &fs::DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && access(entry.path(), Access::EXEC_OK).is_err()
    };
    let Some(closed) = sparks.find(is_closed) else {
        return with_room(LOCAL, path, path);
    };
    let owner = closed.metadata().map_or_else(
        |_| "its owner".to_owned(),
        |found| format!("user {}", found.uid()),
    );
    Finding::problem(
        LOCAL,
        about(&closed.path(), "is Spark's, and closed to this user"),
        format!("run the daemon as {owner}, or on YARN in the NodeManager's group"),
    )
}

/// The directory itself or, if the daemon has yet to create it, its nearest ancestor.
fn writable<'a>(subject: &'static str, path: &'a Path) -> Result<&'a Path, Finding> {
    let nearest = path
        .ancestors()
        .find(|ancestor| ancestor.exists())
        .unwrap_or(Path::new("."));
    match access(nearest.join("."), Access::WRITE_OK | Access::EXEC_OK) {
        Ok(()) => Ok(nearest),
        Err(error) => Err(Finding::problem(
            subject,
            about(
                nearest,
                format!("cannot be written: {}", io::Error::from(error)),
            ),
            format!(
                "create {} as a directory, and give it to the daemon's user",
                path.display()
            ),
        )),
    }
}

fn with_room(subject: &'static str, path: &Path, nearest: &Path) -> Finding {
    match statvfs(nearest) {
        Ok(space) if space.f_bavail < space.f_blocks / 100 * LEAST_FREE_PERCENT => {
            let detail = format!("has under {LEAST_FREE_PERCENT}% of its disk free");
            Finding::warning(subject, about(path, detail), "free some space")
        }
        _ => Finding::ok(subject, about(path, "is usable")),
    }
}

fn about(path: &Path, statement: impl std::fmt::Display) -> String {
    format!("{} {statement}", path.display())
}
