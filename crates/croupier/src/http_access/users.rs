//! The file of users and their secrets.

use std::collections::HashMap;
use std::path::Path;

use croupier_auth::Secret;
use croupier_base::settings::{SettingError, read_text};

/// Nothing slows a guesser down, so the secret has to.
const MIN_SECRET_BYTES: usize = 12;
/// How `htpasswd` begins its hashes, which would otherwise become passwords.
const HASH_MARKS: [&str; 6] = ["$apr1$", "$2y$", "$2b$", "$5$", "$6$", "{SHA}"];

/// Names by the fingerprints of their secrets, so that the time of a search says nothing of those.
#[derive(Default)]
pub(super) struct Users(HashMap<u128, String>);

impl Users {
    /// An error names the line, and never shows it.
    pub fn read(path: &Path) -> Result<Self, SettingError> {
        let mut users = Self::default();
        for (number, line) in (1..).zip(read_text(path)?.lines()) {
            users
                .add(line.trim())
                .map_err(|problem| SettingError::Malformed {
                    path: path.to_owned(),
                    problem: format!("line {number} {problem}"),
                })?;
        }
        Ok(users)
    }

    fn add(&mut self, line: &str) -> Result<(), String> {
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        let pair = line
            .split_once(':')
            .map(|(name, secret)| (name.trim(), secret.trim()));
        let Some((name, secret)) = pair.filter(|(name, _)| !name.is_empty()) else {
            return Err("is not NAME:SECRET".to_owned());
        };
        if secret.len() < MIN_SECRET_BYTES {
            return Err(format!(
                "has a secret of under {MIN_SECRET_BYTES} characters"
            ));
        }
        if HASH_MARKS.iter().any(|mark| secret.starts_with(mark)) {
            return Err("has a hash: write the secret itself".to_owned());
        }
        match self
            .0
            .insert(Secret::from(secret).fingerprint(), name.to_owned())
        {
            Some(_) => Err("has the secret of an earlier line".to_owned()),
            None => Ok(()),
        }
    }

    pub fn holder_of(&self, secret: &str) -> Option<String> {
        self.0.get(&Secret::from(secret).fingerprint()).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: impl AsRef<[u8]>) -> Result<Users, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Users::read(file.path()).map_err(|error| error.to_string())
    }

    #[test]
    fn the_file_is_read_as_people_save_it() {
        let text = "\u{feff}ann:first\\secret:#1\r\n\r\n# note\r\n\tbjörn :\tsecond-secret ";
        let wide = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        for users in [read(text).unwrap(), read(wide).unwrap()] {
            assert_eq!(users.holder_of("first\\secret:#1").unwrap(), "ann");
            assert_eq!(users.holder_of("second-secret").unwrap(), "björn");
            assert_eq!(users.holder_of(""), None);
        }
    }

    #[test]
    fn a_bad_line_is_named_and_not_shown() {
        for (line, problem) in [
            ("bob hunter2hunter2", "is not NAME:SECRET"),
            (":hunter2hunter2", "is not NAME:SECRET"),
            ("bob:hunter2", "has a secret of under 12"),
            ("bob:$apr1$hunter2hunter2", "has a hash"),
            ("bob:hunter2-of-ann", "has the secret of an earlier line"),
        ] {
            let error = read(format!("ann:hunter2-of-ann\n{line}")).err().unwrap();
            assert!(error.contains(&format!("line 2 {problem}")), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
