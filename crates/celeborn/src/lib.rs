//! Remote shuffle for Celeborn's clients: a worker and a master.
//!
//! Internal to Croupier.

pub mod client;
mod consumption;
pub mod dynamic;
pub mod master;
pub mod member;
pub mod protocol;
mod rpc;
pub mod security;
pub mod worker;
