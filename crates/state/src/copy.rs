//! The thread that keeps one directory's copy: it reads it, repairs it, and appends to it.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::MutexGuard;
use tracing::{error, info, warn};

use crate::keys::{CONTROL_KEY, Keys, STORAGE_KEY};
use crate::log::{Entries, Header, LOG};
use crate::reseal::reseal;
use crate::scan::{DirectoryScan, Fault, LogFile};
use crate::shared::{Backlog, Condition, Shared};
use crate::start::Options;
use crate::storage::{Directory, Draft, File, Readers, Storage, set_aside};
use crate::table::Table;

/// A log is compacted when it exceeds twice its live records by this much.
pub const COMPACTION_SLACK_BYTES: u64 = 1 << 20;
/// The room that a log keeps after its end, for when others fill the disk.
pub const ROOM_BYTES: u64 = 8 << 20;
/// After this many failures in a row, a log that cannot be read is given up.
const READ_ATTEMPTS: u32 = 3;
/// The pause between attempts doubles this many times.
const MAX_BACKOFF_DOUBLINGS: u32 = 4;

pub struct CopyThread {
    pub shared: Arc<Shared>,
    pub storage: Arc<dyn Storage>,
    pub options: Options,
    pub index: usize,
    pub path: PathBuf,
    /// Failures since the copy was last good.
    pub failures: u32,
}

/// A log that is open for appending.
struct OpenLog {
    file: Box<dyn File>,
    header: Header,
}

impl CopyThread {
    pub fn run(mut self) {
        loop {
            // Held through the pause, so that a failed directory stays locked.
            let mut directory = None;
            let is_closing = self.shared.core.lock().closing;
            let Err(fault) = self.serve(&mut directory) else {
                break;
            };
            self.fail(fault);
            // The close is the last chance for changes that are only in memory.
            let has_unwritten = || self.shared.core.lock().waiters.unwritten() > 0;
            if is_closing || (!self.pause() && !has_unwritten()) {
                break;
            }
        }
        self.shared.core.lock().slots[self.index].stopped = true;
        self.shared.progress.notify_all();
    }

    /// Returns `Ok` when the store closes.
    fn serve(&mut self, held: &mut Option<Box<dyn Directory>>) -> Result<(), Fault> {
        self.note_progress();
        let directory = &**held.insert(self.storage.attach(&self.path)?.ok_or(Fault::InUse)?);
        let give_up = self.options.start_empty || self.failures >= READ_ATTEMPTS;
        let open = |name: &str| directory.open(name);
        let (scan, table) = DirectoryScan::take(&open, give_up, &|| self.note_progress())?;
        let Some((keys, resume_at)) = self.join(&scan, table) else {
            return Ok(());
        };
        self.report_damage(&scan, &keys);
        if self.was_left_out(&scan.log) {
            set_aside(directory, LOG)?;
        }
        let empty = Header::empty(keys.storage.fingerprint(), keys.control.fingerprint());
        let (log, sequence) = match resume_at {
            Some(header) => (resume(directory, header)?, 0),
            None => self.rewrite(directory, empty)?,
        };
        let (storage, control) = (&scan.storage_key, &scan.control_key);
        storage.restore(directory, STORAGE_KEY, &keys.storage, Readers::Owner)?;
        control.restore(directory, CONTROL_KEY, &keys.control, Readers::ControlGroup)?;
        log.keep_room();
        if std::mem::take(&mut self.failures) > 0 || scan.damage().is_some() {
            info!("state directory {} is rebuilt", self.path.display());
        }
        self.acknowledge(sequence);
        Ok(self.follow(directory, log, empty)?)
    }

