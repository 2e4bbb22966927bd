//! The real Spark, Hadoop, Celeborn and DuckDB releases that tests run against, fetched on first use.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::run_tool;
use crate::{cache, repository};

const COPY_DEPENDENCIES: &str =
    "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies";

/// One pinned release. It displays as its name and minor version, such as `spark-4.3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    name: &'static str,
    version: &'static str,
    origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Origin {
    /// PyPI's `pyspark` holds a whole Spark distribution.
    PySpark,
    /// The dependencies of this file in `jvm/interop/peers`.
    Pom(&'static str),
}

impl Peer {
    /// A whole Spark 4.3.
    pub const SPARK_4_3: Self = Self::new("spark", "4.3.0", Origin::PySpark);
    /// A whole Spark 3.5.
    pub const SPARK_3_5: Self = Self::new("spark", "3.5.10", Origin::PySpark);
    /// The shuffle client of Spark 3.0.
    pub const SPARK_3_0: Self = Self::new("spark", "3.0.3", Origin::Pom("spark-client.xml"));
    /// The shuffle client of Spark 2.4.
    pub const SPARK_2_4: Self = Self::new("spark", "2.4.8", Origin::Pom("spark-client.xml"));
    /// Spark's `YarnShuffleService` alone, which needs the jars of [`Self::SPARK_3_5`].
    pub const SPARK_YARN_SERVICE: Self =
        Self::new("spark-yarn", "3.5.5", Origin::Pom("spark-yarn-service.xml"));
    /// Hadoop 3.5: common, HDFS and the YARN daemons.
    pub const HADOOP_3_5: Self = Self::new("hadoop", "3.5.0", Origin::Pom("hadoop.xml"));
    /// Hadoop 3.3: common, HDFS and the YARN daemons.
    pub const HADOOP_3_3: Self = Self::new("hadoop", "3.3.4", Origin::Pom("hadoop.xml"));
    /// Hadoop's minicluster, for HDFS.
    pub const HDFS: Self = Self::new("hdfs", "3.3.6", Origin::Pom("hdfs.xml"));
    /// YARN 3.3 with MapReduce and its examples.
    pub const MAPREDUCE: Self = Self::new("mapreduce", "3.3.4", Origin::Pom("mapreduce.xml"));
    /// Celeborn's client for Spark 3.
    pub const CELEBORN_0_5: Self =
        Self::new("celeborn", "0.5.4", Origin::Pom("celeborn-client.xml"));
    /// Flink's runtime and DataStream API.
    pub const FLINK_1_20: Self = Self::new("flink", "1.20.5", Origin::Pom("flink.xml"));
    /// DuckDB, with a generator of TPC-H's tables.
    pub const DUCKDB: Self = Self::new("duckdb", "1.5.6.0", Origin::Pom("tpch.xml"));

    const fn new(name: &'static str, version: &'static str, origin: Origin) -> Self {
        Self {
            name,
            version,
            origin,
        }
    }

    /// The exact release, such as `4.3.0`.
    pub fn version(self) -> &'static str {
        self.version
    }

    /// The directory of the peer's jars.
    pub fn jars(self) -> Result<PathBuf> {
        Ok(self.home()?.join("jars"))
    }

    /// Its jars, and those of the peer that it runs inside.
    pub fn class_path(self) -> Result<String> {
        let own = format!("{}/*", self.jars()?.display());
        Ok(match self {
            Self::CELEBORN_0_5 => format!("{own}:{}", Self::SPARK_3_5.class_path()?),
            _ => own,
        })
    }

    /// The directory that holds `jars` and, for a whole Spark, `bin`. It is shared between runs
    /// and must not be written to.
    pub fn home(self) -> Result<PathBuf> {
        let release = format!("{}-{}", self.name, self.version);
        let home = match self.origin {
            Origin::PySpark => cache::directory(&release, |home| self.unpack_pyspark(home)),
            Origin::Pom(file) => {
                let pom = repository().join("jvm/interop/peers").join(file);
                let entry = format!("{release}-{}", cache::fingerprint(fs::read(&pom)?));
                cache::directory(&entry, |home| self.copy_dependencies(&pom, home))
            }
        };
        home.with_context(|| format!("cannot fetch {release}"))
    }

    fn unpack_pyspark(self, home: &Path) -> Result<()> {
        eprintln!("fetching pyspark {}", self.version);
        let download = tempfile::tempdir_in(home)?;
        run_tool(
            Command::new("python3")
                .args(["-m", "pip", "download", "--no-deps", "--no-cache-dir"])
                .arg("--dest")
                .arg(download.path())
                .arg(format!("pyspark=={}", self.version)),
        )?;
        let release = format!("pyspark-{}", self.version);
        run_tool(
            Command::new("tar")
                .current_dir(home)
                .arg("-xzf")
                .arg(download.path().join(format!("{release}.tar.gz")))
                .args(["--no-same-owner", "--strip-components=2"])
                .args(["bin", "jars"].map(|part| format!("{release}/deps/{part}"))),
        )?;
        Ok(())
    }

    fn copy_dependencies(self, pom: &Path, home: &Path) -> Result<()> {
        eprintln!("fetching {} {}", self.name, self.version);
        run_tool(
            Command::new("mvn")
                .args(["--batch-mode", "--quiet", "--strict-checksums", "--file"])
                .arg(pom)
                .args([COPY_DEPENDENCIES, "-DincludeScope=runtime"])
                .arg(format!("-Dpeer.version={}", self.version))
                .arg(format!("-DoutputDirectory={}/jars", home.display())),
        )?;
        Ok(())
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (minor, _patch) = self.version.rsplit_once('.').ok_or(fmt::Error)?;
        write!(formatter, "{}-{minor}", self.name)
    }
}
