//! Shuffle data between the disks and the connections.
//!
//! Internal to Croupier. It knows no protocol. A [`Spool`] collects the records of many tracks and
//! writes them to the segments of a [`Tier`], within its disk's [`WriteBehind`]. A track's [`Notes`]
//! give its [`ExtentMap`], from which an [`Assembly`] makes a reply. A [`Gather`] makes replies
//! from ranges of whole files.

mod read;
mod segment;
mod write;

pub use read::{Assembly, Gather, Gathered, Progress, ReadAhead, Scattered, read_when_sent};
pub use segment::{Checksum, Extent, ExtentMap, Notes, Segments, Tier};
pub use write::{Filling, Flush, Pages, Spool, SpoolOptions, Track, WriteBehind, Written};
