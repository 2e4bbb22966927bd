//! The jar that ships with the binary, built as its users build it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::java::find_sources;
use crate::process::run_tool;
use crate::{cache, repository};

/// The NodeManager's auxiliary service.
pub const YARN_BRIDGE: Project = Project("yarn-bridge");

/// A Maven project under `jvm/`.
#[derive(Clone, Copy, Debug)]
pub struct Project(&'static str);

impl Project {
    /// Runs `mvn package`, unless the cache has a jar of the same sources.
    pub fn jar(self) -> Result<PathBuf> {
        let project = repository().join("jvm").join(self.0);
        let mut files = vec![project.join("pom.xml")];
        find_sources(&project, &mut files)?;
        files.sort();
        let contents: Vec<_> = files.iter().map(fs::read).collect::<Result<_, _>>()?;
        let name = format!("{}-{}", self.0, cache::fingerprint(contents));
        let jar = format!("croupier-{}.jar", self.0);
        let entry = cache::directory(&name, |entry| {
            let mut maven = Command::new("mvn");
            run_tool(
                maven
                    .current_dir(&project)
                    .args(["--batch-mode", "--quiet", "package"]),
            )?;
            fs::copy(project.join("target").join(&jar), entry.join(&jar))?;
            Ok(())
        })?;
        Ok(entry.join(jar))
    }
}
