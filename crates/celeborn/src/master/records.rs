//! What the masters keep in their log. Keys and values are stored formats.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use croupier_auth::{Secret, sealed};
use croupier_raft::Change;
use parking_lot::Mutex;
use prost::Message;
use tracing::warn;

use super::reused_ids::ReusedIds;
use crate::dynamic::{Levels, TagTarget, Tags};
use crate::protocol::{ShuffleKey, WorkerId, pb};

/// Of all keys.
pub(super) const PREFIX: &str = "master/";
const APPLICATION: &str = "master/application/";
/// Its value is the cluster's id in the store.
const CLUSTER: &str = "master/cluster";
const EXCLUSION: &str = "master/exclusion/";
/// Then the name of a worker's folder in the store.
const NAME: &str = "master/name/";
pub(super) const SECRET: &str = "master/secret/";
/// Then a tenant, a user and a key, with backticks between. The value is the setting's text.
const SETTING: &str = "master/setting/";
/// Then a tag and a member, with a comma between. The value is empty.
const TAG: &str = "master/tag/";
const SHUFFLE: &str = "master/shuffle/";
const WORKER: &str = "master/worker/";

include!(concat!(env!("OUT_DIR"), "/stored.master.rs"));

/// Seals applications' secrets in the records.
pub(super) type Key = [u8; 32];

/// Everything that earlier leaders left. What cannot be read is adopted from workers again.
#[derive(Default)]
pub(super) struct StoredRecords {
    pub applications: Vec<(String, ApplicationRecord)>,
    pub cluster: Option<String>,
    pub exclusions: Vec<WorkerId>,
    pub names: Vec<(String, pb::NamedWorker)>,
    pub secrets: HashMap<String, Secret>,
    pub shuffles: Vec<(ShuffleKey, ShuffleRecord)>,
    pub workers: Vec<(WorkerId, WorkerRecord)>,
    pub settings: Levels,
    pub tags: Tags,
}

impl StoredRecords {
    /// Takes in one record.
    pub fn read(&mut self, key: &str, value: &[u8], secrets_key: &Key) {
        let outcome = if let Some(id) = key.strip_prefix(APPLICATION) {
            parse(id, value).map(|record| self.applications.push(record))
        } else if let Some(name) = key.strip_prefix(SHUFFLE) {
            parse(name, value).map(|record| self.shuffles.push(record))
        } else if let Some(id) = key.strip_prefix(WORKER) {
            parse(id, value).map(|record| self.workers.push(record))
        } else if let Some(name) = key.strip_prefix(NAME) {
            parse(name, value).map(|record| self.names.push(record))
        } else if key == CLUSTER {
            (str::from_utf8(value).ok()).map(|id| self.cluster = Some(id.to_owned()))
        } else if let Some(id) = key.strip_prefix(EXCLUSION) {
            id.parse().ok().map(|id| self.exclusions.push(id))
        } else if let Some(name) = key.strip_prefix(SETTING) {
            self.read_setting(name, value)
        } else if let Some(name) = key.strip_prefix(TAG) {
            self.read_tag(name)
        } else if let Some(id) = key.strip_prefix(SECRET) {
            let secret = sealed::unseal(secrets_key, key.as_bytes(), value).ok();
            secret.map(|secret| drop(self.secrets.insert(id.to_owned(), secret)))
        } else {
            Some(())
        };
        if outcome.is_none() {
            warn!("ignoring the unreadable record {key:?}");
        }
    }

    fn read_setting(&mut self, name: &str, value: &[u8]) -> Option<()> {
        let (tenant, name) = name.split_once('`')?;
        let (user, key) = name.split_once('`')?;
        (self.settings).set(tenant, user, key, str::from_utf8(value).ok()?);
        Some(())
    }

    fn read_tag(&mut self, name: &str) -> Option<()> {
        let (tag, member) = name.split_once(',')?;
        self.tags.add(tag, TagTarget::parse(member).ok()?);
        Some(())
    }
}

fn parse<K: std::str::FromStr, V: Message + Default>(name: &str, value: &[u8]) -> Option<(K, V)> {
    Some((name.parse().ok()?, V::decode(value).ok()?))
}

