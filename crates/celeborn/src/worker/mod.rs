//! A worker's data plane: slots, pushes, replicas, commits and reads.
//!
//! `docs/remote-storage.md` describes its files and what it guarantees.

mod adoption;
mod context;
mod control;
mod data_plane;
mod error;
mod fairness;
mod fetch;
mod files;
mod history;
mod listing;
mod memory;
mod metrics;
mod push;
mod report;
mod retired;
mod runs;
mod settings;
mod shuffles;
mod storage;
mod upkeep;
mod worker_storage;

pub use data_plane::{Backends, DataPlane, Port};
pub use error::{OpenError, RequestError};
pub use fairness::DECLARATIONS as FAIRNESS_DECLARATIONS;
pub use listing::OpenSlot;
pub use push::Secure;
pub(crate) use retired::RETIREMENT;
pub(crate) use runs::KeyUse;
pub use settings::{DECLARATIONS, DURABLE_COMMITS};
pub use shuffles::ShuffleStatus;
