//! What Croupier needs of a remote store.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::pin::Pin;

use bytes::Bytes;

/// One try at a request. Dropping it gives up, though a write may still take effect.
pub type Request<'a, T> = Pin<Box<dyn Future<Output = Result<T, StoreError>> + Send + 'a>>;

/// Objects that are written whole and never changed. Keys are relative to the store's URL, and have
/// `/` between names of ASCII letters, digits, `-`, `_` and `.`.
///
/// What a request has done is seen by every request that begins after its success. An
/// implementation need not retry or time out: [`RemoteStore`](super::RemoteStore) does both.
pub trait ObjectStore: Send + Sync + 'static {
    /// Its URL, without credentials.
    fn location(&self) -> &str;

    /// Makes an object appear whole and durable, or not at all. It may exist already, with the same
    /// content.
    fn put<'a>(&'a self, key: &'a str, content: Bytes) -> Request<'a, ()>;

    /// An object, or a range of it that is cut at its end. A range that begins there or later is
    /// [`Missing`](StoreError::Missing).
    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> Request<'a, Bytes>;

    /// All that lies directly in a folder, with what unfinished writes have left there. A folder
    /// that does not exist is empty. `""` is the top.
    fn list<'a>(&'a self, folder: &'a str) -> Request<'a, Listing>;

    /// Deletes any number of objects in a folder, and the folder if that leaves it empty. One that
    /// does not exist is no error.
    fn delete<'a>(&'a self, folder: &'a str, names: &'a [String]) -> Request<'a, ()>;
}

/// The content of a folder, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// The folders in it.
    pub folders: Vec<String>,
    /// The objects in it, with their sizes.
    pub objects: Vec<(String, u64)>,
}

/// Why a request has failed. Each text names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The store has said that there is no such object, or that it is shorter.
    #[error("{0}")]
    Missing(String),
    /// The credentials are wrong, have expired, or do not allow it.
    #[error("{0}")]
    Denied(String),
    /// The bytes that came are not those that were written.
    #[error("{0}")]
    Damaged(String),
    /// Anything else, which may pass.
    #[error("{0}")]
    Failed(String),
}

impl From<StoreError> for io::Error {
    fn from(error: StoreError) -> Self {
        let kind = match error {
            StoreError::Missing(_) => ErrorKind::NotFound,
            StoreError::Denied(_) => ErrorKind::PermissionDenied,
            StoreError::Damaged(_) => ErrorKind::InvalidData,
            StoreError::Failed(_) => ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
