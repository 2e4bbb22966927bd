//! Push-based shuffle.

mod creation;
mod faults;
mod job;
mod lifetime;
mod model;
mod pushes;
mod reboots;
mod reused_ids;