    /// Contributes what was read to the state, and learns the keys and whether the log is current.
    fn join(&self, scan: &DirectoryScan, mut table: Table) -> Option<(Keys, Option<Header>)> {
        let mut core = self.shared.core.lock();
        if let Some(keys) = core.keys.clone() {
            MutexGuard::unlocked(&mut core, || reseal(&mut table, scan, &keys.storage));
            // The start went ahead without this copy, which may alone hold acknowledged commits.
            let had_news = core.table.absorb(&table);
            if had_news {
                core.slots
                    .iter_mut()
                    .for_each(|slot| slot.require_rewrite());
                self.shared.work.notify_all();
            }
            // After a failure the cache may show bytes that the disk does not have.
            if self.failures == 0 {
                core.resume_if_current(self.index, scan, &keys);
            }
            drop(core);
            if had_news {
                warn!(
                    "state directory {} returned with changes that the others lacked: \
                     they are kept, and take effect at the next start",
                    self.path.display()
                );
            }
            drop(table);
            core = self.shared.core.lock();
        } else {
            let slot = &mut core.slots[self.index];
            slot.report = Some(Ok((scan.clone(), table)));
            slot.status.condition = Condition::Rebuilding;
            slot.busy_since = None;
            self.shared.progress.notify_all();
            let work = &self.shared.work;
            work.wait_while(&mut core, |core| core.keys.is_none() && !core.closing);
        }
        let slot = &mut core.slots[self.index];
        slot.busy_since = Some(Instant::now());
        let resume_at = slot.resume_at.take();
        Some((core.keys.clone()?, resume_at))
    }

    /// Whether the log may hold records that the state does not.
    fn was_left_out(&self, log: &LogFile) -> bool {
        match log {
            LogFile::Absent => false,
            LogFile::Damaged(_) => true,
            LogFile::Intact(_, history) => !self.shared.core.lock().table.history.covers(history),
        }
    }

    fn report_damage(&self, scan: &DirectoryScan, keys: &Keys) {
        let beside_the_others = || match &scan.log {
            LogFile::Intact(header, history)
                if history.highest().is_some()
                    && header.storage_key != keys.storage.fingerprint() =>
            {
                Some(
                    "it has another storage key, so it was started apart from the others"
                        .to_owned(),
                )
            }
            LogFile::Absent if self.shared.core.lock().had_state => {
                Some("it is empty: new, or its files were lost".to_owned())
            }
            _ => None,
        };
        if let Some(damage) = scan.damage().or_else(beside_the_others) {
            let path = self.path.display();
            warn!("state directory {path} will be rebuilt: {damage}");
            self.shared.core.lock().slots[self.index].status.damage = Some(damage);
        }
    }

    /// Writes commits as they come, as many at a time as have gathered.
    fn follow(&self, directory: &dyn Directory, mut log: OpenLog, empty: Header) -> io::Result<()> {
        let mut compact_after = 0;
        loop {
            let mut core = self.shared.core.lock();
            let is_idle =
                |backlog: &Option<Backlog>| backlog.as_ref().is_some_and(Backlog::is_empty);
            if is_idle(&core.slots[self.index].backlog) {
                if core.closing {
                    return Ok(());
                }
                core.slots[self.index].busy_since = None;
                let wait = self
                    .shared
                    .work
                    .wait_for(&mut core, self.options.retry_interval);
                if wait.timed_out() {
                    drop(core);
                    self.note_progress();
                    log.check()?;
                    log.keep_room();
                }
                continue;
            }
            core.slots[self.index].busy_since = Some(Instant::now());
            let Some(backlog) = core.slots[self.index].backlog.as_mut().map(std::mem::take) else {
                drop(core);
                let sequence;
                (log, sequence) = self.rewrite(directory, empty)?;
                log.keep_room();
                self.acknowledge(sequence);
                continue;
            };
            let sequence = core.sequence;
            let limit = compact_after.max(2 * core.table.encoded_bytes() + COMPACTION_SLACK_BYTES);
            let snapshot = (log.header.end > limit).then(|| core.snapshot());
            drop(core);

            log.append(&backlog.into_entries(), &|| self.note_progress())?;
            self.acknowledge(sequence);
            match snapshot.map(|snapshot| self.draft(directory, empty, &snapshot)) {
                None => {}
                Some(Ok((draft, header))) => {
                    let file = draft.publish(directory, LOG)?;
                    (log, compact_after) = (OpenLog { file, header }, 0);
                }
                // The log itself is sound, and a disk too full for a second one may take appends.
                Some(Err(error)) => {
                    let path = self.path.display();
                    warn!("cannot compact the log in state directory {path}: {error}");
                    compact_after = log.header.end + COMPACTION_SLACK_BYTES;
                }
            }
            log.keep_room();
        }
    }

