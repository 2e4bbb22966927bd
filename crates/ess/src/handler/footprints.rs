//! What each application has on the disks. Executors write their files without telling the service,
//! so their directories have to be walked.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use croupier_disk::{Dir, DiskHealth, Measurement, Tenant};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::Handler;
use crate::registry::appcache_of;

/// The walk rests for this many times as long as it works, so it takes 2% of one disk thread.
const REST_FACTOR: u32 = 49;
/// Shorter rests are saved up, since the timer would round each of them up.
const SHORTEST_REST: Duration = Duration::from_millis(20);
/// For one slice, after which the other applications go first.
const PATIENCE: Duration = Duration::from_secs(30);

/// An application's files, as last measured.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// `None` before the first walk, and while one of its directories cannot be read.
    pub bytes: Option<u64>,
    /// Known only from the directories that YARN makes.
    pub user: String,
}

/// Of the applications that were registered when the round began.
pub(super) type Footprints = Arc<Mutex<HashMap<String, Footprint>>>;

impl Handler {
    /// What [`keep_measuring`](Self::keep_measuring) last found. Never waits for a disk.
    #[doc(hidden)]
    pub fn footprint(&self, app_id: &str) -> Footprint {
        match self.footprints.lock().get(app_id) {
            Some(footprint) => footprint.clone(),
            None => Footprint::default(),
        }
    }

    /// Walks the directories of one application after another, with `pause` between two rounds.
    /// The work is done on the disks' threads, one job at a time.
    #[doc(hidden)]
    pub async fn keep_measuring(self, pause: Duration) -> Infallible {
        let mut rest = Duration::ZERO;
        loop {
            let ids = self.application_ids();
            (self.footprints.lock()).retain(|id, _| ids.binary_search(id).is_ok());
            for id in ids {
                let footprint = self.measure(&id, &mut rest).await;
                self.footprints.lock().insert(id, footprint);
                tokio::task::yield_now().await;
            }
            sleep(pause).await;
        }
    }

    async fn measure(&self, app_id: &str, rest: &mut Duration) -> Footprint {
        let (registry, mut dirs) = (&self.service.registry, self.service.merges.dirs_of(app_id));
        for (_, executor) in registry.executors(app_id) {
            match executor.locate(&registry.disks) {
                Ok(own) => dirs.extend_from_slice(own.all()),
                Err(_) => return Footprint::default(),
            }
        }
        let user = dirs.iter().find_map(|dir| appcache_of(dir.relative()));
        let user = user.map_or_else(String::new, |(user, _)| user.to_owned());
        // Two registrations can name one directory.
        let dirs = BTreeMap::from_iter(dirs.into_iter().map(|dir| (dir.spelling(), dir)));
        let mut bytes = 0_u64;
        for dir in dirs.into_values() {
            match size_of(dir, rest).await {
                Some(size) => bytes = bytes.saturating_add(size),
                None => return Footprint { bytes: None, user },
            }
        }
        let bytes = Some(bytes);
        Footprint { bytes, user }
    }
}

/// `rest` is what the walk owes for its work so far.
async fn size_of(dir: Dir, rest: &mut Duration) -> Option<u64> {
    if dir.health() != DiskHealth::Healthy {
        return None;
    }
    let mut measurement = Measurement::new(dir.clone());
    loop {
        let slice = dir.disk().run(Tenant::UPKEEP, move |io| {
            let outcome = measurement.advance(io);
            (measurement, outcome)
        });
        let outcome;
        (measurement, outcome) = timeout(PATIENCE, slice).await.ok()?.ok()?;
        *rest += REST_FACTOR * std::mem::take(&mut measurement.effort);
        if *rest >= SHORTEST_REST {
            sleep(std::mem::take(rest).min(PATIENCE)).await;
        }
        if outcome.ok()? {
            return Some(measurement.bytes);
        }
    }
}
