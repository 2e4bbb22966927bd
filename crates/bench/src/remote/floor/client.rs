//! A stage's load, for the floor.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, Bytes};
use croupier_celeborn::client::Connection;
use croupier_celeborn::protocol::{Header, Prefix};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{COMMIT, DELETE};
use crate::Error;
use crate::remote::batches::Expected;
use crate::remote::stage::FETCHES_IN_FLIGHT;
use crate::remote::traffic::Route;
use crate::remote::{Batches, Traffic};

/// A running floor, which holds one shuffle at a time.
pub struct Floor {
    host: String,
    port: u16,
}

impl Floor {
    /// The one that listens at `address`.
    pub fn at(address: SocketAddr) -> Self {
        Self {
            host: address.ip().to_string(),
            port: address.port(),
        }
    }

    /// Sends the messages that a worker would get. Returns how long each push took.
    pub async fn push(&self, batches: &Batches, traffic: Traffic) -> Result<Vec<Duration>, Error> {
        let route = Route {
            connections: traffic.connect(&self.host, self.port).await?,
            partitions: (0..batches.partitions).collect(),
        };
        let ids: Vec<_> = (0..batches.partitions)
            .map(|id| format!("{id}-0"))
            .collect();
        traffic.push(batches, "floor-0", &ids, &[route]).await
    }

    /// Has the rest written, and returns the number of chunks.
    pub async fn commit(&self) -> Result<i32, Error> {
        self.ask(COMMIT).await?.try_get_i32().map_err(|_| wrong())
    }

    /// Fetches the chunks, which are the pushes as they arrived, and checks every batch.
    pub async fn read_all(
        &self,
        batches: &Batches,
        chunks: i32,
        traffic: Traffic,
    ) -> Result<(), Error> {
        let connections = traffic.connect(&self.host, self.port).await?;
        let mut expected = Expected::new(batches, 0..batches.partitions, 0..batches.maps());
        let mut chunks = stream::iter((0..chunks).zip(connections.iter().cycle()))
            .map(|(index, connection)| connection.fetch_chunk(0, index))
            .buffer_unordered(FETCHES_IN_FLIGHT * connections.len());
        while let Some(chunk) = chunks.try_next().await? {
            let mut frames = &chunk.body[..];
            while let Ok(prefix) = Prefix::decode(frames) {
                if !Header::decode_frame(frames).is_ok_and(|(_, body)| expected.accepts(body)) {
                    return Err(wrong());
                }
                frames = &frames[prefix.frame_len()..];
            }
        }
        expected.is_complete().then_some(()).ok_or_else(wrong)
    }

    /// Returns once the file is gone.
    pub async fn delete(&self) -> Result<(), Error> {
        self.ask(DELETE).await.map(drop)
    }

    async fn ask(&self, request: &[u8]) -> Result<Bytes, Error> {
        let connection = Connection::open(&self.host, self.port).await?;
        Ok(connection.rpc(request).await?)
    }
}

fn wrong() -> Error {
    Error::WrongBatches("the floor's file".to_owned())
}
