//! One tenant's waiting reads, in the order in which a disk's arm passes them.

use std::collections::VecDeque;
use std::ops::Range;

/// A seek counts as this many bytes. It is cheaper than a random one, since the reads are sorted.
const SEEK_BYTES: u64 = 512 << 10;
/// About a second of a hard disk's time, which bounds how long a read can be overtaken.
const SWEEP_BYTES: u64 = 128 << 20;
/// After this much, other tenants get a turn.
const TURN_BYTES: u64 = 4 << 20;
/// Reading a shorter gap costs less than a second request.
const GAP_BYTES: u64 = 16 << 10;

/// A range of the file with this inode, and those who want it.
pub(crate) struct Read<T> {
    /// Where it begins on the device.
    pub(crate) position: u64,
    pub(crate) inode: u64,
    pub(crate) range: Range<u64>,
    pub(crate) wanted_by: Vec<T>,
}

/// Each sweep takes the reads that have waited longest, so that none is overtaken for ever.
pub(crate) struct Sweeps<T> {
    /// The next to be passed is the last.
    current: Vec<Read<T>>,
    later: VecDeque<Read<T>>,
    cost: u64,
}

impl<T> Default for Sweeps<T> {
    fn default() -> Self {
        Self {
            current: Vec::new(),
            later: VecDeque::new(),
            cost: 0,
        }
    }
}

impl<T> Sweeps<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.cost == 0
    }

    /// Whether more reads would only wait, with no better order to show for it.
    pub(crate) fn is_long(&self) -> bool {
        self.cost >= SWEEP_BYTES
    }

    pub(crate) fn push(&mut self, read: Read<T>) {
        self.cost += cost(&read.range);
        self.later.push_back(read);
    }

    fn begin_sweep(&mut self) {
        let mut taken = 0;
        while taken < SWEEP_BYTES
            && let Some(read) = self.later.pop_front()
        {
            taken += cost(&read.range);
            self.current.push(read);
        }
        (self.current).sort_unstable_by_key(|read| std::cmp::Reverse(read.position));
    }

    /// The reads of one turn, with neighbours in a file joined.
    pub(crate) fn take_turn(&mut self) -> Vec<Read<T>> {
        if self.current.is_empty() {
            self.begin_sweep();
        }
        let (mut turn, mut spent) = (Vec::<Read<T>>::new(), 0);
        while spent < TURN_BYTES
            && let Some(mut read) = self.current.pop()
        {
            self.cost -= cost(&read.range);
            let is_neighbour = |last: &&mut Read<T>| {
                last.inode == read.inode
                    && (last.range.start..=last.range.end + GAP_BYTES).contains(&read.range.start)
            };
            match turn.last_mut().filter(is_neighbour) {
                Some(last) => {
                    let added = read.range.end.saturating_sub(last.range.end);
                    (spent, last.range.end) = (spent + added, last.range.end + added);
                    last.wanted_by.append(&mut read.wanted_by);
                }
                None => {
                    spent += cost(&read.range);
                    turn.push(read);
                }
            }
        }
        turn
    }
}

fn cost(range: &Range<u64>) -> u64 {
    SEEK_BYTES + range.end - range.start
}

#[cfg(test)]
mod tests {
    use super::*;

    /// File `inode` begins at that many GiB.
    fn push(sweeps: &mut Sweeps<()>, inode: u64, range: Range<u64>) {
        let (position, wanted_by) = ((inode << 30) + range.start, vec![()]);
        let read = Read {
            position,
            inode,
            range,
            wanted_by,
        };
        sweeps.push(read);
    }

    fn turn(sweeps: &mut Sweeps<()>) -> Vec<(u64, Range<u64>, usize)> {
        let reads = sweeps.take_turn().into_iter();
        Vec::from_iter(reads.map(|read| (read.inode, read.range, read.wanted_by.len())))
    }

    #[test]
    fn reads_are_sorted_and_neighbours_in_one_file_joined() {
        let mut sweeps = Sweeps::default();
        let far = 1 << 20..(1 << 20) + 5;
        for (inode, range) in [
            (3, 90..99),
            (2, far.clone()),
            (2, 20..90),
            (2, 0..10),
            (2, 30..40),
        ] {
            push(&mut sweeps, inode, range);
        }
        assert_eq!(
            turn(&mut sweeps),
            [(2, 0..90, 3), (2, far, 1), (3, 90..99, 1)]
        );
        assert!(sweeps.is_empty());
    }

    #[test]
    fn newcomers_wait_for_the_next_sweep_and_a_sweep_is_bounded() {
        let mut sweeps = Sweeps::default();
        [9, 5]
            .into_iter()
            .for_each(|inode| push(&mut sweeps, inode, 0..TURN_BYTES));
        assert_eq!(turn(&mut sweeps), [(5, 0..TURN_BYTES, 1)]);
        push(&mut sweeps, 6, 0..1);
        assert_eq!(turn(&mut sweeps), [(9, 0..TURN_BYTES, 1)]);
        assert_eq!(turn(&mut sweeps), [(6, 0..1, 1)]);
        for inode in 1..=SWEEP_BYTES / SEEK_BYTES {
            assert!(!sweeps.is_long());
            push(&mut sweeps, inode, 0..1);
        }
        assert!(sweeps.is_long());
        push(&mut sweeps, 0, 0..1);
        assert_eq!(turn(&mut sweeps)[0].0, 1);
    }
}
