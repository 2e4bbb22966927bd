//! Carries Raft's messages to other masters, as control requests behind the usual handshakes.

use std::io;
use std::sync::Arc;

use croupier_net::{Link, Options};
use croupier_raft::{Connection, Dialer};
use futures_util::future::BoxFuture;

use crate::protocol::control::{Content, Request};
use crate::protocol::{Typed, parse_address, pb};
use crate::rpc;
use crate::security::Security;

pub(super) const ENDPOINT: &str = "CroupierRaftEndpoint";
pub(super) const MAX_MESSAGE_BYTES: usize = 24 << 20;

pub(super) struct Transport {
    security: Arc<Security>,
    options: Options,
}

impl Transport {
    pub fn new(security: Arc<Security>, options: Options) -> Self {
        Self { security, options }
    }
}

impl Dialer for Transport {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Connection>>> {
        Box::pin(async move {
            let address = parse_address(address).ok_or(io::ErrorKind::InvalidInput)?;
            let mut link = Link::dial(address, &self.options).await?;
            (self.security.introduce_master(&mut link).await).map_err(io::Error::other)?;
            Ok(Box::new(RaftLink(link)) as Box<dyn Connection>)
        })
    }
}

struct RaftLink(Link);

impl Connection for RaftLink {
    fn call<'a>(&'a mut self, request: &'a [u8]) -> BoxFuture<'a, io::Result<Vec<u8>>> {
        Box::pin(async move {
            let body = request.to_vec();
            let request = Request {
                endpoint: ENDPOINT,
                content: Content::Plain(pb::RaftMessage { body }.to_bare()),
            };
            let reply = rpc::call(&mut self.0, &request.encode(), MAX_MESSAGE_BYTES).await;
            match Content::decode(&reply.map_err(io::Error::other)?) {
                Ok(Content::Plain(reply)) => Ok(reply
                    .parse::<pb::RaftMessage>()
                    .map_err(io::Error::other)?
                    .body),
                _ => Err(io::Error::other("it is not a master's Raft port")),
            }
        })
    }
}
