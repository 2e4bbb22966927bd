//! Runs `croupier import` on stores that Spark wrote.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use xtask::croupier::Serve;
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;

/// An import into the state of `serve`, with the same directories and settings.
pub struct Import<'a> {
    pub sandbox: &'a Sandbox,
    pub serve: &'a Serve,
    pub spark: Peer,
    pub from: PathBuf,
}

impl Import<'_> {
    /// Requires the import to succeed with `summary`, and to leave Spark's files as they were.
    pub fn require(&self, flags: &[&str], summary: &str) -> Result<()> {
        let before = self.stores()?;
        let mut command = self.command(&self.from)?;
        let output = self.sandbox.run("import", command.args(flags))?;
        ensure!(output.contains(summary), "`{summary}` is not in: {output}");
        ensure!(self.stores()? == before, "Spark's stores were changed");
        Ok(())
    }

    /// Requires an import from `from` to fail with `cause`, before it has made any state.
    pub fn require_refusal(&self, from: &Path, cause: &str) -> Result<()> {
        let mut import = self.sandbox.spawn("import", &mut self.command(from)?)?;
        let (status, output) = (import.wait()?, import.output()?);
        ensure!(
            !status.success() && output.contains(cause),
            "expected a refusal with `{cause}`, got {status}: {output}"
        );
        ensure!(!self.serve.state_dir.exists(), "a refusal left state");
        Ok(())
    }

    /// Changes one byte of a registration in a copy, which must not pass for a smaller store.
    pub fn require_damage_to_be_noticed(&self) -> Result<()> {
        const KEY: &[u8] = b"AppExecShuffleInfo";
        let copy = self.sandbox.directory("damaged")?;
        for (file, mut content) in self.stores()? {
            if let Some(at) = content.windows(KEY.len()).position(|bytes| bytes == KEY) {
                content[at] ^= 1;
            }
            let file = copy.join(file.strip_prefix(&self.from)?);
            fs::create_dir_all(file.parent().context("no parent")?)?;
            fs::write(file, content)?;
        }
        self.require_refusal(&copy, "the stores: registeredExecutors.")?;
        self.require_refusal(&copy, "checksum mismatch")
    }

    fn stores(&self) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
        let files = self.sandbox.files_in(&self.from).into_iter();
        let in_store = |file: &PathBuf| {
            let kind = file.parent().and_then(Path::extension);
            kind.is_some_and(|kind| kind == "ldb" || kind == "rdb")
        };
        let read = |file: PathBuf| Ok((file.clone(), fs::read(file)?));
        files.filter(in_store).map(read).collect()
    }

    fn command(&self, from: &Path) -> Result<Command> {
        let mut command = Command::new(&self.serve.binary);
        command.env_remove("SPARK_CONF_DIR").arg("import");
        command.arg("--from").arg(from);
        command.arg("--spark-home").arg(self.spark.home()?);
        // What a JRE has: no compiler.
        command.env("JDK_JAVA_OPTIONS", "--limit-modules=java.se");
        command.arg("--state-dir").arg(&self.serve.state_dir);
        for directory in &self.serve.local_dirs {
            command.arg("--local-dir").arg(directory);
        }
        command.args(&self.serve.arguments);
        Ok(command)
    }
}
