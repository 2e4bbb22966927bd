//! Load generators for any service that speaks Spark's shuffle protocol, or Celeborn's. All of
//! them check the bytes that come back.
//!
//! This crate is internal to Croupier, and its API may change in any release.

mod command;
mod fixture;
mod push;
mod reduce_stage;
mod reducers;
pub mod remote;
mod target;

use std::io;
use std::path::PathBuf;

pub use command::{Args, run};
use croupier_base::settings::SettingError;
use croupier_ess::client;
use croupier_ess::protocol::BlockId;
pub use fixture::{Fixture, Shuffle};
pub use push::Pushers;
pub use reduce_stage::ReduceStage;
pub use reducers::{Load, Reducers, Sample};
pub use target::Target;
use tokio::runtime::{Builder, Runtime};

/// A runtime with one thread, which leaves the other cores to the service.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
}

/// Why a load could not be made, or what was wrong with the service's answers.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A request failed.
    #[error(transparent)]
    Client(#[from] client::Error),
    /// A request to a master or a worker failed.
    #[error(transparent)]
    Remote(#[from] croupier_celeborn::client::Error),
    /// A worker sent other batches than were pushed and asked for.
    #[error("the worker sent the wrong batches for {0}")]
    WrongBatches(String),
    /// The master no longer knows a worker that keeps sending heartbeats.
    #[error("the master forgot the worker on {0}")]
    Forgotten(String),
    /// A setting is unusable.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// The service sent other bytes than were written or pushed.
    #[error("the service sent the wrong bytes for {0}")]
    WrongBytes(BlockId),
    /// A merged partition does not hold the maps that finalize reported.
    #[error("merged partition {0} does not hold the maps that were reported")]
    WrongMaps(i32),
    /// A shuffle file could not be written.
    #[error("cannot write in {}: {cause}", path.display())]
    Write {
        /// The directory.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The generator's threads or its output failed.
    #[error(transparent)]
    System(#[from] io::Error),
    /// The user ended the run.
    #[error("interrupted")]
    Interrupted,
}
