//! A directory of HDFS, through `hdfs-native`.

mod kerberos;
mod name_nodes;

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use croupier_storage::remote::{Listing, ObjectStore, Request, StoreError};
use futures_util::{StreamExt, TryStreamExt, stream};
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, HdfsError, WriteOptions};
use tokio::runtime::Handle;

use self::name_nodes::NameNodes;
use crate::{Access, Location, OpenError, checked_len};

const REPLICATION: &str = "dfs.replication";
/// How the other keys start that the library or [`NameNodes`] reads.
const KEYS: [&str; 14] = [
    "dfs.client.block.write.replace-datanode-on-failure.",
    "dfs.client.failover.proxy.provider.",
    "dfs.client.failover.resolve-needed.",
    "dfs.client.socket-timeout",
    "dfs.client.use.datanode.hostname",
    "dfs.data.transfer.protection",
    "dfs.ha.namenodes.",
    "dfs.namenode.kerberos.principal",
    "dfs.namenode.rpc-address.",
    "dfs.nameservices",
    "fs.defaultFS",
    "hadoop.rpc.protection",
    "hadoop.security.authentication",
    "ipc.client.fallback-to-simple-auth-allowed",
];
/// Shuffle data is not for every user of the cluster.
const PERMISSION: u32 = 0o640;
const DELETIONS_AT_ONCE: usize = 8;
/// Between looks at a file that is being closed. Each pause is twice the last.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

pub fn reads_hadoop_key(key: &str) -> bool {
    key == REPLICATION || KEYS.iter().any(|start| key.starts_with(start))
}

pub struct Hdfs {
    location: Location,
    name_nodes: NameNodes,
    options: WriteOptions,
}

impl Hdfs {
    pub fn new(location: Location, access: &Access, runtime: &Handle) -> Result<Self, OpenError> {
        let mut options = WriteOptions::default().permission(PERMISSION);
        if let Some(text) = access.property(REPLICATION) {
            let copies = text.parse().ok().filter(|&copies| copies > 0);
            let problem = || format!("{REPLICATION}: expected a number above 0, found {text:?}");
            options.replication = Some(copies.ok_or_else(|| OpenError::Access(problem()))?);
        }
        Ok(Self {
            name_nodes: NameNodes::new(&location, access, runtime)?,
            location,
            options,
        })
    }

    fn path(&self, key: &str) -> String {
        format!("/{}", Vec::from_iter(self.location.names(key)).join("/"))
    }

    /// The file gets its name once it is whole, and on the DataNodes' disks.
    async fn write(&self, client: &Client, path: &str, content: Bytes) -> Result<(), HdfsError> {
        let unfinished = format!("{path}.{:016x}.tmp", fastrand::u64(..));
        let len = content.len();
        let mut file = client.create(&unfinished, &self.options).await?;
        let outcome = async {
            file.write_bytes(content).await?;
            file.hsync().await?;
            close(client, &mut file, &unfinished, len).await?;
            client.rename(&unfinished, path, true).await
        };
        let outcome = outcome.await;
        if outcome.is_err() {
            // If this fails too, the file is listed, and goes with its folder.
            let _ = client.delete(&unfinished, false).await;
        }
        outcome
    }
}

/// A NameNode closes a file only once a DataNode has reported its last block. The library's first
/// call often comes just before that, and its second half a second later.
async fn close(
    client: &Client,
    file: &mut FileWriter,
    path: &str,
    len: usize,
) -> Result<(), HdfsError> {
    // A reader's length leaves out a block until it has been both committed and reported.
    let reported = async {
        let mut pause = FIRST_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            if (client.read(path).await).is_ok_and(|file| file.file_length() == len) {
                return;
            }
            pause = pause.saturating_mul(2);
        }
    };
    tokio::select! {
        biased;
        outcome = file.close() => return outcome,
        () = reported => {}
    }
    match file.close().await {
        // The first call has closed it after all, if there is no lease to recover.
        Err(error) if exception(&error) == "LeaseExpiredException" => {
            client.recover_lease(path).await?.then_some(()).ok_or(error)
        }
        outcome => outcome,
    }
}

