//! Connections, shared by address, protocol and credentials.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Error;
use super::connection::{Connection, Settings, Ticket};
use super::handshake::{Link, Opening, Socket};
use crate::Credentials;

/// Stands for any longer time-out, which could overflow an instant.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

type Connecting = Pin<Box<dyn Future<Output = io::Result<Box<dyn Socket>>> + Send>>;
pub type Connector = Box<dyn Fn(String) -> Connecting + Send + Sync>;

/// Locked while connecting, so that concurrent first calls make one connection.
type Slot = tokio::sync::Mutex<Option<Connection>>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub address: Arc<str>,
    pub protocol: String,
    pub credentials: Arc<Credentials>,
}

pub struct Pool {
    pub connector: Connector,
    pub connect_timeout: Duration,
    pub settings: Settings,
    pub slots: Mutex<HashMap<Key, Arc<Slot>>>,
}

impl Pool {
    /// A place for `call_id` on the connection for `key`, which is opened if need be.
    pub async fn join(&self, key: &Key, call_id: i32) -> Result<Ticket, Error> {
        let (slot, began) = (self.slot(key), Instant::now());
        let joining = async {
            let mut slot = slot.lock().await;
            if let Some(ticket) = slot.as_ref().and_then(|open| open.join(call_id)) {
                return Ok(ticket);
            }
            // A little before the whole, so that a silent KDC is not taken for a silent server.
            let ticket_time = self.connect_timeout.min(LONGEST_WAIT) / 10 * 9;
            let link = self.open(key, began + ticket_time).await?;
            let (connection, ticket) = Connection::start(link, self.settings.clone(), call_id);
            *slot = Some(connection);
            Ok(ticket)
        };
        let joined = timeout(self.connect_timeout, joining).await;
        let joined = joined.unwrap_or_else(|_| Err(Error::disconnected(io::ErrorKind::TimedOut)));
        joined.map_err(|error| match error {
            Error::Disconnected(cause) => Error::Connect {
                address: key.address.to_string(),
                cause,
            },
            other => other,
        })
    }

    async fn open(&self, key: &Key, ticket_deadline: Instant) -> Result<Link, Error> {
        let socket = (self.connector)(key.address.to_string()).await;
        let socket = socket.map_err(Error::disconnected)?;
        let opening = Opening {
            address: &key.address,
            protocol: &key.protocol,
            credentials: &key.credentials,
            client_id: self.settings.client_id.clone(),
            ticket_deadline,
        };
        // Few calls open a connection, so the others need not carry its large future.
        Box::pin(Link::open(socket, opening)).await
    }

    fn slot(&self, key: &Key) -> Arc<Slot> {
        let mut slots = self.slots.lock();
        if let Some(slot) = slots.get(key) {
            return slot.clone();
        }
        // Idle connections close themselves, so sweeping before growth bounds the table.
        if slots.len() == slots.capacity() {
            slots.retain(|_, slot| match Arc::get_mut(slot) {
                Some(unused) => unused
                    .get_mut()
                    .as_ref()
                    .is_some_and(Connection::takes_calls),
                None => true,
            });
        }
        slots.entry(key.clone()).or_default().clone()
    }
}
