//! The flags of both commands, and how they combine with the settings file.

use std::net::IpAddr;
use std::path::PathBuf;

use croupier_base::settings::{SettingError, Settings};
use croupier_celeborn::master::peers;
use croupier_celeborn::member::{self, ADVERTISE, INTERNAL_MASTERS, MASTERS};
use croupier_celeborn::security::wants_internal_ports;
use croupier_celeborn::worker::DURABLE_COMMITS;

use super::translation::{self, STORAGE_DIRS_KEY};
use super::{group, hosts, ports};
use crate::compat::{Server, celeborn, no_effect};
use crate::config::{self, STATE_DIRS, list, set};
use crate::http_access::{Access, MASTER_KEYS, WORKER_KEYS};
use crate::listeners::Endpoint;
use crate::remote_store;

/// The flags of `croupier master`.
#[derive(clap::Args)]
pub struct MasterArgs {
    /// The port for applications and workers; 0 picks a free one [default: 9097]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// All masters of a highly available group, this one included; the same list on each
    /// [default Raft port: 9872]
    #[arg(long, value_name = "HOST[:RAFT_PORT]", value_delimiter = ',')]
    peers: Vec<String>,
    /// Which of the listed masters this is: its entry in --peers, or its id in the settings
    /// [default: the one on this machine]
    #[arg(long, value_name = "ID")]
    node: Option<String>,
    /// Keep this master's state and go on as a single one, because the others are lost for good
    #[arg(long, conflicts_with = "peers")]
    pub(super) leave_group: bool,
    #[command(flatten)]
    pub(super) common: CommonArgs,
}

/// The flags of `croupier worker`.
#[derive(clap::Args)]
pub struct WorkerArgs {
    /// A directory for shuffle data; repeat it for each disk
    /// [default: data, in the first state directory]
    #[arg(long, value_name = "DIR")]
    dir: Vec<String>,
    /// A master to join, at its internal port if it has one; repeat it for each of a highly
    /// available group [default: a master in this process]
    #[arg(long, value_name = "HOST:PORT")]
    master: Vec<String>,
    /// The port of the master in this process; 0 picks a free one [default: 9097]
    #[arg(long, value_name = "N", conflicts_with = "master")]
    master_port: Option<u16>,
    /// The name or address at which others reach this worker; it is remembered
    /// [default: the address it binds, else that of the first network interface]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    #[command(flatten)]
    pub(super) common: CommonArgs,
}

#[derive(clap::Args)]
pub(super) struct CommonArgs {
    /// The IP address of the ports for shuffles [default: every interface]
    #[arg(long, value_name = "ADDR")]
    bind: Option<IpAddr>,
    /// The port for the status page, /metrics and /health, on loopback unless croupier.http.bind
    /// is set [default: 9096 for a worker, 9098 for a master]
    #[arg(long, value_name = "N")]
    http_port: Option<u16>,
    /// The port for commands such as `status`, on loopback unless croupier.control.bind is set
    /// [default: a free one]
    #[arg(long, value_name = "N")]
    control_port: Option<u16>,
    /// Where the state is kept; repeat it for a copy on another disk
    /// [default: $STATE_DIRECTORY, else ~/.local/state/croupier]
    #[arg(long, value_name = "DIR")]
    state_dir: Vec<String>,
    /// The store behind the workers' disks, such as s3://BUCKET/PATH or hdfs://NAMESERVICE/PATH;
    /// the same for masters and workers [default: none]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// If no copy of the state is good, start without it rather than stop
    #[arg(long)]
    pub start_empty: bool,
    /// A file of settings
    /// [default: celeborn-defaults.conf in $CELEBORN_CONF_DIR, else in $CELEBORN_HOME/conf]
    #[arg(long, value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// One setting, which overrides the file
    #[arg(long, value_name = "KEY=VALUE", value_parser = config::assignment)]
    conf: Vec<(String, String)>,
}

