//! Finds the active NameNode.
//!
//! The library fails over from one that refuses, but waits for ever for one whose machine has died.
//! So each NameNode has a client of its own here.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::net::ToSocketAddrs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use croupier_storage::remote::StoreError;
use hadoop_rpc::kerberos::on_this_host;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use tokio::runtime::Handle;
use url::Url;

use super::kerberos::{self, KerberosCheck};
use super::{exception, failure};
use crate::{Access, Location, OpenError};

const DEFAULT_PORT: u16 = 8020;
/// A request that is given up sooner says nothing about its NameNode.
const SILENT_AFTER: Duration = Duration::from_secs(2);

pub struct NameNodes {
    all: Vec<NameNode>,
    /// Which is asked first.
    current: AtomicUsize,
}

struct NameNode {
    address: String,
    client: Client,
    kerberos: Option<KerberosCheck>,
}

impl NameNodes {
    pub fn new(location: &Location, access: &Access, runtime: &Handle) -> Result<Self, OpenError> {
        let url = match location.url.has_host() {
            true => location.url.clone(),
            false => default_file_system(access)?,
        };
        let service = url.host_str().unwrap_or_default();
        if let Some(keytab) = &access.keytab {
            let unreadable = |error| format!("cannot read the keytab {}: {error}", keytab.path);
            File::open(&keytab.path).map_err(|error| OpenError::Access(unreadable(error)))?;
        }
        let credentials = kerberos::credentials(access)?;
        let _entered = runtime.enter();
        let connect = |address: String| {
            let failed = |error: &dyn Error| OpenError::Access(format!("{address}: {error}"));
            let check = |own| KerberosCheck::new(&address, own).map_err(|error| failed(&error));
            let kerberos = credentials.as_ref().map(check).transpose()?;
            let relay = kerberos.as_ref().map(|check| check.relay().to_string());
            let dialled = relay.as_ref().unwrap_or(&address);
            let mut builder = ClientBuilder::new()
                .with_url(format!("hdfs://{service}"))
                // Its own reader of Hadoop's files knows no includes and no variables.
                .with_config_dir("/dev/null")
                .with_config(properties_for(service, dialled, access))
                .with_io_runtime(runtime.clone());
            if let Some(keytab) = &access.keytab {
                builder = (builder.with_kerberos_principal(on_this_host(&keytab.principal)))
                    .with_kerberos_keytab(&keytab.path);
            }
            Ok(NameNode {
                client: builder.build().map_err(|error| failed(&error))?,
                address,
                kerberos,
            })
        };
        let all = addresses(&url, access)?.into_iter().map(connect);
        Ok(Self {
            all: all.collect::<Result<_, OpenError>>()?,
            current: AtomicUsize::new(0),
        })
    }

    /// Asks each in turn, until one is active. `request` must bear being repeated.
    pub async fn ask<'a, T, F: Future<Output = Result<T, HdfsError>>>(
        &'a self,
        request: impl Fn(&'a Client) -> F,
    ) -> Result<T, StoreError> {
        let (first, mut causes) = (self.current.load(Relaxed), Vec::new());
        for index in (first..self.all.len()).chain(0..first) {
            let NameNode {
                address,
                client,
                kerberos,
            } = &self.all[index];
            let waiting = Waiting {
                name_nodes: self,
                index,
                since: Instant::now(),
            };
            let outcome = async {
                if let Some(check) = kerberos {
                    check.pass().await?;
                }
                Ok(request(client).await)
            };
            let outcome = outcome.await;
            std::mem::forget(waiting);
            match outcome {
                Err(error) => causes.push(error),
                Ok(Err(error)) if is_inactive(&error) => causes.push(failure(&error, address)),
                Ok(outcome) => {
                    self.current.store(index, Relaxed);
                    return outcome.map_err(|error| failure(&error, address));
                }
            }
        }
        let text = Vec::from_iter(causes.iter().map(ToString::to_string)).join("; ");
        match causes
            .iter()
            .all(|one| matches!(one, StoreError::Denied(_)))
        {
            true => Err(StoreError::Denied(text)),
            false => Err(StoreError::Failed(text)),
        }
    }
}

/// Is dropped if a request is given up, and then has the next one begin at another NameNode.
struct Waiting<'a> {
    name_nodes: &'a NameNodes,
    index: usize,
    since: Instant,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.since.elapsed() >= SILENT_AFTER {
            let NameNodes { all, current } = self.name_nodes;
            current.store((self.index + 1) % all.len(), Relaxed);
        }
    }
}

fn is_inactive(error: &HdfsError) -> bool {
    let refusals = ["StandbyException", "ObserverRetryOnActiveException"];
    matches!(error, HdfsError::IOError(_)) || refusals.contains(&exception(error))
}

fn default_file_system(access: &Access) -> Result<Url, OpenError> {
    let url = access.property("fs.defaultFS").map(Url::parse);
    let url = url.and_then(Result::ok);
    url.filter(|url| url.scheme() == "hdfs" && url.has_host())
        .ok_or(OpenError::Url(
            "it names no NameNode, and nor does fs.defaultFS; is HADOOP_CONF_DIR set?",
        ))
}

fn addresses(url: &Url, access: &Access) -> Result<Vec<String>, OpenError> {
    let service = url.host_str().unwrap_or_default();
    let key = format!("dfs.namenode.rpc-address.{service}");
    let ids = access.property(&format!("dfs.ha.namenodes.{service}"));
    let ids = ids.unwrap_or_default().split(',').map(str::trim);
    let address = |id| {
        let address = access.property(&format!("{key}.{id}")).map(str::to_owned);
        address.ok_or_else(|| OpenError::Access(format!("{key}.{id} is not set")))
    };
    let mut all: Vec<_> =
        (ids.filter(|id| !id.is_empty()).map(address)).collect::<Result<_, _>>()?;
    if all.is_empty() {
        let own = || format!("{service}:{}", url.port().unwrap_or(DEFAULT_PORT));
        let listed = access.property(&key).filter(|_| url.port().is_none());
        all.push(listed.map_or_else(own, str::to_owned));
    }
    let is_several = access.property(&format!("dfs.client.failover.resolve-needed.{service}"));
    match is_several.is_some_and(|text| text.eq_ignore_ascii_case("true")) {
        true => resolve(&all),
        false => Ok(all),
    }
}

/// For names in DNS that each stand for several NameNodes.
fn resolve(names: &[String]) -> Result<Vec<String>, OpenError> {
    let mut all = Vec::new();
    for name in names {
        let unknown = |error| OpenError::Access(format!("cannot resolve {name}: {error}"));
        let found = name.to_socket_addrs().map_err(unknown)?;
        all.extend(found.map(|address| address.to_string()));
    }
    Ok(all)
}

/// Those of a name service that has only the NameNode at `address`.
fn properties_for(service: &str, address: &str, access: &Access) -> BTreeMap<String, String> {
    let mut properties = access.hadoop.clone();
    // An observer may not have seen what another worker has written.
    properties.remove(&format!("dfs.client.failover.proxy.provider.{service}"));
    properties.remove(&format!("dfs.client.failover.resolve-needed.{service}"));
    let own = [
        (format!("dfs.ha.namenodes.{service}"), "only"),
        (format!("dfs.namenode.rpc-address.{service}.only"), address),
        ("dfs.client.failover.max.attempts".to_owned(), "0"),
        ("dfs.client.failover.sleep.max.millis".to_owned(), "0"),
    ];
    properties.extend(own.map(|(key, value)| (key, value.to_owned())));
    properties
}
