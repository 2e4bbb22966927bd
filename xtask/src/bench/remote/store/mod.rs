//! The scenarios with a store behind a worker's disk.

pub mod hdfs;
mod load;
mod plain;
mod proxy;
pub mod s3;
