//! Hadoop's properties, as Celeborn's servers come by them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use croupier_base::settings::{SettingError, Settings};

use crate::compat::{celeborn, system_property, variable};
use crate::hadoop::variables;
use crate::hadoop::xml::{Properties, may_exist};

const CONF_DIR: &str = "HADOOP_CONF_DIR";

/// Those of the files, overlaid by `own`, with their variables expanded.
pub fn properties(own: &Settings) -> Result<BTreeMap<String, String>, SettingError> {
    let class_path = class_path()?;
    let mut written = BTreeMap::new();
    for name in ["core-site.xml", "hdfs-site.xml"] {
        if let Some(directory) = class_path.iter().find(|one| may_exist(&one.join(name))) {
            let mut file = Properties::new(directory);
            file.load(name)?;
            written.extend(file.values);
        }
    }
    written.extend(own.iter().map(|(key, value)| (key.into(), value.into())));
    let raw = |name: &str| written.get(name).cloned().or_else(|| system_property(name));
    // As in Hadoop, an unknown variable stays in the value, which may be a password.
    let expanded = |text: &str| variables::expand(text.trim(), raw).unwrap_or_else(|one| one.text);
    let all = written.iter();
    Ok((all.map(|(key, text)| (key.clone(), expanded(text)))).collect())
}

/// The first that has a file gives it.
fn class_path() -> Result<Vec<PathBuf>, SettingError> {
    let named = variable(CONF_DIR).map(PathBuf::from);
    if let Some(path) = named.as_ref().filter(|path| !path.is_dir()) {
        let problem = format!("{} is not a directory", path.display());
        return Err(SettingError::invalid(CONF_DIR, problem));
    }
    let in_home = || Some(Path::new(&variable("HADOOP_HOME")?).join("etc/hadoop"));
    let both = [celeborn::WORKER.conf_dir(), named.or_else(in_home)];
    Ok(both.into_iter().flatten().collect())
}
