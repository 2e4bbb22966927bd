//! The secrets of applications, which a worker gets from the master.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use croupier_auth::Secret;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::masters::Masters;
use crate::protocol::{DecodeError, check_app_id, pb};
use crate::security::Secrets;

const MAX_SECRETS: usize = 1 << 14;
const MAX_SECRET_BYTES: usize = 4096;
/// For an application that has no shuffle here. One that has keeps its secret, master or not.
const RETENTION: Duration = Duration::from_secs(600);

pub(super) struct SecretCache {
    cached: Mutex<HashMap<String, (Secret, Instant)>>,
    /// Not the heartbeats' connection, which strangers must not be able to keep busy.
    masters: tokio::sync::Mutex<Masters>,
}

impl SecretCache {
    pub fn new(masters: Masters) -> Self {
        Self {
            cached: Mutex::default(),
            masters: masters.into(),
        }
    }

    pub fn insert(&self, meta: pb::ApplicationMeta) -> Result<(), DecodeError> {
        check_app_id(&meta.app_id)?;
        if !(1..=MAX_SECRET_BYTES).contains(&meta.secret.len()) {
            return Err(DecodeError::Invalid("length of a secret"));
        }
        let mut cached = self.cached.lock();
        cached.insert(meta.app_id, (meta.secret.into(), Instant::now()));
        if cached.len() > MAX_SECRETS {
            let oldest = cached.values().map(|(_, used)| *used).min();
            cached.retain(|_, (_, used)| Some(*used) != oldest);
        }
        Ok(())
    }

    pub fn forget_unused(&self, holders: &HashSet<&str>) {
        self.cached.lock().retain(|app_id, (_, used)| {
            if holders.contains(app_id.as_str()) {
                *used = Instant::now();
            }
            used.elapsed() < RETENTION
        });
    }
}

impl Secrets for SecretCache {
    fn known(&self, app_id: &str) -> Option<Secret> {
        Some(self.cached.lock().get(app_id)?.0.clone())
    }

    async fn look_up(&self, app_id: &str) -> Option<Secret> {
        let before = self.known(app_id);
        let mut masters = self.masters.lock().await;
        // An application's executors all arrive at once.
        if self.known(app_id) == before {
            let request = pb::ApplicationMetaRequest {
                app_id: app_id.to_owned(),
            };
            match masters.ask(&request).await {
                Ok(meta) => self.insert(meta).ok()?,
                Err(error) => tracing::debug!("no secret for {app_id}: {error}"),
            }
        }
        self.known(app_id)
    }
}
