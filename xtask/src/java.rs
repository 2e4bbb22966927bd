//! Compiles the project's Java against a peer's jars, and makes the commands that run it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::peer::Peer;
use crate::process::run_tool;
use crate::{cache, repository};

/// For JVMs that live for seconds and are not being measured.
pub const FAST_START: [&str; 5] = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-XX:-UsePerfData",
];

/// The peers' manifests name jars that they do not ship (`path`), and their classes carry
/// annotations whose definitions they do not ship either (`classfile`).
const JAVAC_FLAGS: [&str; 5] = [
    "-Xlint:all,-path,-classfile",
    "-Werror",
    "-proc:none",
    "-encoding",
    "UTF-8",
];

/// Directories under `jvm/` that are compiled together, and the peers they must compile against.
#[derive(Clone, Copy, Debug)]
pub struct Sources {
    directories: &'static [&'static str],
    peers: &'static [Peer],
}

impl Sources {
    /// Spark's own shuffle service, on loopback.
    pub const SPARK_SERVICE: Self = Self {
        directories: &[
            "interop/common",
            "interop/spark-common",
            "interop/spark-service",
        ],
        peers: &[Peer::SPARK_4_3],
    };

    /// A Spark application.
    pub const SPARK_JOB: Self = Self {
        directories: &["interop/common", "interop/tpch-common", "interop/spark-job"],
        peers: &[Peer::SPARK_4_3, Peer::SPARK_3_5],
    };

    /// Makes TPC-H's tables, and has DuckDB answer its queries.
    pub const TPCH_REFERENCE: Self = Self {
        directories: &[
            "interop/common",
            "interop/tpch-common",
            "interop/tpch-reference",
        ],
        peers: &[Peer::DUCKDB],
    };

    /// Drives the client classes of Spark 3.5 and later.
    pub const SPARK_CLIENT: Self = Self {
        directories: &[
            "interop/common",
            "interop/spark-common",
            "interop/spark-client/all",
            "interop/spark-client/since-3.0",
            "interop/spark-client/since-3.5",
        ],
        peers: &[Peer::SPARK_4_3, Peer::SPARK_3_5],
    };

    /// Drives the client classes of Spark 3.0.
    pub const SPARK_3_0_CLIENT: Self = Self {
        directories: &[
            "interop/common",
            "interop/spark-common",
            "interop/spark-client/all",
            "interop/spark-client/since-3.0",
        ],
        peers: &[Peer::SPARK_3_0],
    };

    /// Drives the client classes of Spark 2.4.
    pub const SPARK_2_4_CLIENT: Self = Self {
        directories: &[
            "interop/common",
            "interop/spark-common",
            "interop/spark-client/all",
            "interop/spark-client/only-2.4",
        ],
        peers: &[Peer::SPARK_2_4],
    };

    /// Asks masters for slots through Celeborn's client.
    pub const CELEBORN_CLIENT: Self = Self {
        directories: &["interop/common", "interop/celeborn-client"],
        peers: &[Peer::CELEBORN_0_5],
    };

    /// Leads Celeborn's LifecycleManager through a shuffle of map partitions.
    pub const FLINK_LIFECYCLE: Self = Self {
        directories: &["interop/common", "interop/flink-lifecycle"],
        peers: &[Peer::CELEBORN_0_5],
    };

    /// A Flink cluster and its jobs, which name Celeborn's classes only in settings.
    pub const FLINK_JOB: Self = Self {
        directories: &["interop/common", "interop/flink-job"],
        peers: &[Peer::FLINK_1_20],
    };

    /// Hadoop's RPC client and server.
    pub const HADOOP_RPC: Self = Self {
        directories: &["interop/common", "interop/hadoop-rpc"],
        peers: &[Peer::HADOOP_3_5, Peer::HADOOP_3_3],
    };

    /// HDFS on loopback, and a reader of stock Celeborn's files there.
    pub const HDFS: Self = Self {
        directories: &["interop/common", "interop/hdfs"],
        peers: &[Peer::HDFS],
    };

    /// The YARN bridge, for the lint alone: cases run the jar that Maven builds.
    const YARN_BRIDGE: Self = Self {
        directories: &["yarn-bridge/src"],
        peers: &[Peer::HADOOP_3_5, Peer::HADOOP_3_3],
    };

    /// What `croupier import` runs, for the lint alone: there, Spark's own compiler builds it.
    const STATE_EXPORTER: Self = Self {
        directories: &["../crates/croupier/src/import"],
        peers: &[Peer::SPARK_4_3, Peer::SPARK_3_5],
    };

