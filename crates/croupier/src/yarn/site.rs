//! The settings that `--hadoop-conf-dir` stands for.

use std::path::{self, Path};

use croupier_base::settings::{SettingError, Settings};
use hadoop_rpc::__private::{Unexpanded, expand, local_path, may_exist};
use hadoop_rpc::Configuration;

use super::resource_manager;
use crate::compat::{no_effect, system_property, variable};
use crate::hadoop::class_path::{self, Resource};
use crate::hadoop::{CONF_DIR, setting_error};
use crate::kerberos::KEYTAB;

const NODE_LOCAL_DIRS: &str = "yarn.nodemanager.local-dirs";
const LOCAL_DIRS_KEY: &str = "spark.local.dir";
/// The bridge reads this one too.
const STATE_DIRS_KEY: &str = "croupier.state.dir";
const SHARED_SECRET: &str = "spark.authenticate.secret";
const CONFINE: &str = "croupier.yarn.confine";
const RESOURCE_MANAGER_PORT: u16 = 8032;
const OVERLAY: &str = "spark-shuffle-site.xml";
const SERVICES: &str = "yarn.nodemanager.aux-services";
const BRIDGE_CLASS: &str = "croupier.yarn.CroupierShuffleService";
/// What Hadoop's scripts add to the NodeManager's class path.
const CLASS_PATH_VARIABLES: [&str; 2] = ["HADOOP_CLASSPATH", "YARN_USER_CLASSPATH"];

/// Of Hadoop's defaults, those that lead to the NodeManager's directories.
const DEFAULTS: [(&str, &str); 2] = [
    ("hadoop.tmp.dir", "/tmp/hadoop-${user.name}"),
    (NODE_LOCAL_DIRS, "${hadoop.tmp.dir}/nm-local-dir"),
];

/// A Hadoop configuration directory, as the NodeManager's shuffle service would see it.
pub struct Site<'a> {
    directory: &'a Path,
    properties: Configuration,
    /// These beat the files, also as variables, like the `-D` options of a JVM.
    given: &'a Settings,
}

impl<'a> Site<'a> {
    pub fn read(directory: &'a Path, given: &'a Settings) -> Result<Self, SettingError> {
        let mut properties =
            Configuration::read(directory, &["core-site.xml"]).map_err(setting_error)?;
        properties.load("yarn-site.xml").map_err(setting_error)?;
        let mut site = Self {
            directory,
            properties,
            given,
        };
        let own = site
            .text(&site.service_key("classpath"))
            .unwrap_or_default();
        let mut found = class_path::find(&own, OVERLAY)?;
        let is_beside = may_exist(&directory.join(OVERLAY));
        if found.is_none() && !is_beside {
            let added = CLASS_PATH_VARIABLES.map(|name| variable(name).unwrap_or_default());
            found = class_path::find(&added.join(":"), OVERLAY)?;
        }
        // A class loader gives the first of that name, and looks on the service's own path first.
        let loaded = match found {
            Some(Resource::File(path)) => {
                site.properties.load(path::absolute(&path).unwrap_or(path))
            }
            Some(Resource::Packed(path, bytes)) => site.properties.load_content(&bytes, &path),
            None if is_beside => site.properties.load(OVERLAY),
            None => Ok(()),
        };
        loaded.map_err(setting_error)?;
        Ok(site)
    }

    /// A key of the service that the bridge is, or else of the one that it is to replace.
    fn service_key(&self, field: &str) -> String {
        let key = |name: &str, field| format!("{SERVICES}.{name}.{field}");
        let names = self.list(SERVICES).unwrap_or_default();
        let is_bridge =
            |name: &&str| self.text(&key(name, "class")).as_deref() == Some(BRIDGE_CLASS);
        let name = names.iter().map(String::as_str).find(is_bridge);
        key(name.unwrap_or("spark_shuffle"), field)
    }

