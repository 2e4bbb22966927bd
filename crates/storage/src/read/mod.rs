//! From ranges of files and extents of segments to replies.

mod ahead;
mod assembly;
mod gather;
mod piped;
mod range;
mod scattered;

pub use ahead::ReadAhead;
pub use assembly::{Assembly, Progress, read_when_sent};
pub use gather::{Gather, Gathered};
pub use scattered::Scattered;
