//! Celeborn's settings that Croupier honours through one of its own.

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use croupier_celeborn::dynamic;

use crate::compat::celeborn::OFF_HEAP_MEMORY;
use crate::compat::{Server, no_effect, overridden, stand_in, variable};

pub const STORAGE_DIRS_KEY: &str = "celeborn.worker.storage.dirs";
const MEMORY_LIMIT_KEY: &str = "croupier.memory.limit";
const MAX_NUMBERED_DIRS: usize = 1024;

const DIR_PREFIX: Setting<String> = Setting::text(
    "celeborn.worker.storage.baseDir.prefix",
    "/mnt/disk",
    "If this or the number is set, and `celeborn.worker.storage.dirs` is not, the directories are \
     this followed by 1, 2 and so on.",
);
const DIR_NUMBER: Setting<usize> = Setting::count(
    "celeborn.worker.storage.baseDir.number",
    "16",
    "How many such directories there are.",
);
const DIR_TYPE: Setting<String> = Setting::text(
    "celeborn.worker.storage.baseDir.diskType",
    "HDD",
    "Or `SSD`, for such directories.",
);

pub const DECLARATIONS: [Declaration; 3] = [
    DIR_PREFIX.declaration,
    DIR_NUMBER.declaration,
    DIR_TYPE.declaration,
];

pub fn memory_limit(settings: &mut Settings) {
    if let Some(size) = variable(OFF_HEAP_MEMORY) {
        stand_in(settings, MEMORY_LIMIT_KEY, &size, OFF_HEAP_MEMORY);
    }
}

/// Looks for the file of dynamic settings where Celeborn does, unless it is named.
pub fn dynamic_file(settings: &mut Settings, server: &Server) {
    let key = dynamic::FILE_PATH.key();
    match dynamic::reads_file(settings) {
        Ok(true) if settings.text(key).is_none() => {
            let directory = server.conf_dir().unwrap_or_else(|| "conf".into());
            settings.set(key, directory.join("dynamicConfig.yaml").to_string_lossy());
        }
        Ok(_) => {}
        Err((key, reason)) => no_effect(settings, key, reason),
    }
}

pub fn numbered_dirs(settings: &mut Settings) -> Result<(), SettingError> {
    let keys = DECLARATIONS.map(|declaration| declaration.key);
    let given = Vec::from_iter(keys.into_iter().filter(|key| settings.text(key).is_some()));
    if settings.text(STORAGE_DIRS_KEY).is_some() {
        for key in given {
            overridden(settings, key, STORAGE_DIRS_KEY);
        }
    } else if given == [DIR_TYPE.key()] {
        no_effect(settings, DIR_TYPE.key(), "no prefix or number is set");
    } else if let Some(origin) = given.first() {
        let (prefix, kind) = (settings.get(&DIR_PREFIX)?, settings.get(&DIR_TYPE)?);
        let number = settings.get(&DIR_NUMBER)?;
        if number > MAX_NUMBERED_DIRS {
            return Err(DIR_NUMBER.invalid(format!("expected at most {MAX_NUMBERED_DIRS}")));
        }
        let dirs = Vec::from_iter((1..=number).map(|n| format!("{prefix}{n}:disktype={kind}")));
        settings.set_from(STORAGE_DIRS_KEY, &dirs.join(","), origin);
    }
    Ok(())
}
