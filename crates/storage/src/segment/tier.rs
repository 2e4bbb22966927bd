//! Where segments are kept.

use std::io::{self, IoSlice};
use std::sync::Arc;

use croupier_disk::{Io, OpenFile};

use super::Extent;

/// Numbered segments that can be read.
pub trait Segments: Send + Sync + 'static {
    /// A file that holds the extent's bytes, and their offset in it.
    fn locate(&self, io: &Io<'_>, extent: Extent) -> io::Result<(Arc<OpenFile>, u64)>;

    /// Whether it may still be written to. XFS then makes its readers wait for the write.
    fn is_growing(&self, _segment: u32) -> bool {
        false
    }
}

/// A place for one spool's segments. Bytes are only ever added, and a number is never given twice.
pub trait Tier: Send + Sync + 'static {
    /// The number of a new segment, higher than all before. Its first append creates it.
    fn new_segment(&self) -> u32;

    /// Adds `slices` to a segment of `len` bytes. After an error nothing more is added to it.
    fn append(
        &self,
        io: &Io<'_>,
        segment: u32,
        len: u64,
        slices: &mut [IoSlice<'_>],
    ) -> io::Result<()>;

    /// Checks that a segment still has `len` bytes. With `sync`, they then survive a power cut.
    fn confirm(&self, io: &Io<'_>, segment: u32, len: u64, sync: bool) -> io::Result<()>;
}
