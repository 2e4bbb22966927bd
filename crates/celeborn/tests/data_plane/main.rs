//! A worker's data plane, driven over loopback, with disks that the tests hold up and break.

mod chunk_order;
mod commits;
mod crowds;
mod directories;
mod format1;
mod power_cuts;
mod pushes;
mod race;
mod ranges;
mod readers;
mod recovery;
mod replication;
mod runs;
mod slots;
mod slow_disks;
mod sorts;
mod space;
mod stalls;
mod streams;
mod support;
