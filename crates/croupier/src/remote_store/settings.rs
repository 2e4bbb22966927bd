//! Which store the settings name, by Croupier's key or by Celeborn's.

use std::env;
use std::ffi::OsString;
use std::sync::Arc;

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use croupier_storage::remote::RemoteStore;
use croupier_stores::{Access, Keytab, Kind, Location, OpenError, reads_hadoop_key};

use super::hadoop_files;
use crate::compat::{no_effect, stand_in};
use crate::kerberos;

pub const URL: Setting<String> = Setting::text(
    "croupier.store.url",
    "",
    "The [remote store](remote-store.md) behind the disks, such as `s3://BUCKET/PATH` or \
     `hdfs://NAMESERVICE/PATH`. Masters and workers need the same.",
);
const TYPES: Setting<Vec<String>> = Setting::list(
    "celeborn.storage.availableTypes",
    "HDD",
    "With `HDFS` or `S3` among them, the directory of that kind is the remote store.",
);
const HDFS_DIR: Setting<String> = Setting::text(
    "celeborn.storage.hdfs.dir",
    "",
    "Stands for `croupier.store.url`, if the available types include `HDFS`.",
);
const S3_DIR: Setting<String> = Setting::text(
    "celeborn.storage.s3.dir",
    "",
    "Stands for `croupier.store.url`, if they include `S3` and HDFS is not used.",
);
const S3_REGION: Setting<String> = Setting::text(
    "celeborn.storage.s3.endpoint.region",
    "",
    "The bucket's region. By default `$AWS_REGION`, else `us-east-1`.",
);
const PRINCIPAL: Setting<String> = Setting::text(
    "celeborn.storage.hdfs.kerberos.principal",
    "",
    "Who logs in to HDFS. By default `croupier.kerberos.principal`, else the user's ticket cache.",
);
const KEYTAB: Setting<String> = Setting::text(
    "celeborn.storage.hdfs.kerberos.keytab",
    "",
    "The file with that principal's keys.",
);

pub const DECLARATIONS: [Declaration; 7] = [
    URL.declaration,
    TYPES.declaration,
    HDFS_DIR.declaration,
    S3_DIR.declaration,
    S3_REGION.declaration,
    PRINCIPAL.declaration,
    KEYTAB.declaration,
];

const HADOOP_PREFIX: &str = "celeborn.hadoop.";
/// Celeborn puts this before what Hadoop's files say.
const REPLICATION: (&str, &str) = ("dfs.replication", "2");

/// Lets Celeborn's keys stand in for the URL, and remarks on those that then have no effect.
pub fn choose(settings: &mut Settings) -> Result<(), SettingError> {
    let types = settings.get(&TYPES)?;
    let is_listed = |name: &str| types.iter().any(|one| one.eq_ignore_ascii_case(name));
    for (name, dir) in [("HDFS", HDFS_DIR), ("S3", S3_DIR)] {
        match (is_listed(name), given(settings, &dir)) {
            (true, Some(url)) => stand_in(settings, URL.key(), &url, dir.key()),
            (false, Some(_)) => {
                let reason = format!("{} does not include {name}", TYPES.key());
                no_effect(settings, dir.key(), &reason);
            }
            (_, None) => {}
        }
    }
    let kind = location(settings)?.map(|location| location.kind);
    for name in ["HDFS", "S3", "OSS"] {
        if is_listed(name) && kind.is_none() {
            let reason = format!("no store is named; see {}", URL.key());
            no_effect(settings, &format!("{name} in {}", TYPES.key()), &reason);
        }
    }
    for (setting, own, reason) in [
        (S3_REGION, Kind::S3, "there is no store on S3"),
        (PRINCIPAL, Kind::Hdfs, "there is no store on HDFS"),
        (KEYTAB, Kind::Hdfs, "there is no store on HDFS"),
    ] {
        if given(settings, &setting).is_some() && kind != Some(own) {
            no_effect(settings, setting.key(), reason);
        }
    }
    Ok(())
}

/// Those under `celeborn.hadoop.` that are set, and that the store heeds.
pub fn hadoop_keys(settings: &Settings) -> Result<Vec<String>, SettingError> {
    let location = location(settings)?;
    let is_read = |key: &&str| {
        let both = location.as_ref().zip(key.strip_prefix(HADOOP_PREFIX));
        both.is_some_and(|(location, name)| reads_hadoop_key(location, name))
    };
    let keys = settings.iter().map(|(key, _)| key);
    Ok(keys.filter(is_read).map(str::to_owned).collect())
}

/// The store, if there is one. It makes no request.
pub fn open(settings: &Settings) -> Result<Option<Arc<RemoteStore>>, SettingError> {
    let Some(url) = given(settings, &URL) else {
        return Ok(None);
    };
    let mut own = Settings::new().with(REPLICATION.0, REPLICATION.1);
    own.extend(given(settings, &S3_REGION).map(|region| ("fs.s3a.endpoint.region", region)));
    let unprefixed = |(key, value)| Some((str::strip_prefix(key, HADOOP_PREFIX)?, value));
    own.extend(settings.iter().filter_map(unprefixed));
    let as_text = |(name, value): (OsString, OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    let access = Access {
        hadoop: hadoop_files::properties(settings, &own)?,
        variables: env::vars_os().filter_map(as_text).collect(),
        keytab: keytab(settings)?,
    };
    let store = croupier_stores::open(&url, &access);
    store.map(Some).map_err(|error| blame(settings, &error))
}

fn keytab(settings: &Settings) -> Result<Option<Keytab>, SettingError> {
    let own = kerberos::keytab_in(settings, &PRINCIPAL, &KEYTAB)?;
    Ok(own.or(kerberos::keytab(settings)?))
}

fn location(settings: &Settings) -> Result<Option<Location>, SettingError> {
    let location = given(settings, &URL).map(|url| Location::parse(&url));
    (location.transpose()).map_err(|error| blame(settings, &error))
}

fn given(settings: &Settings, setting: &Setting<String>) -> Option<String> {
    let text = settings.text(setting.key()).filter(|text| !text.is_empty());
    text.map(str::to_owned)
}

fn blame(settings: &Settings, error: &OpenError) -> SettingError {
    settings.invalid(URL.key(), &error.to_string())
}
