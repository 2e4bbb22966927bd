//! Declared settings, the memory budget, metric types and checksums.
//!
//! Internal to Croupier, except for what `croupier-ess` re-exports.

pub mod activity;
pub mod budget;
pub mod checksum;
pub mod host;
pub mod metrics;
pub mod planted;
pub mod settings;
