use std::io;
use std::path::{Path, PathBuf};

/// Why Spark's stores were not read. Nothing has been imported then.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(
        "{} has no registeredExecutors.ldb or .rdb: give the directory that holds Spark's stores",
        .0.display()
    )]
    NoStore(PathBuf),
    #[error(
        "{} has both LevelDB and RocksDB stores: name the one in use with \
         --conf spark.shuffle.service.db.backend=LEVELDB or ROCKSDB",
        .0.display()
    )]
    TwoBackends(PathBuf),
    #[error(
        "{} is in use: stop Spark's service first, or what it registers from now on is lost \
         (--dry-run works while it runs)",
        .0.display()
    )]
    InUse(PathBuf),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} is not a Spark: it has no directory jars", .0.display())]
    NotSpark(PathBuf),
    #[error("cannot run {} (set JAVA_HOME): {cause}", java.display())]
    Java { java: PathBuf, cause: io::Error },
    #[error("Spark's libraries cannot read the stores: {0}")]
    Export(String),
    #[error("the stores have format {0}, and only format 1 is known")]
    Version(u32),
    #[error("the entry {key} is not as Spark writes it: {problem}")]
    Entry { key: String, problem: String },
}

impl ReadError {
    /// For `map_err`.
    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        |cause| Self::File { path, cause }
    }
}
