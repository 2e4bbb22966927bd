//! Who may read the HTTP port, and who may make changes through it.

mod users;

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use parking_lot::RwLock;

use self::users::Users;

const USERS_FILE: Setting<String> = Setting::text(
    "croupier.http.usersFile",
    "",
    "A file of `NAME:SECRET` lines, for the [schemes of the HTTP port](rest.md#users). A reload \
     reads it again.",
);
const OPEN_PATHS: Setting<Vec<String>> = Setting::list(
    "celeborn.http.auth.bypass.api.paths",
    "",
    "Exact paths that can be read without credentials, although schemes are set.",
);

/// One role's settings.
pub struct Keys {
    pub schemes: Setting<Vec<String>>,
    administrators: Setting<Vec<String>>,
}

macro_rules! keys {
    ($role:literal) => {
        Keys {
            schemes: Setting::list(
                concat!("celeborn.", $role, ".http.auth.supportedSchemes"),
                "",
                concat!(
                    "`BASIC`, `BEARER` or both. Reading a ",
                    $role,
                    "'s HTTP port then needs a user of `croupier.http.usersFile`."
                ),
            ),
            administrators: Setting::list(
                concat!("celeborn.", $role, ".http.auth.administers"),
                "",
                concat!(
                    "The users who may make changes through a ",
                    $role,
                    "'s HTTP port."
                ),
            ),
        }
    };
}

pub const MASTER_KEYS: Keys = keys!("master");
pub const WORKER_KEYS: Keys = keys!("worker");

pub const DECLARATIONS: [Declaration; 6] = [
    USERS_FILE.declaration,
    OPEN_PATHS.declaration,
    MASTER_KEYS.schemes.declaration,
    MASTER_KEYS.administrators.declaration,
    WORKER_KEYS.schemes.declaration,
    WORKER_KEYS.administrators.declaration,
];

/// By default anybody reads, and only the token of the control key makes changes.
#[derive(Default)]
pub struct Access {
    pub takes_basic: bool,
    takes_bearer: bool,
    administrators: Vec<String>,
    open_paths: Vec<String>,
    users_file: Option<PathBuf>,
    users: RwLock<Users>,
}

impl Access {
    /// Blocks.
    pub fn new(keys: &Keys, settings: &Settings) -> Result<Self, SettingError> {
        let refusal = |problem: &str| {
            let problem = format!("Croupier does not give this protection {problem}");
            settings.invalid(keys.schemes.key(), &problem)
        };
        let mut access = Self::default();
        for scheme in settings.get(&keys.schemes)? {
            match scheme.to_ascii_uppercase().as_str() {
                "BASIC" => access.takes_basic = true,
                "BEARER" => access.takes_bearer = true,
                _ => return Err(refusal(&format!("by {scheme}: use BASIC or BEARER"))),
            }
        }
        if !access.has_users() {
            return Ok(access);
        }
        let file = settings.get(&USERS_FILE)?;
        if file.is_empty() {
            let key = USERS_FILE.key();
            return Err(refusal(&format!(
                "by a provider's class: list the users in {key}"
            )));
        }
        access.users = read(Path::new(&file))?.into();
        access.users_file = Some(file.into());
        access.administrators = settings.get(&keys.administrators)?;
        access.open_paths = settings.get(&OPEN_PATHS)?;
        Ok(access)
    }

    /// Refuses what [`new`](Self::new) would, and remarks on keys that lack their schemes. Blocks.
    pub fn review(keys: &Keys, settings: &mut Settings) -> Result<(), SettingError> {
        if !Self::new(keys, settings)?.has_users() {
            let reason = format!("{} is not set", keys.schemes.key());
            if settings
                .text(keys.administrators.key())
                .is_some_and(|text| !text.is_empty())
            {
                crate::compat::no_effect(settings, keys.administrators.key(), &reason);
            }
            if settings
                .text(USERS_FILE.key())
                .is_some_and(|text| !text.is_empty())
            {
                crate::compat::no_effect(settings, USERS_FILE.key(), &reason);
            }
        }
        Ok(())
    }

    /// After an error the users stay as they were. Blocks.
    pub fn read_users_again(&self) -> Result<(), SettingError> {
        if let Some(file) = &self.users_file {
            let users = read(file)?;
            *self.users.write() = users;
        }
        Ok(())
    }

    pub fn has_users(&self) -> bool {
        self.takes_basic || self.takes_bearer
    }

    pub fn lets_anybody_read(&self, path: &str) -> bool {
        !self.has_users() || self.open_paths.iter().any(|open| open == path)
    }

    pub fn is_administrator(&self, user: &str) -> bool {
        self.administrators.iter().any(|name| name == user)
    }

    /// The user whom the two words of an `Authorization` header prove.
    pub fn user(&self, scheme: &str, credentials: &str) -> Option<String> {
        let users = self.users.read();
        if self.takes_bearer && scheme.eq_ignore_ascii_case("Bearer") {
            users.holder_of(credentials)
        } else if self.takes_basic && scheme.eq_ignore_ascii_case("Basic") {
            let pair = String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?).ok()?;
            let (name, password) = pair.split_once(':')?;
            users.holder_of(password).filter(|holder| holder == name)
        } else {
            None
        }
    }
}

fn read(file: &Path) -> Result<Users, SettingError> {
    Users::read(file).map_err(|error| USERS_FILE.invalid(error.to_string()))
}
