//! A client for load and for tests. It has no retries and no security, so that nothing hides a
//! fault.

mod connection;
mod credit;
mod shuffle;

use std::io;

pub use connection::{Connection, Reply};
pub use credit::{CreditConnection, Event, map_batch};
pub use shuffle::Shuffle;

pub use crate::rpc::request_id;

use crate::protocol::{DecodeError, Status};

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The connection could not be made.
    #[error("cannot connect to {address}: {cause}")]
    Connect {
        /// `host:port`.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The connection ended before the reply.
    #[error("the connection was lost: {0}")]
    Lost(String),
    /// The reply makes no sense.
    #[error(transparent)]
    Decode(#[from] DecodeError),
    /// The server sent a failure, or threw an exception.
    #[error("the server failed the request: {0}")]
    Failure(String),
    /// The reply has another status than success.
    #[error("{request} ended with status {}", Status::from_wire(*status).map_or(status.to_string(), |known| known.to_string()))]
    Status {
        /// What was asked.
        request: &'static str,
        /// The status's number.
        status: i32,
    },
}