    /// Calls the YARN bridge as a NodeManager does.
    pub const BRIDGE_HOST: Self = Self {
        directories: &["interop/common", "interop/bridge-host"],
        peers: &[Peer::HADOOP_3_5, Peer::HADOOP_3_3],
    };

    const ALL: &[Self] = &[
        Self::HADOOP_RPC,
        Self::HDFS,
        Self::YARN_BRIDGE,
        Self::STATE_EXPORTER,
        Self::BRIDGE_HOST,
        Self::SPARK_SERVICE,
        Self::SPARK_JOB,
        Self::TPCH_REFERENCE,
        Self::SPARK_CLIENT,
        Self::SPARK_3_0_CLIENT,
        Self::SPARK_2_4_CLIENT,
        Self::CELEBORN_CLIENT,
        Self::FLINK_LIFECYCLE,
        Self::FLINK_JOB,
    ];

    /// Compiles the sources against `peer`, unless the cache has a jar of the same content.
    pub fn compile(self, peer: Peer) -> Result<Program> {
        ensure!(self.peers.contains(&peer), "{self:?} is not for {peer}");
        let peer_jars = peer.class_path()?;
        let files = self.files()?;
        let contents: Vec<_> = files.iter().map(fs::read).collect::<Result<_, _>>()?;
        let fingerprint = cache::fingerprint((contents, &peer_jars, JAVAC_FLAGS));
        let entry = cache::directory(&format!("java-{fingerprint}"), |entry| {
            build_jar(&files, &peer_jars, entry)
        })?;
        Ok(Program {
            jar: entry.join("program.jar"),
            peer_jars,
        })
    }

    fn files(self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for directory in self.directories {
            find_sources(&repository().join("jvm").join(directory), &mut files)?;
        }
        files.sort();
        Ok(files)
    }
}

/// A jar of ours, with the peer it was compiled against.
#[derive(Clone, Debug)]
pub struct Program {
    jar: PathBuf,
    /// A class path.
    peer_jars: String,
}

impl Program {
    /// The jar of our own classes.
    pub fn jar(&self) -> &Path {
        &self.jar
    }

    /// The peer's jars, then ours.
    pub fn class_path(&self) -> String {
        format!("{}:{}", self.peer_jars, self.jar.display())
    }

    /// Runs with the classes of `jar`, a later release, in place of the peer's.
    #[must_use]
    pub fn preferring(mut self, jar: &Path) -> Self {
        self.peer_jars = format!("{}:{}", jar.display(), self.peer_jars);
        self
    }

    /// Runs `main_class`, ours or the peer's, in a JVM that starts fast. Add its arguments.
    pub fn command(&self, main_class: &str) -> Command {
        self.command_with(FAST_START, main_class)
    }

    /// Runs `main_class` with exactly these JVM flags.
    pub fn command_with(
        &self,
        jvm_flags: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>,
        main_class: &str,
    ) -> Command {
        let mut command = Command::new("java");
        command
            .args(jvm_flags)
            .args(["-cp", &self.class_path(), main_class]);
        command
    }
}

/// Compiles every source set against each of its peers, and requires that no file is left out.
pub fn lint() -> Result<()> {
    let mut unchecked = Vec::new();
    find_sources(&repository().join("jvm"), &mut unchecked)?;
    for sources in Sources::ALL {
        for &peer in sources.peers {
            sources.compile(peer)?;
        }
        let checked = sources.files()?;
        unchecked.retain(|file| !checked.contains(file));
    }
    ensure!(
        unchecked.is_empty(),
        "not in any source set of xtask/src/java.rs: {unchecked:?}"
    );
    Ok(())
}

fn build_jar(files: &[PathBuf], peer_jars: &str, output: &Path) -> Result<()> {
    let classes = tempfile::tempdir_in(output)?;
    run_tool(
        Command::new("javac")
            .args(FAST_START.map(|flag| format!("-J{flag}")))
            .args(JAVAC_FLAGS)
            .arg("-cp")
            .arg(peer_jars)
            .arg("-d")
            .arg(classes.path())
            .args(files),
    )?;
    run_tool(
        Command::new("jar")
            .current_dir(classes.path())
            .args(["--create", "--file"])
            .arg(output.join("program.jar"))
            .arg("."),
    )?;
    Ok(())
}

pub(crate) fn find_sources(directory: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    let entries =
        fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?;
    for entry in entries {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("target") {
            find_sources(&path, found)?;
        } else if path.extension().is_some_and(|suffix| suffix == "java") {
            found.push(path);
        }
    }
    Ok(())
}
