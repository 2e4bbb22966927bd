//! Writes a run to the segments, track by track, in steps between which the disk does other work.

use std::io::IoSlice;
use std::ops::Range;

use croupier_base::budget::Lease;
use croupier_base::metrics::Counted;
use croupier_disk::Io;
use parking_lot::Mutex;

use super::appender::Appender;
use super::run::{Piece, Run};
use super::tracks::Tracks;
use super::{Pages, Track, WriteBehind};
use crate::{Checksum, Extent, Tier};

/// Its checksums leave a step in the processor's cache for the write.
const STEP_BYTES: usize = 2 << 20;
/// A multiple of what one system call takes.
const STEP_PIECES: usize = 4 << 10;

/// A run on its way to the disk.
pub(super) struct Flushing {
    run: Run,
    /// For what is not written yet. Pages are free only at the end, so the run pays for the rest.
    backlog: Lease,
    /// How many of the pieces are written, and how many have had their notes looked at since.
    written: usize,
    tidied: usize,
    _queued: Counted,
}

/// Where a step's work goes.
pub(super) struct Target<'a, T> {
    pub tier: &'a T,
    pub appender: &'a mut Appender,
    pub tracks: &'a Mutex<Tracks>,
    pub has_failed: bool,
}

impl Flushing {
    pub fn new(mut run: Run, destination: &WriteBehind) -> Self {
        let mut backlog = destination.backlog.account().empty_lease();
        backlog.settle(run.lease.bytes());
        run.lease.settle(0);
        Self {
            run,
            backlog,
            written: 0,
            tidied: 0,
            _queued: Counted::new(&destination.queued_runs),
        }
    }

    /// The most that a step of records writes.
    pub fn step_bytes(&self) -> u64 {
        self.run.record_bytes.min(STEP_BYTES + Pages::BYTES) as u64
    }

    /// Says whether it is done.
    pub fn step(&mut self, io: &Io<'_>, target: &mut Target<'_, impl Tier>) -> bool {
        if self.written == 0 {
            self.run.pieces.sort_by_key(|piece| piece.track);
        }
        match self.written < self.run.pieces.len() {
            true => self.write_records(io, target),
            false => self.write_long_notes(io, target),
        }
        self.tidied == self.run.pieces.len()
    }

    pub fn recycle(self, pages: &Pages) {
        drop(self.run.blocks);
        pages.give_back(self.run.pages.into_iter());
    }

    fn write_records(&mut self, io: &Io<'_>, target: &mut Target<'_, impl Tier>) {
        let (step, bytes) = self.next_step();
        self.written = step.end;
        let mut groups: Vec<_> = self.run.pieces[step].chunk_by(lie_together).collect();
        let tracks = target.tracks.lock();
        groups.retain(|group| tracks.is_sound(group[0].track));
        drop(tracks);
        let (mut slices, mut extents) = (Vec::new(), Vec::with_capacity(groups.len()));
        let (mut checksum, mut end) = (Checksum::default(), 0);
        for group in &groups {
            let offset = end;
            for piece in group.iter().filter(|piece| piece.len > 0) {
                let bytes = self.run.bytes_of(piece);
                checksum.add(bytes);
                slices.push(IoSlice::new(bytes));
                end += piece.len;
            }
            extents.push((offset, end - offset, checksum.take()));
        }
        let placed = match slices.is_empty() {
            true => Ok((0, 0)),
            false => target.appender.append(io, target.tier, &slices),
        };
        let placed = placed.map_err(|error| error.to_string().into());
        let mut tracks = target.tracks.lock();
        for (group, (offset, len, checksum)) in groups.into_iter().zip(extents) {
            match &placed {
                _ if len == 0 => self.note_stored(&mut tracks, &group[0]),
                &Ok((segment, start)) => {
                    let extent = Extent {
                        segment,
                        offset: start + offset,
                        len,
                        checksum,
                    };
                    let records = group.iter().map(|piece| piece.record);
                    tracks.note(group[0].track, extent, records.filter(|&(_, len)| len > 0));
                }
                Err(reason) => tracks.fail(group[0].track, reason),
            }
        }
        tracks.settle();
        drop(tracks);
        target.has_failed |= placed.is_err();
        let passed = self.backlog.split(bytes);
        (self.run.lease).settle(self.run.lease.bytes() + passed.bytes());
    }

    fn next_step(&self) -> (Range<usize>, usize) {
        let mut bytes = 0;
        let fits = |piece: &&Piece| {
            let has_room = bytes < STEP_BYTES;
            bytes += if has_room { piece.len as usize } else { 0 };
            has_room
        };
        let rest = self.run.pieces[self.written..].iter();
        let count = rest.take(STEP_PIECES).take_while(fits).count();
        (self.written..self.written + count, bytes)
    }

    fn note_stored(&self, tracks: &mut Tracks, piece: &Piece) {
        let mut record = Some(piece.record);
        for &extent in &self.run.stored[piece.block as usize] {
            tracks.note(piece.track, extent, record.take().into_iter());
        }
    }

    /// Notes that cannot be written stay in memory, and their tracks lose nothing.
    fn write_long_notes(&mut self, io: &Io<'_>, target: &mut Target<'_, impl Tier>) {
        let mut tracks = target.tracks.lock();
        let (longest, mut bytes) = (tracks.longest_notes(), 0);
        let (mut owners, mut blocks) = (Vec::<Track>::new(), Vec::new());
        let rest = self.run.pieces[self.tidied..].chunk_by(|one, next| one.track == next.track);
        for group in rest.take(STEP_PIECES) {
            self.tidied += group.len();
            let notes = tracks.notes(group[0].track);
            if notes.len() >= longest {
                bytes += notes.len();
                owners.push(group[0].track);
                blocks.push(notes.to_vec());
            }
            if bytes >= STEP_BYTES {
                break;
            }
        }
        drop(tracks);
        if !blocks.is_empty()
            && let Ok(extents) = target.appender.append_blocks(io, target.tier, &blocks)
        {
            let mut tracks = target.tracks.lock();
            (owners.into_iter().zip(extents)).for_each(|(track, to)| tracks.link(track, to));
            tracks.settle();
        }
    }
}

fn lie_together(one: &Piece, next: &Piece) -> bool {
    one.track == next.track && one.len > 0 && next.len > 0
}
