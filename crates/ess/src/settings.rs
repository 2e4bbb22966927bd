//! The handler's settings.

use std::path::PathBuf;
use std::time::Duration;

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use croupier_net::STALL_TIMEOUT;

use crate::blocks::READ_AHEAD;
use crate::budget::{Budget, DESCRIPTORS, Descriptors, INDEX_CACHE, MEMORY};

const LOCAL_DIRS: Setting<Vec<String>> = Setting::list(
    "spark.local.dir",
    "",
    "The directories that executors' own must lie under. Default: the temporary directory.",
);
const NETWORK_TIMEOUT: Setting<Duration> = Setting::seconds(
    "spark.network.timeout",
    "120s",
    "The default of spark.shuffle.io.connectionTimeout.",
);
const IDLE_TIMEOUT: Setting<Duration> = Setting::seconds(
    "spark.shuffle.io.connectionTimeout",
    "",
    "A connection on which nothing moves for this long is closed; 0 for never.",
);
const THREADS: Setting<i64> = Setting::integer(
    "spark.shuffle.io.serverThreads",
    "0",
    "Network threads, at most 64. They never wait, so 0 means one a core, up to 8.",
);
const RECEIVE_BUFFER: Setting<i64> = Setting::integer(
    "spark.shuffle.io.receiveBuffer",
    "-1",
    "Bytes of a socket's receive buffer, if above 0.",
);
const SEND_BUFFER: Setting<i64> = Setting::integer(
    "spark.shuffle.io.sendBuffer",
    "-1",
    "Bytes of a socket's send buffer, if above 0.",
);
const KEEP_ALIVE: Setting<bool> = Setting::flag(
    "spark.shuffle.io.enableTcpKeepAlive",
    "false",
    "Whether connections send TCP keep-alives.",
);
pub(crate) const SERVES_RDD_BLOCKS: Setting<bool> = Setting::flag(
    "spark.shuffle.service.fetch.rdd.enabled",
    "true",
    "Whether cached blocks are kept when their executor is removed. Spark's default is `false`, \
     but an application may have set it for itself.",
);
pub(crate) const CONFINE_TO_APPCACHE: Setting<bool> = Setting::flag(
    "croupier.yarn.confine",
    "false",
    "Whether an application may register only directories under its own \
     usercache/<user>/appcache/<application id>/. On with --hadoop-conf-dir.",
);
#[doc(hidden)]
pub const MEASURING_PAUSE: Setting<Duration> = Setting::seconds(
    "croupier.usage.interval",
    "10s",
    "The pause between two [measurements of each application's files](status.md#stored-bytes); 0 is never.",
);
#[doc(hidden)]
pub const SHUTDOWN_TIMEOUT: Setting<Duration> = Setting::seconds(
    "croupier.shutdown.timeout",
    "10s",
    "How long a stop waits for replies under way.",
);

pub(crate) const DECLARATIONS: &[Declaration] = &[
    LOCAL_DIRS.declaration,
    MEMORY.declaration,
    DESCRIPTORS.declaration,
    INDEX_CACHE.declaration,
    READ_AHEAD.declaration,
    NETWORK_TIMEOUT.declaration,
    IDLE_TIMEOUT.declaration,
    STALL_TIMEOUT.declaration,
    THREADS.declaration,
    RECEIVE_BUFFER.declaration,
    SEND_BUFFER.declaration,
    KEEP_ALIVE.declaration,
    SERVES_RDD_BLOCKS.declaration,
    CONFINE_TO_APPCACHE.declaration,
    MEASURING_PAUSE.declaration,
    SHUTDOWN_TIMEOUT.declaration,
];

pub(crate) fn roots(settings: &Settings) -> Result<Vec<PathBuf>, SettingError> {
    let roots: Vec<PathBuf> = settings
        .get(&LOCAL_DIRS)?
        .into_iter()
        .map(Into::into)
        .collect();
    Ok(if roots.is_empty() {
        vec![std::env::temp_dir()]
    } else {
        roots
    })
}

pub(crate) fn server_options(
    settings: &Settings,
    budget: &Budget,
    descriptors: &Descriptors,
    counters: croupier_net::Counters,
) -> Result<croupier_net::Options, SettingError> {
    let positive = |setting| -> Result<_, SettingError> {
        Ok(usize::try_from(settings.get(setting)?)
            .ok()
            .filter(|&value| value > 0))
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = positive(&THREADS)?.map_or(cores.min(8), |threads| threads.min(64));
    // Each runtime has three descriptors.
    let threads = threads.min(descriptors.sockets / 32).max(1);
    Ok(croupier_net::Options {
        threads,
        max_connections: (descriptors.sockets - 3 * threads).min(budget.max_connections),
        idle_timeout: settings
            .given(&IDLE_TIMEOUT)?
            .unwrap_or(settings.get(&NETWORK_TIMEOUT)?),
        stall_timeout: settings.get(&STALL_TIMEOUT)?,
        receive_buffer: positive(&RECEIVE_BUFFER)?,
        send_buffer: positive(&SEND_BUFFER)?,
        keep_alive: settings.get(&KEEP_ALIVE)?,
        input: budget.input.clone(),
        replies: budget.replies.clone(),
        counters,
    })
}
