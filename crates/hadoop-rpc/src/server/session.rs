//! One connection's conversation, from its first byte to its calls, without a socket.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::{BufMut, Bytes, BytesMut};
use prost::Message;

use super::policy::Policy;
use super::sasl::{Due, Progress};
use crate::protocol::messages::{IpcConnectionContextProto, RpcRequestHeaderProto};
use crate::protocol::{
    AUTH_NONE, AUTH_SASL, CONTEXT_CALL_ID, HANDSHAKE_FRAME_BYTES, IPC_VERSION, Inbound, MAGIC,
    PING_CALL_ID, SASL_CALL_ID, UNKNOWN_CALL_ID, Wrap, put_frame, sasl_header, take_delimited,
};
use crate::{Authentication, Call, Caller, Context, ErrorCode, RemoteException};

const HTTP_REPLY: &[u8] = b"HTTP/1.1 404 Not Found\r\nContent-type: text/plain\r\n\r\n\
    It looks like you are making an HTTP request to a Hadoop IPC port. \
    This is not the correct port for the web interface on this daemon.\r\n";

const MAX_HEADER_BYTES: usize = 64 << 10;

pub struct Session {
    policy: Arc<Policy>,
    peer: IpAddr,
    inbound: Inbound,
    stage: Stage,
}

enum Stage {
    Header,
    Sasl(Due),
    /// Holds the caller if SASL has proved one.
    Context(Option<Caller>),
    /// Until [`Session::resume`].
    Blocked,
    Calls(Arc<Caller>, Arc<str>),
}

pub enum Event {
    Call(RpcRequestHeaderProto, Call),
    /// A frame of the handshake, and what wraps all that follow it.
    Handshake(Vec<u8>, Option<Box<dyn Wrap>>),
    /// Must be run away from the network's threads, before the next event is asked for.
    Blocking(Step),
}

pub type Step = Box<dyn FnOnce() -> Result<Found, Refusal> + Send>;

/// The result of a [`Step`].
pub enum Found {
    Sasl(Progress),
    Admitted(Caller, String),
}

/// The end of a connection.
pub struct Refusal {
    pub last_bytes: Vec<u8>,
    pub reason: String,
}

impl Refusal {
    fn fatal(request: &RpcRequestHeaderProto, exception: RemoteException) -> Self {
        let reason = exception.to_string();
        let mut last_bytes = Vec::new();
        put_frame(&request.failure(exception), &[], &mut last_bytes);
        Self { last_bytes, reason }
    }

    fn without_call(exception: RemoteException) -> Self {
        let request = RpcRequestHeaderProto::out_of_band(UNKNOWN_CALL_ID, Bytes::new());
        Self::fatal(&request, exception)
    }

    /// Answers in the form that a client of `version` can read.
    fn wrong_version(version: u8) -> Self {
        let class = RemoteException::VERSION_MISMATCH;
        let reason = format!(
            "Server IPC version {IPC_VERSION} cannot communicate with client version {version}"
        );
        let mut last_bytes = match version {
            0..=1 => Vec::new(),
            2 => vec![0, 0, 0, 0, 1],
            3..IPC_VERSION => vec![0xff; 8],
            _ => return Self::without_call(ErrorCode::FatalVersionMismatch.raise(class, reason)),
        };
        if !last_bytes.is_empty() {
            for text in [class, &reason] {
                last_bytes.put_u32(text.len() as u32);
                last_bytes.put_slice(text.as_bytes());
            }
        }
        Self { last_bytes, reason }
    }
}

impl Session {
    pub fn new(policy: Arc<Policy>, peer: IpAddr) -> Self {
        Self {
            policy,
            peer,
            inbound: Inbound::default(),
            stage: Stage::Header,
        }
    }

    /// Where to append what the socket gives.
    pub fn buffer(&mut self) -> &mut BytesMut {
        self.inbound.buffer()
    }

    pub fn is_established(&self) -> bool {
        matches!(self.stage, Stage::Calls(..))
    }

    /// Whether the caller has shown all the proof that this server can ask for.
    pub fn is_proven(&self) -> bool {
        matches!(&self.stage, Stage::Calls(caller, _)
            if caller.authentication != Authentication::Simple
                || !self.policy.methods.can_authenticate())
    }

    /// Goes on from what an [`Event::Blocking`] has found.
    pub fn resume(&mut self, found: Found) -> Option<Event> {
        match found {
            Found::Sasl(progress) => self.advance(progress),
            Found::Admitted(caller, protocol) => {
                self.stage = Stage::Calls(Arc::new(caller), protocol.into());
                None
            }
        }
    }

