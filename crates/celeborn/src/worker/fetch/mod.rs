//! The fetch port. Whatever has to wait is a future that holds no thread, so neither an index nor
//! a sort stands between a ready chunk and its reader.

mod assembling;
mod cache;
mod chunk;
mod copier;
mod credit;
mod indexes;
mod open;
mod order;
mod reader;
mod serve;
mod shared_tasks;
mod shares;
mod streams;

pub(super) use reader::Reader;

/// Cutting a longer index into chunks would keep a network thread for too long.
const CUT_IN_PLACE_UP_TO: usize = 4096;
