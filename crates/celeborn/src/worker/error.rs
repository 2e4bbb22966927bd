use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::settings::SettingError;

use crate::protocol::DecodeError;
use crate::security::{Denied, Unauthorized};

/// Why a worker cannot start.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// A setting is wrong.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// A storage directory is locked.
    #[error("another worker is using {}", .0.display())]
    InUse(PathBuf),
    /// No storage directory can be used.
    #[error("cannot store shuffle data in {}: {source}", path.display())]
    Directory {
        /// The last that was tried.
        path: PathBuf,
        /// What was wrong with it.
        source: io::Error,
    },
    /// A later release has written here.
    #[error("{} has format {version}, which needs a newer Croupier", path.display())]
    Format {
        /// The commit record.
        path: PathBuf,
        /// Its format.
        version: u32,
    },
    /// The system refused a thread or a descriptor.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a request has no answer of its own kind.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RequestError {
    /// It cannot be read.
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    /// It is not the caller's to make.
    #[error(transparent)]
    Unauthorized(#[from] Unauthorized),
    /// Its type belongs elsewhere.
    #[error("message type {0} is not served on this port")]
    Unsupported(i32),
    /// The lists of a batch open do not line up.
    #[error("the lists of file names, start indexes, end indexes and local reads differ in length")]
    UnevenLists,
    /// No such shuffle was reserved, or it is gone.
    #[error("the shuffle is not on this worker")]
    UnknownShuffle,
    /// No such file was committed.
    #[error("the shuffle has no committed file of that name on this worker")]
    UnknownFile,
    /// It has ended, or was opened before a restart.
    #[error("stream {0} is not open")]
    UnknownStream(i64),
    /// The slice lies outside the stream.
    #[error("the stream has no such chunk")]
    UnknownChunk,
    /// The shuffle was removed meanwhile.
    #[error("the shuffle has expired")]
    Expired,
    /// The worker is stopping.
    #[error("the worker is shutting down")]
    Closed,
    /// A sort or an index took too long.
    #[error("the file was not ready within {0:?} (celeborn.worker.sortPartition.timeout)")]
    TimedOut(Duration),
    /// The worker has started, and its remote store has not answered yet.
    #[error("the worker has yet to learn which files its remote store has")]
    StoreUnread,
    /// A file that can move to the remote store has no path to give out.
    #[error("a worker with a remote store serves no local reads")]
    NotLocal,
    /// Only single opens read map partitions, and only they have subpartitions.
    #[error("the shuffle has map partitions, which are read one by one and with credit")]
    MapPartitions,
    /// The range is empty, or the file has fewer.
    #[error("the file does not have subpartitions {0} to {1}")]
    Subpartitions(i32, i32),
    /// Credit can only grow.
    #[error("credit cannot be {0}")]
    NegativeCredit(i32),
    /// The stream is not hybrid shuffle's, or has other subpartitions.
    #[error("the stream has no segments of subpartition {0}")]
    NoSegments(i32),
    /// It could never be served with this budget.
    #[error("{0} needs more memory than croupier.memory.limit allows")]
    TooLarge(&'static str),
    /// A disk failed.
    #[error("cannot read or sort the file: {0}")]
    Io(Arc<io::Error>),
}

impl From<Denied> for RequestError {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Unauthorized(error) => Self::Unauthorized(error),
            Denied::NotServed(kind) => Self::Unsupported(kind),
            Denied::Malformed(error) => Self::Malformed(error),
        }
    }
}

impl RequestError {
    /// Its text. Flink runs the producer again if that names this class, and else only the reader.
    pub(super) fn for_reader(&self) -> String {
        use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
        const GONE: &str = "org.apache.celeborn.common.exception.PartitionUnRetryAbleException";
        const DEVICE_ERROR: i32 = 5;
        let is_gone = match self {
            Self::UnknownShuffle | Self::UnknownFile | Self::Expired => true,
            Self::Io(error) => {
                matches!(error.kind(), NotFound | InvalidData | UnexpectedEof)
                    || error.raw_os_error() == Some(DEVICE_ERROR)
            }
            _ => false,
        };
        match is_gone {
            true => format!("{self} ({GONE})"),
            false => self.to_string(),
        }
    }
}

impl From<io::Error> for RequestError {
    fn from(error: io::Error) -> Self {
        Self::Io(error.into())
    }
}
