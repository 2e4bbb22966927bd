//! A client for any service that speaks Spark's external shuffle protocol.
//!
//! ```no_run
//! use croupier_base::settings::Settings;
//! use croupier_ess::client::{Client, Error};
//! use croupier_ess::protocol::{BlockId, ExecutorInfo};
//!
//! # async fn example() -> Result<(), Error> {
//! let client = Client::connect("127.0.0.1:7337", "app-1", &Settings::default()).await?;
//! let info = ExecutorInfo {
//!     local_dirs: ["/data/blockmgr-1"].into_iter().collect(),
//!     sub_dirs_per_local_dir: 64,
//!     shuffle_manager: "org.apache.spark.shuffle.sort.SortShuffleManager".into(),
//! };
//! client.register_executor("1", info).await?;
//!
//! let block = BlockId::Shuffle { shuffle_id: 0, map_id: 4, reduce_id: 2 };
//! let blocks = client.fetch("1", &[block]).collect().await?;
//! println!("{block} has {} bytes", blocks[0].len());
//! # Ok(())
//! # }
//! ```
//!
//! As in Spark, a fetch or a push is retried when the connection is refused, lost or silent, and
//! never after a failure reply.
//!
//! | Key | Default | Meaning |
//! |---|---|---|
//! | `spark.shuffle.io.maxRetries` | 3 | Retries of one fetch or push |
//! | `spark.shuffle.io.retryWait` | 5s | The pause before each |
//! | `spark.shuffle.io.connectionTimeout` | `spark.network.timeout`, 120s | Silence allowed while a reply is due |
//! | `spark.shuffle.registration.timeout` | 5000 (ms) | For one attempt to register |
//! | `spark.shuffle.registration.maxAttempts` | 3 | |
//! | `spark.shuffle.useOldFetchProtocol` | false | Open streams as Spark 2.4 does |
//!
//! Authentication and encryption follow `spark.authenticate.*`, `spark.network.crypto.*` and
//! `spark.ssl.rpc.*`, as they do in a Spark executor.

mod connection;
mod error;
mod fetch;
mod open;
mod options;
mod push;
mod secure;
mod transport;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use croupier_base::settings::{SettingError, Settings};
use tokio::sync::Mutex;

pub use self::connection::Piece;
use self::connection::{Call, Connection, Delivery};
pub use self::error::Error;
pub use self::fetch::Fetch;
use self::options::Options;
pub use self::push::MergeId;
use self::secure::Security;
use self::transport::Transport;
use crate::protocol::{
    BlockId, CorruptionCause, DiagnoseCorruption, ExecutorInfo, GetLocalDirsForExecutors, Message,
    RegisterExecutor, RemoveBlocks,
};

/// One application's connection to one service, made again whenever it has been lost.
///
/// Any number of requests can be under way at once, and clones share the connection. It closes
/// when the last clone is dropped.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
}

struct Shared {
    address: String,
    app_id: String,
    options: Options,
    security: Security,
    connection: Mutex<Option<Connection>>,
}

impl Client {
    /// Connects to `address`, which is `host:port`, and authenticates if `settings` say so.
    /// Like every other call, it needs a Tokio runtime.
    pub async fn connect(
        address: impl fmt::Display,
        app_id: &str,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let unusable = |cause: SettingError| Error::BadArgument(cause.to_string());
        let shared = Arc::new(Shared {
            address: address.to_string(),
            app_id: app_id.to_owned(),
            options: Options::new(settings).map_err(unusable)?,
            security: Security::new(settings).map_err(unusable)?,
            connection: Mutex::new(None),
        });
        let client = Self { shared };
        client.connection().await?;
        Ok(client)
    }

    /// The application that requests are made for.
    pub fn app_id(&self) -> &str {
        &self.shared.app_id
    }

    /// Tells the service where an executor keeps its files, in several attempts if need be.
    pub async fn register_executor(&self, exec_id: &str, info: ExecutorInfo) -> Result<(), Error> {
        let (app_id, exec_id) = (self.app_id().to_owned(), exec_id.to_owned());
        let request = encode(RegisterExecutor {
            app_id,
            exec_id,
            info,
        });
        let options = &self.shared.options;
        let mut retries = 0;
        loop {
            let call = self.call(Call::Rpc(request.clone()));
            match within(options.registration_timeout, call).await {
                Ok(_) => return Ok(()),
                Err(error) => {
                    options
                        .before_retry(error, &mut retries, options.registration_retries)
                        .await?
                }
            }
        }
    }

    /// Fetches blocks into memory: each arrives as one [`Piece`], in any order.
    ///
    /// They must be of one kind and one shuffle, and each under 2 GiB.
    pub fn fetch(&self, exec_id: &str, blocks: &[BlockId]) -> Fetch {
        Fetch::new(self, exec_id, blocks, Delivery::Whole)
    }