impl MasterArgs {
    pub fn settings(&self) -> Result<Settings, SettingError> {
        let mut settings = self
            .common
            .settings(&celeborn::MASTER, &ports::MASTER_HTTP)?;
        set(&mut settings, peers::PEERS.key(), list(&self.peers));
        set(&mut settings, peers::OWN_ID.key(), self.node.as_ref());
        if self.leave_group {
            // The flag is for one start, and must not need an edit of the shared file.
            settings.remove(peers::PEERS.key());
            settings.remove(peers::ENABLED.key());
        }
        hosts::bind(&mut settings, &hosts::MASTER_HTTP_HOST)?;
        group::take_own_entry(&mut settings)?;
        set(&mut settings, ports::MASTER.port.key(), self.port);
        hosts::bind_master(&mut settings)?;
        group::bind_raft(&mut settings)?;
        Access::review(&MASTER_KEYS, &mut settings)?;
        Ok(settings)
    }
}

impl WorkerArgs {
    pub fn settings(&self) -> Result<Settings, SettingError> {
        let mut settings = self
            .common
            .settings(&celeborn::WORKER, &ports::WORKER_HTTP)?;
        let has_internal = wants_internal_ports(&settings)?;
        let masters = match has_internal {
            true => INTERNAL_MASTERS,
            false => MASTERS,
        };
        set(&mut settings, masters.key(), list(&self.master));
        set(&mut settings, STORAGE_DIRS_KEY, list(&self.dir));
        set(&mut settings, ports::MASTER.port.key(), self.master_port);
        set(&mut settings, ADVERTISE.key(), self.advertise.as_ref());
        translation::memory_limit(&mut settings);
        translation::numbered_dirs(&mut settings)?;
        config::check_directories(&settings, STORAGE_DIRS_KEY)?;
        if settings.get(&DURABLE_COMMITS)? && settings.get(&remote_store::URL)?.is_empty() {
            let problem = "it needs a remote store: pass --store URL";
            return Err(settings.invalid(DURABLE_COMMITS.key(), problem));
        }
        hosts::bind(&mut settings, &hosts::WORKER_HTTP_HOST)?;
        hosts::advertise(&mut settings)?;
        Access::review(&WORKER_KEYS, &mut settings)?;
        if member::masters(&settings, has_internal)?.is_empty() {
            if !peers::listed(&settings)?.is_empty() {
                let problem = "the settings list a group of masters, so a worker has to join those";
                return Err(settings.invalid(masters.key(), problem));
            }
            hosts::bind_master(&mut settings)?;
            for protection in celeborn::HOST_PATTERNS {
                protection.check(&settings)?;
            }
            if !settings.get(&MASTER_KEYS.schemes)?.is_empty() {
                let (key, own) = (MASTER_KEYS.schemes.key(), WORKER_KEYS.schemes.key());
                let reason = format!("a master inside a worker shares its port, and follows {own}");
                if settings.get(&WORKER_KEYS.schemes)?.is_empty() {
                    let problem = format!("Croupier does not give this protection: {reason}");
                    return Err(settings.invalid(key, &problem));
                }
                no_effect(&mut settings, key, &reason);
            }
        }
        Ok(settings)
    }
}

impl CommonArgs {
    /// Flags beat `--conf`, which beats the file.
    fn settings(&self, server: &Server, http: &Endpoint) -> Result<Settings, SettingError> {
        let mut settings = server.read(self.properties_file.as_deref(), &self.conf)?;
        set(&mut settings, remote_store::URL.key(), self.store.as_ref());
        let group_keys = group::keys(&mut settings);
        server.expand(&mut settings, &super::known(group_keys.clone()))?;
        // Which of Hadoop's keys are read depends on the URL, which may have been a reference.
        remote_store::choose(&mut settings)?;
        let hadoop_keys = remote_store::hadoop_keys(&settings)?;
        server.expand_only(&mut settings, &super::known(Vec::new()), |key| {
            hadoop_keys.iter().any(|one| one == key)
        })?;
        let known = super::known([group_keys, hadoop_keys].concat());
        server.review(&mut settings, &known)?;
        translation::dynamic_file(&mut settings, server);
        let http_port = self.http_port.or(settings.given(&ports::HTTP_PORT)?);
        set(&mut settings, http.port.key(), http_port);
        set(&mut settings, ports::BIND.key(), self.bind);
        set(&mut settings, ports::CONTROL.port.key(), self.control_port);
        set(&mut settings, STATE_DIRS.key(), list(&self.state_dir));
        Ok(settings)
    }
}
