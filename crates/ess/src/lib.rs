//! Spark's external shuffle service.
//!
//! A [`Handler`] is the service. It can serve a port, or be handed messages directly; a
//! [`client::Client`] is the other end.
//!
//! ```
//! use croupier_ess::protocol::{ExecutorInfo, GetLocalDirsForExecutors, Message};
//! use croupier_ess::{Caller, Error, Handler, Settings};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let temp = tempfile::tempdir()?;
//! # let (state_dir, local_dir) = (temp.path().join("state"), temp.path().to_str().unwrap());
//! let mut settings = Settings::new();
//! settings.set("spark.local.dir", local_dir);
//! let handler = Handler::open(&settings, state_dir)?;
//! let server = handler.serve(std::net::TcpListener::bind("127.0.0.1:0")?)?;
//!
//! let info = ExecutorInfo {
//!     local_dirs: [format!("{local_dir}/blockmgr-1")].into_iter().collect(),
//!     sub_dirs_per_local_dir: 64,
//!     shuffle_manager: "sort".to_owned(),
//! };
//! handler.register_executor("app", "1", info).await?;
//!
//! let ask = GetLocalDirsForExecutors { app_id: "app".into(), exec_ids: ["1"].into_iter().collect() };
//! let reply = handler.handle(&Caller::application("app"), ask.clone()).await?;
//! assert!(matches!(reply, Some(Message::LocalDirsForExecutors(_))));
//! let refused = handler.handle(&Caller::application("other"), ask).await;
//! assert!(matches!(refused, Err(Error::Security(_))));
//!
//! let metrics: Vec<_> = handler.metrics().into_iter().map(|metric| metric.with_prefix("shuffle")).collect();
//! let executors = metrics.iter().find(|metric| metric.name() == "shuffle.registeredExecutorsSize");
//! assert_eq!(executors.unwrap().read().value(), 1.0);
//!
//! handler.remove_application("app", true).await?.finished().await;
//! server.stop();
//! handler.close();
//! # Ok(()) }
//! ```
//!
//! With a [`BlockResolver`] in place of Spark's files:
//!
//! ```
//! use std::sync::Arc;
//!
//! use croupier_ess::protocol::{BlockId, Message, OpenBlocks};
//! use croupier_ess::{BlockResolver, Caller, Error, Handler, Settings, StreamTable};
//!
//! struct Names;
//!
//! impl BlockResolver for Names {
//!     fn block_data(&self, _: &str, _: &str, block: BlockId) -> Result<Vec<u8>, Error> {
//!         Ok(block.to_string().into())
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Error> {
//! let handler = Handler::from_parts(&Settings::new(), Arc::new(StreamTable::default()), Arc::new(Names))?;
//! let (caller, block_ids) = (Caller::unrestricted(), ["rdd_1_2"].into_iter().collect());
//! let open = OpenBlocks { app_id: "app".into(), exec_id: "1".into(), block_ids };
//! let Some(Message::StreamHandle(handle)) = handler.handle(&caller, open).await? else { unreachable!() };
//! assert_eq!(handler.stream_manager().stream_count(), 1);
//! assert_eq!(handler.fetch_chunk(&caller, handle.stream_id, 0).await?, b"rdd_1_2");
//! # Ok(()) }
//! ```

mod authorise;
mod backoff;
mod blocks;
mod budget;
pub mod client;
mod driver;
mod error;
mod handler;
mod handover;
mod lifecycle;
mod merge;
mod metrics;
pub mod protocol;
mod registry;
mod requests;
mod resolver;
mod security;
mod service;
mod session;
mod settings;
mod shares;
mod streams;

pub use authorise::Caller;
pub use blocks::ShuffleFiles;
pub use croupier_base::metrics::{Metric, MetricKind, Reading};
pub use croupier_base::settings::{SettingError, Settings};
pub use croupier_disk::{DiskHealth, DiskStatus};
pub use error::Error;
pub use handler::{Application, Handler, Removal, Server, declarations};
#[doc(hidden)]
pub use handover::{Admission, Departures, PassedConnection};
pub use lifecycle::CLEANUP_INTERVAL;
pub use registry::stored_registration;
pub use resolver::BlockResolver;
pub use security::{SecretError, SecretStorage};
pub use settings::{MEASURING_PAUSE, SHUTDOWN_TIMEOUT};
pub use streams::{Stream, StreamManager, StreamTable};
