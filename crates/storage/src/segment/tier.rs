//! Where segments are kept.

use std::any::Any;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;

use croupier_disk::{Io, OpenFile};

use super::Extent;

/// A segment is complete at this size, unless its tier says otherwise.
pub const SEGMENT_BYTES: u64 = 256 << 20;

/// Keeps something on a disk, or room for it, until it is dropped.
pub type Hold = Option<Box<dyn Any + Send + Sync>>;
/// Bytes on their way from a remote store to the disk.
pub type Recall = Pin<Box<dyn Future<Output = io::Result<Hold>> + Send>>;

/// The error for bytes that have to be [recalled](Segments::recall) before they are read.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("segment {} is only in the remote store", .0.segment)]
pub struct Absent(pub Extent);

impl Absent {
    /// The extent that is needed, if that is what `error` says.
    pub fn extent(error: &io::Error) -> Option<Extent> {
        Some(error.get_ref()?.downcast_ref::<Self>()?.0)
    }
}

impl From<Absent> for io::Error {
    fn from(absent: Absent) -> Self {
        Self::new(ErrorKind::WouldBlock, absent)
    }
}

/// Numbered segments that can be read.
pub trait Segments: Send + Sync + 'static {
    /// A file that holds the extent, or at least its first byte, and the range that it has of it.
    /// It never waits for a remote store, but fails with [`Absent`].
    fn locate(&self, io: &Io<'_>, extent: Extent) -> io::Result<(Arc<OpenFile>, Range<u64>)>;

    /// Brings to the disk the first of the extents, and as many more as there is room for. `None`
    /// if all are there for good.
    fn recall(self: Arc<Self>, _extents: &mut dyn Iterator<Item = Extent>) -> Option<Recall> {
        None
    }

    /// Whether it may still be written to. XFS then makes its readers wait for the write.
    fn is_growing(&self, _segment: u32) -> bool {
        false
    }
}

/// A place for one spool's segments. Bytes are only ever added, and a number is never given twice.
pub trait Tier: Send + Sync + 'static {
    /// Room for a write, if it need not wait for that.
    fn try_room(&self, bytes: u64) -> Option<Hold>;

    /// Room for a write, once other segments have moved away.
    fn room(&self, bytes: u64) -> impl Future<Output = Hold> + Send;

    /// The number of a new segment, higher than all before. Its first append creates it.
    fn new_segment(&self) -> u32;

    /// Whether a segment of `len` bytes takes `more`. If so they are appended next, and if not
    /// nothing ever is.
    fn extends(&self, segment: u32, len: u64, more: u64) -> bool;

    /// Adds `slices` to a segment of `len` bytes. After an error nothing more is added to it.
    fn append(&self, io: &Io<'_>, segment: u32, len: u64, slices: &[IoSlice<'_>])
    -> io::Result<()>;

    /// Checks that a segment still has `len` bytes. With `sync`, they then survive a power cut.
    fn confirm(&self, io: &Io<'_>, segment: u32, len: u64, sync: bool) -> io::Result<()>;
}
