//! The start: deciding from what the directories hold what the state is.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::MutexGuard;
use tracing::{error, warn};

use crate::keys::{Key, Keys, random_bytes};
use crate::log::{Header, ReadError, VERSION};
use crate::reseal::reseal;
use crate::scan::{DirectoryScan, Fault, LogFile};
use crate::shared::{Condition, Core, RECHECK, Shared, Slot};

/// With nothing else to go on, the start waits this many times `hung_after` for a directory.
const LAST_HOPE_FACTOR: u32 = 6;

/// How a [`Store`](crate::Store) is opened.
#[derive(Clone, Debug)]
pub struct Options {
    /// Start with no records if no copy is good, rather than fail. A good copy is still used.
    pub start_empty: bool,
    /// The name or number of the group that may read the control key.
    pub control_key_group: Option<String>,
    /// How long the start waits for a directory that makes no progress, when another is good.
    pub start_patience: Duration,
    /// How long a copy may make no progress before it counts as hung.
    pub hung_after: Duration,
    /// The first pause before a failed copy is tried again, and that between checks of an idle one.
    pub retry_interval: Duration,
    /// How long a commit waits for a copy before it is acknowledged from memory.
    pub commit_patience: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            start_empty: false,
            control_key_group: None,
            start_patience: Duration::from_millis(500),
            hung_after: Duration::from_secs(5),
            retry_interval: Duration::from_secs(1),
            // A Spark executor waits 5 s for its registration.
            commit_patience: Duration::from_secs(3),
        }
    }
}

/// Why a [`Store`](crate::Store) did not open. Each is one line for an operator.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The list of directories was empty.
    #[error("no state directory was given")]
    NoDirectory,
    /// Another store has the directory's lock.
    #[error("state directory {} is in use by another process", .0.display())]
    InUse(PathBuf),
    /// A later release wrote the directory.
    #[error(
        "state directory {} was written by a newer Croupier: its format version is {version}, \
         and this one reads up to version {VERSION}",
        directory.display()
    )]
    NewerFormat {
        /// The directory.
        directory: PathBuf,
        /// The version of its format.
        version: u32,
    },
    /// There is or may be state, and no copy of it is good. The text gives each copy's trouble.
    #[error(
        "no good copy of the state ({0}); pass --start-empty to start without it, \
         which forgets the executors of running applications"
    )]
    NoGoodCopy(String),
    /// No directory can be written. The text gives each one's trouble.
    #[error("cannot use any state directory ({0})")]
    Unusable(String),
    /// The control key's group does not exist.
    #[error("the control key's group {0:?} does not exist")]
    UnknownGroup(String),
    /// A copy's thread could not be started.
    #[error("cannot start a thread for a state directory: {0}")]
    Thread(io::Error),
}

/// Waits for the copies' reports, sets the state from them, and waits until a copy takes writes.
pub fn start(shared: &Shared, options: &Options) -> Result<Keys, OpenError> {
    let mut core = shared.core.lock();
    await_reports(shared, &mut core, options)?;
    let stored_keys = stored_keys(&core);
    let lost = match stored_keys {
        Some(_) => None,
        None => check_empty_start(&core, options)?,
    };
    let keys = stored_keys.unwrap_or_else(|| Keys {
        storage: Key::generate(),
        control: Key::generate(),
    });
    merge_reports(&mut core, &keys, lost.is_none());
    let highest = core.table.history.highest();
    core.had_state = highest.is_some();
    core.sequence = starting_sequence(highest.unwrap_or(0));
    let sequence = core.sequence;
    core.waiters.note_written(sequence).deliver();
    core.keys = Some(keys.clone());
    shared.work.notify_all();
    await_writable(shared, &mut core, options)?;
    core.started = true;

    let behind = describe(&core, |slot| match slot.failure() {
        Some(cause) => Some(cause.to_owned()),
        None => unanswered(slot, options.start_patience),
    });
    drop(core);
    if let Some(lost) = lost {
        warn!("starting with empty state, as asked: no copy is good ({lost})");
    }
    if !behind.is_empty() {
        error!("starting without some state directories ({behind})");
    }
    Ok(keys)
}

fn await_reports(
    shared: &Shared,
    core: &mut MutexGuard<Core>,
    options: &Options,
) -> Result<(), OpenError> {
    let mut viable_since = None;
    loop {
        for slot in &core.slots {
            let directory = slot.status.directory.clone();
            match slot.report {
                Some(Err(Fault::InUse)) => return Err(OpenError::InUse(directory)),
                Some(Err(Fault::Log(ReadError::Newer(version)))) => {
                    return Err(OpenError::NewerFormat { directory, version });
                }
                _ => {}
            }
        }
        if stored_keys(core).is_some() || (options.start_empty && scans(core).next().is_some()) {
            viable_since.get_or_insert_with(Instant::now);
        }
        // Any copy may be the only one with the latest commits, so a working one is waited for.
        let given_up = |slot: &Slot| match viable_since {
            Some(since) => {
                slot.is_stuck_for(options.start_patience) || since.elapsed() >= options.hung_after
            }
            None => slot.is_stuck_for(options.hung_after * LAST_HOPE_FACTOR),
        };
        if (core.slots.iter()).all(|slot| slot.report.is_some() || given_up(slot)) {
            return Ok(());
        }
        shared.progress.wait_for(core, RECHECK);
    }
}

