//! Takes requests off a connection to the fetch port.

use std::sync::Arc;

use croupier_base::budget::Lease;
use croupier_disk::Tenant;
use croupier_net::{Buffer, Closed, Link, Part};
use futures_util::FutureExt;

use super::Reader;
use super::credit::{CreditStreams, Grant};
use super::order::ChunkOrder;
use super::shares::{Accounts, ReaderShares};
use crate::protocol::{Bare, DecodeError, Header, Legacy, Slice, Typed, pb};
use crate::rpc::session::{Reply, Session, SessionLimits, malformed, misplaced};
use crate::security::{Caller, Received};
use crate::worker::error::RequestError;
use crate::worker::shuffles::application_of;

const LARGEST_FRAME: usize = 1 << 20;
/// The memory of a chunk or a file while it is being worked on.
const TASK_BYTES: usize = 1536;

enum Request {
    Open(i64, Open),
    Fetch(Slice),
    /// With the ids of the request and of the stream.
    Grant(i64, i64, Grant),
    End(i64),
    Answered(Reply),
}

enum Open {
    Single(pb::OpenStream),
    Legacy(pb::OpenStream),
    List(pb::OpenStreamList),
}

impl Reader {
    pub async fn serve(self: Arc<Self>, mut link: Link, caller: Caller) -> Result<(), Closed> {
        let context = &self.storage.context;
        let (mut accounts, mut streams) = (None, None::<CreditStreams>);
        let largest_frame = LARGEST_FRAME.min(context.memory.fetch_input.guaranteed() / 4);
        let mut session = Session::new(&mut link, SessionLimits::prepaid(largest_frame));
        session.time_chunks(&context.metrics.transfer_time);
        let mut order = ChunkOrder::default();
        while let Some(len) = session.next_frame().await? {
            let request = Request::decode(&caller, session.link.input())?;
            session.link.consume(len);
            match request {
                Request::Fetch(slice) => {
                    // Looked up now, so that the stream's end cannot overtake this fetch.
                    let stream = self.streams.get(&caller, slice.stream_id).map(|stream| {
                        let (link, tenant) =
                            (&mut *session.link, stream.partition.directory().tenant);
                        link.work_for(tenant);
                        let accounts = accounts.get_or_insert_with(|| self.accounts(link, tenant));
                        let (directory, content) =
                            (stream.partition.directory(), stream.partition.content());
                        let resources = accounts.resources(link, directory, content.is_some());
                        (stream, resources)
                    });
                    let fetch = self.clone().fetch(stream, slice);
                    let Some(Accounts { fetches, .. }) = &accounts else {
                        // It has failed, and nothing is under way that it could overtake.
                        session.reply(fetch.await);
                        continue;
                    };
                    let lease = session.pause_until(fetches.reserve(TASK_BYTES)).await?;
                    let fetch = order.enqueue(slice.stream_id, fetch);
                    session.reply_later(fetch.inspect(|_| drop(lease)).boxed());
                }
                Request::Open(id, open) => {
                    let bytes = len + open.files() * TASK_BYTES;
                    if bytes > context.memory.requests.largest_lease() {
                        context.metrics.open_failures.add(1);
                        session.reply(Reply::failure(id, RequestError::TooLarge("the batch")));
                        continue;
                    }
                    let Accounts {
                        opens,
                        credit_streams,
                        ..
                    } = accounts.get_or_insert_with(|| self.accounts(session.link, open.tenant()));
                    let lease = session.pause_until(opens.reserve(bytes)).await?;
                    let streams =
                        streams.get_or_insert_with(|| CreditStreams::new(credit_streams.clone()));
                    let answer =
                        self.clone()
                            .answer(caller.clone(), streams.clone(), id, open, lease);
                    session.reply_later(answer.boxed());
                }
                Request::Grant(id, stream, grant) => {
                    let reply = match streams.as_ref().zip(accounts.as_mut()) {
                        Some((streams, accounts)) => {
                            self.grant(session.link, accounts, streams, stream, grant)
                        }
                        None => None,
                    };
                    session.reply(Reply::Short(Header::RpcResponse { id }.frame(&[])));
                    reply.into_iter().for_each(|reply| session.reply(reply));
                }
                Request::End(stream) => {
                    if !streams.as_ref().is_some_and(|streams| streams.end(stream)) {
                        self.streams.end(&caller, stream);
                    }
                }
                Request::Answered(reply) => session.reply(reply),
            }
        }
        Ok(())
    }

    fn accounts(&self, link: &Link, application: Tenant) -> Accounts {
        let make = || ReaderShares::new(&self.storage.context.memory);
        Accounts::new(self.applications.get(&application, make), link)
    }

    /// A stream that has ended ignores it, since its reader may not know yet.
    fn grant(
        self: &Arc<Self>,
        link: &mut Link,
        accounts: &mut Accounts,
        streams: &CreditStreams,
        id: i64,
        grant: Grant,
    ) -> Option<Reply> {
        let stream = streams.get(id)?;
        let commit = stream.commit.upgrade().ok_or(RequestError::Expired);
        match commit.and_then(|commit| Ok((stream.grant(grant)?, commit))) {
            Ok((is_idle, commit)) => {
                link.work_for(commit.directory.tenant);
                stream.connect(|| accounts.resources(link, &commit.directory, false));
                is_idle.then(|| Reply::Later(self.clone().advance(streams.clone(), stream)))
            }
            Err(error) => Some(self.fail(streams, &stream, &error)),
        }
    }

