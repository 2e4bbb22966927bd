//! The harness that the interoperability runs and the benchmarks share. Internal to the project.

pub mod cache;
pub mod croupier;
pub mod footprint;
pub mod java;
pub mod masters;
pub mod network;
pub mod package;
pub mod peer;
pub mod process;
pub mod remote;
pub mod sandbox;
pub mod settings;
pub mod shipped;
pub mod spark_service;
pub mod stock;
pub mod tpch;

use std::path::Path;

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask lies inside the repository")
}
