//! A JVM's connections: one to each port, kept until it fails, also after a call has timed out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use croupier_celeborn::client::{self, Connection};
use croupier_celeborn::protocol::DecodeError;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::history::{self, Event};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
/// Where requests are repeated at all, one in so many is.
const REPEAT_ONE_IN: u32 = 10;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("no answer")]
    Silent,
    #[error("{0}")]
    Unreachable(client::Error),
    #[error("the leader is {0}")]
    NotLeader(String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Unreadable(#[from] DecodeError),
}

impl From<client::Error> for CallError {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Failure(text) => Self::Refused(text),
            client::Error::Decode(error) => Self::Unreadable(error),
            other => Self::Unreachable(other),
        }
    }
}

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>;

pub struct Connections {
    by_port: Mutex<BTreeMap<(String, u16), Slot>>,
    repeats_requests: bool,
}

impl Connections {
    pub fn new(repeats_requests: bool) -> Self {
        Self {
            by_port: Mutex::default(),
            repeats_requests,
        }
    }

    /// Makes a call. Now and then its answer is dropped and it is made again, as after a time-out.
    pub async fn call<T, F: Future<Output = Result<T, client::Error>>>(
        &self,
        (host, port): (&str, u16),
        patience: Duration,
        call: impl Fn(Arc<Connection>) -> F,
    ) -> Result<T, CallError> {
        let key = (host.to_owned(), port);
        let slot = self.by_port.lock().entry(key).or_default().clone();
        let connection = timeout(CONNECT_TIMEOUT, connect(&slot, host, port)).await;
        let connection = connection.map_err(|_| CallError::Silent)??;
        let once = || timeout(patience, call(connection.clone()));
        let mut outcome = once().await.map_err(|_| CallError::Silent)?;
        if self.repeats_requests && outcome.is_ok() && fastrand::u32(..REPEAT_ONE_IN) == 0 {
            history::count(Event::Duplicate);
            outcome = once().await.map_err(|_| CallError::Silent)?;
        }
        Ok(outcome?)
    }
}

async fn connect(slot: &Slot, host: &str, port: u16) -> Result<Arc<Connection>, client::Error> {
    let mut kept = slot.lock().await;
    match &*kept {
        Some(connection) if connection.is_open() => Ok(connection.clone()),
        _ => Ok(kept
            .insert(Connection::open(host, port).await?.into())
            .clone()),
    }
}
