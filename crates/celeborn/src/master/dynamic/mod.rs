//! The leader's dynamic settings and tags: those in the log, over the file, over static settings.

mod requests;
mod sources;

use std::sync::Arc;

use croupier_base::checksum::crc32c;
use prost::Message;
use tracing::info;

pub(super) use self::sources::Sources;
use super::records::{Journal, StoredRecords};
use super::workers::{Standing, Workers};
use crate::dynamic::{
    Invalid, Key, Level, Levels, MAX_BYTES, Reading, TagTarget, Tags, WORKER_KEYS,
};
use crate::protocol::pb;

pub(super) struct Dynamic {
    sources: Arc<Sources>,
    journal: Journal,
    logged: Levels,
    logged_tags: Tags,
    file: Reading,
    /// What all sources add up to.
    levels: Arc<Levels>,
    tags: Tags,
    for_workers: Arc<pb::WorkerSettings>,
}

impl Dynamic {
    pub fn recover(stored: &mut StoredRecords, journal: Journal, sources: Arc<Sources>) -> Self {
        let mut dynamic = Self {
            file: sources.file.reading(),
            sources,
            journal,
            logged: std::mem::take(&mut stored.settings),
            logged_tags: std::mem::take(&mut stored.tags),
            levels: Arc::default(),
            tags: Tags::default(),
            for_workers: Arc::default(),
        };
        dynamic.merge();
        dynamic
    }

    pub fn levels(&self) -> &Arc<Levels> {
        &self.levels
    }

    pub fn tags(&self) -> &Tags {
        &self.tags
    }

    /// The workers' settings, unless they are those with this fingerprint.
    pub fn news_for_worker(&self, known: u64) -> Option<Arc<pb::WorkerSettings>> {
        (self.for_workers.fingerprint != known).then(|| self.for_workers.clone())
    }

    pub fn follow_file(&mut self) {
        let last = std::mem::replace(&mut self.file, self.sources.file.reading());
        if !Arc::ptr_eq(&last.content, &self.file.content) {
            self.merge();
        }
    }

    /// Makes all of the change, or none.
    pub fn change_settings(&mut self, change: &pb::ChangeSettings) -> Result<(), Invalid> {
        let level = Level::named(&change.tenant, &change.user);
        let ((tenant, user), mut next) = (level.names()?, self.logged.clone());
        for name in &change.delete {
            if self.logged.get(tenant, user, name).is_none() {
                Key::find(&self.sources.keys, tenant, user, name)?;
                if self.file.content.levels.get(tenant, user, name).is_some() {
                    return Err(self.in_file(name));
                }
            }
            next.remove(tenant, user, name);
        }
        for (name, value) in &change.upsert {
            let key = Key::find(&self.sources.keys, tenant, user, name)?;
            next.set(tenant, user, name, key.check(value)?);
        }
        check_size(&next, &self.logged_tags)?;
        for name in change.delete.iter().chain(change.upsert.keys()) {
            let value = next.get(tenant, user, name);
            if value != self.logged.get(tenant, user, name) {
                match value {
                    Some(value) => info!("{name} is now {value:?} for {level}"),
                    None => info!("{name} is no longer set for {level}"),
                }
                self.journal.setting(tenant, user, name, value);
            }
        }
        self.logged = next;
        self.merge();
        Ok(())
    }

    /// Makes all of the change, or none.
    pub fn change_tag(&mut self, change: &pb::ChangeTag) -> Result<(), Invalid> {
        let name = &change.name;
        Tags::check_name(name)?;
        let parse = |texts: &[String]| {
            let members = texts.iter().map(|text| TagTarget::parse(text));
            members.collect::<Result<Vec<_>, _>>()
        };
        let (added, mut removed) = (parse(&change.add)?, parse(&change.remove)?);
        if change.clear {
            removed.extend(self.tags.members(name));
        }
        let mut next = self.logged_tags.clone();
        for member in &removed {
            if self.file.content.tags.has(name, member) {
                return Err(self.in_file(&format!("the tag {name:?} of {member}")));
            }
            next.remove(name, member);
        }
        (added.iter()).for_each(|member| next.add(name, member.clone()));
        check_size(&self.logged, &next)?;
        for member in removed.iter().chain(&added) {
            let is_member = next.has(name, member);
            if is_member != self.logged_tags.has(name, member) {
                self.journal.tag(name, member, is_member);
            }
        }
        self.logged_tags = next;
        self.merge();
        info!(
            "the tag {name:?} now has {} members",
            self.tags.members(name).count()
        );
        Ok(())
    }

    /// All but the static settings.
    pub fn list(&self, workers: &Workers) -> pb::DynamicConfig {
        let (file, mut levels) = (&self.file.content, self.file.content.levels.clone());
        levels.overlay(&self.logged, |_| true);
        let tags_of = self.tags.by_worker();
        let available = workers.with_standing(|standing| standing == Standing::Available);
        let mut taken = Vec::from_iter(available.flat_map(|(id, _)| tags_of(id)));
        taken.sort_unstable();
        let texts = |tags: &Tags, name| tags.members(name).map(|one| one.to_string()).collect();
        let tags = self.tags.names().map(|name| pb::Tag {
            name: name.to_owned(),
            members: texts(&self.tags, name),
            from_file: texts(&file.tags, name),
            available: (taken.partition_point(|&one| one <= name)
                - taken.partition_point(|&one| one < name)) as u32,
        });
        pb::DynamicConfig {
            levels: levels
                .to_wire(|tenant, user, key| self.logged.get(tenant, user, key).is_none()),
            tags: tags.collect(),
            file: self.sources.file.name().to_owned(),
            file_problem: self.file.problem.clone().unwrap_or_default(),
            file_remarks: file.remarks.clone(),
        }
    }

    fn in_file(&self, what: &str) -> Invalid {
        Invalid::InFile {
            what: what.to_owned(),
            file: self.sources.file.name().to_owned(),
        }
    }

    fn merge(&mut self) {
        let (mut levels, mut for_workers) = (self.sources.fixed.clone(), Levels::default());
        levels.overlay(&self.file.content.levels, |_| true);
        levels.overlay(&self.logged, |_| true);
        for_workers.overlay(&levels, |name| {
            WORKER_KEYS.iter().any(|key| key.name() == name)
        });
        let mut news = pb::WorkerSettings::default();
        if for_workers != Levels::default() {
            news.levels = for_workers.to_wire(|_, _, _| false);
            // The same under every leader, so that an election sends nothing.
            let bytes = news.encode_to_vec();
            news.fingerprint = (bytes.len() as u64) << 32 | u64::from(crc32c(&bytes));
        }
        (self.levels, self.for_workers) = (levels.into(), news.into());
        self.tags = self.file.content.tags.clone();
        (self.logged_tags.iter()).for_each(|(name, member)| self.tags.add(name, member));
    }
}

fn check_size(levels: &Levels, tags: &Tags) -> Result<(), Invalid> {
    ((levels.bytes() + tags.bytes() <= MAX_BYTES).then_some(())).ok_or(Invalid::TooLarge)
}
