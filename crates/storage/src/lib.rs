//! Shuffle data between the disks and the connections.
//!
//! Internal to Croupier. It knows no protocol. A [`Spool`] collects the records of many tracks and
//! writes them to the segments of a [`Tier`], within its disk's [`WriteBehind`]. A track's [`Notes`]
//! give its [`ExtentMap`], from which an [`Assembly`] makes a reply. A [`Gather`] makes replies
//! from ranges of whole files. Segments can move to a [`remote`] store, and are read from there
//! through a cache on the disk.

mod read;
pub mod remote;
mod segment;
mod write;

pub use read::{Assembly, Gather, Gathered, HotBlocks, Progress, Scattered, read_when_sent};
pub use segment::{
    Absent, Checksum, Extent, ExtentMap, Hold, Notes, Recall, SEGMENT_BYTES, Segments, Tier,
};
pub use write::{Filling, Flush, Pages, Spool, SpoolOptions, Track, WriteBehind, Written};
