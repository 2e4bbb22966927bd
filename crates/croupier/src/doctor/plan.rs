//! What a role would use, and whether it accepts its settings.

use std::error::Error;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use croupier_base::settings::{SettingError, Settings};
use croupier_celeborn::master::{Master, peers};
use croupier_celeborn::member::{self, Member};
use croupier_celeborn::security::{Security, wants_internal_ports};
use croupier_celeborn::worker::DataPlane;
use croupier_ess::Handler;
use croupier_state::Store;
use croupier_storage::remote::RemoteStore;

use super::finding::Finding;
use crate::listeners::Endpoint;
use crate::remote::{self, ports};
use crate::yarn::resource_manager::Watcher;
use crate::{config, logging, metrics, remote_store, runner, serve};

/// Returns the warning that the role gives about its security.
type DryRun = fn(&Settings, Arc<Store>) -> Result<Option<String>, Box<dyn Error>>;

pub struct Plan {
    pub settings: Settings,
    pub endpoints: Vec<&'static Endpoint>,
    pub state_dirs: Vec<PathBuf>,
    /// Where executors keep their files.
    pub local_dirs: Vec<PathBuf>,
    /// Where the daemon itself keeps shuffle data.
    pub storage_dirs: Vec<PathBuf>,
    pub remote_store: Option<Arc<RemoteStore>>,
    pub resource_manager: Option<Watcher>,
    pub memory_budget: Option<u64>,
    rehearsal: DryRun,
}

impl Plan {
    pub fn of_serve(settings: Settings) -> Result<Self, SettingError> {
        let (local_dirs, memory_budget) = Handler::needs(&settings)?;
        Ok(Self {
            local_dirs,
            resource_manager: Watcher::new(&settings, Default::default())?,
            memory_budget: Some(memory_budget),
            ..Self::new(settings, config::ENDPOINTS.into(), rehearse_serve)?
        })
    }

    pub fn of_worker(settings: Settings) -> Result<Self, SettingError> {
        let has_internal = wants_internal_ports(&settings)?;
        let mut endpoints = ports::of_worker(has_internal);
        if member::masters(&settings, has_internal)?.is_empty() {
            endpoints.extend(ports::of_master(has_internal));
        }
        let plan = Self::new(settings, endpoints, rehearse_worker)?;
        let default_dir = plan.state_dirs[0].join(remote::worker::DEFAULT_DIR);
        let (storage_dirs, memory_budget) = DataPlane::needs(&plan.settings, &default_dir)?;
        Ok(Self {
            storage_dirs,
            remote_store: remote_store::open(&plan.settings)?,
            memory_budget: Some(memory_budget),
            ..plan
        })
    }

    pub fn of_master(settings: Settings) -> Result<Self, SettingError> {
        let mut endpoints = ports::of_master(wants_internal_ports(&settings)?);
        endpoints.extend([&ports::MASTER_HTTP, &ports::CONTROL]);
        endpoints.extend((!peers::listed(&settings)?.is_empty()).then_some(&ports::RAFT));
        Ok(Self {
            remote_store: remote_store::open(&settings)?,
            ..Self::new(settings, endpoints, rehearse_master)?
        })
    }

    fn new(
        settings: Settings,
        endpoints: Vec<&'static Endpoint>,
        rehearsal: DryRun,
    ) -> Result<Self, SettingError> {
        settings.get(&logging::LEVEL)?;
        settings.get(&metrics::REPORT_INTERVAL)?;
        settings.get(&metrics::celeborn::EXTRA_LABELS)?;
        Ok(Self {
            state_dirs: config::state_dirs(&settings)?,
            settings,
            endpoints,
            local_dirs: Vec::new(),
            storage_dirs: Vec::new(),
            remote_store: None,
            resource_manager: None,
            memory_budget: None,
            rehearsal,
        })
    }

    /// Sets the role up on an empty, temporary state, so that the daemon's own code is the judge.
    pub fn rehearse(&self) -> Vec<Finding> {
        let rehearse = || {
            let scratch = tempfile::tempdir()?;
            let store = runner::open_store(&[scratch.path().join("state")], &self.settings, false)?;
            (self.rehearsal)(&self.settings, store)
        };
        let security = match rehearse() {
            Err(error) => return vec![bad_setting(error)],
            Ok(None) => Finding::ok("security", "clients have to authenticate"),
            Ok(Some(warning)) => Finding::warning(
                "security",
                warning,
                "set that, or keep strangers out with a firewall",
            ),
        };
        let remarks = self.settings.remarks().iter();
        let mut findings = vec![Finding::ok("settings", "all are valid")];
        findings.extend(remarks.map(|one| Finding::warning("settings", &one.finding, &one.fix)));
        findings.push(security);
        findings
    }
}

pub fn bad_setting(error: impl Display) -> Finding {
    Finding::problem(
        "settings",
        error,
        "correct it and check again, since it may hide other problems",
    )
}

fn rehearse_serve(
    settings: &Settings,
    store: Arc<Store>,
) -> Result<Option<String>, Box<dyn Error>> {
    settings.get(&croupier_ess::SHUTDOWN_TIMEOUT)?;
    settings.get(&croupier_ess::MEASURING_PAUSE)?;
    settings.get(&crate::upgrade::TIMEOUT)?;
    let handler = Handler::with_store(settings, store)?;
    Ok((!handler.authenticates()).then(|| serve::OPEN_TO_ALL.to_owned()))
}

fn rehearse_worker(settings: &Settings, _: Arc<Store>) -> Result<Option<String>, Box<dyn Error>> {
    Member::check(settings)?;
    let security = member::security(settings)?;
    if member::masters(settings, security.has_internal_ports())?.is_empty() {
        Master::check(settings, &security)?;
    }
    Ok(security.warning().map(str::to_owned))
}

fn rehearse_master(settings: &Settings, _: Arc<Store>) -> Result<Option<String>, Box<dyn Error>> {
    let security = Security::for_master(settings)?;
    Master::check(settings, &security)?;
    Ok(security.warning().map(str::to_owned))
}
