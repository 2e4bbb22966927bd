//! From the name of a block to its bytes.

mod diagnose;
mod index;
mod inspect;
mod list;
mod merged;
mod names;
mod read_ahead;
mod source;
mod wave;

pub(crate) use diagnose::diagnose;
pub(crate) use index::Indexes;
pub use inspect::ShuffleFiles;
pub(crate) use list::BlockList;
pub(crate) use merged::{MergedFiles, Sums};
pub(crate) use names::{file_of, is_kept_after_executor};
pub(crate) use read_ahead::{Loads, READ_AHEAD, ReadAhead};
pub(crate) use source::{Files, Located, Lookup};
