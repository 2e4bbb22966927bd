//! The crate through its public API, on loopback.

mod authorization;
mod client;
mod fixture;
mod kerberos;
mod raw;
mod relay;
mod security;
mod server;
mod vectors;
mod writable;
