//! Reads stores with the libraries in the operator's Spark, by way of a small Java program.
//!
//! The binary holds that program as source, and Janino, which every Spark has for its SQL, compiles
//! it. So building Croupier needs no Java, and running this only a JRE. Janino knows no lambdas and
//! ignores type arguments.
//!
//! The program prints `store NAME`, and then `entry KEY VALUE` in Base64 for each entry. It calls
//! the libraries directly, because Spark's own wrapper replaces a damaged store with an empty one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::error::ReadError;
use super::stores::Backend;

/// Takes a source file, the class to run and its arguments.
const COMPILER: &str = "org.codehaus.janino.SimpleCompiler";

/// A key and its value.
pub type Entry = (Vec<u8>, Vec<u8>);

pub struct Exporter {
    class_path: PathBuf,
}

impl Exporter {
    pub fn new(spark_home: &Path) -> Result<Self, ReadError> {
        let libraries = spark_home.join("jars");
        if !libraries.is_dir() {
            return Err(ReadError::NotSpark(spark_home.to_owned()));
        }
        let class_path = libraries.join("*");
        Ok(Self { class_path })
    }

    /// The entries of all `stores`. The source and the libraries' native code go into `scratch`.
    pub fn export(
        &self,
        backend: Backend,
        stores: &[PathBuf],
        scratch: &Path,
    ) -> Result<Vec<Entry>, ReadError> {
        // One for each library, since Spark before 3.2 has no RocksDB.
        let (class, source) = match backend {
            Backend::LevelDb => ("LevelDbExporter", include_str!("LevelDbExporter.java")),
            Backend::RocksDb => ("RocksDbExporter", include_str!("RocksDbExporter.java")),
        };
        let file = scratch.join(class).with_extension("java");
        fs::write(&file, source).map_err(ReadError::at(&file))?;
        let java = match env::var_os("JAVA_HOME").filter(|home| !home.is_empty()) {
            Some(home) => Path::new(&home).join("bin/java"),
            None => "java".into(),
        };
        let mut temporary = OsString::from("-Djava.io.tmpdir=");
        temporary.push(scratch);
        let output = Command::new(&java)
            .arg(temporary)
            .arg("-cp")
            .arg(&self.class_path)
            .arg(COMPILER)
            .arg(file)
            .arg(class)
            .args(stores)
            .stdin(Stdio::null())
            .output()
            .map_err(|cause| ReadError::Java { java, cause })?;

        // The JVM may print lines of its own among the exporter's.
        let printed = String::from_utf8_lossy(&output.stdout);
        let lines = |kind| {
            printed
                .lines()
                .filter_map(move |line| line.strip_prefix(kind))
        };
        if !output.status.success() {
            let cause = failure(&output);
            return Err(ReadError::Export(match lines("store ").next_back() {
                Some(store) => format!("{store}: {cause}"),
                None => cause,
            }));
        }
        let entries = lines("entry ").map(decode).collect::<Option<_>>();
        entries.ok_or_else(|| ReadError::Export("the exporter's output is garbled".to_owned()))
    }
}

fn decode(line: &str) -> Option<Entry> {
    let (key, value) = line.split_once(' ')?;
    Some((STANDARD.decode(key).ok()?, STANDARD.decode(value).ok()?))
}

/// The exception without its stack trace. Janino wraps one that the program throws.
fn failure(output: &Output) -> String {
    let complaint = String::from_utf8_lossy(&output.stderr);
    let after = |start| complaint.lines().find_map(|line| line.strip_prefix(start));
    match after("Caused by: ").or_else(|| after("Exception in thread \"main\" ")) {
        Some(exception) => exception.to_owned(),
        None => format!("Java ended with {}: {}", output.status, complaint.trim()),
    }
}
