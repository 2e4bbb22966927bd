//! Requests on a connection: the one server loop and the one client, and control RPC on top
//! of them.

mod caller;
pub(crate) mod client;
mod endpoint;
pub(crate) mod session;

pub(crate) use caller::call;
pub use caller::request_id;
pub(crate) use endpoint::{Answer, FrameLimit, Rejection, serve};
