//! The log and the records: held in memory, and written to a redb file in each state directory.

mod directory;
mod file;
mod keys;
mod log;
mod mirror;
mod records;
mod start;
#[cfg(test)]
mod tests;

pub use directory::{LocalDirectory, LogDirectory};
pub use file::FILE_NAME;
pub(crate) use log::Log;
pub(crate) use mirror::Mirror;
pub(crate) use records::{RecordSet, Records, Snapshot};
pub(crate) use start::load;
pub use start::read_records;
