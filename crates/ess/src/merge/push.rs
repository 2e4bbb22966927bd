//! One pushed block on its way from a connection into its partition.

use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::Account;
use croupier_disk::Disk;

use super::Merges;
use super::attempt::Attempt;
use super::file::Piece;
use super::partition::{Declined, Partition, room_for};
use super::writes::too_many_errors;
use crate::Error;
use crate::protocol::{BlockPushReturnCode, PushBlockStream, PushCode};

/// A streamed block must move by this much to keep its partition.
const LEAST_STEP: usize = 16 << 10;

/// Dropping it breaks the block off.
pub(crate) struct Push {
    attempt: Arc<Attempt>,
    /// Shuffle, merge and reduce.
    ids: [i32; 3],
    map: u32,
    len: u64,
    remaining: u64,
    step: Step,
    creation: Creation,
}

/// Whether the block has seen to it that its partition's files are made.
enum Creation {
    Due,
    WaitsFor(Disk),
    /// Or passed over, for a later block or the first write to make up.
    Done,
}

/// The bytes that a connection has received, from what is left of the block on.
pub(crate) trait Input {
    fn bytes(&self) -> &[u8];
    fn skip(&mut self, count: usize);
    /// Removes the first `count` bytes, and returns them with little room to spare.
    fn take_bytes(&mut self, count: usize) -> Vec<u8>;
}

enum Step {
    /// Small enough to wait for in the connection's input, so it never holds the partition.
    Whole(Arc<Partition>),
    Large(Arc<Partition>),
    Streaming(Hold),
    Gathering(Arc<Partition>, Piece),
    /// What is left of it is passed over.
    Decided(Result<PushCode, Error>),
}

struct Hold(Arc<Partition>, u64);

pub(crate) enum Progress {
    Moved,
    /// Offer the input again once the account can have this much, or give up.
    NeedsMemory(Account, usize),
}

impl Merges {
    /// A connection's input can hold `most_input` bytes.
    pub(crate) fn push(
        &self,
        block: &PushBlockStream,
        len: u64,
        most_input: usize,
    ) -> Result<Push, Error> {
        let map = u32::try_from(block.map_index)
            .map_err(|_| Error::BadArgument("a map index cannot be negative".to_owned()))?;
        let mut push = Push {
            attempt: self.attempt(&block.app_id)?,
            ids: [block.shuffle_id, block.shuffle_merge_id, block.reduce_id],
            map,
            len,
            remaining: len,
            step: Step::Decided(Ok(PushCode::TooOldAttempt)),
            creation: Creation::Due,
        };
        if push.attempt.id == block.attempt_id {
            match push.attempt.partition(push.ids) {
                Ok(partition) if len <= partition.piece_bytes().min(most_input) as u64 => {
                    push.step = Step::Whole(partition);
                }
                Ok(partition) => push.step = Step::Large(partition),
                Err(declined) => push.decline(declined),
            }
        }
        Ok(push)
    }
}

impl Push {
    /// How much input the next step needs; `None` when it is time to reply.
    pub(crate) fn wanted(&self) -> Option<usize> {
        match &self.step {
            Step::Whole(_) => Some(self.len as usize),
            Step::Large(_) => Some(0),
            Step::Streaming(_) => Some(self.remaining.min(LEAST_STEP as u64) as usize),
            Step::Gathering(..) | Step::Decided(_) => (self.remaining > 0).then_some(1),
        }
    }

    /// `input` has at least what is [wanted](Self::wanted), and may go on past the block.
    pub(crate) fn feed(&mut self, input: &mut impl Input) -> Progress {
        let available = self.remaining.min(input.bytes().len() as u64) as usize;
        let before = input.bytes().len();
        let advanced = match self.creation {
            Creation::Due => (self.create_files()).and_then(|()| self.advance(input, available)),
            // A step of its own, so that a wait for memory has all of its time.
            Creation::WaitsFor(_) => self.create_files(),
            Creation::Done => self.advance(input, available),
        };
        match advanced {
            Ok(()) => {}
            Err(Declined::Memory(account, bytes)) => return Progress::NeedsMemory(account, bytes),
            Err(declined) => self.decline(declined),
        }
        self.remaining -= (before - input.bytes().len()) as u64;
        Progress::Moved
    }