    /// Returns `None` when more bytes are needed.
    pub fn next_event(&mut self, now: SystemTime) -> Result<Option<Event>, Refusal> {
        if matches!(self.stage, Stage::Header) {
            let Some(header) = self.inbound.take() else {
                return Ok(None);
            };
            self.stage = self.open(header)?;
        }
        while let Some(mut frame) = self.next_frame()? {
            let header = take_header(&mut frame).map_err(Refusal::without_call)?;
            let event = self.handle(&header, frame, now);
            if let Some(event) = event.map_err(|cause| Refusal::fatal(&header, cause))? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn next_frame(&mut self) -> Result<Option<Bytes>, Refusal> {
        let limit = if self.is_established() {
            self.policy.max_request_bytes
        } else {
            HANDSHAKE_FRAME_BYTES
        };
        self.inbound.next_frame(limit).map_err(|cause| Refusal {
            last_bytes: Vec::new(),
            reason: format!("bad frame: {cause}"),
        })
    }

    fn open(&self, header: [u8; 7]) -> Result<Stage, Refusal> {
        let [magic @ .., version, _service_class, auth] = header;
        if magic == *b"GET " {
            return Err(Refusal {
                last_bytes: HTTP_REPLY.to_vec(),
                reason: "an HTTP request".into(),
            });
        }
        if magic != *MAGIC || version != IPC_VERSION {
            return Err(Refusal::wrong_version(version));
        }
        match auth {
            AUTH_NONE => (self.policy.methods.check_simple()).map(|()| Stage::Context(None)),
            AUTH_SASL => Ok(Stage::Sasl(Due::Negotiate)),
            other => Err(ErrorCode::FatalUnauthorized.raise(
                "org.apache.hadoop.ipc.IpcException",
                format!("Unknown auth protocol:{}", other.cast_signed()),
            )),
        }
        .map_err(Refusal::without_call)
    }

    fn handle(
        &mut self,
        header: &RpcRequestHeaderProto,
        mut body: Bytes,
        received: SystemTime,
    ) -> Result<Option<Event>, RemoteException> {
        let engine = header
            .engine()
            .ok_or_else(|| out_of_order("IPC Server: No valid rpc op or kind in the header"))?;
        match (header.call_id, &mut self.stage) {
            (0.., Stage::Calls(caller, protocol)) => {
                let context = Context {
                    caller: caller.clone(),
                    protocol: protocol.clone(),
                    received,
                };
                let call = Call {
                    context,
                    engine,
                    body,
                };
                Ok(Some(Event::Call(header.clone(), call)))
            }
            (0.., _) => Err(out_of_order("Connection context not established")),
            (PING_CALL_ID, _) => Ok(None),
            (SASL_CALL_ID, _) => {
                let message = decode(&mut body, "RpcSaslProto")?;
                let Stage::Sasl(due) = std::mem::replace(&mut self.stage, Stage::Blocked) else {
                    return Err(out_of_order("Unexpected SASL message"));
                };
                let progress = self.policy.methods.answer(due, message)?;
                Ok(self.advance(progress))
            }
            (CONTEXT_CALL_ID, Stage::Context(proven)) => {
                let context = decode(&mut body, "IpcConnectionContextProto")?;
                let proven = proven.take();
                self.establish(proven, context)
            }
            (CONTEXT_CALL_ID, Stage::Calls(..)) => {
                Err(out_of_order("Connection context already processed"))
            }
            (CONTEXT_CALL_ID, _) => Err(out_of_order(
                "Connection header sent during SASL negotiation",
            )),
            (id, _) => Err(out_of_order(format!("Unknown out of band call #{id}"))),
        }
    }

    fn advance(&mut self, progress: Progress) -> Option<Event> {
        let (reply, wrapper) = match progress {
            Progress::Blocking(step) => {
                return Some(blocking(SASL_CALL_ID, || step().map(Found::Sasl)));
            }
            Progress::Reply(reply, due) => {
                self.stage = Stage::Sasl(due);
                (reply, None)
            }
            Progress::Done {
                caller,
                reply,
                wrapping,
            } => {
                self.stage = Stage::Context(caller);
                let wrapper = wrapping.map(|wrapping| {
                    self.inbound.protect(wrapping.unwrapper);
                    wrapping.wrapper
                });
                (reply?, wrapper)
            }
        };
        let (body, mut frame) = (reply.encode_length_delimited_to_vec(), Vec::new());
        put_frame(&sasl_header().success(), &body, &mut frame);
        Some(Event::Handshake(frame, wrapper))
    }

    fn establish(
        &mut self,
        proven: Option<Caller>,
        context: IpcConnectionContextProto,
    ) -> Result<Option<Event>, RemoteException> {
        let claim = context.user_info.unwrap_or_default();
        let mut caller = self.policy.identify(proven, claim)?;
        let protocol = context.protocol.unwrap_or_default();
        if !self.policy.must_authorize(&caller) {
            return Ok(self.resume(Found::Admitted(caller, protocol)));
        }
        self.stage = Stage::Blocked;
        let (policy, peer) = (self.policy.clone(), self.peer);
        Ok(Some(blocking(CONTEXT_CALL_ID, move || {
            policy.authorize(&mut caller, &protocol, peer)?;
            Ok(Found::Admitted(caller, protocol))
        })))
    }
}

fn blocking(
    call_id: i32,
    step: impl FnOnce() -> Result<Found, RemoteException> + Send + 'static,
) -> Event {
    let request = RpcRequestHeaderProto::out_of_band(call_id, Bytes::new());
    Event::Blocking(Box::new(move || {
        step().map_err(|cause| Refusal::fatal(&request, cause))
    }))
}

/// A queued call keeps its whole frame alive but is charged only for its body.
fn take_header(frame: &mut Bytes) -> Result<RpcRequestHeaderProto, RemoteException> {
    let frame_bytes = frame.len();
    let header = decode(frame, "RpcRequestHeaderProto")?;
    if frame_bytes - frame.len() > MAX_HEADER_BYTES {
        return Err(out_of_order("The request header is over 64 KiB"));
    }
    Ok(header)
}

fn decode<M: Message + Default>(input: &mut Bytes, name: &str) -> Result<M, RemoteException> {
    take_delimited(input).map_err(|cause| {
        let message = format!("Error decoding {name}: {cause}");
        ErrorCode::FatalDeserializingRequest.raise(RemoteException::RPC_SERVER, message)
    })
}

fn out_of_order(message: impl ToString) -> RemoteException {
    ErrorCode::FatalInvalidHeader.raise(RemoteException::RPC_SERVER, message)
}
