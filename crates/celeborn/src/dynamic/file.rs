//! Celeborn's file of dynamic settings, read again and again.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use croupier_base::settings::{Declaration, Setting, SettingError, Settings, read_text};
use parking_lot::Mutex;
use tracing::{info, warn};

use super::Key;
use super::yaml::{self, Content};

const BACKEND: Setting<String> = Setting::text(
    "celeborn.dynamicConfig.store.backend",
    "",
    "`FS` to read a file of [dynamic settings](tenants.md), beside those in the masters' log.",
);
/// Where the file of dynamic settings is.
pub const FILE_PATH: Setting<String> = Setting::text(
    "celeborn.dynamicConfig.store.fs.path",
    "",
    "The file of dynamic settings. By default `dynamicConfig.yaml` in Celeborn's directory of settings.",
);
const INTERVAL: Setting<Duration> = Setting::millis(
    "celeborn.dynamicConfig.refresh.interval",
    "10s",
    "How often the file of dynamic settings is read.",
);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) const DECLARATIONS: &[Declaration] = &[
    BACKEND.declaration,
    FILE_PATH.declaration,
    INTERVAL.declaration,
];

/// Whether the settings ask for the file. If they name it or another store in vain, the error has
/// the key that has no effect, and why.
pub fn reads_file(settings: &Settings) -> Result<bool, (&'static str, &'static str)> {
    match settings.text(BACKEND.key()).filter(|name| !name.is_empty()) {
        Some(name) if name.eq_ignore_ascii_case("FS") => Ok(true),
        Some(name) if name.ends_with(".FsConfigServiceImpl") => Ok(true),
        Some(_) => Err((
            BACKEND.key(),
            "only FS is read; the masters' log takes the place of a database",
        )),
        None if settings.text(FILE_PATH.key()).is_some() => Err((
            FILE_PATH.key(),
            "celeborn.dynamicConfig.store.backend is not FS",
        )),
        None => Ok(false),
    }
}

/// What the file last said that was good.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Reading {
    pub content: Arc<Content>,
    /// Why that is not what it says now.
    pub problem: Option<String>,
}

/// The file, which is empty for good if the settings name none.
pub(crate) struct SettingsFile {
    path: Option<PathBuf>,
    interval: Duration,
    keys: Arc<[Key]>,
    reading: Mutex<Reading>,
}

impl SettingsFile {
    /// Takes only `keys` from it. Nothing is read yet.
    pub fn new(settings: &Settings, keys: &[Key]) -> Result<Self, SettingError> {
        let path = (reads_file(settings) == Ok(true)).then_some(settings.get(&FILE_PATH)?);
        if path.as_deref() == Some("") {
            return Err(FILE_PATH.invalid(format!("it is needed with {}", BACKEND.key())));
        }
        let interval = settings.get(&INTERVAL)?;
        if path.is_some() && interval < SHORTEST_INTERVAL {
            let problem = "expected at least 100ms; a bare number is milliseconds";
            return Err(settings.invalid(INTERVAL.key(), problem));
        }
        Ok(Self {
            path: path.map(PathBuf::from),
            interval,
            keys: keys.into(),
            reading: Mutex::default(),
        })
    }

    /// Its path, or nothing.
    pub fn name(&self) -> &str {
        (self.path.as_deref().and_then(Path::to_str)).unwrap_or_default()
    }

    pub fn reading(&self) -> Reading {
        self.reading.lock().clone()
    }

    /// The first reading, which has no good values to fall back on. Blocks.
    pub fn load(&self) -> Result<(), SettingError> {
        if let Some(path) = &self.path {
            self.reading.lock().content = read(path, &self.keys)?.into();
        }
        Ok(())
    }

    /// Reads it at once and then at every interval, and tells `changed` of new values.
    pub async fn keep_reading(&self, changed: impl Fn(&Content)) -> Infallible {
        let Some(path) = &self.path else {
            return std::future::pending().await;
        };
        let mut is_first = true;
        loop {
            let (own_path, keys) = (path.clone(), self.keys.clone());
            let outcome = tokio::task::spawn_blocking(move || read(&own_path, &keys)).await;
            let last = self.reading();
            match outcome {
                Ok(Ok(content)) if is_first || content != *last.content => {
                    info!("read the dynamic settings in {}", path.display());
                    is_first = false;
                    let content = Arc::new(content);
                    *self.reading.lock() = Reading {
                        content: content.clone(),
                        problem: None,
                    };
                    changed(&content);
                }
                Ok(Ok(_)) => self.reading.lock().problem = None,
                Ok(Err(error)) if last.problem != Some(error.to_string()) => {
                    warn!("the last good dynamic settings stay in force: {error}");
                    self.reading.lock().problem = Some(error.to_string());
                }
                Ok(Err(_)) | Err(_) => {}
            }
            tokio::time::sleep(self.interval).await;
        }
    }
}

fn read(path: &Path, keys: &[Key]) -> Result<Content, SettingError> {
    let malformed = |problem| SettingError::Malformed {
        path: path.to_owned(),
        problem,
    };
    // To open a pipe could take for ever.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(malformed("it is not a regular file".to_owned()));
    }
    yaml::parse(&read_text(path)?, keys).map_err(malformed)
}
