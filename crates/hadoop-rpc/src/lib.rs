//! Hadoop RPC (IPC version 9), client and server, compatible with Hadoop 3.3 to 3.5.
//!
//! ```
//! use hadoop_rpc::{Client, Context, Credentials, RemoteException, Router, Server, Target};
//! use std::time::Duration;
//!
//! hadoop_rpc::protocol! {
//!     name: "example.Greeter", version: 1, engine: Writable, proxy: GreeterProxy,
//!     pub trait Greeter {
//!         fn greet as "greet"(greeting: String) -> String;
//!     }
//! }
//!
//! struct Polite;
//! impl Greeter for Polite {
//!     async fn greet(&self, call: &Context, greeting: String) -> Result<String, RemoteException> {
//!         Ok(format!("{greeting}, {}", call.caller.user))
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let router = Router::new().with(Polite.into_service());
//!     let server = Server::builder().bind("127.0.0.1:0", router).await?;
//!
//!     let target = Target::new(server.local_addr(), Credentials::user("ann"));
//!     let greeter: GreeterProxy =
//!         Client::new().wait_for_proxy(target, Duration::from_secs(30)).await?;
//!     assert_eq!(greeter.greet("Hello".into()).await?, "Hello, ann");
//!     Ok(())
//! }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Declare a protocol for either engine | [`protocol!`] |
//! | Send your own Writable types | [`writable`] |
//! | Work with plain bytes | [`Handler`], [`Client::call`] |
//! | Authenticate by token | [`ServerBuilder::tokens`], [`Credentials::token`] |
//! | Authenticate by Kerberos | [`kerberos`] |
//! | Keep another library's client from falling back to SIMPLE | [`Relay`] |
//! | Allow proxy users, or apply service ACLs | [`Authorization`], [`Credentials::on_behalf_of`] |
//! | Read a cluster's XML files | [`Configuration`] |
//! | Fail over, or open sockets yourself | [`Target`], [`ClientBuilder`] |
//! | Call without `async` | [`BlockingClient`] |
//! | Answer `hdfs dfsadmin -refresh` | [`refresh`] |
//!
//! Callers authenticate by SIMPLE, TOKEN or KERBEROS.
//! Unlike Java's client, one that holds a token never falls back to SIMPLE.

mod authorization;
mod call;
mod client;
mod configuration;
mod connections;
mod credentials;
mod exception;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
pub mod kerberos;
mod protocol;
mod security;
mod server;
mod thread;
mod typed;
pub mod writable;

pub use authorization::{Acl, Authorization};
pub use bytes;
pub use call::{Call, Context, Engine, Handler};
pub use client::{BlockingClient, Client, ClientBuilder, Error, Relay, Target};
pub use configuration::{Configuration, ConfigurationError};
pub use credentials::Credentials;
pub use exception::{ErrorCode, RemoteException};
pub use prost;
pub use protocol::WireError;
pub use security::{Authentication, Caller, Protection, Token, TokenOwner};
pub use server::{Server, ServerBuilder};
pub use typed::{Proxy, Router, Service, info, refresh};

/// What [`protocol!`] expands to, and what Croupier shares with this crate. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::configuration::variables::{Unexpanded, expand};
    pub use crate::configuration::xml::{MAX_FILE_BYTES, local_path, may_exist};
    pub use crate::typed::{Carries, Protobuf, Protocol, Stub, Writable, fingerprint};
}
