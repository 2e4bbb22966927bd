//! The server, in three stages: `listener` reads calls into `queue` unless they can run at once,
//! `handlers` answer them, and `responder` finishes what a handler could not write at once.

mod handlers;
mod listener;
mod policy;
mod queue;
mod responder;
mod sasl;
pub(crate) mod session;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, ToSocketAddrs};
use tokio::task::JoinSet;

use crate::kerberos::Acceptor;
use crate::protocol::DEFAULT_FRAME_BYTES;
use crate::{Authorization, Handler, Protection, TokenOwner};
use listener::Limits;
use policy::Policy;
use queue::CallQueue;
use sasl::{Kerberos, Methods, Tokens};

/// A running server. Dropping it stops it.
#[derive(Debug)]
#[must_use = "the server stops when it is dropped"]
pub struct Server {
    address: SocketAddr,
    tasks: JoinSet<()>,
}

impl Server {
    /// Starts from the defaults, which admit SIMPLE callers.
    pub fn builder() -> ServerBuilder {
        ServerBuilder {
            handlers: 16,
            queue_capacity: 1600,
            limits: Limits {
                connections: 4096,
                handshake_timeout: Duration::from_secs(10),
                idle_timeout: Duration::from_secs(120),
            },
            policy: Policy {
                max_request_bytes: DEFAULT_FRAME_BYTES,
                methods: Methods::default(),
                authorization: None,
            },
        }
    }

    /// The address it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Stops the server, abandoning calls under way, and returns once the port is free.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
    }
}

/// A server's settings.
#[must_use]
pub struct ServerBuilder {
    handlers: usize,
    queue_capacity: usize,
    limits: Limits,
    pub(crate) policy: Policy,
}

impl ServerBuilder {
    /// How many calls run at once. The default is 16.
    pub fn handlers(mut self, count: usize) -> Self {
        self.handlers = count.max(1);
        self
    }

    /// How many calls may wait for a handler. The default is 1600.
    ///
    /// Users take turns. When the queue is full, or holds 256 MiB, the newest call of the user
    /// with the most waiting is refused with a `RetriableException`. Where callers can
    /// authenticate, all SIMPLE ones count as one user.
    pub fn queue_capacity(mut self, calls: usize) -> Self {
        self.queue_capacity = calls.max(1);
        self
    }

    /// A larger request closes its connection. The default is 128 MiB, and until the handshake is
    /// over the limit is 64 KiB.
    pub fn max_request_bytes(mut self, bytes: usize) -> Self {
        self.policy.max_request_bytes = bytes.min(i32::MAX as usize);
        self
    }

    /// How many connections may be open. The default is 4096.
    ///
    /// A further one takes the place of the oldest that has had half a second and is still in its
    /// handshake, or is SIMPLE where callers can authenticate. If there is none, it is closed.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.limits.connections = count;
        self
    }

    /// How long a new connection has to say who it is. The default is 10 seconds.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.limits.handshake_timeout = timeout;
        self
    }

    /// Closes a connection that moved no byte for between once and twice this long, unless it is
    /// waiting for a handler. The default is 2 minutes.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.limits.idle_timeout = timeout;
        self
    }

    /// Demands TOKEN authentication at one of `protections`.
    ///
    /// `owner_of` is given a token's identifier, which is not yet proven, and must not block.
    pub fn tokens(
        mut self,
        protections: &[Protection],
        owner_of: impl Fn(&[u8]) -> Option<TokenOwner> + Send + Sync + 'static,
    ) -> Self {
        self.policy.methods.tokens = Some(Tokens {
            qops: Protection::qops(protections),
            owner_of: Box::new(owner_of),
        });
        self
    }

    /// Demands KERBEROS authentication at one of `protections`, or else one of the
    /// [`tokens`](Self::tokens).
    pub fn kerberos(mut self, protections: &[Protection], acceptor: Acceptor) -> Self {
        self.policy.methods.kerberos = Some(Kerberos {
            protections: protections.to_vec(),
            acceptor,
        });
        self
    }

    /// Allows proxy users and applies service ACLs. By default nobody may act for another user.
    pub fn authorization(mut self, authorization: Authorization) -> Self {
        self.policy.authorization = Some(authorization);
        self
    }

    /// Admits SIMPLE callers beside those with [`tokens`](Self::tokens) or tickets.
    /// [`Service::require_token`](crate::Service::require_token) keeps them out of one protocol.
    pub fn allow_simple(mut self) -> Self {
        self.policy.methods.simple_beside_others = true;
        self
    }

    /// Listens on `address` and serves on the current Tokio runtime.
    pub async fn bind(
        self,
        address: impl ToSocketAddrs,
        handler: impl Handler,
    ) -> io::Result<Server> {
        self.serve(TcpListener::bind(address).await?, handler)
    }

    /// Serves the connections of `listener`.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn serve(self, listener: TcpListener, handler: impl Handler) -> io::Result<Server> {
        let address = listener.local_addr()?;
        let can_authenticate = self.policy.methods.can_authenticate();
        let queue = Arc::new(CallQueue::new(
            self.handlers,
            self.queue_capacity,
            can_authenticate,
        ));
        let handler = Arc::new(handler);
        let mut tasks = JoinSet::new();
        for _ in 0..self.handlers {
            tasks.spawn(handlers::run(queue.clone(), handler.clone()));
        }
        let policy = Arc::new(self.policy);
        tasks.spawn(listener::run(listener, self.limits, policy, queue, handler));
        Ok(Server { address, tasks })
    }
}
