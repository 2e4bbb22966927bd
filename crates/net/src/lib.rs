//! Listeners and connections that never block and stay inside the memory budget.
//!
//! Internal to Croupier. It knows no protocol: a [`Server`] hands each [`Link`] to a task, which
//! frames the input itself and queues [`Part`]s of replies.

pub mod admission;
mod closed;
mod control;
mod inbox;
mod layers;
mod link;
mod outbox;
mod overdraft;
mod reaper;
mod relay;
mod server;
mod source;
mod status;
#[cfg_attr(feature = "simulation", path = "simulated.rs")]
mod system;
mod traffic;

pub use closed::Closed;
pub use control::ServerControl;
pub use link::Link;
pub use outbox::{Buffer, Outbox, Part};
pub use reaper::STALL_TIMEOUT;
pub use relay::relay;
pub use server::{Counters, Options, Server};
pub use source::{Sink, Source, Step};
pub use system::Listener;
#[cfg(feature = "simulation")]
pub use system::{Network, install};
