//! S3 and HDFS, as the store behind a worker's disks. docs/remote-store.md says how to set one up.
//!
//! The drivers make one try at each request, since [`RemoteStore`] retries and times out.

mod access;
mod bucket;
mod hdfs;
mod location;
pub mod testing;
mod threads;

use std::sync::Arc;

use croupier_storage::remote::{RemoteStore, StoreError};

pub use self::access::{Access, Keytab, OpenError};
pub use self::location::{Kind, Location};
use self::threads::OnOwnThreads;

/// The most that is read of one object, whatever size a store claims for it.
const LARGEST_READ: u64 = 256 << 20;

/// The store at `url`. It makes no request.
pub fn open(url: &str, access: &Access) -> Result<Arc<RemoteStore>, OpenError> {
    let location = Location::parse(url)?;
    let threads = threads::start()?;
    let store = match location.kind {
        Kind::Hdfs => {
            let driver = hdfs::Hdfs::new(location, access, threads.handle())?;
            OnOwnThreads::new(driver, threads)
        }
        _ => OnOwnThreads::new(bucket::Bucket::new(location, access)?, threads),
    };
    Ok(RemoteStore::new(store))
}

/// Whether the store at `location` heeds this one of Hadoop's keys.
pub fn reads_hadoop_key(location: &Location, key: &str) -> bool {
    match location.kind {
        Kind::S3 => bucket::reads_hadoop_key(location, key),
        Kind::Hdfs => hdfs::reads_hadoop_key(key),
        Kind::Gcs | Kind::Azure => false,
    }
}

/// The size of a buffer for `len` bytes of an object.
fn checked_len(len: u64) -> Result<usize, StoreError> {
    match len <= LARGEST_READ {
        true => Ok(len as usize),
        false => Err(StoreError::Damaged(format!(
            "the store says that it has {len} bytes, and no object of Croupier's is so large"
        ))),
    }
}
