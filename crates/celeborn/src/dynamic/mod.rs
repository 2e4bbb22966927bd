//! Settings that change while a cluster runs: for all of it, for a tenant, or for a tenant's user.

mod file;
mod keys;
mod levels;
mod tags;
mod yaml;

pub(crate) use self::file::{DECLARATIONS, Reading, SettingsFile};
pub use self::file::{FILE_PATH, reads_file};
pub(crate) use self::keys::{Key, Reach, WORKER_KEYS};
pub use self::levels::{Level, Levels};
pub(crate) use self::tags::{TagExpression, TagTarget, Tags};

/// Of the names, keys and values in the log, and again of those in the file.
pub(crate) const MAX_BYTES: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 255;
const MAX_VALUE_BYTES: usize = 512;

/// Why a dynamic setting or a tag is not accepted. A text that it quotes may be cut short.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Invalid {
    #[error(
        "a tenant or a user has a name of 1 to {MAX_NAME_BYTES} bytes, without ` or control \
         characters, which {0:?} is not"
    )]
    Name(String),
    #[error("{0:?} is not a setting that can change while the cluster runs")]
    Key(String),
    #[error("{key} can only be set for {reach}")]
    Level { key: &'static str, reach: Reach },
    #[error("{key}: {problem}")]
    Value { key: &'static str, problem: String },
    #[error(
        "a tag has 1 to {MAX_NAME_BYTES} bytes, without commas, control characters or blanks at \
         its ends, which {0:?} does not"
    )]
    Tag(String),
    #[error("expected a host, or a worker as HOST:RPC:PUSH:FETCH:REPLICATE, found {0:?}")]
    Member(String),
    #[error("{what} comes from {file}, so remove it there")]
    InFile { what: String, file: String },
    #[error("dynamic settings and tags may take {} MiB together", MAX_BYTES >> 20)]
    TooLarge,
}

/// As much of a refused text as a message shows.
fn excerpt(text: &str) -> String {
    text.chars().take(100).collect()
}
