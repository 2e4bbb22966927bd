//! A store behind the disks, such as S3 or HDFS.

mod client;
pub mod object;
mod spans;
mod store;
pub mod testing;

pub use client::{FailureStreak, Operation, RemoteStore, RequestStats, RetryPolicy};
pub use spans::{SegmentId, Span, Spans};
pub use store::{Listing, ObjectStore, Request, StoreError};
