//! Segments, and how to find a track's bytes in them.

mod extent;
mod notes;
mod tier;

pub use extent::{Checksum, Extent, ExtentMap};
pub use notes::Notes;
pub use tier::{Absent, Hold, Recall, SEGMENT_BYTES, Segments, Tier};
