//! Remote shuffle for Celeborn's clients: a worker and a master.
//!
//! Internal to Croupier.

pub mod client;
mod consumption;
pub mod dynamic;
mod folders;
pub mod master;
pub mod member;
pub mod protocol;
mod record;
mod rpc;
pub mod security;
pub mod worker;