/// The latest value of each record that has changed, or `None` for one that was removed.
type Pending = BTreeMap<String, Option<Vec<u8>>>;

/// Collects changes until they are committed together. Clones share them.
#[derive(Clone)]
pub(super) struct Journal {
    secrets_key: Arc<Key>,
    pending: Arc<Mutex<Pending>>,
    pub reused_ids: Arc<ReusedIds>,
}

impl Journal {
    pub fn new(secrets_key: Key) -> Self {
        Self {
            secrets_key: secrets_key.into(),
            pending: Arc::default(),
            reused_ids: Arc::default(),
        }
    }

    /// Shuffles come first. Only they can fill more than one entry of the log, and the next leader
    /// may have just the first entries: an id then never passes on with its old shuffles live.
    pub fn take(&self) -> Vec<Change> {
        let pending = std::mem::take(&mut *self.pending.lock()).into_iter();
        let mut changes = Vec::from_iter(pending.map(|(key, value)| Change { key, value }));
        changes.sort_by_key(|change| !change.key.starts_with(SHUFFLE));
        changes
    }

    pub fn application(&self, id: &str, record: &ApplicationRecord) {
        self.put(format!("{APPLICATION}{id}"), record.encode_to_vec());
    }

    pub fn secret(&self, id: &str, secret: &Secret) {
        let key = format!("{SECRET}{id}");
        match sealed::seal(&self.secrets_key, key.as_bytes(), secret.expose()) {
            Ok(value) => self.put(key, value),
            Err(error) => warn!("cannot store the secret of {id}: {error}"),
        }
    }

    pub fn forget_application(&self, id: &str, shuffle_ids: impl IntoIterator<Item = i32>) {
        self.reused_ids.note(id);
        self.remove(format!("{APPLICATION}{id}"));
        self.remove(format!("{SECRET}{id}"));
        for shuffle_id in shuffle_ids {
            self.forget_shuffle(id, shuffle_id);
        }
    }

    pub fn shuffle(&self, app_id: &str, shuffle_id: i32, record: &ShuffleRecord) {
        let key = format!("{SHUFFLE}{app_id}-{shuffle_id}");
        self.put(key, record.encode_to_vec());
    }

    pub fn finish_shuffle(&self, app_id: &str, shuffle_id: i32) {
        let record = ShuffleRecord {
            is_finished: true,
            ..ShuffleRecord::default()
        };
        self.shuffle(app_id, shuffle_id, &record);
    }

    pub fn forget_shuffle(&self, app_id: &str, shuffle_id: i32) {
        self.reused_ids.note(app_id);
        self.remove(format!("{SHUFFLE}{app_id}-{shuffle_id}"));
    }

    pub fn worker(&self, id: &WorkerId, record: &WorkerRecord) {
        self.put(format!("{WORKER}{id}"), record.encode_to_vec());
    }

    pub fn forget_worker(&self, id: &WorkerId) {
        self.remove(format!("{WORKER}{id}"));
    }

    pub fn cluster(&self, id: &str) {
        self.put(CLUSTER.to_owned(), id.into());
    }

    pub fn name(&self, name: &str, holder: Option<&pb::NamedWorker>) {
        let value = holder.map(Message::encode_to_vec);
        self.pending.lock().insert(format!("{NAME}{name}"), value);
    }

    pub fn exclusion(&self, id: &WorkerId, is_excluded: bool) {
        let key = format!("{EXCLUSION}{id}");
        match is_excluded {
            true => self.put(key, Vec::new()),
            false => self.remove(key),
        }
    }

    pub fn setting(&self, tenant: &str, user: &str, key: &str, value: Option<&str>) {
        let key = format!("{SETTING}{tenant}`{user}`{key}");
        self.pending.lock().insert(key, value.map(Vec::from));
    }

    pub fn tag(&self, name: &str, member: &TagTarget, is_member: bool) {
        let key = format!("{TAG}{name},{member}");
        self.pending.lock().insert(key, is_member.then(Vec::new));
    }

    pub fn put(&self, key: String, value: Vec<u8>) {
        self.pending.lock().insert(key, Some(value));
    }

    fn remove(&self, key: String) {
        self.pending.lock().insert(key, None);
    }
}
