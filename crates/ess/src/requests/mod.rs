//! What each authorised request does, whether it came over a socket or not.

mod earlier_run;
mod files;
mod merges;
mod open;
mod register;

use std::sync::Arc;

use croupier_base::budget::Lease;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

pub(crate) use self::open::{BYTES_PER_CHUNK, BYTES_PER_STREAM};
use crate::authorise::{Authorised, Request, unexpected};
use crate::protocol::Message;
use crate::service::Service;
use crate::{Error, Stream};

/// The memory that a request of this encoded length may need until it is answered.
pub(crate) fn request_bytes(encoded: usize) -> usize {
    3072 + 5 * encoded
}

pub(crate) enum Answer {
    Opened(Stream),
    Later(BoxFuture<'static, Result<Reply, Error>>),
}

pub(crate) struct Reply {
    pub(crate) content: Content,
    /// Covers the content and its encoding.
    pub(crate) lease: Lease,
}

pub(crate) enum Content {
    Empty,
    Message(Message),
    /// It has a frame of its own.
    MergedMeta {
        chunks: i32,
        bitmaps: Vec<u8>,
    },
}

impl Content {
    pub(crate) fn encode(self) -> Vec<u8> {
        let mut body = Vec::new();
        match self {
            Self::Empty => {}
            Self::MergedMeta { bitmaps, .. } => return bitmaps,
            Self::Message(message) => message.encode(&mut body),
        }
        body
    }
}

impl Service {
    /// Never blocks. `lease` has the [`request_bytes`].
    pub(crate) fn answer(
        self: &Arc<Self>,
        request: Authorised,
        lease: Lease,
    ) -> Result<Answer, Error> {
        let (service, is_restricted) = (self.clone(), request.is_restricted());
        let message = match request.into_request() {
            Request::Message(message) => message,
            Request::MergedMeta {
                app_id,
                shuffle_id,
                shuffle_merge_id,
                reduce_id,
            } => {
                let ids = [shuffle_id, shuffle_merge_id, reduce_id];
                return Ok(Answer::Later(
                    service.merged_meta(app_id, ids, lease).boxed(),
                ));
            }
        };
        let reply = |content, lease| Ok(Reply { content, lease });
        Ok(Answer::Later(match message {
            Message::OpenBlocks(_)
            | Message::FetchShuffleBlocks(_)
            | Message::FetchShuffleBlockChunks(_) => {
                return self.open(message, lease).map(Answer::Opened);
            }
            Message::RegisterExecutor(message) => async move {
                service.register(message, is_restricted).await?;
                reply(Content::Empty, lease)
            }
            .boxed(),
            Message::RemoveBlocks(message) => async move {
                let removed = service.remove_blocks(message).await?;
                reply(Content::Message(removed.into()), lease)
            }
            .boxed(),
            Message::DiagnoseCorruption(message) => async move {
                let cause = service.diagnose(message).await?;
                reply(Content::Message(cause.into()), lease)
            }
            .boxed(),
            Message::GetLocalDirsForExecutors(message) => async move {
                let mut lease = lease;
                let dirs = service.local_dirs(&message, &mut lease).await?;
                reply(Content::Message(dirs.into()), lease)
            }
            .boxed(),
            Message::FinalizeShuffleMerge(message) => service.finalize(&message, lease)?,
            Message::RemoveShuffleMerge(message) => self.remove_merge(&message, lease)?,
            other => return Err(unexpected(&other)),
        }))
    }
}
