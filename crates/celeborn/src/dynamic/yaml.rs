//! The format of Celeborn's `dynamicConfig.yaml`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_saphyr::{DuplicateKeyPolicy, UserMessageFormatter};

use super::{Invalid, Key, Level, Levels, MAX_BYTES, TagTarget, Tags};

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
    // A name in another encoding would match no user.
    if let Some(index) = (text.lines()).position(|line| line.contains(char::REPLACEMENT_CHARACTER))
    {
        return Err(format!("line {} is not UTF-8", index + 1));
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
        let level = entry.level.unwrap_or_default();
        let is_system = level.eq_ignore_ascii_case("SYSTEM");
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
            None => Err(format!(
                "expected a tenantId, since the level {level:?} is not SYSTEM"
            )),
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
            self.tags.add(name, TagTarget::parse(member.trim())?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dynamic::WORKER_KEYS;

    const SPEED: &str = "celeborn.worker.congestionControl.userProduceSpeed.high.watermark";

    fn read(text: &str) -> Result<Content, String> {
        parse(&text.replace("SPEED", SPEED), WORKER_KEYS)
    }

    #[test]
    fn every_level_is_read_and_every_scalar_stays_text() {
        let text = "\
# Limits
- level: SYSTEM
  config:
  tags:
    ssd:
      - 'a:1:2:3:4'
      - 10.0.0.1
    unused:
- tenantId: 007
  level: TENANT
  config: &usual
    SPEED: 100M # Agreed
    celeborn.worker.flusher.buffer.size: 96K
  users:
    - name: no
      config:
        <<: *usual
        SPEED: 1024
    - name: idle
      config:
        SPEED:
";
        let content = read(text).unwrap();
        let mut levels = Levels::default();
        levels.set("007", "", SPEED, "100M");
        levels.set("007", "no", SPEED, "1024");
        assert_eq!(content.levels, levels);
        let tags = (content.tags.iter()).map(|(name, member)| format!("{name} {member}"));
        assert_eq!(Vec::from_iter(tags), ["ssd 10.0.0.1", "ssd a:1:2:3:4"]);
        assert_eq!(content.remarks.len(), 2);
        assert!(content.remarks[0].contains("flusher.buffer.size"));
        assert_eq!(read(&text.replace('\n', "\r\n")).unwrap(), content);
    }

    #[test]
    fn a_file_may_say_nothing() {
        for text in ["[]", "# Nothing yet\n", "---\n"] {
            assert_eq!(read(text), Ok(Content::default()), "{text}");
        }
    }

    #[test]
    fn a_mistake_that_would_lose_a_setting_is_named() {
        for (text, cause) in [
            ("- tenantID: t\n", "tenantID"),
            ("- level: TENANT\n", "entry 1: expected"),
            ("- level: SYSTEM\n  tenantId: t\n", "no tenantId"),
            ("- tenantId: t\n  tags: {a: [b]}\n", "tags belong"),
            ("- tenantId: t\n  users:\n  - config:\n", "name"),
            ("- tenantId: t\n  config: {SPEED: 1.5g}\n", "tenant \"t\""),
            ("- level: SYSTEM\n  tags: {a: ['b:1']}\n", "\"b:1\""),
            ("- level: SYSTEM\n\tconfig:\n", "line "),
            ("#\n- tenantId: donn\u{fffd}es\n", "line 2 is not UTF-8"),
            ("level: SYSTEM\n", "line 1"),
        ] {
            let problem = read(text).unwrap_err();
            assert!(problem.contains(cause), "{text}: {problem}");
        }
    }

    #[test]
    fn aliases_cannot_multiply_a_file_without_bound() {
        let hosts = Vec::from_iter((0..100).map(|number| format!("{number:0200}")));
        let mut text = format!("- level: SYSTEM\n  tags:\n    t: &all {hosts:?}\n");
        text.extend((0..1000).map(|number| format!("    t{number}: *all\n")));
        assert!(read(&text).is_err());
    }
}
