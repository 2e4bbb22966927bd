//! The control plane, through the commands and through its protocol.

mod commands;
mod definition;
pub mod protocol;
