//! What plain parallel requests reach: the yardstick of a worker's use of S3.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, PutPayload};

use super::load::mib_per_second;
use crate::interop::store::minio::Minio;
use crate::interop::store::server::Entry;

/// That of a full segment.
const OBJECT_BYTES: u64 = 16 << 20;
const PUTS_AT_ONCE: usize = 16;

/// MiB/s. Each object is fetched whole, and its bytes are counted and dropped as they come.
pub async fn get(endpoint: SocketAddr, objects: &[Entry], at_once: usize) -> Result<f64> {
    let client = Minio::client_at(endpoint)?;
    let get = async |object: &Entry| {
        let body = client
            .get(&object.path.as_str().into())
            .await?
            .into_stream();
        let add = async |sum, piece: bytes::Bytes| Ok(sum + piece.len() as u64);
        let bytes = body.try_fold(0, add).await?;
        ensure!(bytes == object.bytes, "{bytes} bytes came of {object:?}");
        Ok(())
    };
    let start = Instant::now();
    let gets = stream::iter(objects).map(get).buffer_unordered(at_once);
    gets.try_collect::<()>().await?;
    let bytes = objects.iter().map(|object| object.bytes).sum();
    Ok(mib_per_second(bytes, start.elapsed()))
}

/// MiB/s, over at least `bytes`.
pub async fn put(endpoint: SocketAddr, bytes: u64) -> Result<f64> {
    let (client, count) = (Minio::client_at(endpoint)?, bytes.div_ceil(OBJECT_BYTES));
    let content = PutPayload::from(vec![1; OBJECT_BYTES as usize]);
    let put = async |number| {
        let key = format!("plain/{number}").into();
        client.put(&key, content.clone()).await.map(drop)
    };
    let start = Instant::now();
    let puts = stream::iter(0..count).map(put);
    (puts.buffer_unordered(PUTS_AT_ONCE).try_collect::<()>()).await?;
    Ok(mib_per_second(count * OBJECT_BYTES, start.elapsed()))
}