    /// The settings of `serve`: those of the files, overlaid by the given ones.
    pub fn settings(&self) -> Result<Settings, SettingError> {
        let keys = self.written_keys().filter(|key| is_for_daemon(key));
        let mut settings = Settings::new().with(CONFINE, "true");
        settings.set(CONF_DIR.key(), self.directory.to_string_lossy());
        settings.extend(keys.filter_map(|key| Some((key, self.text(key)?))));
        if self.given.text(LOCAL_DIRS_KEY).is_none() {
            settings.set(LOCAL_DIRS_KEY, self.directories(NODE_LOCAL_DIRS)?.join(","));
        }
        if self.given.text(STATE_DIRS_KEY).is_none() {
            settings.set(STATE_DIRS_KEY, self.state_dirs()?.join(","));
        }
        let addresses_key = resource_manager::ADDRESSES.key();
        if self.raw(addresses_key).is_none() {
            let mut addresses = self.resource_managers()?;
            // Each attempt would only add a refusal to the ResourceManager's audit log.
            if !addresses.is_empty() && self.lacks_keytab() {
                addresses.clear();
                settings.remark(
                    "the cluster uses Kerberos and the daemon has no keytab, so it does not ask \
                     the ResourceManager which applications have ended",
                    format!("set {} and its principal", KEYTAB.key()),
                );
            }
            settings.set(addresses_key, addresses.join(","));
        }
        settings.overlay(self.given.clone());
        self.remark_on_unread(&mut settings);
        Ok(settings)
    }

    fn lacks_keytab(&self) -> bool {
        self.is("hadoop.security.authentication", "kerberos")
            && self.text(KEYTAB.key()).is_none_or(|path| path.is_empty())
    }

    fn is(&self, key: &str, word: &str) -> bool {
        (self.text(key)).is_some_and(|text| text.eq_ignore_ascii_case(word))
    }

    fn written_keys(&self) -> impl Iterator<Item = &str> {
        self.properties.unexpanded().map(|(key, _)| key)
    }

    fn remark_on_unread(&self, settings: &mut Settings) {
        for key in self
            .written_keys()
            .filter(|key| key.starts_with(SHARED_SECRET))
        {
            let name = format!("{key} in Hadoop's files");
            no_effect(settings, &name, "each application has a secret of its own");
        }
        if self.written_keys().any(|key| key == LOCAL_DIRS_KEY) {
            let name = format!("{LOCAL_DIRS_KEY} in Hadoop's files");
            no_effect(
                settings,
                &name,
                "executors use the NodeManager's directories",
            );
        }
        let (own, remote) = (
            self.service_key("classpath"),
            self.service_key("remote-classpath"),
        );
        let unseen = [
            self.exact(&own).is_err().then_some(own),
            self.raw(&remote).map(|_| remote),
        ];
        for key in unseen.into_iter().flatten() {
            settings.remark(
                format!("{key} leads where the daemon cannot look for {OVERLAY}"),
                "if there is such a file, copy it into the configuration directory",
            );
        }
    }

    /// Has no default here, because the bridge could not know it.
    pub fn state_dirs(&self) -> Result<Vec<String>, SettingError> {
        self.directories(STATE_DIRS_KEY)
    }

    fn directories(&self, key: &str) -> Result<Vec<String>, SettingError> {
        let items = self.list(key)?;
        if items.is_empty() {
            return Err(SettingError::invalid(key, "set it in yarn-site.xml"));
        }
        let directory = |item: &String| match local_path(item) {
            Some(path) if path.starts_with('/') => Ok(path.to_owned()),
            _ => Err(SettingError::invalid(
                key,
                format!("{item:?} is not an absolute local path"),
            )),
        };
        items.iter().map(directory).collect()
    }

