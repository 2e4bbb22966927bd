//! Requests on a connection: the one server loop and the one client, and control RPC on top
//! of them.

mod caller;
pub(crate) mod client;
mod endpoint;
mod metrics;
pub(crate) mod session;
mod transfers;

pub(crate) use caller::call;
pub use caller::request_id;
pub(crate) use endpoint::{Answer, FrameLimit, Rejection, serve};
pub(crate) use metrics::EndpointMetrics;
