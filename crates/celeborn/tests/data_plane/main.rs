//! A worker's data plane, driven over loopback, with disks that the tests hold up and break.

mod chunk_order;
mod commits;
mod crowds;
mod directories;
mod failed_writes;
mod fairness;
mod format1;
mod model;
mod power_cuts;
mod pushes;
mod race;
mod ranges;
mod readers;
mod recovery;
mod replication;
mod runs;
mod segments;
mod slots;
mod slow_disks;
mod sorts;
mod space;
mod stalls;
mod streamed;
mod streams;
mod support;
mod wide;
