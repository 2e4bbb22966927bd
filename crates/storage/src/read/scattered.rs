//! Reads a sequence of bytes from its extents.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use croupier_disk::{Io, OpenFile, Pinned};
use tokio::time::Instant;

use crate::{Absent, Extent, ExtentMap, Recall, Segments};

/// A read that takes longer, beside the time to copy it, went to the device.
const COLD_READ: Duration = Duration::from_micros(200);
const BYTES_PER_NANO: u32 = 2;
/// A device reads this much for the price of any less. The tracks beside an extent are those of
/// the next readers.
const NEIGHBOURHOOD: u64 = 256 << 10;
/// The same for a hard disk, which passes about this much in the time of a seek.
const SEEKING_NEIGHBOURHOOD: u64 = 1 << 20;
const ANNOUNCED_BYTES: u64 = 16 << 20;
/// A reply holds no more files open.
const MOST_FILES: usize = 16;

/// A sequence of bytes, and where to get them.
pub struct Scattered {
    /// What holds them.
    pub segments: Arc<dyn Segments>,
    /// Where they lie in that.
    pub extents: ExtentMap,
}

/// The same, with its files held open for a thread that must not wait.
pub(super) struct PinnedExtents {
    pub scattered: Scattered,
    files: Arc<PinnedFiles>,
}

/// By segment, with what to add to an offset in it. They stay readable when their segments move.
struct PinnedFiles {
    files: Vec<(u32, Pinned, u64)>,
    /// An expired shuffle is deleted only after its last read.
    _origin: Arc<dyn Segments>,
}

impl Scattered {
    /// Appends a range to `out`. If it `may_stop`, it does so once a slow device has used up the
    /// job's time, or at bytes that are [`Absent`] unless they are the first. Returns how far it got.
    pub fn read(
        &self,
        io: &Io<'_>,
        range: Range<u64>,
        may_stop: bool,
        out: &mut Vec<u8>,
    ) -> io::Result<u64> {
        out.reserve_exact((range.end - range.start) as usize);
        self.visit(io, range, may_stop, |file, range| file.read(io, range, out))
    }

    /// As [`read`](Self::read), but only into the page cache.
    pub fn load(&self, io: &Io<'_>, range: Range<u64>, may_stop: bool) -> io::Result<u64> {
        self.visit(io, range, may_stop, |file, range| file.load(io, range))
    }

    /// [Recalls](Segments::recall) a range.
    pub fn recall(&self, range: Range<u64>) -> Option<Recall> {
        (self.segments.clone()).recall(&mut self.extents.within(range))
    }

    fn visit(
        &self,
        io: &Io<'_>,
        range: Range<u64>,
        may_stop: bool,
        mut read: impl FnMut(&OpenFile, Range<u64>) -> io::Result<()>,
    ) -> io::Result<u64> {
        let (mut position, mut extents) = (range.start, self.extents.within(range.clone()));
        let (mut last_read, mut announced) = (Instant::now(), 0_usize);
        let mut rest = None;
        while let Some(extent) = rest.take().or_else(|| extents.next()) {
            let (file, part) = match self.segments.locate(io, extent) {
                Err(error)
                    if may_stop && position > range.start && Absent::extent(&error).is_some() =>
                {
                    return Ok(position);
                }
                located => located?,
            };
            let len = part.end - part.start;
            read(&file, part)?;
            position += len;
            rest = Some(extent.after(len)).filter(|rest| rest.len > 0);
            announced = announced.saturating_sub(1);
            let now = Instant::now();
            let copying = Duration::from_nanos((extent.len / BYTES_PER_NANO).into());
            if now - std::mem::replace(&mut last_read, now) < COLD_READ + copying {
                continue;
            }
            if announced == 0 {
                let neighbourhood = match io.disk().is_seeking() {
                    true => SEEKING_NEIGHBOURHOOD,
                    false => NEIGHBOURHOOD,
                };
                announced = (ANNOUNCED_BYTES / neighbourhood) as usize;
                let rest = extents.clone().take(announced);
                std::iter::once(extent)
                    .chain(rest)
                    .for_each(|next| self.announce(io, next, neighbourhood));
                last_read = Instant::now();
            }
            if may_stop && io.slice_is_over() {
                return Ok(position);
            }
        }
        match position == range.end {
            true => Ok(position),
            false => Err(io::Error::other("the index has fewer bytes than the file")),
        }
    }

    /// The device gets the rest at once, to order and overlap as it likes.
    fn announce(&self, io: &Io<'_>, extent: Extent, neighbourhood: u64) {
        if let Ok((file, Range { start, end })) = self.segments.locate(io, extent) {
            let end = end.next_multiple_of(neighbourhood);
            file.will_need(io, start - start % neighbourhood..end);
        }
    }

    /// Gives it back if descriptors are short, or sending from its files could block.
    pub(super) fn pin(self, io: &Io<'_>) -> io::Result<Result<PinnedExtents, Self>> {
        let (mut files, mut is_possible) = (Vec::<(u32, Pinned, u64)>::new(), true);
        for extent in self.extents.within(0..self.extents.size()) {
            let (file, part) = match self.segments.locate(io, extent) {
                Err(error) if Absent::extent(&error).is_some() => {
                    is_possible = false;
                    break;
                }
                located => located?,
            };
            let shift = part.start.wrapping_sub(extent.offset.into());
            match files.iter().find(|(known, ..)| *known == extent.segment) {
                _ if part.end - part.start < extent.len.into() => is_possible = false,
                Some((_, known, by)) => {
                    is_possible = *by == shift && known.file().path() == file.path();
                }
                None => {
                    let may_pin = files.len() < MOST_FILES
                        && !self.segments.is_growing(extent.segment)
                        && file.can_send(io);
                    let pinned = may_pin.then(|| file.pin()).flatten();
                    is_possible = pinned.is_some();
                    files.extend(pinned.map(|pinned| (extent.segment, pinned, shift)));
                }
            }
            if !is_possible {
                break;
            }
        }
        Ok(match is_possible {
            true => {
                let files = Arc::new(PinnedFiles {
                    files,
                    _origin: self.segments,
                });
                let (segments, extents) = (files.clone(), self.extents);
                let scattered = Self { segments, extents };
                Ok(PinnedExtents { scattered, files })
            }
            false => Err(self),
        })
    }
}

impl PinnedFiles {
    fn find(&self, extent: Extent) -> io::Result<(&Pinned, Range<u64>)> {
        let found = self.files.iter().find(|one| one.0 == extent.segment);
        let (_, file, shift) = found.ok_or(io::ErrorKind::UnexpectedEof)?;
        let start = shift.wrapping_add(extent.offset.into());
        Ok((file, start..start + u64::from(extent.len)))
    }
}

impl Segments for PinnedFiles {
    fn locate(&self, _: &Io<'_>, extent: Extent) -> io::Result<(Arc<OpenFile>, Range<u64>)> {
        (self.find(extent)).map(|(file, range)| (file.file().clone(), range))
    }
}

impl PinnedExtents {
    /// Sends some of a range that was just loaded.
    pub fn send(&self, socket: BorrowedFd<'_>, range: Range<u64>) -> io::Result<usize> {
        let first = self.scattered.extents.within(range).next();
        let (file, range) = self
            .files
            .find(first.ok_or(io::ErrorKind::UnexpectedEof)?)?;
        file.send(socket, range)
    }
}