    async fn answer(
        self: Arc<Self>,
        caller: Caller,
        streams: CreditStreams,
        id: i64,
        open: Open,
        mut lease: Lease,
    ) -> Reply {
        if let Open::Single(request) = &open
            && let Some(opened) = Box::pin(self.open_with_credit(&caller, &streams, request)).await
        {
            return match opened {
                Ok(stream) => {
                    let handler = pb::StreamHandler {
                        stream_id: stream.id,
                        ..Default::default()
                    };
                    let answer = Header::RpcResponse { id }.frame(&handler.to_bare().encode());
                    // The reader drops any frame that overtakes the answer.
                    Reply::Several(vec![
                        Reply::Short(answer),
                        Reply::Later(self.advance(streams, stream)),
                    ])
                }
                Err(error) => Reply::failure(id, error.for_reader()),
            };
        }
        let legacy = |pb::StreamHandler {
                          stream_id,
                          num_chunks,
                          ..
                      }| {
            Legacy::StreamHandle {
                stream_id,
                num_chunks,
            }
            .encode()
        };
        let body = match &open {
            Open::Single(one) => self
                .open(&caller, one)
                .await
                .map(|one| one.to_bare().encode()),
            Open::Legacy(one) => self.open(&caller, one).await.map(legacy),
            Open::List(list) => {
                (self.open_list(&caller, list).await).map(|all| all.to_bare().encode())
            }
        };
        match body {
            Ok(body) => {
                let frame = Header::RpcResponse { id }.frame(&body);
                lease.settle(frame.capacity() + size_of::<Part>());
                Reply::Parts(vec![Part::Bytes(Buffer::new(frame, lease))])
            }
            Err(error) => Reply::failure(id, error),
        }
    }
}

impl Request {
    fn decode(caller: &Caller, frame: &[u8]) -> Result<Self, Closed> {
        Ok(match Header::decode_frame(frame).map_err(malformed)? {
            (Header::RpcRequest { id }, body) => Self::of_rpc(caller, id, body)
                .unwrap_or_else(|error| Self::Answered(Reply::failure(id, error))),
            (Header::ChunkFetchRequest(slice), _) => Self::Fetch(slice),
            (Header::BufferStreamEnd { stream_id }, _) => Self::End(stream_id),
            (Header::Heartbeat, _) => Self::Answered(Reply::heartbeat()),
            _ => return Err(misplaced()),
        })
    }

    fn of_rpc(caller: &Caller, id: i64, body: &[u8]) -> Result<Self, RequestError> {
        if Legacy::matches(body) {
            let Legacy::OpenStream {
                shuffle_key,
                file_name,
                start_index,
                end_index,
            } = Legacy::decode(body)?
            else {
                return Err(DecodeError::Invalid("request").into());
            };
            let open = pb::OpenStream {
                shuffle_key: shuffle_key.to_owned(),
                file_name: file_name.to_owned(),
                start_index,
                end_index,
                ..Default::default()
            };
            return Ok(Self::Open(id, Open::Legacy(open)));
        }
        let message = Received::new(caller, Bare::decode(body)?);
        Ok(match message.kind()? {
            pb::OpenStream::TYPE => Self::Open(id, Open::Single(message.parse()?)),
            pb::OpenStreamList::TYPE => Self::Open(id, Open::List(message.parse()?)),
            pb::ChunkFetchRequest::TYPE => {
                let slice = message.parse::<pb::ChunkFetchRequest>()?.slice;
                Self::Fetch(slice.ok_or(DecodeError::Invalid("chunk slice"))?)
            }
            pb::BufferStreamEnd::TYPE => {
                Self::End(message.parse::<pb::BufferStreamEnd>()?.stream_id)
            }
            pb::ReadAddCredit::TYPE => {
                let added: pb::ReadAddCredit = message.parse()?;
                Self::Grant(id, added.stream_id, Grant::Credit(added.credit))
            }
            pb::NotifyRequiredSegment::TYPE => {
                let named: pb::NotifyRequiredSegment = message.parse()?;
                let (subpartition, segment) = (named.sub_partition_id, named.required_segment_id);
                Self::Grant(
                    id,
                    named.stream_id,
                    Grant::Segment {
                        subpartition,
                        segment,
                    },
                )
            }
            other => return Err(RequestError::Unsupported(other)),
        })
    }
}

impl Open {
    fn tenant(&self) -> Tenant {
        let shuffle_key = match self {
            Self::Single(one) | Self::Legacy(one) => &one.shuffle_key,
            Self::List(list) => &list.shuffle_key,
        };
        Tenant::named(application_of(shuffle_key).unwrap_or_default())
    }

    fn files(&self) -> usize {
        match self {
            Self::Single(_) | Self::Legacy(_) => 1,
            Self::List(list) => list.file_name.len().max(1),
        }
    }
}
