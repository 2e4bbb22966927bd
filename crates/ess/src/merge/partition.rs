//! One reduce partition while it takes blocks.
//!
//! A block is entered in the ledger when its last byte is in memory, and written later. That is
//! safe because only finalize promises anything, and it waits for the writes.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::time::{Duration, Instant};

use croupier_base::budget::{Account, Lease};
use croupier_base::checksum::crc32c_append;
use croupier_disk::Disk;
use croupier_storage::{Flush, WriteBehind};
use parking_lot::Mutex;

use super::file::{Kind, MergedFile, Piece};
use super::ledger::Ledger;
use super::push::Input;
use super::shared::Shared;
use crate::blocks::{Files, MergedFiles};

/// A write of this size costs little more per byte than any larger one.
const WRITE_BYTES: usize = 256 << 10;
/// A partition, its slots in the tables, and what finalize needs for it.
const PARTITION_BYTES: usize = 900;
/// Growth is charged in steps, so that most blocks need not touch the pool.
const STEP_BYTES: usize = 256;
/// A streamed block that has not moved for this long gives way to the next block.
const STALL: Duration = Duration::from_secs(1);

pub(super) struct Partition {
    pub(super) shared: Arc<Shared>,
    pub(super) files: Arc<Files>,
    pub(super) names: MergedFiles,
    /// The numbers of its files' disks, by [`Kind`].
    disks: [u32; 4],
    /// A bit for each kind of file that its disk has been asked to make.
    pub(super) requested_files: AtomicU8,
    /// Only disk threads lock these, and before the state.
    pub(super) on_disk: [Mutex<MergedFile>; 4],
    pub(super) state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    Finalizing,
    /// Superseded, removed, or left out by finalize.
    Discarded,
    Failed,
}

pub(super) struct State {
    pub(super) phase: Phase,
    pub(super) ledger: Ledger,
    pub(super) lease: Lease,
    /// The block that is being streamed to the end of the data.
    holder: Option<Holder>,
    tickets: u64,
    /// Whole blocks that wait for the holder, each with its map.
    deferred: Vec<(u32, Piece)>,
    held_back: Vec<Piece>,
    held_back_bytes: usize,
    is_listed: bool,
    pub(super) due: Vec<Piece>,
    pub(super) has_job: bool,
    pub(super) write_errors: usize,
    pub(super) complete_files: usize,
}

struct Holder {
    ticket: u64,
    len: u64,
    checksum: u32,
    moved_at: Instant,
}

/// Why a partition did not take some bytes.
pub(super) enum Declined {
    Duplicate,
    Finalized,
    Discarded,
    Failed,
    /// It has no room in the tables, or the block has lost its hold.
    Collision,
    /// Another block is being streamed.
    Held,
    /// Worth another try once the account can have this much.
    Memory(Account, usize),
}

impl Partition {
    pub(super) fn new(
        shared: &Arc<Shared>,
        files: &Arc<Files>,
        names: MergedFiles,
    ) -> Result<Arc<Self>, Declined> {
        let mut disks = [0; 4];
        for (disk, kind) in disks.iter_mut().zip(Kind::ALL) {
            let place = names.place(&files.dirs, kind.suffix());
            *disk = place.map_err(|_| Declined::Failed)?.disk().number() as u32;
        }
        let mut lease = shared.tables.empty_lease();
        if !shared.grow(&mut lease, PARTITION_BYTES + files.app_id.len()) {
            return Err(Declined::Collision);
        }
        Ok(Arc::new(Self {
            shared: shared.clone(),
            files: files.clone(),
            names,
            disks,
            requested_files: 0.into(),
            on_disk: Kind::ALL.map(|_| MergedFile::new().into()),
            state: Mutex::new(State {
                phase: Phase::Open,
                ledger: Ledger::default(),
                lease,
                holder: None,
                tickets: 0,
                deferred: Vec::new(),
                held_back: Vec::new(),
                held_back_bytes: 0,
                is_listed: false,
                due: Vec::new(),
                has_job: false,
                write_errors: 0,
                complete_files: 0,
            }),
        }))
    }

    pub(super) fn write_behind(&self) -> &WriteBehind {
        &self.shared.write_behind[self.disks[Kind::Data as usize] as usize]
    }

    pub(super) fn disk_of(&self, kind: Kind) -> &Disk {
        &self.shared.disks.all()[self.disks[kind as usize] as usize]
    }

