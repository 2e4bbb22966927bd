//! The push and replicate ports. A single push is a merged push of one batch.

mod admission;
mod forward;
mod marks;
mod outcome;
mod pacing;
mod replicas;
mod request;
mod serve;
mod slots;
mod streaming;

pub(super) use replicas::Replicas;
pub use replicas::Secure;
pub(super) use serve::Pusher;
