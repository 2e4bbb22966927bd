//! The keys of the file's one table. `proto/stored.proto` has their values.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use prost::Message;

use crate::pb;
use crate::types::Encoded;

pub const HEADER: &[u8] = b"header";
pub const IDENTITY: &[u8] = b"identity";
pub const VOTE: &[u8] = b"vote";
pub const PURGED: &[u8] = b"purged";
pub const APPLIED: &[u8] = b"applied";
pub const LOG: &[u8] = b"log/";
pub const RECORD: &[u8] = b"record/";

pub type Bytes = Arc<[u8]>;
/// The whole table but for its header.
pub type Image = BTreeMap<Bytes, Bytes>;

pub fn entry(index: u64) -> Bytes {
    [LOG, &index.to_be_bytes()].concat().into()
}

pub fn record(key: &str) -> Bytes {
    [RECORD, key.as_bytes()].concat().into()
}

pub fn get<T: Encoded>(image: &Image, key: &[u8]) -> Option<T> {
    T::from_bytes(image.get(key)?)
}

/// That of the master whose log this is.
pub fn own_id(image: &Image) -> u64 {
    let identity = image.get(IDENTITY).map(|at| pb::Identity::decode(&**at));
    identity.and_then(Result::ok).unwrap_or_default().id
}

/// The keys that start with `prefix`, with their values.
pub fn under<'a>(
    image: &'a Image,
    prefix: &'a [u8],
) -> impl Iterator<Item = (&'a Bytes, &'a Bytes)> {
    let from_first = image.range::<[u8], _>((Included(prefix), Unbounded));
    from_first.take_while(move |(key, _)| key.starts_with(prefix))
}