    /// Fetches blocks of any size as Spark does when it fetches to disk: in order, and each in
    /// several [`Piece`]s.
    ///
    /// Memory stays bounded, so a fetch that is started and then not read holds up the connection
    /// until it is dropped.
    pub fn stream(&self, exec_id: &str, blocks: &[BlockId]) -> Fetch {
        Fetch::new(self, exec_id, blocks, Delivery::Streamed)
    }

    /// Deletes an executor's files, such as `shuffle_0_1_0.data`, and returns how many there were.
    pub async fn remove_blocks(
        &self,
        exec_id: &str,
        file_names: &[impl AsRef<str>],
    ) -> Result<u32, Error> {
        let request = RemoveBlocks {
            app_id: self.app_id().to_owned(),
            exec_id: exec_id.to_owned(),
            block_ids: file_names.iter().collect(),
        };
        match self.ask(request).await? {
            Message::BlocksRemoved(reply) => reply
                .count
                .try_into()
                .map_err(|_| Error::unexpected("count of blocks")),
            other => Err(Error::unexpected(other.name())),
        }
    }

    /// The directories of each executor. `shuffle-push-merger` gives the merge directories.
    pub async fn local_dirs(
        &self,
        exec_ids: &[impl AsRef<str>],
    ) -> Result<HashMap<String, Vec<String>>, Error> {
        let request = GetLocalDirsForExecutors {
            app_id: self.app_id().to_owned(),
            exec_ids: exec_ids.iter().collect(),
        };
        let reply = match self.ask(request).await? {
            Message::LocalDirsForExecutors(reply) => reply,
            other => return Err(Error::unexpected(other.name())),
        };
        let mut dirs = reply.dirs.iter().map(str::to_owned);
        let mut all = HashMap::new();
        for (index, exec_id) in reply.exec_ids.iter().enumerate() {
            let count = reply.dir_counts.get(index).map(|&count| count as usize);
            let Some(count) = count.filter(|&count| count <= dirs.len()) else {
                return Err(Error::unexpected("count of directories"));
            };
            all.insert(exec_id.to_owned(), dirs.by_ref().take(count).collect());
        }
        Ok(all)
    }

    /// Asks where a [`BlockId::Shuffle`] was damaged, given the checksum of what arrived under
    /// `ADLER32`, `CRC32` or `CRC32C`.
    pub async fn diagnose_corruption(
        &self,
        exec_id: &str,
        block: BlockId,
        checksum: u32,
        algorithm: &str,
    ) -> Result<CorruptionCause, Error> {
        let BlockId::Shuffle {
            shuffle_id,
            map_id,
            reduce_id,
        } = block
        else {
            return Err(Error::BadArgument(format!(
                "{block} has no stored checksum"
            )));
        };
        let request = DiagnoseCorruption {
            app_id: self.app_id().to_owned(),
            exec_id: exec_id.to_owned(),
            shuffle_id,
            map_id,
            reduce_id,
            checksum: checksum.into(),
            algorithm: algorithm.to_owned(),
        };
        match self.ask(request).await? {
            Message::CorruptionCause(cause) => Ok(cause),
            other => Err(Error::unexpected(other.name())),
        }
    }

    /// Sends any message as it is, once, and returns the reply unless that is empty.
    pub async fn request(&self, message: impl Into<Message>) -> Result<Option<Message>, Error> {
        let reply = self.call(Call::Rpc(encode(message))).await?;
        Ok((!reply.is_empty())
            .then(|| Message::decode(&reply))
            .transpose()?)
    }

    async fn ask(&self, message: impl Into<Message>) -> Result<Message, Error> {
        let reply = self.request(message).await?;
        reply.ok_or_else(|| Error::unexpected("empty reply"))
    }

    async fn call(&self, call: Call) -> Result<Bytes, Error> {
        self.connection().await?.call(call).await
    }

    async fn connection(&self) -> Result<Connection, Error> {
        let mut current = self.shared.connection.lock().await;
        match &*current {
            Some(connection) if !connection.is_closed() => Ok(connection.clone()),
            // Boxed, so that the rare handshake does not enlarge the future of every request.
            _ => Ok(current.insert(Box::pin(self.shared.dial()).await?).clone()),
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("address", &self.shared.address)
            .field("app_id", &self.shared.app_id)
            .finish_non_exhaustive()
    }
}

impl Shared {
    async fn dial(&self) -> Result<Connection, Error> {
        let timeout = self.options.idle_timeout;
        let mut transport = within(timeout, Transport::connect(&self.address)).await?;
        within(
            timeout,
            self.security.handshake(&mut transport, &self.app_id),
        )
        .await?;
        Ok(Connection::start(transport, timeout))
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or(Err(Error::Timeout(limit)))
}

fn encode(message: impl Into<Message>) -> Vec<u8> {
    let mut body = Vec::with_capacity(128);
    message.into().encode(&mut body);
    body
}
