//! The settings of Celeborn's servers, 0.5 to 0.7, that Croupier does not declare.

use super::{Effect, Protection, Rule, Server};

pub const LOCAL_IP: &str = "CELEBORN_LOCAL_IP";
pub const LOCAL_HOSTNAME: &str = "CELEBORN_LOCAL_HOSTNAME";
pub const OFF_HEAP_MEMORY: &str = "CELEBORN_WORKER_OFFHEAP_MEMORY";

const NO_HEAP: &str = "there is no Java heap; see croupier.memory.limit";
const NO_SCRIPT: &str = "Croupier stays in the foreground, and logs to standard error";
const NO_JEMALLOC: &str = "Croupier uses the system's allocator";
const PLAIN_HTTP: &str = "its HTTP port has no TLS. Remove the key, and keep that port on loopback \
                          or behind a proxy";
const ANY_HOST: &str = "its master does not choose workers by host. Remove the key, and admit \
                        them by croupier.cluster.secretFile";

macro_rules! server {
    ($role:literal, $variable:literal, [$($variables:expr),*], [$($protections:expr),*]) => {
        Server {
            prefix: "celeborn.",
            conf_dir_variable: "CELEBORN_CONF_DIR",
            home_variable: "CELEBORN_HOME",
            defaults_file: "celeborn-defaults.conf",
            script: "celeborn-env.sh",
            java_options: &[concat!($variable, "_JAVA_OPTS")],
            variables: &[LOCAL_IP, LOCAL_HOSTNAME, $($variables),*],
            unused_variables: &[
                (concat!($variable, "_MEMORY"), NO_HEAP),
                ("CELEBORN_LOG_DIR", NO_SCRIPT),
                ("CELEBORN_PID_DIR", NO_SCRIPT),
                ("CELEBORN_IDENT_STRING", NO_SCRIPT),
                ("CELEBORN_NICENESS", "the supervisor sets the priority"),
                ("CELEBORN_PREFER_JEMALLOC", NO_JEMALLOC),
                ("CELEBORN_JEMALLOC_PATH", NO_JEMALLOC),
            ],
            aliases: ALIASES,
            literal_keys: &[],
            rules: RULES,
            protections: &[
                Protection {
                    key: concat!("celeborn.", $role, ".http.ssl.enabled"),
                    instead: PLAIN_HTTP,
                },
                $($protections),*
            ],
        }
    };
}

pub const WORKER: Server = server!("worker", "CELEBORN_WORKER", [OFF_HEAP_MEMORY], []);
pub const MASTER: Server = server!(
    "master",
    "CELEBORN_MASTER",
    [],
    [ALLOWED_HOSTS, DENIED_HOSTS]
);

/// A worker that runs its own master cannot give these either.
pub const HOST_PATTERNS: [Protection; 2] = [ALLOWED_HOSTS, DENIED_HOSTS];
const ALLOWED_HOSTS: Protection = Protection {
    key: "celeborn.master.allowWorkerHostPattern",
    instead: ANY_HOST,
};
const DENIED_HOSTS: Protection = Protection {
    key: "celeborn.master.denyWorkerHostPattern",
    instead: ANY_HOST,
};

#[rustfmt::skip]
const ALIASES: &[(&str, &[&str])] = &[
    ("celeborn.master.estimatedPartitionSize.initialSize", &["celeborn.shuffle.initialEstimatedPartitionSize"]),
    ("celeborn.master.ha.enabled", &["celeborn.ha.enabled"]),
    ("celeborn.master.heartbeat.application.timeout", &["celeborn.application.heartbeat.timeout"]),
    ("celeborn.master.heartbeat.worker.timeout", &["celeborn.worker.heartbeat.timeout"]),
    ("celeborn.master.http.host", &["celeborn.metrics.master.prometheus.host", "celeborn.master.metrics.prometheus.host"]),
    ("celeborn.master.http.port", &["celeborn.metrics.master.prometheus.port", "celeborn.master.metrics.prometheus.port"]),
    ("celeborn.storage.availableTypes", &["celeborn.storage.activeTypes"]),
    ("celeborn.worker.commitFiles.timeout", &["celeborn.worker.shuffle.commit.timeout"]),
    ("celeborn.worker.congestionControl.diskBuffer.high.watermark", &["celeborn.worker.congestionControl.high.watermark"]),
    ("celeborn.worker.congestionControl.diskBuffer.low.watermark", &["celeborn.worker.congestionControl.low.watermark"]),
    ("celeborn.worker.http.host", &["celeborn.metrics.worker.prometheus.host", "celeborn.worker.metrics.prometheus.host"]),
    ("celeborn.worker.http.port", &["celeborn.metrics.worker.prometheus.port", "celeborn.worker.metrics.prometheus.port"]),
    ("celeborn.worker.shuffle.partitionSplit.min", &["celeborn.shuffle.partitionSplit.min"]),
    ("celeborn.worker.sortPartition.threads", &["celeborn.worker.partitionSorter.threads"]),
    ("celeborn.worker.sortPartition.timeout", &["celeborn.worker.partitionSorter.sort.timeout"]),
    ("celeborn.worker.storage.disk.reserve.size", &["celeborn.worker.disk.reserve.size"]),
];

