//! What clients were promised, and which faults release the cluster from a promise.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_celeborn::protocol::ShuffleKey;
use parking_lot::Mutex;

use crate::history::{self, Millis};
use crate::host::Host;
use crate::scenario::HEARTBEAT_TIMEOUT;

/// Covers the steps by which the clocks of two processes can differ.
const CLOCK_MARGIN: Millis = 200;

/// One run of an application. Unlike its id, it is never used again.
pub type RunNumber = u32;

/// Without authentication, it is what tells runs apart.
pub fn driver_port(run: RunNumber) -> u16 {
    40_000 + run as u16
}

/// Clones share it.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    runs: BTreeMap<RunNumber, Run>,
    next_run: RunNumber,
    hosts: BTreeMap<Host, Troubles>,
}

/// A run that is live.
struct Run {
    host: Host,
    /// When it sent the last request that a master has answered.
    heard_at: Millis,
    shuffles: BTreeMap<ShuffleKey, BTreeMap<Host, Holding>>,
}

/// What a worker has of a live shuffle. The times are those at which reservations were sent.
#[derive(Default)]
struct Holding {
    reserved_at: Millis,
    /// The latest of those whose file is committed and has batches.
    committed_from: Millis,
}

/// The times of a machine's latest faults, or 0.
#[derive(Clone, Copy, Default)]
struct Troubles {
    /// Any fault.
    until: Millis,
    stopped_at: Millis,
    /// What was reserved before this may be lost for good.
    loss_until: Millis,
    rpc_port: i32,
    absent_until: Millis,
    is_usurped: bool,
}

impl Ledger {
    pub fn begin_run(&self, host: Host) -> RunNumber {
        let mut entries = self.0.lock();
        entries.next_run += 1;
        let (number, heard_at, shuffles) = (entries.next_run, history::now(), BTreeMap::new());
        let run = Run {
            host,
            heard_at,
            shuffles,
        };
        entries.runs.insert(number, run);
        number
    }

    pub fn end_run(&self, run: RunNumber) {
        self.0.lock().runs.remove(&run);
    }

    pub fn note_heard(&self, run: RunNumber, sent_at: Millis) {
        self.with_run(run, |run| run.heard_at = sent_at.max(run.heard_at));
    }

    pub fn begin_shuffle(&self, run: RunNumber, key: &ShuffleKey) {
        self.with_run(run, |run| run.shuffles.insert(key.clone(), BTreeMap::new()));
    }

    pub fn end_shuffle(&self, run: RunNumber, key: &ShuffleKey) {
        self.with_run(run, |run| run.shuffles.remove(key));
    }

    pub fn is_live(&self, run: RunNumber, key: &ShuffleKey) -> bool {
        self.with_run(run, |run| run.shuffles.contains_key(key)) == Some(true)
    }

    pub fn note_reserved(&self, run: RunNumber, key: &ShuffleKey, worker: Host, at: Millis) {
        self.with_holding(run, key, worker, |it| {
            it.reserved_at = at.max(it.reserved_at)
        });
    }

    pub fn note_committed(&self, run: RunNumber, key: &ShuffleKey, worker: Host, from: Millis) {
        self.with_holding(run, key, worker, |it| {
            it.committed_from = from.max(it.committed_from);
        });
    }

    /// The live shuffles that a running worker must have.
    pub fn owed_by(&self, worker: Host) -> Vec<(RunNumber, ShuffleKey)> {
        let troubles = self.troubles(worker);
        self.held_by(worker, |holding| {
            holding.reserved_at > troubles.stopped_at
                || holding.committed_from > troubles.loss_until
        })
    }

    /// The live shuffles of which a worker has committed batches.
    pub fn committed_by(&self, worker: Host) -> Vec<(RunNumber, ShuffleKey)> {
        self.held_by(worker, |holding| holding.committed_from > 0)
    }

