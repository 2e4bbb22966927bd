use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use croupier_disk::{Faults, Op, Space};
use parking_lot::{Condvar, Mutex};

use super::{shuffle_key, until};

const BLOCK: u64 = 4096;
const ALL: Range<usize> = 0..usize::MAX;
/// In the path of every segment.
pub const SEGMENTS: &str = "/segment-";

/// In the paths of one shuffle's segments.
pub fn segments_of(shuffle: i32) -> String {
    format!("/{}*{SEGMENTS}", shuffle_key(shuffle))
}

/// Holds up or fails the operations on paths that contain some text, and notes all operations.
/// In the text, `*` stands for anything.
#[derive(Default)]
pub struct Tampering {
    rules: Mutex<Vec<Arc<Rule>>>,
    log: Mutex<Vec<(Op, PathBuf)>>,
    boots: u128,
    is_dead: AtomicBool,
    /// Each thread that has come here holds it until it ends.
    threads: Arc<()>,
    /// A directory that stands for a file system of so many bytes and inodes.
    file_system: Option<(PathBuf, u64, u64)>,
}

thread_local! {
    static PRESENCE: Cell<Option<Arc<()>>> = const { Cell::new(None) };
}

struct Rule {
    op: Op,
    text: String,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    effect: Effect,
    hits: usize,
    /// The numbers of the hits that it acts on.
    affected: Range<usize>,
}

#[derive(Clone, Copy)]
enum Effect {
    Hold,
    Delay(Duration),
    Fail(io::ErrorKind),
    Pass,
}

/// In force until it is dropped. By then it must have met an operation, or its test proves nothing.
pub struct Fault(Arc<Rule>);

impl Tampering {
    pub fn with_file_system(root: &Path, bytes: u64, inodes: u64) -> Self {
        Self {
            file_system: Some((root.to_owned(), bytes, inodes)),
            ..Self::default()
        }
    }

    /// For the next worker, after so many reboots.
    pub fn after(&self, reboots: u128) -> Self {
        Self {
            boots: self.boots + reboots,
            ..Self::default()
        }
    }

    pub fn delay(&self, op: Op, text: &str, time: Duration) -> Fault {
        self.add(op, text, Effect::Delay(time), ALL)
    }

    pub fn hold(&self, op: Op, text: &str) -> Fault {
        self.add(op, text, Effect::Hold, ALL)
    }

    pub fn fail(&self, op: Op, text: &str, kind: io::ErrorKind) -> Fault {
        self.add(op, text, Effect::Fail(kind), ALL)
    }

    /// Fails those that have these numbers, counting from now.
    pub fn fail_only(&self, op: Op, text: &str, affected: Range<usize>) -> Fault {
        self.fail_only_as(op, text, affected, io::ErrorKind::PermissionDenied)
    }

    pub fn fail_only_as(
        &self,
        op: Op,
        text: &str,
        affected: Range<usize>,
        kind: io::ErrorKind,
    ) -> Fault {
        self.add(op, text, Effect::Fail(kind), affected)
    }

    /// Lets no more operations begin, and waits for the threads of disks that are closed.
    pub async fn die(&self) {
        self.is_dead.store(true, SeqCst);
        until("the disks are still", || {
            Arc::strong_count(&self.threads) == 1
        })
        .await;
    }

    /// The file names that met this operation, in order.
    pub fn seen(&self, op: Op) -> Vec<String> {
        let log = self.log.lock();
        let names = log.iter().filter(|(seen, _)| *seen == op);
        let names = names.filter_map(|(_, path)| path.file_name()?.to_str());
        names.map(str::to_owned).collect()
    }

    pub fn count(&self, op: Op, name: &str) -> usize {
        self.seen(op).iter().filter(|seen| *seen == name).count()
    }

    /// How often this operation has met a path that contains the text.
    pub fn met(&self, op: Op, text: &str) -> usize {
        let log = self.log.lock();
        let is_it = |(seen, path): &&(Op, PathBuf)| *seen == op && contains(path, text);
        log.iter().filter(is_it).count()
    }

    fn add(&self, op: Op, text: &str, effect: Effect, affected: Range<usize>) -> Fault {
        let rule = Arc::new(Rule {
            op,
            text: text.to_owned(),
            state: Mutex::new(State {
                effect,
                hits: 0,
                affected,
            }),
            changed: Condvar::new(),
        });
        self.rules.lock().push(rule.clone());
        Fault(rule)
    }
}

impl Faults for Tampering {
    fn before(&self, op: Op, path: &Path) -> io::Result<()> {
        PRESENCE.set(Some(self.threads.clone()));
        if self.is_dead.load(SeqCst) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.log.lock().push((op, path.to_owned()));
        let rules = self.rules.lock().clone();
        for rule in rules
            .iter()
            .filter(|rule| rule.op == op && contains(path, &rule.text))
        {
            let mut state = rule.state.lock();
            state.hits += 1;
            if !state.affected.contains(&(state.hits - 1)) {
                continue;
            }
            (rule.changed).wait_while(&mut state, |state| matches!(state.effect, Effect::Hold));
            match state.effect {
                Effect::Fail(kind) => return Err(kind.into()),
                Effect::Delay(time) => std::thread::sleep(time),
                _ => {}
            }
        }
        Ok(())
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let Some((root, bytes, inodes)) = &self.file_system else {
            return Space::of(path);
        };
        let used = usage(root);
        Ok(Space {
            total: *bytes,
            free: bytes.saturating_sub(used.0),
            block: BLOCK,
            free_inodes: Some(inodes.saturating_sub(used.1)),
        })
    }

    fn boot_id(&self) -> Option<u128> {
        Some(1 + self.boots)
    }
}

fn contains(path: &Path, text: &str) -> bool {
    let path = path.to_string_lossy();
    let mut parts = text.split('*');
    (parts.try_fold(&*path, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

pub fn files_beneath(directory: &Path) -> Vec<PathBuf> {
    let (mut files, mut directories) = (Vec::new(), vec![directory.to_owned()]);
    while let Some(directory) = directories.pop() {
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => directories.push(entry.path()),
                _ => files.push(entry.path()),
            }
        }
    }
    files
}

/// The bytes, in whole blocks, and the inodes of all that lies beneath a directory.
pub fn usage(directory: &Path) -> (u64, u64) {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.fold((0, 0), |sum, entry| {
        let own = entry.metadata().map_or(0, |metadata| metadata.size());
        let below = usage(&entry.path());
        (
            sum.0 + own.next_multiple_of(BLOCK) + below.0,
            sum.1 + 1 + below.1,
        )
    })
}

impl Fault {
    pub async fn reached(&self) {
        let Rule {
            op, text, state, ..
        } = &*self.0;
        until(&format!("{op:?} meets {text}"), || state.lock().hits > 0).await;
    }

    /// Keeps what it holds, and holds nothing more.
    pub fn let_others_pass(&self) {
        let mut state = self.0.state.lock();
        state.affected.end = state.hits;
    }

    /// Fails what it holds, and all that follows.
    pub fn fail(&self, kind: io::ErrorKind) {
        self.set(Effect::Fail(kind));
    }

    fn set(&self, effect: Effect) {
        self.0.state.lock().effect = effect;
        self.0.changed.notify_all();
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.set(Effect::Pass);
        let (rule, state) = (&self.0, self.0.state.lock());
        let was_met = state.hits > state.affected.start || std::thread::panicking();
        assert!(was_met, "no {:?} has met {:?}", rule.op, rule.text);
    }
}
