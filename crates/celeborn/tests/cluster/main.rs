//! Masters and workers in one process, on loopback.

mod group;
mod mapreduce;
mod master;
mod membership;
mod protocol;
mod rate_limits;
mod recorded;
mod recorded_flink;
mod recording;
mod runs;
mod security;
mod store;
mod support;
mod tenants;
mod wide;
