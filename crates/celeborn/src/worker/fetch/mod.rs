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
