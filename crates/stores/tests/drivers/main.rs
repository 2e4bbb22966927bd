//! Each driver against a mock of its server. The real servers are in `cargo xtask interop`.

mod credentials;
mod name_nodes;
mod s3;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use croupier_storage::remote::{RemoteStore, RetryPolicy, StoreError};

const ONCE: RetryPolicy = RetryPolicy::For(Duration::ZERO);
const PATIENT: RetryPolicy = RetryPolicy::For(Duration::from_secs(60));

async fn get(
    store: &RemoteStore,
    key: &str,
    range: Option<Range<u64>>,
) -> Result<Bytes, StoreError> {
    store.get(key, range, ONCE, Ok).await
}

fn pairs(all: &[(&str, &str)]) -> BTreeMap<String, String> {
    (all.iter().map(|&(key, value)| (key.into(), value.into()))).collect()
}
