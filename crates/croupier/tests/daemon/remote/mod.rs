//! `croupier worker` and `croupier master`.

mod cluster_secret;
mod commands;
mod faults;
mod group;
#[cfg(target_os = "linux")]
mod health;
mod large;
mod rest;
mod rolling_restart;
mod series;
mod start;
mod store;
mod support;
mod tenants;
mod usage;

pub use series::start_with_every_metric;