    /// Replaces the log with the table, and returns the latest commit that it covers.
    fn rewrite(&self, directory: &dyn Directory, empty: Header) -> io::Result<(OpenLog, u64)> {
        let mut core = self.shared.core.lock();
        core.slots[self.index].backlog = Some(Backlog::default());
        let (snapshot, sequence) = (core.snapshot(), core.sequence);
        drop(core);
        let (draft, header) = self.draft(directory, empty, &snapshot)?;
        let file = draft.publish(directory, LOG)?;
        Ok((OpenLog { file, header }, sequence))
    }

    fn draft(
        &self,
        directory: &dyn Directory,
        empty: Header,
        snapshot: &Entries,
    ) -> io::Result<(Draft, Header)> {
        Draft::write(directory, |file| {
            let header = empty.extend(file, snapshot, &|| self.note_progress())?;
            header.write(file).map(|()| header)
        })
    }

    fn acknowledge(&self, sequence: u64) {
        let mut core = self.shared.core.lock();
        let slot = &mut core.slots[self.index];
        slot.status.condition = match slot.backlog {
            Some(_) => Condition::Good,
            None => Condition::Rebuilding,
        };
        let written = core.waiters.note_written(sequence);
        drop(core);
        self.shared.progress.notify_all();
        written.deliver();
    }

    fn note_progress(&self) {
        self.shared.core.lock().slots[self.index].busy_since = Some(Instant::now());
    }

    fn fail(&mut self, fault: Fault) {
        self.failures = self.failures.saturating_add(1);
        let cause = fault.to_string();
        let mut core = self.shared.core.lock();
        let is_starting = core.keys.is_none();
        // Until one copy works, the start reports failures itself.
        let is_news = core.started && core.slots[self.index].failure() != Some(&cause);
        let slot = &mut core.slots[self.index];
        slot.status.condition = Condition::Failed(cause.clone());
        (slot.backlog, slot.busy_since) = (None, None);
        slot.status.is_full = matches!(&fault, Fault::Io(error)
            if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded));
        if is_starting {
            slot.report = Some(Err(fault));
        }
        let outcomes = (core.unwritable()).map(|error| core.waiters.note_unwritable(&error));
        drop(core);
        self.shared.progress.notify_all();
        if is_news {
            error!("state directory {} failed: {cause}", self.path.display());
        }
        if let Some(outcomes) = outcomes {
            outcomes.deliver();
        }
    }

    /// Waits before the next attempt. Returns false if the store closes.
    fn pause(&self) -> bool {
        let factor = 1 << (self.failures - 1).min(MAX_BACKOFF_DOUBLINGS);
        let mut core = self.shared.core.lock();
        let pause = self.options.retry_interval * factor;
        let work = &self.shared.work;
        work.wait_while_for(&mut core, |core| !core.closing, pause);
        !core.closing
    }
}

/// Reopens an intact log without its unacknowledged tail.
fn resume(directory: &dyn Directory, header: Header) -> io::Result<OpenLog> {
    let file = directory.open(LOG)?.ok_or(io::ErrorKind::NotFound)?;
    Draft::discard(directory)?;
    // Truncating also gives up the room that was kept.
    if file.size()? > header.end {
        file.truncate(header.end)?;
    }
    // A killed process may have left the header, or the file's name, in the cache only.
    header.write(&*file)?;
    file.sync()?;
    directory.sync()?;
    Ok(OpenLog { file, header })
}

impl OpenLog {
    /// After an error the file is never written again: a failed sync may have dropped pages that
    /// a second one would report as written.
    fn append(&mut self, entries: &Entries, progress: &dyn Fn()) -> io::Result<()> {
        self.check()?;
        self.header = self.header.extend(&*self.file, entries, progress)?;
        self.file.sync()?;
        self.header.write(&*self.file)?;
        self.file.sync()
    }

    /// Appends work without it, so an error only means that it is asked for again later.
    fn keep_room(&self) {
        let _ = self.file.keep_room(ROOM_BYTES);
    }

    fn check(&self) -> io::Result<()> {
        if self.file.size()? != self.header.end {
            return Err(io::Error::other("the log was changed while in use"));
        }
        Ok(())
    }
}