    /// The most that is taken from a connection at once. It fits beside all that is held back.
    pub(super) fn piece_bytes(&self) -> usize {
        let share = self.write_behind().memory.pool();
        WRITE_BYTES.min(share.limit() / 8).max(1)
    }

    /// Takes a whole block, which is the first `len` bytes of the input.
    pub(super) fn add(
        self: &Arc<Self>,
        map: u32,
        input: &mut impl Input,
        len: usize,
    ) -> Result<(), Declined> {
        self.change(|state| {
            self.admit(state, map)?;
            let account = match state.holder {
                Some(_) => &self.shared.waiting,
                None => &self.write_behind().memory,
            };
            self.place(state, map, take_piece(account, input, len)?);
            Ok(())
        })
    }

    /// Takes a whole block that was gathered while another had the partition.
    pub(super) fn add_gathered(self: &Arc<Self>, map: u32, block: Piece) -> Result<(), Declined> {
        self.change(|state| {
            self.admit(state, map)?;
            self.place(state, map, block);
            self.write_held_back(state);
            Ok(())
        })
    }

    /// Gives the partition to a block that is to be streamed, and returns its ticket.
    pub(super) fn hold(self: &Arc<Self>, map: u32) -> Result<u64, Declined> {
        self.change(|state| {
            self.admit(state, map)?;
            if state.holder.is_some() {
                return Err(Declined::Held);
            }
            state.tickets += 1;
            state.holder = Some(Holder {
                ticket: state.tickets,
                len: 0,
                checksum: state.ledger.checksum,
                moved_at: Instant::now(),
            });
            Ok(state.tickets)
        })
    }

    /// Takes the next bytes of a streamed block. With its last ones comes its map.
    pub(super) fn stream(
        self: &Arc<Self>,
        ticket: u64,
        input: &mut impl Input,
        len: usize,
        completes: Option<u32>,
    ) -> Result<(), Declined> {
        self.change(|state| {
            state.check_phase()?;
            let holder = state.holder.as_mut().filter(|held| held.ticket == ticket);
            let holder = holder.ok_or(Declined::Collision)?;
            holder.moved_at = Instant::now();
            let mut piece = take_piece(&self.write_behind().memory, input, len)?;
            piece.offset = state.ledger.end + holder.len;
            holder.len += len as u64;
            holder.checksum = crc32c_append(holder.checksum, &piece.bytes);
            let (len, checksum) = (holder.len, holder.checksum);
            self.hold_back(state, piece);
            if let Some(map) = completes {
                (state.ledger).enter(map, len, checksum, self.shared.chunk_bytes);
                self.end_hold(state);
            }
            Ok(())
        })
    }

    /// Ends a hold, if it still stands, without its block. The next block overwrites its bytes.
    pub(super) fn let_go(self: &Arc<Self>, ticket: u64) {
        self.change(|state| {
            if (state.holder.as_ref()).is_some_and(|held| held.ticket == ticket) {
                self.end_hold(state);
            }
        });
    }

    /// Takes no more blocks. Those that are whole stay.
    pub(super) fn close(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        if state.phase == Phase::Open {
            self.end_hold(state);
            state.phase = Phase::Finalizing;
        }
    }

    /// Frees its memory, and has its data deleted.
    pub(super) fn discard(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        self.give_up(state, Phase::Discarded);
        self.start_job(state);
    }

    pub(super) fn give_up(&self, state: &mut State, phase: Phase) {
        self.write_behind()
            .release(take(&mut state.held_back_bytes));
        self.take_deferred(state);
        (state.phase, state.holder) = (phase, None);
        (state.held_back, state.due) = Default::default();
        state.ledger = Ledger::default();
        state.lease.settle(PARTITION_BYTES);
    }

    /// Ends the holding back of its pieces.
    pub(super) fn make_due(&self, state: &mut State) {
        self.write_behind()
            .release(take(&mut state.held_back_bytes));
        match state.due.is_empty() {
            true => state.due = take(&mut state.held_back),
            false => state.due.extend(take(&mut state.held_back)),
        }
    }

    fn write_held_back(self: &Arc<Self>, state: &mut State) {
        self.make_due(state);
        if !state.due.is_empty() {
            self.start_job(state);
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state.lock());
        self.write_behind().relieve();
        outcome
    }

