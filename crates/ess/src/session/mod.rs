//! One connection of a Spark client, from its handshake to its end.

mod calls;
mod chunks;
mod departure;
mod disk_queues;
mod fetches;
mod frames;
mod memory;
mod run;
mod upload;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use croupier_net::{Closed, Link};

use self::departure::Departure;
use self::frames::Dispatcher;
use self::upload::Upload;
use crate::handover::Admission;
use crate::protocol::{DecodeError, Frame, Message, Preview};
use crate::service::Service;
use crate::{Caller, Error};

const LENGTH_BYTES: usize = 8;
/// A frame's length and type, and an RPC's id.
const RPC_PREFIX_BYTES: usize = 17;
/// Before the thread's other connections get a turn.
const ROUNDS: usize = 8;
const FRAMES_A_ROUND: usize = 1024;

pub(crate) async fn serve(service: Arc<Service>, mut link: Link) -> Result<(), Closed> {
    // Boxed, so that a connection keeps the memory of its handshake no longer than that lasts.
    let app_id = Box::pin(service.security.admit(&mut link)).await?;
    let admission = service.security.admission(&link, app_id);
    resume(service, link, admission).await
}

/// Serves a connection whose handshake is over.
pub(crate) async fn resume(
    service: Arc<Service>,
    mut link: Link,
    admission: Admission,
) -> Result<(), Closed> {
    link.admit();
    let caller = admission
        .app_id
        .clone()
        .map_or_else(Caller::unrestricted, Caller::application);
    let mut session = Session {
        dispatcher: Dispatcher::new(service.clone(), &link, caller),
        departure: Departure::new(service.clone(), admission),
        upload: None,
        has_fetched: false,
        skipped: 0,
    };
    let ended = poll_fn(|cx| session.poll(cx, &mut link)).await;
    let departure = session.into_departure();
    match &ended {
        Ok(End::Leaves) => return Box::pin(departure.leave(&mut link)).await,
        Ok(End::Closes) => Box::pin(link.finish()).await,
        Err(closed) => Box::pin(service.security.note_end(&mut link, closed)).await,
    }
    ended.map(drop)
}

/// What becomes of a connection that has nothing under way.
enum End {
    Closes,
    /// It goes on in the new process.
    Leaves,
}

struct Session {
    dispatcher: Dispatcher,
    departure: Departure,
    upload: Option<Box<Upload>>,
    has_fetched: bool,
    /// What is left of a frame that was refused at its header.
    skipped: usize,
}

impl Session {
    fn into_departure(mut self) -> Departure {
        self.departure.note_writes_done();
        self.departure
    }

    /// Ready with `Ok` when the server is stopping or handing over, and the open streams are served.
    fn poll(&mut self, cx: &mut Context<'_>, link: &mut Link) -> Poll<Result<End, Closed>> {
        for _ in 0..ROUNDS {
            let is_stopping = link.is_stopping(cx);
            let is_leaving = self.departure.has_begun();
            let mut has_moved = false;
            for _ in 0..FRAMES_A_ROUND {
                if self
                    .poll_input(cx, link, is_stopping, is_leaving)?
                    .is_pending()
                {
                    break;
                }
                has_moved = true;
            }
            if let Some(tenant) = self.dispatcher.tenant {
                link.work_for(tenant);
            }
            let Dispatcher {
                service,
                calls,
                fetches,
                ..
            } = &mut self.dispatcher;
            self.has_fetched |= fetches.has_streams();
            has_moved |= calls.advance(cx, service, link.outbox())?;
            has_moved |= fetches.advance(cx, link)?;

            let queued = link.outbox().queued();
            let is_flushed = link.poll_flush(cx)?.is_ready();
            if is_leaving && calls.is_empty() && self.upload.is_none() {
                self.departure.note_writes_done();
            }
            let is_between_frames = self.upload.is_none() && self.skipped == 0;
            let is_done = is_flushed && calls.is_empty() && !fetches.has_streams();
            if is_done && is_leaving && is_between_frames {
                return Poll::Ready(Ok(End::Leaves));
            } else if is_done && is_stopping {
                return Poll::Ready(Ok(End::Closes));
            }
            has_moved |= link.outbox().queued() != queued;
            let waits = self.upload.as_deref().is_some_and(Upload::waits_for_memory);
            link.report(waits || self.dispatcher.is_working());
            if !has_moved {
                return Poll::Pending;
            }
            if !is_flushed {
                break;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Ready when it has taken a frame, or some of the bytes that follow one.
    fn poll_input(
        &mut self,
        cx: &mut Context<'_>,
        link: &mut Link,
        is_stopping: bool,
        is_leaving: bool,
    ) -> Poll<Result<(), Closed>> {
        if let Some(upload) = &mut self.upload {
            if ready!(upload.poll(cx, link, self.has_fetched))? {
                if !link.outbox().has_room() {
                    return Poll::Pending;
                }
                if let Some(upload) = self.upload.take() {
                    self.dispatcher.answer_upload(*upload, link.outbox());
                }
            }
            return Poll::Ready(Ok(()));
        }

        if self.skipped > 0 {
            ready!(link.poll_fill(cx, 1))?;
            let count = self.skipped.min(link.input().len());
            link.consume(count);
            self.skipped -= count;
            return Poll::Ready(Ok(()));
        }

        // Only the requests for its last chunks are worth reading here.
        if is_leaving && !self.dispatcher.fetches.has_streams() {
            return Poll::Pending;
        }

        ready!(link.poll_fill(cx, LENGTH_BYTES))?;
        let len = Frame::length(link.input())
            .map_err(malformed)?
            .unwrap_or_default();
        if let Err(error) = self.dispatcher.service.budget.check_frame(len) {
            ready!(link.poll_fill(cx, RPC_PREFIX_BYTES))?;
            let request_id = Frame::rpc_request_id(link.input())
                .ok_or_else(|| Closed::Protocol(error.to_string()))?;
            ready!(self.dispatcher.refuse(request_id, &error, link.outbox()));
            self.skipped = len;
            return Poll::Ready(Ok(()));
        }
        ready!(link.poll_fill(cx, len.min(Preview::BYTES)))?;
        ready!(self.dispatcher.poll_admit(cx, link, len));
        ready!(link.poll_fill(cx, len))?;
        let (input, outbox) = link.split();
        match Frame::decode(&input[..len]).map_err(malformed)? {
            Frame::UploadStream {
                request_id,
                meta,
                byte_count,
            } => {
                let push = match is_leaving {
                    true => Err(Error::busy("the service is being upgraded")),
                    false => self.dispatcher.upload(meta, byte_count as u64),
                };
                self.upload = Some(Upload::new(request_id, byte_count as u64, push).into());
            }
            frame if is_leaving && self.departure.defers(&frame) => {
                self.departure.keep(link, len)?
            }
            // The client asks again when the connection closes, and a failure would cost it a stage.
            frame if is_stopping && is_repeated(&frame) => {}
            frame => ready!(self.dispatcher.take(frame, outbox))?,
        }
        link.consume(len);
        self.dispatcher.end_frame();
        Poll::Ready(Ok(()))
    }
}

/// Whether Spark sends this request again if its connection closes without an answer.
fn is_repeated(frame: &Frame<'_>) -> bool {
    match frame {
        Frame::RpcRequest { body, .. } => !matches!(
            Message::decode_request(body),
            Ok(Message::GetLocalDirsForExecutors(_) | Message::RemoveBlocks(_))
        ),
        _ => matches!(frame, Frame::MergedBlockMetaRequest { .. }),
    }
}

fn malformed(error: DecodeError) -> Closed {
    Closed::Protocol(error.to_string())
}