#[rustfmt::skip]
const RULES: &[Rule] = &[
    Rule {
        keys: &["client.*", "data.*", "rpc_app*", "ssl.data.*", "ssl.rpc_app*", "columnar*", "identity.*", "quota.identity.*"],
        effect: Effect::None("only clients read it; give it to Spark, with `spark.` in front"),
    },
    Rule {
        keys: &["master.ha.graceful.shutdown.enabled"],
        effect: Effect::Always("true", "a leader that stops always hands over first"),
    },
    Rule {
        keys: &["master.ha.ratis.raft.server.storage.*", "ha.master.ratis.raft.server.storage.*"],
        effect: Effect::None("the Raft log is in the state directories; see croupier.state.dir"),
    },
    Rule {
        keys: &["master.ha.*", "ha.*", "ratis.*"],
        effect: Effect::None("Raft is tuned by croupier.master.electionTimeout alone"),
    },
    Rule {
        keys: &["master.endpoints.resolver"],
        effect: Effect::Always("org.apache.celeborn.common.client.StaticMasterEndpointResolver", "masters are found by celeborn.master.endpoints alone"),
    },
    Rule {
        keys: &["master.allowWorkerHostPattern", "master.denyWorkerHostPattern"],
        effect: Effect::None("only Celeborn's own master reads it"),
    },
    Rule {
        keys: &["*.http.auth.*.provider"],
        effect: Effect::None("Java classes are not loaded; users come from croupier.http.usersFile"),
    },
    Rule {
        keys: &["*.http.*", "http.*"],
        effect: Effect::None("the HTTP port has no Kerberos, TLS or tuning"),
    },
    Rule {
        keys: &["metrics.enabled"],
        effect: Effect::Always("true", "metrics are always on"),
    },
    Rule {
        keys: &["metrics.prometheus.path"],
        effect: Effect::Always("/metrics/prometheus", "Celeborn's series are at /metrics/prometheus"),
    },
    Rule {
        keys: &["metrics.*"],
        effect: Effect::None("metrics are at /metrics, /metrics/prometheus and /metrics/json, and in the log with croupier.metrics.report.interval"),
    },
    Rule {
        keys: &["worker.graceful.shutdown.enabled"],
        effect: Effect::Always("true", "a worker always keeps its files and its ports through a restart"),
    },
    Rule {
        keys: &["worker.graceful.shutdown.recover*", "worker.graceful.shutdown.save*", "worker.graceful.shutdown.db*", "worker.storage.workingDir", "worker.workingDir"],
        effect: Effect::None("a worker keeps its files and their records in a directory of its own, in each storage directory"),
    },
    Rule {
        keys: &["worker.shuffle.partitionSplit.enabled", "worker.partition.split.enabled"],
        effect: Effect::Always("true", "files are always split at the size that the client asks for"),
    },
    Rule {
        keys: &["*.oss.*"],
        effect: Effect::None("OSS is reached through its S3 API; see croupier.store.url"),
    },
    Rule {
        keys: &["master.dfs.*", "master.hdfs.*"],
        effect: Effect::None("the leader clears up the remote store; see croupier.store.sweepInterval"),
    },
    Rule {
        keys: &["hadoop.fs.*", "hadoop.dfs.*", "hadoop.hadoop.*"],
        effect: Effect::None("there is no remote store that reads it"),
    },
    Rule {
        keys: &["*hdfs*", "*.s3.*", "worker.storage.storagePolicy.*"],
        effect: Effect::None("files are written to the disks, and whole segments move to the remote store"),
    },
    Rule {
        keys: &["dynamicConfig.*"],
        effect: Effect::None("the masters' log takes the place of a database; see `croupier dynamic`"),
    },
    Rule {
        keys: &["master.slot.assign.*", "slots.assign.*"],
        effect: Effect::None("slots are always placed by each disk's room and load"),
    },
    Rule {
        keys: &["master.rackResolver.*", "master.persist.workerNetworkLocation", "hadoop.net.topology.*"],
        effect: Effect::None("each worker states its rack, in croupier.worker.rack"),
    },
    Rule {
        keys: &["worker.monitor.disk.*", "worker.disk.check.*"],
        effect: Effect::None("disks are always watched; see croupier.disk.probeInterval"),
    },
    Rule {
        keys: &["worker.congestionControl.check.interval"],
        effect: Effect::None("speeds are measured four times a second"),
    },
    Rule {
        keys: &["worker.*Memory*", "worker.memory*", "worker.monitor.memory.*", "network.memory.*"],
        effect: Effect::None("clients wait when memory is short; see croupier.memory.limit"),
    },
    Rule {
        keys: &["*.threads", "*Threads"],
        effect: Effect::None("threads are set by croupier.worker.networkThreads and croupier.disk.threads"),
    },
    Rule {
        keys: &["worker.graceful.shutdown.timeout"],
        effect: Effect::None("a stop is bounded by celeborn.worker.graceful.shutdown.checkSlotsFinished.timeout"),
    },
    Rule {
        keys: &["*.io.connect*"],
        effect: Effect::None("celeborn.network.timeout and celeborn.network.connect.timeout apply to every kind of port"),
    },
    Rule {
        keys: &["ssl.*trustStoreReload*"],
        effect: Effect::None("the trust store is read at the start"),
    },
    Rule {
        keys: &["worker.jvm*"],
        effect: Effect::None("there is no JVM"),
    },
    Rule {
        keys: &["serializer.*"],
        effect: Effect::None("only a fixed list of Java classes is ever read"),
    },
    Rule {
        keys: &["logConf.enabled"],
        effect: Effect::None("settings are not logged; /api/v1/conf lists them"),
    },
    Rule {
        keys: &["*"],
        effect: Effect::None("Croupier has no such setting"),
    },
];
