//! A worker's place in the store, by its cluster's id and its own name, and the ports that go with
//! that name.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use croupier_base::budget::Pool;
use croupier_base::checksum::crc32c;
use croupier_base::settings::{SettingError, Settings};
use croupier_net::Options;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use super::lifecycle::until;
use super::masters::Masters;
use super::settings::{Config, NAME};
use super::{Identity, LEAST_PATIENCE, Shared, StartError};
use crate::protocol::{Address, format_address, pb};
use crate::rpc::request_id;
use crate::security::Security;

/// Masters that lose their state get a new id, and their workers' files stay under the old one.
const MAX_CLUSTERS: usize = 16;
/// How long a registration waits for the worker to find its files in the store.
const MOVING_PATIENCE: Duration = Duration::from_secs(2);
const ASKING_PAUSE: Duration = Duration::from_millis(500);
const ASKING_BYTES: usize = 4 << 20;

pub(super) const SUPERSEDED: &str =
    "another process has taken its name; if both are to run, give each a croupier.worker.name";

/// What the masters remember under this worker's name, for one with durable commits and no state.
/// It asks until one answers. `bind` is the address of the worker's ports, if one is set.
pub async fn former_identity(
    settings: &Settings,
    security: &Arc<Security>,
    masters: &[Address],
    bind: Option<IpAddr>,
) -> Result<Option<Identity>, StartError> {
    let (config, options) = (Config::new(settings)?, asking_options(settings)?);
    let masters = Masters::new(masters.to_vec(), security.clone(), options, LEAST_PATIENCE);
    let (Some(mut masters), true) = (masters, config.is_durable) else {
        return Ok(None);
    };
    let (mut own, bound) = (Identity::default(), Ipv4Addr::UNSPECIFIED.into());
    own.choose_host(config.advertise.as_deref(), false, bind.unwrap_or(bound))?;
    let (name, mut has_warned) = (config.name_at(&own.host), false);
    let former = loop {
        match masters.ask(&inquiry(&own.host, &name)).await {
            Ok(pb::HeartbeatFromWorkerResponse { former, .. }) => break former,
            Err(error) if std::mem::replace(&mut has_warned, true) => debug!("{error}"),
            Err(error) => warn!("{error}; waiting for a master to tell the ports of {name}"),
        }
        sleep(ASKING_PAUSE.mul_f64(0.5 + fastrand::f64())).await;
    };
    Ok(former.and_then(|former| {
        let id = former.id?.worker().ok()?;
        info!("the master knows {name} as {id}");
        if id.host != own.host {
            warn!(
                "this is {}; readers will not find its older files",
                own.host
            );
        }
        let ports = [id.rpc_port, id.push_port, id.fetch_port, id.replicate_port];
        Some(Identity {
            // One without an internal port has given its RPC port.
            internal_port: Some(former.internal_port)
                .filter(|&port| port != i32::from(id.rpc_port))
                .unwrap_or(0),
            ports: ports.map(i32::from).into(),
            ..own
        })
    }))
}

/// Why a worker cannot have a port of its [`former_identity`].
pub fn name_is_taken(port: u16) -> SettingError {
    NAME.invalid(format!(
        "the worker of this name has port {port}, which is taken; if that worker is running on \
         this host, give this one a name of its own"
    ))
}

/// A heartbeat of no worker, which changes nothing. Celeborn's master answers it too, whereas its
/// refusal of an unknown message could not be told from a fault.
pub(super) fn inquiry(host: &str, name: &str) -> pb::HeartbeatFromWorker {
    pb::HeartbeatFromWorker {
        host: host.to_owned(),
        request_id: request_id(),
        has_store: true,
        asked_name: name.to_owned(),
        ..Default::default()
    }
}

/// The data plane's do not exist yet.
fn asking_options(settings: &Settings) -> Result<Options, SettingError> {
    Ok(Options {
        threads: 1,
        max_connections: 1,
        idle_timeout: Duration::ZERO,
        stall_timeout: settings.get(&croupier_net::STALL_TIMEOUT)?,
        receive_buffer: None,
        send_buffer: None,
        keep_alive: false,
        input: Pool::new(ASKING_BYTES),
        replies: Pool::new(ASKING_BYTES),
        counters: Default::default(),
    })
}

/// The id of a cluster whose masters have none to give. Two that shared one would delete each
/// other's data.
pub(super) fn stock_cluster(masters: &[Address]) -> String {
    let mut all = Vec::from_iter(masters.iter().map(format_address));
    all.sort_unstable();
    format!("celeborn-{:08x}", crc32c(all.join(",").as_bytes()))
}

impl Shared {
    pub(super) fn has_store(&self) -> bool {
        self.data.store().is_some()
    }

    /// Without waiting for a master, so that readers need none.
    pub(super) fn move_back_in(&self) {
        let clusters = self.identity.lock().clusters.clone();
        for cluster in clusters.iter().filter(|_| self.has_store()) {
            self.data.move_in(cluster, &self.name);
        }
    }

    /// Takes the cluster's id from a master's reply.
    pub(super) fn note_cluster(&self, reply: &pb::HeartbeatFromWorkerResponse) {
        let cluster = match &*reply.cluster {
            "" => &self.stock_cluster,
            id => id,
        };
        if self.has_store() && self.remember_cluster(cluster) {
            info!(
                "its name in the store is {}, in cluster {cluster}",
                self.name
            );
            self.data.move_in(cluster, &self.name);
        }
    }

    /// Lets it register as available, unless the store is slow.
    pub(super) async fn settle_in(&self) {
        let _ = timeout(MOVING_PATIENCE, until(|| !self.data.is_waiting_for_store())).await;
    }

    /// Returns whether it is news.
    fn remember_cluster(&self, cluster: &str) -> bool {
        let mut identity = self.identity.lock();
        let all = &mut identity.clusters;
        let is_news = all.last().is_none_or(|last| last != cluster);
        if is_news {
            all.retain(|earlier| earlier != cluster);
            all.drain(..all.len().saturating_sub(MAX_CLUSTERS - 1));
            all.push(cluster.to_owned());
        } else if all.len() > 1 && self.holds_nothing() {
            all.drain(..all.len() - 1);
        } else {
            return false;
        }
        drop(identity.store(&self.store));
        is_news
    }

    /// What it has yet to find in the store counts too.
    pub(super) fn holds_nothing(&self) -> bool {
        !self.data.is_waiting_for_store() && self.data.shuffles().is_empty()
    }

    /// Runs `beats` until another process takes its name. The master may know both as one worker.
    pub(super) async fn until_superseded(
        &self,
        beats: impl Future<Output = Infallible>,
    ) -> Infallible {
        tokio::select! {
            biased;
            () = until(|| self.data.is_superseded()), if self.config.is_durable => {}
            never = beats => match never {},
        }
        warn!("this worker leaves the cluster: {SUPERSEDED}");
        self.in_touch.send_replace(Some(false));
        std::future::pending().await
    }
}
