//! The format of Celeborn's `dynamicConfig.yaml`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_saphyr::{DuplicateKeyPolicy, UserMessageFormatter};

use super::{Invalid, Key, Level, Levels, MAX_BYTES, Member, Tags};

const MAX_REMARKS: usize = 100;
const MAX_PROBLEM_CHARS: usize = 1000;

/// What a file says.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Content {
    pub levels: Levels,
    pub tags: Tags,
    /// What in it has no effect, and why.
    pub remarks: Vec<String>,
}

/// Celeborn's template leaves lists, maps and values empty.
type Values = Option<BTreeMap<String, Option<String>>>;

/// A misspelt field is an error, since it would silently take a quota away.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    level: Option<String>,
    tenant_id: Option<String>,
    config: Values,
    users: Option<Vec<User>>,
    tags: Option<BTreeMap<String, Option<Vec<String>>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct User {
    name: String,
    config: Values,
}

/// Takes the values of `keys`. Celeborn accepts any key, so others are only remarked on.
pub(super) fn parse(text: &str, keys: &[Key]) -> Result<Content, String> {
    // An editor may have emptied it on the way to writing it.
    if text.trim().is_empty() {
        return Err("it is empty; write [] for no settings".to_owned());
    }
    let options = serde_saphyr::options! {
        // As Celeborn's parser has it.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_total_scalar_bytes: 2 * MAX_BYTES,
            // Many users may share one block of settings.
            enforce_alias_anchor_ratio: false,
        },
    };
    let entries = serde_saphyr::from_str_with_options::<Option<Vec<Entry>>>(text, options);
    let entries = entries.map_err(|error| {
        let problem = error.render_with_formatter(&UserMessageFormatter);
        let shown = problem.chars().take(MAX_PROBLEM_CHARS);
        String::from_iter(shown.map(|c| if c.is_control() { ' ' } else { c }))
    })?;
    let mut content = Content::default();
    for (index, entry) in entries.into_iter().flatten().enumerate() {
        let added = content.add_entry(entry, keys);
        added.map_err(|problem| format!("entry {}: {problem}", index + 1))?;
    }
    match content.levels.bytes() + content.tags.bytes() {
        ..=MAX_BYTES => Ok(content),
        _ => Err(Invalid::TooLarge.to_string()),
    }
}

impl Content {
    fn add_entry(&mut self, entry: Entry, keys: &[Key]) -> Result<(), String> {
        let is_system = (entry.level).is_some_and(|level| level.eq_ignore_ascii_case("SYSTEM"));
        let (users, tags) = (entry.users.unwrap_or_default(), entry.tags);
        match entry.tenant_id {
            None if is_system && users.is_empty() => {
                self.add_values(&Level::System, entry.config, keys)?;
                (tags.into_iter().flatten()).try_for_each(|(name, members)| {
                    let added = self.add_tag(&name, members.unwrap_or_default());
                    added.map_err(|problem| problem.to_string())
                })
            }
            _ if is_system => Err("the level SYSTEM has no tenantId and no users".to_owned()),
            None => Err("expected `level: SYSTEM` or a tenantId".to_owned()),
            Some(_) if tags.is_some() => Err("tags belong to the level SYSTEM".to_owned()),
            Some(tenant) => {
                self.add_values(&Level::Tenant(tenant.clone()), entry.config, keys)?;
                users.into_iter().try_for_each(|User { name, config }| {
                    let tenant = tenant.clone();
                    self.add_values(&Level::User { tenant, name }, config, keys)
                })
            }
        }
    }

    fn add_values(&mut self, level: &Level, values: Values, keys: &[Key]) -> Result<(), String> {
        let (tenant, user) = level.names().map_err(|problem| problem.to_string())?;
        for (name, value) in values.into_iter().flatten() {
            let Some(value) = value else { continue };
            match Key::find(keys, tenant, user, &name) {
                Ok(key) => match key.check(&value) {
                    Ok(value) => self.levels.set(tenant, user, &name, value),
                    Err(problem) => return Err(format!("for {level}, {problem}")),
                },
                Err(_) if self.remarks.len() == MAX_REMARKS => {}
                Err(why) => self.remarks.push(format!("ignored for {level}: {why}")),
            }
        }
        Ok(())
    }

    fn add_tag(&mut self, name: &str, members: Vec<String>) -> Result<(), Invalid> {
        Tags::check_name(name)?;
        for member in members {
            self.tags.add(name, Member::parse(member.trim())?);
        }
        Ok(())
    }
}
