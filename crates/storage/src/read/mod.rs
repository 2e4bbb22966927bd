//! From ranges of files and extents of segments to replies.

mod assembly;
mod gather;
mod hot_blocks;
mod piped;
mod range;
mod scattered;

pub use assembly::{Assembly, Progress, read_when_sent};
pub use gather::{Gather, Gathered};
pub use hot_blocks::HotBlocks;
pub use scattered::Scattered;
