//! What stands between the library and a secure NameNode.
//!
//! The library takes any principal that a NameNode offers, and goes on with SIMPLE if it offers
//! none. So it connects through a relay, which refuses both. It also takes any level of protection,
//! and does not say why a login failed. So our own client calls first.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use croupier_storage::remote::StoreError;
use hadoop_rpc::kerberos::KerberosError;
use hadoop_rpc::{Client, Configuration, Credentials, Error, ErrorCode, Relay, Target};
use tokio::sync::Mutex;

use crate::{Access, Keytab, OpenError};

const PRINCIPAL: &str = "dfs.namenode.kerberos.principal";
/// The library reconnects unseen, perhaps to a NameNode that has restarted with other settings.
const TRUSTED_FOR: Duration = Duration::from_secs(10);
/// What holds unless the files say otherwise. The pattern is Hadoop's own default, and the levels
/// are those that the library takes.
const DEFAULTS: [(&str, &str); 2] = [
    ("dfs.namenode.kerberos.principal.pattern", "*"),
    ("hadoop.rpc.protection", "privacy,integrity,authentication"),
];

hadoop_rpc::protocol! {
    name: "org.apache.hadoop.hdfs.protocol.ClientProtocol", version: 1, engine: Protobuf,
    proxy: NameNodeProxy,
    trait NameNode {
        fn get_server_defaults as "getServerDefaults"(nothing: ()) -> ();
    }
}

/// `None` unless the cluster uses Kerberos.
pub fn credentials(access: &Access) -> Result<Option<Credentials>, OpenError> {
    let mut cluster = Configuration::default();
    let given = access.hadoop.iter().map(|(key, value)| (&**key, &**value));
    for (key, value) in DEFAULTS.into_iter().chain(given) {
        cluster.set(key, value);
    }
    let login = Keytab::login(access.keytab.as_ref());
    let read = || Credentials::from_configuration(&cluster, login, PRINCIPAL);
    let credentials = (cluster.uses_kerberos()).and_then(|is_on| is_on.then(read).transpose());
    credentials.map_err(|error| OpenError::Access(error.to_string()))
}

pub struct KerberosCheck {
    address: String,
    relay: Relay,
    proxy: NameNodeProxy,
    /// Locked during a check, so that waiting requests share it.
    passed_at: Mutex<Option<Instant>>,
}

impl KerberosCheck {
    /// Must be called in the driver's runtime.
    pub fn new(address: &str, credentials: &Credentials) -> io::Result<Self> {
        let client = Client::builder().retries(0, Duration::ZERO);
        let client = client.idle_timeout(TRUSTED_FOR * 2).build();
        Ok(Self {
            address: address.to_owned(),
            relay: Relay::start(address, credentials)?,
            proxy: client.proxy(Target::new(address, credentials.clone()).idempotent()),
            passed_at: Mutex::default(),
        })
    }

    /// Where the library must connect.
    pub fn relay(&self) -> SocketAddr {
        self.relay.local_addr()
    }

    /// A refusal is `Denied`. Anything else may pass, or be different at another NameNode.
    pub async fn pass(&self) -> Result<(), StoreError> {
        let mut passed_at = self.passed_at.lock().await;
        if passed_at.is_some_and(|then| then.elapsed() < TRUSTED_FOR) {
            return Ok(());
        }
        match self.proxy.get_server_defaults(()).await {
            Ok(()) => {}
            // A standby, say, which has admitted us all the same.
            Err(Error::Remote(answer)) if answer.code == Some(ErrorCode::Application) => {}
            Err(error) => return Err(self.failure(&error)),
        }
        *passed_at = Some(Instant::now());
        Ok(())
    }

    fn failure(&self, error: &Error) -> StoreError {
        let text = format!("{}: {error}", self.address);
        match error {
            Error::Kerberos(KerberosError::UnreachableKdc(_)) => StoreError::Failed(text),
            Error::Kerberos(_) | Error::Authentication(_) => StoreError::Denied(text),
            Error::Remote(answer) if answer.code == Some(ErrorCode::FatalUnauthorized) => {
                StoreError::Denied(text)
            }
            _ => StoreError::Failed(text),
        }
    }
}