    fn admit(self: &Arc<Self>, state: &mut State, map: u32) -> Result<(), Declined> {
        state.check_phase()?;
        if (state.holder.as_ref()).is_some_and(|held| held.moved_at.elapsed() >= STALL) {
            self.end_hold(state);
        }
        if state.ledger.maps.contains(map) {
            return Err(Declined::Duplicate);
        }
        let fixed = PARTITION_BYTES + self.files.app_id.len();
        let needed = fixed + state.ledger.heap_bytes().next_multiple_of(STEP_BYTES);
        match self.shared.grow(&mut state.lease, needed) {
            true => Ok(()),
            false => Err(Declined::Collision),
        }
    }

    fn place(self: &Arc<Self>, state: &mut State, map: u32, mut block: Piece) {
        let len = block.bytes.len() as u64;
        if state.holder.is_some() {
            self.shared.counts.deferred.mark(1);
            self.shared.counts.deferred_bytes.add(len);
            return state.deferred.push((map, block));
        }
        let ledger = &mut state.ledger;
        let checksum = crc32c_append(ledger.checksum, &block.bytes);
        block.offset = ledger.end;
        ledger.enter(map, len, checksum, self.shared.chunk_bytes);
        self.hold_back(state, block);
    }

    fn end_hold(self: &Arc<Self>, state: &mut State) {
        state.holder = None;
        if state.deferred.is_empty() {
            return;
        }
        for (map, block) in self.take_deferred(state) {
            match self.admit(state, map) {
                Ok(()) => self.place(state, map, block),
                Err(_) => (self.shared.counts.ignored_bytes).mark(block.bytes.len() as u64),
            }
        }
        // Their memory is not this disk's to keep.
        self.write_held_back(state);
    }

    fn take_deferred(&self, state: &mut State) -> Vec<(u32, Piece)> {
        let lens = state
            .deferred
            .iter()
            .map(|block| block.1.bytes.len() as u64);
        self.shared.counts.deferred_bytes.sub(lens.sum());
        take(&mut state.deferred)
    }

    fn hold_back(self: &Arc<Self>, state: &mut State, piece: Piece) {
        state.held_back_bytes += piece.lease.bytes();
        self.write_behind().hold_back(piece.lease.bytes());
        state.held_back.push(piece);
        if state.held_back_bytes >= WRITE_BYTES {
            self.write_held_back(state);
        } else if !std::mem::replace(&mut state.is_listed, true) {
            self.write_behind().list(Arc::<Self>::downgrade(self));
        }
    }
}

impl Flush for Partition {
    fn flush(self: Arc<Self>) {
        let state = &mut *self.state.lock();
        state.is_listed = false;
        self.write_held_back(state);
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        self.give_up(&mut self.state.lock(), Phase::Discarded);
    }
}

impl State {
    pub(super) fn is_given_up(&self) -> bool {
        matches!(self.phase, Phase::Discarded | Phase::Failed)
    }

    fn check_phase(&self) -> Result<(), Declined> {
        match self.phase {
            Phase::Open => Ok(()),
            Phase::Finalizing => Err(Declined::Finalized),
            Phase::Discarded => Err(Declined::Discarded),
            Phase::Failed => Err(Declined::Failed),
        }
    }
}

/// An empty piece with room for `len` bytes.
pub(super) fn room_for(account: &Account, len: usize) -> Result<Piece, Declined> {
    Ok(Piece {
        offset: 0,
        lease: pay_for_piece(account, len)?,
        bytes: Vec::with_capacity(len),
    })
}

fn take_piece(account: &Account, input: &mut impl Input, len: usize) -> Result<Piece, Declined> {
    let mut lease = pay_for_piece(account, len)?;
    let bytes = input.take_bytes(len);
    lease.settle(bytes.capacity() + Piece::OVERHEAD);
    Ok(Piece {
        offset: 0,
        bytes,
        lease,
    })
}

fn pay_for_piece(account: &Account, len: usize) -> Result<Lease, Declined> {
    let bytes = len.saturating_add(Piece::OVERHEAD);
    match account.try_reserve(bytes) {
        Some(lease) => Ok(lease),
        None if bytes > account.pool().largest_lease() => Err(Declined::Collision),
        None => Err(Declined::Memory(account.clone(), bytes)),
    }
}
