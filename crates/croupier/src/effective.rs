//! The settings in force, as an operator may see them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use croupier_base::settings::{Declaration, Setting, Settings};
use regex::Regex;

pub const REDACTION: Setting<String> = Setting::text(
    "celeborn.redaction.regex",
    "",
    "A setting whose key or value matches is listed without its value. Secrets, passwords and \
     tokens are hidden whatever this says, and every value is if it cannot be read.",
);

const REDACTED: &str = "*********(redacted)";
/// Keys under these are read although they are not declared one by one.
const FAMILIES: [&str; 3] = ["celeborn.master.ha.node.", "celeborn.ssl.", "spark.ssl."];

static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i)secret|password|token|access[.]key|://[^/]*@").expect("it is well formed")
});

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: String,
    pub is_default: bool,
}

/// By key. Keys that Croupier does not read are left out, since nothing says which are secret.
pub fn list(settings: &Settings, declarations: &[Declaration]) -> Vec<Entry> {
    let defaults = BTreeMap::from_iter(declarations.iter().map(|one| (one.key, one.default)));
    let pattern = settings
        .text(REDACTION.key())
        .filter(|text| !text.is_empty());
    let pattern = pattern.map(Regex::new);
    let is_secret = |text: &str| match &pattern {
        Some(Err(_)) => true,
        Some(Ok(pattern)) if pattern.is_match(text) => true,
        _ => SECRETS.is_match(text),
    };
    let unset = (defaults.iter())
        .filter(|(key, default)| !default.is_empty() && settings.text(key).is_none())
        .map(|(key, default)| (*key, *default, true));
    let is_read =
        |key: &str| defaults.contains_key(key) || FAMILIES.iter().any(|one| key.starts_with(one));
    let set = (settings.iter().filter(|(key, _)| is_read(key))).map(|(key, value)| {
        let is_hidden = is_secret(key) || is_secret(value);
        (key, if is_hidden { REDACTED } else { value }, false)
    });
    let mut all = Vec::from_iter(unset.chain(set).map(|(key, value, is_default)| Entry {
        key: key.to_owned(),
        value: value.to_owned(),
        is_default,
    }));
    all.sort_unstable_by(|left, right| left.key.cmp(&right.key));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(pairs: &[(&str, &str)]) -> Vec<String> {
        let declarations = [
            ("a.dir", ""),
            ("a.password", ""),
            ("a.port", "1"),
            ("a.url", ""),
        ]
        .map(|(key, default)| Setting::text(key, default, "").declaration);
        let entries = list(&pairs.iter().copied().collect(), &declarations);
        Vec::from_iter(
            entries
                .iter()
                .map(|one| format!("{}={}", one.key, one.value)),
        )
    }

    #[test]
    fn defaults_are_listed_and_keys_that_are_not_read_are_not() {
        let set = [
            ("a.dir", "/d"),
            ("pw", "x"),
            ("celeborn.ssl.push.enabled", "true"),
        ];
        assert_eq!(
            shown(&set),
            ["a.dir=/d", "a.port=1", "celeborn.ssl.push.enabled=true"]
        );
    }

    #[test]
    fn a_secret_is_hidden_whatever_the_pattern() {
        for pattern in ["", "nothing", "(?<=java)only"] {
            for (key, value) in [
                ("a.password", "hunter2"),
                ("celeborn.ssl.fetch.keyStorePassword", "hunter2"),
                ("a.url", "http://me:hunter2@host/"),
                ("a.url", "http://host/?Token=hunter2"),
            ] {
                let lines = shown(&[(key, value), (REDACTION.key(), pattern)]);
                assert!(lines.contains(&format!("{key}={REDACTED}")), "{lines:?}");
            }
        }
    }

    #[test]
    fn the_pattern_hides_more_and_everything_if_it_cannot_be_read() {
        for pattern in ["(?i)DIR$", "/d", "(?<=java)only"] {
            let lines = shown(&[("a.dir", "/d"), (REDACTION.key(), pattern)]);
            assert_eq!(lines[0], format!("a.dir={REDACTED}"));
        }
    }
}
