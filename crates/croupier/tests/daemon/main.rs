//! End-to-end tests of the `croupier` binary.

mod cleanup;
mod compat;
mod control;
mod crash;
#[cfg(target_os = "linux")]
mod crowd;
mod descriptors;
mod directories;
mod doctor;
#[cfg(target_os = "linux")]
mod drivers;
#[cfg(target_os = "linux")]
mod executor_processes;
mod http;
mod import;
mod inspect;
#[cfg(target_os = "linux")]
mod memory;
mod merge;
mod metrics_page;
mod monitoring;
#[cfg(target_os = "linux")]
mod package;
mod remote;
mod restart;
mod settings;
mod start;
mod state;
mod status;
mod stored_formats;
mod support;
#[cfg(target_os = "linux")]
mod upgrade;
mod yarn;
