//! `cargo xtask package`: a `.deb` and a tarball for this machine's architecture.

use std::env::consts::ARCH;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::process::run_tool;
use crate::{cache, croupier, repository, shipped};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// That of RHEL 8.
const GLIBC_MINOR: u32 = 28;
/// They link against an old glibc on a new system.
const LINKERS: [&str; 2] = ["cargo-zigbuild==0.24.1", "ziglang==0.17.1"];
/// Copied from the repository to under the prefix.
const COPIED: [(&str, &str); 7] = [
    ("deploy/systemd", "lib/systemd/system"),
    ("deploy/monitoring", "share/croupier/monitoring"),
    ("docs", "share/doc/croupier/docs"),
    ("examples", "share/doc/croupier/examples"),
    ("README.md", "share/doc/croupier/README.md"),
    ("CHANGELOG.md", "share/doc/croupier/CHANGELOG.md"),
    ("LICENSE", "share/doc/croupier/copyright"),
];

/// The files that were made, in `target/package`.
pub struct Packages {
    /// For Debian and its relatives.
    pub deb: PathBuf,
    /// To be unpacked into a prefix such as `/usr/local`.
    pub tarball: PathBuf,
}

/// Builds both.
pub fn build() -> Result<Packages> {
    let binary = portable_binary()?;
    check_symbols(&run_tool(
        Command::new("readelf")
            .args(["--wide", "--version-info"])
            .arg(&binary),
    )?)?;
    let (stage, out) = (tempfile::tempdir()?, repository().join("target/package"));
    fs::create_dir_all(&out)?;
    let name = format!("croupier-{VERSION}-{ARCH}-linux");
    let prefix = stage.path().join(&name);
    lay_out(&binary, &prefix)?;

    let tarball = out.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args([
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "--sort=name",
        "-czf",
    ]);
    run_tool(tar.arg(&tarball).arg("-C").arg(stage.path()).arg(name))?;
    let deb = debian_package(&prefix, &stage.path().join("deb"), &out)?;
    Ok(Packages { deb, tarball })
}

/// The directory of the tools that link the binary, fetched on first use.
pub fn linkers() -> Result<PathBuf> {
    cache::directory(
        &format!("linkers-{}", cache::fingerprint(LINKERS)),
        |tools| {
            let mut pip = Command::new("python3");
            run_tool(
                pip.args(["-m", "pip", "install", "--target"])
                    .arg(tools)
                    .args(LINKERS),
            )
            .map(drop)
        },
    )
}

fn portable_binary() -> Result<PathBuf> {
    let tools = linkers()?;
    let mut zigbuild = Command::new(tools.join("bin/cargo-zigbuild"));
    zigbuild.env("PYTHONPATH", &tools).stderr(Stdio::inherit());
    zigbuild.args(["zigbuild", "--release", "--target"]);
    zigbuild.arg(format!("{ARCH}-unknown-linux-gnu.2.{GLIBC_MINOR}"));
    croupier::executable_of(&mut zigbuild, "croupier")
}

fn check_symbols(versions: &str) -> Result<()> {
    let minor = |word: &str| {
        word.strip_prefix("GLIBC_2.")?
            .split('.')
            .next()?
            .parse::<u32>()
            .ok()
    };
    let newest = versions
        .split_whitespace()
        .filter_map(minor)
        .max()
        .context("readelf lists no version of glibc")?;
    ensure!(newest <= GLIBC_MINOR, "the binary needs glibc 2.{newest}");
    Ok(())
}

fn lay_out(binary: &Path, prefix: &Path) -> Result<()> {
    copy(binary, &prefix.join("bin/croupier"))?;
    let bridge = prefix.join("share/croupier/croupier-yarn-bridge.jar");
    copy(&shipped::YARN_BRIDGE.jar()?, &bridge)?;
    for (from, to) in COPIED.into_iter().chain([("deploy/etc", "etc/croupier")]) {
        copy(&repository().join(from), &prefix.join(to))?;
    }
    run_tool(
        Command::new(binary)
            .arg("manuals")
            .arg(prefix.join("share")),
    )?;
    open_to_all(prefix)?;
    close_settings(prefix)
}

fn debian_package(prefix: &Path, root: &Path, out: &Path) -> Result<PathBuf> {
    let architecture = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("no Debian name for {other}"),
    };
    fs::create_dir(root)?;
    fs::rename(prefix.join("etc"), root.join("etc"))?;
    fs::rename(prefix, root.join("usr"))?;
    run_tool(
        Command::new("gzip")
            .args(["-9nr"])
            .arg(root.join("usr/share/man")),
    )?;

    let own = root.join("DEBIAN");
    copy(&repository().join("deploy/debian"), &own)?;
    let control = fs::read_to_string(own.join("control"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@GLIBC@", &format!("2.{GLIBC_MINOR}"));
    fs::write(own.join("control"), control)?;
    let settings = ["serve", "worker", "master"].map(|role| format!("/etc/croupier/{role}.conf\n"));
    fs::write(own.join("conffiles"), settings.concat())?;
    open_to_all(root)?;
    close_settings(root)?;
    for script in ["postinst", "prerm"] {
        fs::set_permissions(own.join(script), Permissions::from_mode(0o755))?;
    }

    let deb = out.join(format!("croupier_{VERSION}_{architecture}.deb"));
    // Debian 10, which has this glibc, cannot read zstd.
    run_tool(
        Command::new("dpkg-deb")
            .args(["--root-owner-group", "-Zxz", "--build"])
            .args([root, &deb]),
    )?;
    Ok(deb)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("no parent")?)?;
    run_tool(Command::new("cp").arg("-RT").args([from, to])).map(drop)
}

/// Whatever the builder's umask.
fn open_to_all(directory: &Path) -> Result<()> {
    run_tool(
        Command::new("chmod")
            .args(["-R", "u=rwX,go=rX"])
            .arg(directory),
    )
    .map(drop)
}

/// They are meant to hold secrets.
fn close_settings(root: &Path) -> Result<()> {
    for file in fs::read_dir(root.join("etc/croupier"))? {
        fs::set_permissions(file?.path(), Permissions::from_mode(0o640))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_that_needs_a_newer_glibc_is_refused() {
        assert!(check_symbols("Name: GLIBC_2.2.5 Name: GLIBC_2.28").is_ok());
        assert!(check_symbols("Name: GLIBC_2.3 Name: GLIBC_2.34").is_err());
        assert!(check_symbols("").is_err());
    }
}