    /// How long the disk that it waits for has been busy with one operation.
    pub(crate) fn disk_delay(&self) -> Duration {
        match (&self.creation, &self.step) {
            (Creation::WaitsFor(disk), _) => disk.longest_operation(),
            (
                _,
                Step::Whole(partition)
                | Step::Large(partition)
                | Step::Streaming(Hold(partition, _)),
            ) => partition.write_behind().disk.longest_operation(),
            (_, Step::Gathering(..) | Step::Decided(_)) => Duration::ZERO,
        }
    }

    /// Ends a wait. A block can do without its files for now, but without memory it is dropped
    /// as a collision.
    pub(crate) fn give_up(&mut self) {
        match self.creation {
            Creation::WaitsFor(_) => self.creation = Creation::Done,
            Creation::Due | Creation::Done => self.decline(Declined::Collision),
        }
    }

    /// Once nothing is wanted.
    pub(crate) fn reply(self) -> Result<BlockPushReturnCode, Error> {
        let ([shuffle_id, merge_id, reduce_id], map) = (self.ids, self.map);
        let code = match self.step {
            Step::Decided(outcome) => outcome?,
            _ => PushCode::Collision,
        };
        let failed_block_id = match code {
            PushCode::Success => String::new(),
            _ => format!("shufflePush_{shuffle_id}_{merge_id}_{map}_{reduce_id}"),
        };
        Ok(BlockPushReturnCode {
            code,
            failed_block_id,
        })
    }

    fn create_files(&mut self) -> Result<(), Declined> {
        if let Step::Whole(partition) | Step::Large(partition) = &self.step
            && let Err(disk) = partition.create_files()
        {
            self.creation = Creation::WaitsFor(disk.clone());
            let places = &partition.shared.creations[disk.number()];
            return Err(Declined::Memory(places.clone(), 1));
        }
        self.creation = Creation::Done;
        Ok(())
    }

    /// The input has `available` bytes of the block.
    fn advance(&mut self, input: &mut impl Input, available: usize) -> Result<(), Declined> {
        const MERGED: Step = Step::Decided(Ok(PushCode::Success));
        match &mut self.step {
            Step::Whole(partition) => {
                partition.add(self.map, input, available)?;
                self.step = MERGED;
            }
            Step::Large(partition) => {
                self.step = match partition.hold(self.map) {
                    Ok(ticket) => Step::Streaming(Hold(partition.clone(), ticket)),
                    Err(Declined::Held) => {
                        let room = room_for(&partition.shared.waiting, self.len as usize)?;
                        Step::Gathering(partition.clone(), room)
                    }
                    Err(declined) => return Err(declined),
                };
            }
            Step::Streaming(Hold(partition, ticket)) => {
                let len = available.min(partition.piece_bytes());
                let completes = (len as u64 == self.remaining).then_some(self.map);
                partition.stream(*ticket, input, len, completes)?;
                if completes.is_some() {
                    self.step = MERGED;
                }
            }
            Step::Gathering(_, block) => {
                block.bytes.extend_from_slice(&input.bytes()[..available]);
                input.skip(available);
                if available as u64 == self.remaining
                    && let Step::Gathering(partition, block) =
                        std::mem::replace(&mut self.step, MERGED)
                {
                    partition.add_gathered(self.map, block)?;
                }
            }
            Step::Decided(_) => input.skip(available),
        }
        Ok(())
    }

    fn decline(&mut self, declined: Declined) {
        let counts = &self.attempt.shared.counts;
        counts.ignored_bytes.mark(self.len);
        let (code, meter) = match declined {
            Declined::Failed => return self.step = Step::Decided(Err(too_many_errors())),
            Declined::Duplicate => (PushCode::Success, &counts.late),
            Declined::Finalized => (PushCode::TooLate, &counts.late),
            // Finalize discards a partition that it leaves out, such as one with no whole block.
            Declined::Discarded if self.attempt.is_closed(self.ids[0], self.ids[1]) => {
                (PushCode::TooLate, &counts.late)
            }
            Declined::Discarded => (PushCode::Stale, &counts.stale),
            Declined::Collision | Declined::Held | Declined::Memory(..) => {
                (PushCode::Collision, &counts.collisions)
            }
        };
        meter.mark(1);
        self.step = Step::Decided(Ok(code));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.let_go(self.1);
    }
}
