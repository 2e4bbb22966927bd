//! The bodies of RPCs on the control ports: an envelope around a serialized Java object.

use bytes::BufMut;

use super::java::{Class, Graph, ObjectWriter, Value};
use super::names::is_host;
use super::wire::{WireReader, put_utf};
use super::{Bare, DecodeError};

/// The master's endpoint for applications, and for workers if there is no internal port.
pub const MASTER: &str = "MasterEndpoint";
/// The master's endpoint on its internal port.
pub const MASTER_INTERNAL: &str = "MasterInternalEndpoint";
/// A worker's endpoint for applications.
pub const WORKER: &str = "WorkerEndpoint";
/// A worker's endpoint on its internal port.
pub const WORKER_INTERNAL: &str = "WorkerInternalEndpoint";
/// Answers [`Content::CheckExistence`] on every control port.
pub const VERIFIER: &str = "endpoint-verifier";

/// Starts a bare message in place of a Java stream.
const WITHOUT_JAVA: u8 = 0xFF;
const MAX_CAUSES: usize = 8;

const STRING: &str = "Ljava/lang/String;";
/// As version 0.5 has it, which later versions read too.
const TRANSPORT_MESSAGE: Class = Class::new(
    "org.apache.celeborn.common.network.protocol.TransportMessage",
    0xD2C5_B3ED_F707_0F33,
    &[("messageTypeValue", "I"), ("payload", "[B")],
);
const CHECK_EXISTENCE: Class = Class::new(
    "org.apache.celeborn.common.rpc.netty.RpcEndpointVerifier$CheckExistence",
    0x0000_0072_ADE1_BA7D,
    &[("name", STRING)],
);
const BOOLEAN: Class = Class::new(
    "java.lang.Boolean",
    0xCD20_7280_D59C_FAEE,
    &[("value", "Z")],
);
const RPC_FAILURE: Class = Class::new(
    "org.apache.celeborn.common.rpc.netty.RpcFailure",
    0x26C3_3946_0F06_C952,
    &[("e", "Ljava/lang/Throwable;")],
);
const THROWABLE: Class = Class {
    has_write_method: true,
    ..Class::new(
        "java.lang.Throwable",
        0xD5C6_3527_3977_B8CB,
        &[("detailMessage", STRING)],
    )
};
const EXCEPTION: Class =
    Class::new("java.lang.Exception", 0xD0FD_1F3E_1A3B_1CC4, &[]).extending(&THROWABLE);
const IO_EXCEPTION: Class =
    Class::new("java.io.IOException", 0x6C80_7364_6525_F0AB, &[]).extending(&EXCEPTION);
const NOT_LEADER: Class = Class::new(
    "org.apache.celeborn.common.client.MasterNotLeaderException",
    0xDC93_C8FF_1B83_D7E1,
    &[("internalLeaderPeer", STRING), ("leaderPeer", STRING)],
)
.extending(&IO_EXCEPTION);

/// The body of a request. A reply's body is a [`Content`] alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    /// Whom it is for.
    pub endpoint: &'a str,
    /// What it says.
    pub content: Content<'a>,
}

/// What a request or a reply says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    /// A message, as Java peers send it.
    Message(Bare<'a>),
    /// A message without the Java stream, which is answered likewise.
    Plain(Bare<'a>),
    /// Asks whether the port has the named endpoint.
    CheckExistence(String),
    /// The answer to that.
    Boolean(bool),
    /// An exception that the endpoint threw.
    Failure(Exception),
}

/// What matters of a Java exception. One is written as a plain `Exception`, which callers do not
/// retry, unless it redirects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception {
    /// The first message in its chain of causes.
    pub message: String,
    /// Set by a master that is not the leader.
    pub leader: Option<Leader>,
}

/// Where the leading master is, as `host:port`. Other text means that there is none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    /// For applications.
    pub peer: String,
    /// For workers.
    pub internal_peer: String,
}

