//! What it takes to reach a store, beside its URL.

use std::collections::BTreeMap;
use std::io;

use hadoop_rpc::kerberos::Login;

/// It holds secrets, so it cannot be printed.
#[derive(Clone, Default)]
pub struct Access {
    /// Hadoop's properties, with their variables expanded. They beat `variables`.
    pub hadoop: BTreeMap<String, String>,
    /// The environment, such as `AWS_ACCESS_KEY_ID`.
    pub variables: BTreeMap<String, String>,
    /// For HDFS with Kerberos. Without one, the user's ticket cache is used.
    pub keytab: Option<Keytab>,
}

/// A Kerberos login.
#[derive(Clone)]
pub struct Keytab {
    /// Who logs in. `_HOST` stands for this host.
    pub principal: String,
    /// The file with its keys.
    pub path: String,
}

impl Keytab {
    /// By `keytab`, or else by the user's ticket cache.
    pub fn login(keytab: Option<&Self>) -> Login {
        match keytab {
            Some(Self { principal, path }) => Login::keytab(principal, path),
            None => Login::ticket_cache(),
        }
    }
}

/// Why a store cannot be set up. No text has a secret in it.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The URL names no store.
    #[error("{0}")]
    Url(&'static str),
    /// A property or a variable is wrong or lacking.
    #[error("{0}")]
    Access(String),
    /// The system has refused.
    #[error("cannot start the store's threads: {0}")]
    Threads(#[from] io::Error),
}

impl Access {
    pub(crate) fn property(&self, key: &str) -> Option<&str> {
        unless_empty(self.hadoop.get(key)?)
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        unless_empty(self.variables.get(name)?)
    }

    /// Those that start with `prefix` and spell an option of `object_store`.
    pub(crate) fn options<K: std::str::FromStr>(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = (K, &str)> {
        let names = (self.variables.keys()).filter(move |name| name.starts_with(prefix));
        names.filter_map(|name| Some((name.to_lowercase().parse().ok()?, self.variable(name)?)))
    }
}

/// A key that is read from a file often ends in a newline.
fn unless_empty(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}