    fn resource_managers(&self) -> Result<Vec<String>, SettingError> {
        let suffixes = if self.is("yarn.resourcemanager.ha.enabled", "true") {
            let ids = self.list("yarn.resourcemanager.ha.rm-ids")?;
            ids.iter().map(|id| format!(".{id}")).collect()
        } else {
            vec![String::new()]
        };
        let mut addresses = Vec::new();
        for suffix in suffixes {
            let address = match self.exact(&format!("yarn.resourcemanager.address{suffix}"))? {
                None => self.exact(&format!("yarn.resourcemanager.hostname{suffix}"))?,
                address => address,
            };
            addresses.extend(address.map(with_port));
        }
        Ok(addresses)
    }

    /// Hadoop also splits lists at the ends of lines.
    fn list(&self, key: &str) -> Result<Vec<String>, SettingError> {
        let text = self.exact(key)?.unwrap_or_default();
        let items = text
            .split([',', '\n'])
            .map(str::trim)
            .filter(|item| !item.is_empty());
        Ok(items.map(str::to_owned).collect())
    }

    /// As in Hadoop, an unknown variable stays in the value, which may be a password.
    fn text(&self, key: &str) -> Option<String> {
        Some(
            self.expanded(key)?
                .unwrap_or_else(|unexpanded| unexpanded.text),
        )
    }

    /// For paths and hosts, where such a variable is one that only the NodeManager's JVM has.
    fn exact(&self, key: &str) -> Result<Option<String>, SettingError> {
        self.expanded(key)
            .transpose()
            .map_err(|Unexpanded { variable, .. }| {
                let problem = format!(
                    "${{{variable}}} is unknown or refers to itself; pass --conf {variable}=VALUE"
                );
                SettingError::invalid(key, problem)
            })
    }

    fn expanded(&self, key: &str) -> Option<Result<String, Unexpanded>> {
        Some(expand(self.raw(key)?.trim(), |name| self.raw(name)))
    }

    fn raw(&self, key: &str) -> Option<String> {
        let default = || {
            DEFAULTS
                .iter()
                .find(|(name, _)| *name == key)
                .map(|(_, text)| *text)
        };
        let written = || {
            Some(
                self.properties
                    .unexpanded()
                    .find(|(name, _)| *name == key)?
                    .1,
            )
        };
        let text = self.given.text(key).or_else(written).or_else(default);
        text.map(str::to_owned).or_else(|| system_property(key))
    }
}

/// As with Spark's own service on YARN, no secret is shared between applications.
fn is_for_daemon(key: &str) -> bool {
    (key.starts_with("spark.") || key.starts_with("croupier.")) && !key.starts_with(SHARED_SECRET)
}

