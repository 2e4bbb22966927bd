//! Fetching blocks, and after a lost connection fetching those that are still missing.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::connection::{Call, Connection, Delivery, Piece, Pieces};
use super::{Client, Error, encode, open};
use crate::protocol::{BlockId, Message};

/// Blocks on their way, from [`Client::fetch`] or [`Client::stream`].
#[must_use = "nothing is requested until the fetch is read"]
pub struct Fetch {
    client: Client,
    exec_id: String,
    blocks: Vec<BlockId>,
    delivery: Delivery,
    is_done: Vec<bool>,
    missing: usize,
    retries: u64,
    attempt: Option<Attempt>,
}

struct Attempt {
    connection: Connection,
    pieces: Pieces,
    /// The block that each chunk is.
    blocks: Vec<usize>,
}

impl Fetch {
    pub(super) fn new(
        client: &Client,
        exec_id: &str,
        blocks: &[BlockId],
        delivery: Delivery,
    ) -> Self {
        Self {
            client: client.clone(),
            exec_id: exec_id.to_owned(),
            blocks: blocks.to_vec(),
            delivery,
            is_done: vec![false; blocks.len()],
            missing: blocks.len(),
            retries: 0,
            attempt: None,
        }
    }

    /// The next piece to arrive, or `None` once every block is complete.
    ///
    /// An error is final, as it is for Spark. Calling again asks anew for the missing blocks.
    pub async fn next(&mut self) -> Result<Option<Piece>, Error> {
        while self.missing > 0 {
            match self.receive().await {
                Ok(piece) => return Ok(Some(piece)),
                Err(error) => {
                    self.attempt = None;
                    let options = &self.client.shared.options;
                    options
                        .before_retry(error, &mut self.retries, options.max_retries)
                        .await?;
                }
            }
        }
        Ok(None)
    }

    /// All the blocks, in the order of the request.
    pub async fn collect(mut self) -> Result<Vec<Bytes>, Error> {
        let mut blocks = vec![Bytes::new(); self.blocks.len()];
        // Pieces of different blocks do not interleave.
        let mut partial = BytesMut::new();
        while let Some(piece) = self.next().await? {
            if piece.offset == 0 && piece.is_last {
                blocks[piece.block] = piece.data;
                continue;
            }
            partial.truncate(piece.offset as usize);
            partial.extend_from_slice(&piece.data);
            if piece.is_last {
                blocks[piece.block] = partial.split().freeze();
            }
        }
        Ok(blocks)
    }

    /// Writes each block to a file in `dir` that is named after it, and returns the paths in the
    /// order of the request. After an error, some files may be incomplete.
    pub async fn save(mut self, dir: &Path) -> Result<Vec<PathBuf>, Error> {
        let paths: Vec<_> = self
            .blocks
            .iter()
            .map(|id| dir.join(id.to_string()))
            .collect();
        let mut current = None;
        while let Some(piece) = self.next().await? {
            let path = paths[piece.block].clone();
            let started = current.take().filter(|_| piece.offset > 0);
            let write = tokio::task::spawn_blocking(move || {
                let file = started.map_or_else(|| File::create(path), Ok)?;
                file.write_all_at(&piece.data, piece.offset).map(|()| file)
            });
            let written = write.await.map_err(io::Error::from).flatten();
            current = Some(written.map_err(|cause| Error::Save(Arc::new(cause)))?);
        }
        Ok(paths)
    }

    async fn receive(&mut self) -> Result<Piece, Error> {
        let attempt = match &mut self.attempt {
            Some(attempt) => attempt,
            // Boxed, so that the future made for every piece stays small.
            None => self.attempt.insert(Box::pin(self.open()).await?),
        };
        let piece = attempt.pieces.recv().await;
        let mut piece = piece.ok_or_else(|| attempt.connection.failure())??;
        piece.block = match attempt.blocks.get(piece.block) {
            Some(&block) if !self.is_done[block] => block,
            _ => return Err(Error::unexpected("chunk index")),
        };
        if piece.is_last {
            self.is_done[piece.block] = true;
            self.missing -= 1;
        }
        Ok(piece)
    }

    async fn open(&self) -> Result<Attempt, Error> {
        let blocks: Vec<_> = (0..self.blocks.len())
            .filter(|&block| !self.is_done[block])
            .collect();
        let ids: Vec<_> = blocks.iter().map(|&block| self.blocks[block]).collect();
        let old_protocol = self.client.shared.options.old_fetch_protocol;
        let request = open::request(self.client.app_id(), &self.exec_id, &ids, old_protocol)?;

        let connection = self.client.connection().await?;
        let reply = connection.call(Call::Rpc(encode(request))).await?;
        let stream_id = match Message::decode(&reply)? {
            Message::StreamHandle(handle) if handle.num_chunks as usize == ids.len() => {
                handle.stream_id
            }
            Message::StreamHandle(_) => return Err(Error::unexpected("number of chunks")),
            other => return Err(Error::unexpected(other.name())),
        };
        let pieces = connection.read(stream_id, ids.len(), self.delivery).await?;
        Ok(Attempt {
            connection,
            pieces,
            blocks,
        })
    }
}
