//! Hadoop's properties, as Celeborn's servers come by them.

use std::collections::BTreeMap;

use croupier_base::settings::{SettingError, Settings};
use hadoop_rpc::__private::{expand, may_exist};
use hadoop_rpc::Configuration;

use crate::compat::{celeborn, system_property};
use crate::hadoop;

/// Those of the files, overlaid by `own`, with their variables expanded.
pub fn properties(
    settings: &Settings,
    own: &Settings,
) -> Result<BTreeMap<String, String>, SettingError> {
    // The first that has a file gives it.
    let class_path = [celeborn::WORKER.conf_dir(), hadoop::conf_dir(settings)?];
    let mut written = BTreeMap::<String, String>::new();
    for name in ["core-site.xml", "hdfs-site.xml"] {
        if let Some(directory) = class_path
            .iter()
            .flatten()
            .find(|one| may_exist(&one.join(name)))
        {
            let file = Configuration::read(directory, &[name]).map_err(hadoop::setting_error)?;
            written.extend(
                file.unexpanded()
                    .map(|(key, value)| (key.into(), value.into())),
            );
        }
    }
    written.extend(own.iter().map(|(key, value)| (key.into(), value.into())));
    let raw = |name: &str| written.get(name).cloned().or_else(|| system_property(name));
    // As in Hadoop, an unknown variable stays in the value, which may be a password.
    let expanded = |text: &str| expand(text.trim(), raw).unwrap_or_else(|one| one.text);
    let all = written.iter();
    Ok((all.map(|(key, text)| (key.clone(), expanded(text)))).collect())
}