impl<'a> Request<'a> {
    /// Reads a request's body.
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        let mut input = WireReader(body);
        for address in ["sender", "receiver"] {
            if input.u8(address)? != 0 {
                input.utf(address)?;
                input.i32(address)?;
            }
        }
        let endpoint = str::from_utf8(input.utf("endpoint")?);
        Ok(Self {
            endpoint: endpoint.map_err(|_| DecodeError::Invalid("endpoint"))?,
            content: Content::decode(input.0)?,
        })
    }

    /// The `host:port` on which a request's sender listens, if it gives one that can be shown.
    pub fn sender(body: &[u8]) -> Option<String> {
        let mut input = WireReader(body);
        input.u8("sender").ok().filter(|&is_given| is_given != 0)?;
        let (host, port) = (input.utf("sender").ok()?, input.i32("sender").ok()?);
        let host = str::from_utf8(host).ok().filter(|host| is_host(host))?;
        Some(format!("{host}:{port}"))
    }

    /// A request's body. It has no addresses, since only the endpoint's name routes it.
    pub fn encode(&self) -> Vec<u8> {
        self.encode_after(vec![0, 0])
    }

    /// A request's body, from a driver that listens on this address.
    pub fn encode_from(&self, host: &str, port: u16) -> Vec<u8> {
        let mut addresses = vec![1];
        put_utf(host, &mut addresses);
        addresses.put_i32(port.into());
        addresses.put_u8(0);
        self.encode_after(addresses)
    }

    fn encode_after(&self, mut out: Vec<u8>) -> Vec<u8> {
        put_utf(self.endpoint, &mut out);
        self.content.write(&mut out);
        out
    }
}

impl<'a> Content<'a> {
    /// Reads a reply's body.
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        if let [WITHOUT_JAVA, bare @ ..] = body {
            return Bare::decode(bare).map(Self::Plain);
        }
        let (graph, root) = Graph::read(body)?;
        Self::from_object(&graph, root).ok_or(DecodeError::Invalid("class of a control message"))
    }

    fn from_object(graph: &Graph<'a>, object: Value) -> Option<Self> {
        let primitive = |name| match graph.field(object, name)? {
            Value::Primitive(bits) => Some(bits),
            _ => None,
        };
        let class = graph.class(object)?;
        Some(if class == TRANSPORT_MESSAGE.name {
            let payload = match graph.field(object, "payload")? {
                Value::Null => &[],
                array => graph.bytes(array)?,
            };
            Self::Message(Bare {
                kind: primitive("messageTypeValue")? as i32,
                payload: payload.into(),
            })
        } else if class == CHECK_EXISTENCE.name {
            Self::CheckExistence(graph.text(object, "name")?)
        } else if class == BOOLEAN.name {
            Self::Boolean(primitive("value")? != 0)
        } else if class == RPC_FAILURE.name {
            Self::Failure(Exception::from_object(graph, graph.field(object, "e")?)?)
        } else {
            return None;
        })
    }

    /// A reply's body.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out);
        out
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Message(message) => {
                (ObjectWriter::new(out).object(&TRANSPORT_MESSAGE))
                    .primitive(&message.kind.to_be_bytes())
                    .bytes(&message.payload);
            }
            Self::Plain(message) => {
                out.put_u8(WITHOUT_JAVA);
                out.extend(message.encode());
            }
            Self::CheckExistence(name) => {
                ObjectWriter::new(out).object(&CHECK_EXISTENCE).text(name);
            }
            Self::Boolean(value) => {
                ObjectWriter::new(out)
                    .object(&BOOLEAN)
                    .primitive(&[u8::from(*value)]);
            }
            Self::Failure(Exception { message, leader }) => {
                let class = if leader.is_some() {
                    &NOT_LEADER
                } else {
                    &EXCEPTION
                };
                let mut writer = ObjectWriter::new(out);
                writer
                    .object(&RPC_FAILURE)
                    .object(class)
                    .text(message)
                    .end_of_blocks();
                if let Some(leader) = leader {
                    writer.text(&leader.internal_peer).text(&leader.peer);
                }
            }
        }
    }
}

impl Exception {
    fn from_object(graph: &Graph, exception: Value) -> Option<Self> {
        let class = graph.class(exception)?;
        // An exception without a cause names itself.
        let mut causes = std::iter::successors(Some(exception), |&one| graph.field(one, "cause"))
            .take(MAX_CAUSES);
        let message = causes
            .clone()
            .find_map(|one| graph.text(one, "detailMessage"));
        Some(Self {
            message: message.unwrap_or_else(|| class.to_owned()),
            leader: causes.find_map(|one| {
                let peer = graph.text(one, "leaderPeer")?;
                let internal_peer = graph
                    .text(one, "internalLeaderPeer")
                    .unwrap_or_else(|| peer.clone());
                Some(Leader {
                    peer,
                    internal_peer,
                })
            }),
        })
    }
}