fn with_port(address: String) -> String {
    if address.contains(':') && !address.ends_with(']') {
        address
    } else {
        format!("{address}:{RESOURCE_MANAGER_PORT}")
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const STATE: (&str, &str) = ("croupier.state.dir", "/state");
    const ADDRESSES: &str = resource_manager::ADDRESSES.key();

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    fn settings_of(files: &[(&str, Pairs)], given: Pairs) -> Result<Settings, String> {
        let directory = tempfile::tempdir().unwrap();
        for (file, pairs) in files {
            let property = |(name, value): &(&str, &str)| {
                format!("<property><name>{name}</name><value>{value}</value></property>")
            };
            let properties: String = pairs.iter().map(property).collect();
            let text = format!("<configuration>{properties}</configuration>");
            fs::write(directory.path().join(file), text).unwrap();
        }
        let given = given.iter().copied().collect();
        let site = Site::read(directory.path(), &given);
        site.and_then(|site| site.settings())
            .map_err(|error| error.to_string())
    }

    fn value(yarn_site: Pairs, key: &str) -> String {
        let yarn_site = [&[STATE], yarn_site].concat();
        let settings = settings_of(&[("yarn-site.xml", &yarn_site)], &[("user.name", "yarn")]);
        settings.unwrap().text(key).unwrap().to_owned()
    }

    #[test]
    fn later_files_and_given_settings_win() {
        let files: [(&str, Pairs); 3] = [
            (
                "core-site.xml",
                &[
                    ("base", "/core"),
                    ("spark.a", "core"),
                    ("spark.authenticate.secret", "x"),
                ],
            ),
            (
                "yarn-site.xml",
                &[("croupier.state.dir", "${base}/s"), ("spark.a", " yarn\n")],
            ),
            (
                "spark-shuffle-site.xml",
                &[("spark.b", "${spark.a}"), ("spark.c", "overlay")],
            ),
        ];
        let settings = settings_of(&files, &[("spark.c", "given"), ("user.name", "u")]).unwrap();
        let values = [
            "croupier.state.dir",
            "spark.a",
            "spark.b",
            "spark.c",
            CONFINE,
        ];
        let values = values.map(|key| settings.text(key).unwrap());
        assert_eq!(values, ["/core/s", "yarn", "yarn", "given", "true"]);
        assert_eq!(settings.text("spark.authenticate.secret"), None);
    }

    #[test]
    fn the_roots_are_the_node_managers() {
        let dirs = (
            NODE_LOCAL_DIRS,
            "\n  file:///a/nm,\n  file:/b/nm\n  /c d/nm,\n",
        );
        let jobs_own = (LOCAL_DIRS_KEY, "/scratch");
        assert_eq!(
            value(&[dirs, jobs_own], LOCAL_DIRS_KEY),
            "/a/nm,/b/nm,/c d/nm"
        );
        assert_eq!(value(&[], LOCAL_DIRS_KEY), "/tmp/hadoop-yarn/nm-local-dir");
    }

    #[test]
    fn resource_managers_are_found_as_hadoop_finds_them() {
        let hostname = ("yarn.resourcemanager.hostname", "rm");
        let address = (
            "yarn.resourcemanager.address",
            "${yarn.resourcemanager.hostname}:8050",
        );
        let pair = [
            hostname,
            ("yarn.resourcemanager.ha.enabled", "TRUE"),
            ("yarn.resourcemanager.ha.rm-ids", "a, b"),
            ("yarn.resourcemanager.hostname.a", "one"),
            ("yarn.resourcemanager.hostname.b", "unused"),
            ("yarn.resourcemanager.address.b", "[::1]:9"),
        ];
        let kerberos = ("hadoop.security.authentication", "kerberos");
        assert_eq!(value(&[], ADDRESSES), "");
        assert_eq!(value(&[hostname], ADDRESSES), "rm:8032");
        assert_eq!(value(&[hostname, address], ADDRESSES), "rm:8050");
        assert_eq!(value(&pair, ADDRESSES), "one:8032,[::1]:9");
        assert_eq!(value(&[hostname, kerberos], ADDRESSES), "");
        let keytab = (KEYTAB.key(), "/keys");
        assert_eq!(value(&[hostname, kerberos, keytab], ADDRESSES), "rm:8032");
        assert_eq!(value(&[hostname, (ADDRESSES, "own:1")], ADDRESSES), "own:1");
    }

    #[test]
    fn what_cannot_work_is_refused_by_name() {
        let error = |yarn_site| settings_of(&[("yarn-site.xml", yarn_site)], &[]).unwrap_err();
        assert!(settings_of(&[], &[]).unwrap_err().contains("yarn-site.xml"));
        assert_eq!(
            error(&[(NODE_LOCAL_DIRS, "/nm")]),
            "croupier.state.dir: set it in yarn-site.xml"
        );
        let unknown = error(&[STATE, (NODE_LOCAL_DIRS, "${yarn.home.dir}/nm")]);
        assert!(
            unknown.ends_with("pass --conf yarn.home.dir=VALUE"),
            "{unknown}"
        );
        assert!(error(&[STATE, (NODE_LOCAL_DIRS, "hdfs://a/b")]).contains("absolute local path"));
        assert_eq!(
            value(&[("spark.password", "a${b}")], "spark.password"),
            "a${b}"
        );
    }
}