/// The outer error is the cluster's, and the inner one the file's.
async fn read(
    client: &Client,
    path: &str,
    range: Option<Range<u64>>,
) -> Result<Result<Bytes, StoreError>, HdfsError> {
    let file = match client.read(path).await {
        Err(error) if is_not_found(&error) => {
            return Ok(Err(StoreError::Missing("there is no such file".to_owned())));
        }
        file => file?,
    };
    let size = file.file_length() as u64;
    let Range { start, end } = range.clone().unwrap_or(0..size);
    if range.is_some() && start >= end.min(size) {
        let text = format!("the file has only {size} bytes");
        return Ok(Err(StoreError::Missing(text)));
    }
    let len = match checked_len(end.min(size) - start) {
        Ok(len) => len,
        Err(error) => return Ok(Err(error)),
    };
    let bytes = file.read_range(start as usize, len).await?;
    let short = || StoreError::Failed(format!("{} of {len} bytes came", bytes.len()));
    Ok((bytes.len() == len)
        .then(|| bytes.clone())
        .ok_or_else(short))
}

/// The library follows the pages.
async fn list(client: &Client, path: &str) -> Result<Listing, HdfsError> {
    let entries = match client.list_status(path, false).await {
        Err(error) if is_not_found(&error) => Vec::new(),
        entries => entries?,
    };
    let mut listing = Listing::default();
    // A file is listed as itself.
    for entry in entries.into_iter().filter(|entry| entry.path != path) {
        let name = entry.path.rsplit('/').next().unwrap_or_default().to_owned();
        match entry.isdir {
            true => listing.folders.push(name),
            false => listing.objects.push((name, entry.length as u64)),
        }
    }
    Ok(listing)
}

/// Never recursively, so what another process has just added stays.
async fn delete(client: &Client, files: &[String], folder: Option<&str>) -> Result<(), HdfsError> {
    let deletions = Vec::from_iter(files.iter().map(|path| client.delete(path, false)));
    let deletions = stream::iter(deletions).buffer_unordered(DELETIONS_AT_ONCE);
    deletions.try_collect::<Vec<_>>().await?;
    let Some(folder) = folder else {
        return Ok(());
    };
    match client.delete(folder, false).await {
        Err(error) if exception(&error) != "PathIsNotEmptyDirectoryException" => Err(error),
        _ => Ok(()),
    }
}

impl ObjectStore for Hdfs {
    fn location(&self) -> &str {
        self.location.url.as_str()
    }

    fn put<'a>(&'a self, key: &'a str, content: Bytes) -> Request<'a, ()> {
        Box::pin(async move {
            let path = self.path(key);
            (self.name_nodes)
                .ask(|client| self.write(client, &path, content.clone()))
                .await
        })
    }

    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> Request<'a, Bytes> {
        Box::pin(async move {
            let path = self.path(key);
            (self.name_nodes)
                .ask(|client| read(client, &path, range.clone()))
                .await?
        })
    }

    fn list<'a>(&'a self, folder: &'a str) -> Request<'a, Listing> {
        Box::pin(async move {
            let path = self.path(folder);
            self.name_nodes.ask(|client| list(client, &path)).await
        })
    }

    fn delete<'a>(&'a self, folder: &'a str, names: &'a [String]) -> Request<'a, ()> {
        Box::pin(async move {
            let path = |name| self.path(&format!("{folder}/{name}"));
            let files = Vec::from_iter(names.iter().map(path));
            // The top is the operator's, with its permissions and quota.
            let folder = (!folder.is_empty()).then(|| self.path(folder));
            (self.name_nodes)
                .ask(|client| delete(client, &files, folder.as_deref()))
                .await
        })
    }
}

/// The name of the Java class that a NameNode has thrown, if it has.
fn exception(error: &HdfsError) -> &str {
    match error {
        HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _) => {
            class.rsplit(['.', '$']).next().unwrap_or_default()
        }
        _ => "",
    }
}

fn is_not_found(error: &HdfsError) -> bool {
    matches!(error, HdfsError::FileNotFound(_)) || exception(error) == "FileNotFoundException"
}

fn failure(error: &HdfsError, name_node: &str) -> StoreError {
    let text = match error {
        // A stack trace follows.
        HdfsError::RPCError(_, message) | HdfsError::FatalRPCError(_, message) => {
            let first = message.lines().next().unwrap_or_default();
            format!("{name_node} answers {}: {first}", exception(error))
        }
        HdfsError::IOError(cause) => format!("{name_node} or a DataNode: {cause}"),
        _ => format!("{name_node}: {error}"),
    };
    let denials = [
        "AccessControlException",
        "AuthorizationException",
        "InvalidToken",
        "SaslException",
    ];
    match error {
        HdfsError::ChecksumError => StoreError::Damaged(text),
        HdfsError::SASLError(_) | HdfsError::GSSAPIError(..) | HdfsError::NoSASLMechanism => {
            StoreError::Denied(text)
        }
        _ if denials.contains(&exception(error)) => StoreError::Denied(text),
        _ => StoreError::Failed(text),
    }
}
