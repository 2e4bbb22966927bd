//! Kerberos: SASL GSSAPI, through MIT's `libgssapi_krb5.so.2`.
//!
//! The library is loaded when it is first needed, and reads `/etc/krb5.conf` or `$KRB5_CONFIG`.
//! Clients and servers wait for files, DNS and the KDC on threads of their own.
//!
//! ```no_run
//! use hadoop_rpc::kerberos::{Acceptor, Login};
//! use hadoop_rpc::{Authorization, Configuration, Credentials, Router, Server, Target};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let files = ["core-site.xml", "yarn-site.xml", "hadoop-policy.xml"];
//! let cluster = Configuration::read("/etc/hadoop/conf", &files)?;
//!
//! let login = Login::keytab("greeter/_HOST@EXAMPLE.COM", "/etc/greeter.keytab");
//! let credentials =
//!     Credentials::from_configuration(&cluster, login, "yarn.resourcemanager.principal")?;
//! let resource_manager = Target::new("rm1.example.com:8032", credentials.on_behalf_of("ann"));
//!
//! let acceptor = Acceptor::new("greeter/_HOST@EXAMPLE.COM", "/etc/greeter.keytab")?;
//! let acls = [("example.Greeter", "security.greeter.protocol.acl")];
//! let server = Server::builder()
//!     .kerberos(&cluster.protections()?, acceptor.with_rules_of(&cluster)?)
//!     .authorization(Authorization::from_configuration(&cluster, &acls)?)
//!     .bind("0.0.0.0:9000", Router::new())
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! A connection outlives the ticket with which it was opened, as in Hadoop.

mod acceptor;
mod error;
pub(crate) mod layer;
mod login;
pub(crate) mod principal;
pub(crate) mod rules;

pub(crate) use acceptor::Accepted;
pub use acceptor::Acceptor;
pub use error::KerberosError;
pub use login::Login;
pub use principal::on_this_host;