fn scans(core: &Core) -> impl Iterator<Item = &DirectoryScan> {
    let reports = core.slots.iter().filter_map(|slot| slot.report.as_ref());
    reports.flatten().map(|(scan, _)| scan)
}

/// The keys of the most recent log whose storage key is in some directory, if there is such a log.
fn stored_keys(core: &Core) -> Option<Keys> {
    let storage_key = |header: &Header| {
        scans(core).find_map(|scan| scan.storage_key.matching(header.storage_key))
    };
    let (_, header, storage) = scans(core)
        .filter_map(|scan| match &scan.log {
            LogFile::Intact(header, history) => {
                Some((history.highest(), header, storage_key(header)?))
            }
            _ => None,
        })
        .max_by_key(|(highest, ..)| *highest)?;
    let control = scans(core).find_map(|scan| scan.control_key.matching(header.control_key));
    Some(Keys {
        storage: storage.clone(),
        // Nothing stored depends on the control key, so a lost one is simply replaced.
        control: control.cloned().unwrap_or_else(Key::generate),
    })
}

/// Decides whether to start although no copy is good. Returns what is given up, if anything is.
fn check_empty_start(core: &Core, options: &Options) -> Result<Option<String>, OpenError> {
    let troubles = describe(core, |slot| match &slot.report {
        Some(Ok((scan, _))) => scan.damage(),
        Some(Err(fault)) => Some(fault.to_string()),
        None => unanswered(slot, Duration::ZERO),
    });
    let is_unreachable = |slot: &Slot| matches!(slot.report, None | Some(Err(Fault::Io(_))));
    if troubles.is_empty() {
        Ok(None)
    } else if core.slots.iter().all(is_unreachable) {
        Err(OpenError::Unusable(troubles))
    } else if options.start_empty {
        Ok(Some(troubles))
    } else {
        Err(OpenError::NoGoodCopy(troubles))
    }
}

fn merge_reports(core: &mut Core, keys: &Keys, keep_records: bool) {
    let mut scans = Vec::new();
    for (index, slot) in core.slots.iter_mut().enumerate() {
        let Some(Ok((scan, mut table))) = slot.report.take() else {
            continue;
        };
        reseal(&mut table, &scan, &keys.storage);
        scans.push((index, scan));
        if keep_records {
            // Usually one copy has all that the other has, and then there is nothing to merge.
            if table.history.covers(&core.table.history) {
                std::mem::swap(&mut core.table, &mut table);
            }
            core.table.absorb(&table);
        }
    }
    for (index, scan) in scans {
        core.resume_if_current(index, &scan, keys);
    }
}

/// Two runs that each saw only one directory must not use the same numbers, and the later run
/// should use the higher ones. The clock gives both; if it was set back, chance gives the first.
fn starting_sequence(highest: u64) -> u64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    match u64::try_from(now.as_nanos()) {
        Ok(now) if now > highest => now,
        _ => highest.saturating_add(u32::from_le_bytes(random_bytes()).into()),
    }
}

/// Waits for one copy to take writes, and briefly for the rest, so that callers find the control
/// key in whichever directory they look.
fn await_writable(
    shared: &Shared,
    core: &mut MutexGuard<Core>,
    options: &Options,
) -> Result<(), OpenError> {
    let is_good = |slot: &Slot| slot.status.condition == Condition::Good;
    let is_out = |slot: &Slot, limit| slot.failure().is_some() || slot.is_stuck_for(limit);
    let last_hope = options.hung_after * LAST_HOPE_FACTOR;
    while !core.slots.iter().any(is_good) {
        if core.slots.iter().all(|slot| is_out(slot, last_hope)) {
            // The running applications are better served from memory than not at all.
            if core.had_state && core.slots.iter().any(|slot| slot.status.is_full) {
                return Ok(());
            }
            return Err(OpenError::Unusable(describe(core, |slot| {
                (slot.failure().map(str::to_owned)).or_else(|| unanswered(slot, last_hope))
            })));
        }
        shared.progress.wait_for(core, RECHECK);
    }
    let is_awaited = |slot: &Slot| !is_good(slot) && !is_out(slot, options.start_patience);
    let any_awaited = |core: &mut Core| core.slots.iter().any(is_awaited);
    (shared.progress).wait_while_for(core, any_awaited, options.start_patience);
    Ok(())
}

fn unanswered(slot: &Slot, limit: Duration) -> Option<String> {
    (slot.is_stuck_for(limit)).then(|| "it does not answer".to_owned())
}

/// Lists the directories that have a trouble, on one line.
fn describe(core: &Core, trouble: impl Fn(&Slot) -> Option<String>) -> String {
    let entry =
        |slot| trouble(slot).map(|text| format!("{}: {text}", slot.status.directory.display()));
    Vec::from_iter(core.slots.iter().filter_map(entry)).join("; ")
}
