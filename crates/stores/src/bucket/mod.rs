//! A bucket of S3, GCS or Azure, through `object_store`.

mod answers;
mod s3;

use std::error::Error;
use std::iter::successors;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use croupier_storage::remote::{Listing, ObjectStore, Request, StoreError};
use futures_util::{StreamExt, stream};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, ObjectStoreExt, RetryConfig};

use self::answers::Checked;
pub use self::s3::reads_hadoop_key;
use crate::{Access, Kind, Location, OpenError, checked_len};

/// A request that meets a connection just as the server closes it fails, so we close first.
const KEEP_IDLE_FOR: Duration = Duration::from_secs(15);

pub struct Bucket {
    location: Location,
    client: Box<dyn object_store::ObjectStore>,
}

impl Bucket {
    pub fn new(location: Location, access: &Access) -> Result<Self, OpenError> {
        macro_rules! from_variables {
            ($builder:ty, $prefix:literal) => {{
                let builder = <$builder>::new()
                    .with_url(location.url.as_str())
                    .with_client_options(client_options())
                    .with_retry(one_try())
                    .with_http_connector(Checked);
                let options = access.options($prefix);
                let builder = options.fold(builder, |all, (key, text)| all.with_config(key, text));
                Box::new(builder.build()?)
            }};
        }
        let client: Box<dyn object_store::ObjectStore> = match location.kind {
            Kind::Gcs => from_variables!(GoogleCloudStorageBuilder, "GOOGLE_"),
            Kind::Azure => from_variables!(MicrosoftAzureBuilder, "AZURE_"),
            _ => Box::new(s3::client(&location, access)?),
        };
        Ok(Self { location, client })
    }

    fn path(&self, key: &str) -> Path {
        self.location.names(key).collect()
    }

    async fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, StoreError> {
        let options = GetOptions::new().with_range(range);
        let answer = self.client.get_opts(&self.path(key), options).await;
        let answer = answer.map_err(failure)?;
        let len = checked_len(answer.range.end - answer.range.start)?;
        let (mut body, mut bytes) = (answer.into_stream(), Vec::with_capacity(len));
        let wrong = |how| StoreError::Failed(format!("the answer {how} its {len} bytes"));
        while let Some(part) = body.next().await {
            let part = part.map_err(failure)?;
            if part.len() > len - bytes.len() {
                return Err(wrong("has more than"));
            }
            bytes.extend_from_slice(&part);
        }
        match bytes.len() == len {
            true => Ok(bytes.into()),
            false => Err(wrong("ends before")),
        }
    }
}

impl ObjectStore for Bucket {
    fn location(&self) -> &str {
        self.location.url.as_str()
    }

    /// One request, which S3 allows 5 GB.
    fn put<'a>(&'a self, key: &'a str, content: Bytes) -> Request<'a, ()> {
        Box::pin(async move {
            let answer = self.client.put(&self.path(key), content.into()).await;
            answer.map(drop).map_err(failure)
        })
    }

    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> Request<'a, Bytes> {
        Box::pin(self.read(key, range))
    }

    /// The library follows the pages.
    fn list<'a>(&'a self, folder: &'a str) -> Request<'a, Listing> {
        Box::pin(async move {
            let folder = self.path(folder);
            let found = self.client.list_with_delimiter(Some(&folder)).await;
            let found = found.map_err(failure)?;
            // Hadoop and consoles mark a folder with an object of its own name.
            let name = |path: &Path| Some(path.filename().filter(|_| *path != folder)?.to_owned());
            let objects = found.objects.iter();
            Ok(Listing {
                folders: found.common_prefixes.iter().filter_map(name).collect(),
                objects: (objects.filter_map(|one| Some((name(&one.location)?, one.size))))
                    .collect(),
            })
        })
    }

    /// The library makes batches as large as the store allows.
    fn delete<'a>(&'a self, folder: &'a str, names: &'a [String]) -> Request<'a, ()> {
        let path = |name| Ok(self.path(&format!("{folder}/{name}")));
        let paths = stream::iter(Vec::from_iter(names.iter().map(path)));
        Box::pin(async move {
            let mut outcomes = self.client.delete_stream(paths.boxed());
            while let Some(outcome) = outcomes.next().await {
                match outcome.map_err(failure) {
                    Ok(_) | Err(StoreError::Missing(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
    }
}

fn client_options() -> ClientOptions {
    ClientOptions::new()
        .with_timeout_disabled()
        .with_pool_idle_timeout(KEEP_IDLE_FOR)
}

fn one_try() -> RetryConfig {
    RetryConfig {
        max_retries: 0,
        ..RetryConfig::default()
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source())
}

/// Most have been judged already, by [`Checked`].
fn failure(error: object_store::Error) -> StoreError {
    if let Some(judged) = causes(&error).find_map(|cause| cause.downcast_ref::<StoreError>()) {
        return judged.clone();
    }
    let cause = causes(&error).last().unwrap_or(&error).to_string();
    match error {
        // One part of Azure's answer to a batch.
        object_store::Error::NotFound { .. } => StoreError::Missing(cause),
        _ => StoreError::Failed(cause),
    }
}

impl From<object_store::Error> for OpenError {
    fn from(error: object_store::Error) -> Self {
        Self::Access(failure(error).to_string())
    }
}
