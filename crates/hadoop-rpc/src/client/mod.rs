//! The client.

mod blocking;
mod connection;
mod error;
mod handshake;
mod pool;
mod relay;
mod target;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::protocol::messages::RpcRequestHeaderProto;
use crate::protocol::{DEFAULT_FRAME_BYTES, put_frame};
use crate::{Engine, RemoteException, WireError};
pub use blocking::BlockingClient;
use connection::Settings;
pub use error::Error;
use handshake::Socket;
use pool::{Connector, Key, Pool};
pub use relay::Relay;
pub use target::Target;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
const WAITING_POLL: Duration = Duration::from_millis(100);
/// Leaves room for the header in a frame's signed 32-bit length.
const MAX_REQUEST_BYTES: usize = 1 << 30;

/// Makes calls and proxies. Clones share their connections, which run on the Tokio runtime of the
/// call that opened them and are opened again when needed.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    pool: Pool,
    next_call_id: AtomicI32,
    call_timeout: Duration,
    retries: u16,
    retry_delay: Duration,
}

impl Client {
    /// A client with the default settings.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the default settings.
    pub fn builder() -> ClientBuilder {
        ClientBuilder(Shared {
            pool: Pool {
                connector: erase(connect_tcp),
                connect_timeout: Duration::from_secs(20),
                settings: Settings {
                    client_id: fastrand::u128(..).to_be_bytes().to_vec().into(),
                    ping_interval: Duration::from_secs(60),
                    idle_timeout: Duration::from_secs(10),
                    max_reply_bytes: DEFAULT_FRAME_BYTES,
                },
                slots: Default::default(),
            },
            next_call_id: AtomicI32::new(0),
            call_timeout: Duration::from_secs(120),
            retries: 3,
            retry_delay: Duration::from_millis(100),
        })
    }

    /// Sends `body` as it is and returns the body of the reply. See [`Handler`](crate::Handler).
    ///
    /// | Failure | Within the [retries](ClientBuilder::retries) |
    /// |---|---|
    /// | No connection; `StandbyException` | The next server |
    /// | `RetriableException` | The same server |
    /// | Broken connection; time-out | The next server, if the target is [idempotent](Target::idempotent) |
    /// | Anything else | Returned |
    pub async fn call(
        &self,
        target: &Target,
        protocol: &str,
        engine: Engine,
        body: &[u8],
    ) -> Result<Bytes, Error> {
        self.call_with(self.0.retries, target, protocol, engine, body)
            .await
    }

    async fn call_with(
        &self,
        retries: u16,
        target: &Target,
        protocol: &str,
        engine: Engine,
        body: &[u8],
    ) -> Result<Bytes, Error> {
        WireError::check_length(body.len() as i64, MAX_REQUEST_BYTES)?;
        let call_id = self.0.next_call_id.fetch_add(1, Relaxed) & i32::MAX;
        let client_id = &self.0.pool.settings.client_id;
        let (mut retry_count, mut rounds, mut failovers) = (0, 0, 0);
        let mut delay = self.0.retry_delay;
        let mut server = target.active();
        loop {
            let header =
                RpcRequestHeaderProto::new(engine, call_id, client_id.clone(), retry_count);
            let key = Key {
                address: target.addresses[server].clone(),
                protocol: protocol.into(),
                credentials: target.credentials.clone(),
            };
            let error = match self.attempt(&key, &header, body).await {
                Err(error) if error.is_transient() => error,
                outcome => return outcome,
            };
            retry_count += 1;
            if !error.is_remote(RemoteException::RETRIABLE) {
                server = target.fail_over(server);
                let may_have_run = matches!(error, Error::Disconnected(_) | Error::Timeout(_));
                if may_have_run && !target.idempotent {
                    return Err(error);
                }
                failovers += 1;
                if failovers % target.addresses.len() != 0 {
                    continue;
                }
            }
            if rounds == retries {
                return Err(error);
            }
            rounds += 1;
            // The jitter keeps callers that were refused together from returning together.
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            delay = delay.saturating_mul(2).min(MAX_RETRY_DELAY.max(delay));
        }
    }

    async fn attempt(
        &self,
        key: &Key,
        header: &RpcRequestHeaderProto,
        body: &[u8],
    ) -> Result<Bytes, Error> {
        let ticket = self.0.pool.join(key, header.call_id).await?;
        let mut frame = Vec::new();
        put_frame(header, body, &mut frame);
        ticket.call(frame, self.0.call_timeout).await
    }

    /// Repeats a harmless call until a server answers it, for at most `limit`.
    pub(crate) async fn call_when_up(
        &self,
        target: &Target,
        protocol: &str,
        engine: Engine,
        body: &[u8],
        limit: Duration,
    ) -> Result<Bytes, Error> {
        let mut last_error = Error::Timeout(limit);
        let waiting = async {
            loop {
                match self.call_with(0, target, protocol, engine, body).await {
                    Err(error) if error.is_transient() => last_error = error,
                    outcome => return outcome,
                }
                sleep(WAITING_POLL).await;
            }
        };
        let outcome = timeout(limit, waiting).await;
        outcome.unwrap_or(Err(last_error))
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

/// A client's settings.
#[must_use]
pub struct ClientBuilder(Shared);

impl ClientBuilder {
    /// Opens sockets with `connect`, which is given a [`Target`]'s address. The default is TCP.
    pub fn connector<Stream, Connecting>(
        mut self,
        connect: impl Fn(String) -> Connecting + Send + Sync + 'static,
    ) -> Self
    where
        Connecting: Future<Output = io::Result<Stream>> + Send + 'static,
        Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        self.0.pool.connector = erase(connect);
        self
    }

    /// How long connecting and authenticating may take. The default is 20 seconds.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.0.pool.connect_timeout = timeout;
        self
    }

    /// How long each attempt waits for its reply. The default is 2 minutes.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.0.call_timeout = timeout;
        self
    }

    /// How often a quiet connection with calls under way is pinged. The default is a minute.
    pub fn ping_interval(mut self, interval: Duration) -> Self {
        self.0.pool.settings.ping_interval = interval;
        self
    }

    /// How long a connection without calls stays open. The default is 10 seconds.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.0.pool.settings.idle_timeout = timeout;
        self
    }

    /// A larger reply fails its connection. The default is 128 MiB.
    pub fn max_reply_bytes(mut self, bytes: usize) -> Self {
        self.0.pool.settings.max_reply_bytes = bytes.min(i32::MAX as usize);
        self
    }

    /// How often a call starts over once every server has failed it or one is too busy, and the
    /// pause before the first time, which then doubles up to 5 seconds. The default is 3 and 100 ms.
    pub fn retries(mut self, count: u16, first_delay: Duration) -> Self {
        self.0.retries = count;
        self.0.retry_delay = first_delay;
        self
    }

    /// The client.
    pub fn build(self) -> Client {
        Client(Arc::new(self.0))
    }
}

async fn connect_tcp(address: String) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

fn erase<Connecting, Stream>(
    connect: impl Fn(String) -> Connecting + Send + Sync + 'static,
) -> Connector
where
    Connecting: Future<Output = io::Result<Stream>> + Send + 'static,
    Stream: Socket + 'static,
{
    Box::new(move |address| {
        let connecting = connect(address);
        Box::pin(async { Ok(Box::new(connecting.await?) as Box<dyn Socket>) })
    })
}
