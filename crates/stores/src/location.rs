//! A store's URL.

use url::Url;

use crate::OpenError;

const EXPECTED: &str = "expected s3://BUCKET/PATH, hdfs://NAMENODE/PATH, gs://BUCKET/PATH or \
                        abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH";

/// The kinds of store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Amazon's, or any with its API.
    S3,
    /// Hadoop's file system.
    Hdfs,
    /// Google Cloud Storage.
    Gcs,
    /// Azure Blob Storage.
    Azure,
}

/// Where a store is. It has no secret in it.
#[derive(Clone, Debug)]
pub struct Location {
    /// What its scheme stands for.
    pub kind: Kind,
    pub(crate) url: Url,
    /// The names in its path.
    names: Vec<String>,
}

impl Location {
    /// An error does not repeat the text, which may hold a key.
    pub fn parse(text: &str) -> Result<Self, OpenError> {
        let url = Url::parse(text).map_err(|_| OpenError::Url(EXPECTED))?;
        let kind = match url.scheme() {
            "s3" | "s3a" => Kind::S3,
            "hdfs" => Kind::Hdfs,
            "gs" => Kind::Gcs,
            "abfs" | "abfss" | "az" => Kind::Azure,
            _ => return Err(OpenError::Url(EXPECTED)),
        };
        let has_user = !url.username().is_empty() && kind != Kind::Azure;
        if has_user || url.password().is_some() || url.query().or(url.fragment()).is_some() {
            return Err(OpenError::Url(
                "credentials and options do not belong in the URL",
            ));
        }
        if url.cannot_be_a_base() || kind != Kind::Hdfs && !url.has_host() {
            return Err(OpenError::Url(EXPECTED));
        }
        if kind != Kind::Hdfs && url.port().is_some() {
            return Err(OpenError::Url(
                "the URL names a bucket; the server's address goes in AWS_ENDPOINT_URL",
            ));
        }
        // Stores differ in what they escape, and Hadoop's clients unescape some paths.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.=+".contains(c);
        if !url.path().chars().all(is_plain) {
            return Err(OpenError::Url(
                "its path may have only ASCII letters, digits and / - _ . = +",
            ));
        }
        let names = url.path().split('/').filter(|name| !name.is_empty());
        let names = names.map(str::to_owned).collect();
        Ok(Self { kind, url, names })
    }

    /// The bucket, or the NameNode or its name service.
    pub(crate) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// The names from the top of the bucket or file system down to `key`.
    pub(crate) fn names<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let own = self.names.iter().map(String::as_str);
        own.chain(key.split('/').filter(|name| !name.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slashes_do_not_matter() {
        for (url, path) in [
            ("s3://b", "k/l"),
            ("s3a://b/", "k/l"),
            ("S3://b//x/y/", "x/y/k/l"),
            ("hdfs:///x", "x/k/l"),
            ("abfss://c@a.dfs.core.windows.net/x", "x/k/l"),
        ] {
            let location = Location::parse(url).unwrap();
            assert_eq!(Vec::from_iter(location.names("k/l")).join("/"), path);
        }
    }

    #[test]
    fn a_bad_url_is_refused_and_not_repeated() {
        for url in [
            "hunter2",
            "/hunter2",
            "oss://hunter2/x",
            "s3:hunter2",
            "s3:///hunter2",
            "s3://id:hunter2@b/x",
            "s3://id:hunter2/2@b/x",
            "s3://hunter2:9000/b",
            "s3://b/hunter2 # note",
            "s3://b/${hunter2}",
            "hdfs://hunter2@nn/x",
            "az://c/x?sig=hunter2",
        ] {
            let error = Location::parse(url).expect_err(url).to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