    fn held_by(
        &self,
        worker: Host,
        is_owed: impl Fn(&Holding) -> bool,
    ) -> Vec<(RunNumber, ShuffleKey)> {
        let mut entries = self.0.lock();
        entries.forget_lapsed_runs();
        let mut owed = Vec::new();
        for (&number, run) in &entries.runs {
            let held =
                (run.shuffles.iter()).filter(|(_, by)| by.get(&worker).is_some_and(&is_owed));
            owed.extend(held.map(|(key, _)| (number, key.clone())));
        }
        owed
    }

    pub fn note_trouble(&self, host: Host, until: Millis) {
        self.with_troubles(host, |troubles| troubles.until = until.max(troubles.until));
    }

    pub fn note_stop(&self, host: Host, until: Millis) {
        self.note_trouble(host, until);
        self.with_troubles(host, |it| it.stopped_at = history::now().max(it.stopped_at));
    }

    /// Until then, either of two processes may answer for this worker.
    pub fn note_displacement(&self, host: Host, until: Millis) {
        self.note_trouble(host, until);
        self.note_absence(host, until);
        self.with_troubles(host, |troubles| troubles.stopped_at = until);
    }

    /// A displaced process has taken the name after its successor: it was paused amid its start, or
    /// the masters have a new id. The successor then serves nothing new until it is restarted.
    pub fn note_usurpation(&self, host: Host) {
        self.with_troubles(host, |it| {
            (it.is_usurped, it.loss_until) = (true, it.stopped_at.max(it.loss_until));
        });
    }

    pub fn take_usurpation(&self, host: Host) -> bool {
        self.with_troubles(host, |it| std::mem::take(&mut it.is_usurped))
    }

    pub fn note_loss(&self, host: Host, until: Millis) {
        self.with_troubles(host, |it| it.loss_until = until.max(it.loss_until));
    }

    /// Of a disk or of the store, so that reads may fail.
    pub fn note_absence(&self, host: Host, until: Millis) {
        self.with_troubles(host, |it| it.absent_until = until.max(it.absent_until));
    }

    pub fn has_had_trouble(&self, host: Host, since: Millis) -> bool {
        self.troubles(host).until > since
    }

    pub fn note_rpc_port(&self, worker: Host, port: i32) {
        self.with_troubles(worker, |troubles| troubles.rpc_port = port);
    }

    /// A worker that has lost its state may come back with other ports, as another worker.
    pub fn has_rpc_port(&self, worker: Host, port: i32) -> bool {
        self.troubles(worker).rpc_port == port
    }

    pub fn may_have_lost(&self, worker: Host, reserved_at: Millis) -> bool {
        self.troubles(worker).loss_until >= reserved_at
    }

    pub fn was_storage_absent(&self, worker: Host, since: Millis) -> bool {
        self.troubles(worker).absent_until > since
    }

    fn troubles(&self, host: Host) -> Troubles {
        self.with_troubles(host, |troubles| *troubles)
    }

    fn with_troubles<T>(&self, host: Host, using: impl FnOnce(&mut Troubles) -> T) -> T {
        using(self.0.lock().hosts.entry(host).or_default())
    }

    fn with_run<T>(&self, run: RunNumber, using: impl FnOnce(&mut Run) -> T) -> Option<T> {
        let mut entries = self.0.lock();
        entries.forget_lapsed_runs();
        entries.runs.get_mut(&run).map(using)
    }

    fn with_holding(
        &self,
        run: RunNumber,
        key: &ShuffleKey,
        worker: Host,
        change: impl FnOnce(&mut Holding),
    ) {
        self.with_run(run, |run| {
            if let Some(holdings) = run.shuffles.get_mut(key) {
                change(holdings.entry(worker).or_default());
            }
        });
    }
}

impl Entries {
    /// A run may be given up once a fault of its own machine or links has kept it silent for the
    /// time-out. Faults of the masters are never held against it, however long they last.
    fn forget_lapsed_runs(&mut self) {
        self.runs.retain(|_, run| {
            let troubles = self.hosts.get(&run.host).copied().unwrap_or_default();
            let is_silent = history::now() + CLOCK_MARGIN >= run.heard_at + HEARTBEAT_TIMEOUT;
            !(is_silent && troubles.until > run.heard_at)
        });
    }
}
