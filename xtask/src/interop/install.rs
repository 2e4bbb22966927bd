//! What operators install: the packages with their units, and the binary from a git URL.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use xtask::croupier::Serve;
use xtask::peer::Peer;
use xtask::process::run_tool;
use xtask::remote::Launch;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;
use xtask::{cache, package, repository};

use super::case::{Case, Context, Suite};
use super::celeborn::cluster::{CHUNKS_FETCHED, OFFERS, PUSHES, require_rise};
use super::celeborn::job::{Client, Job};
use super::spark::application::Spark;

const NOBODY: &str = "65534";
const IN_BOTH_PACKAGES: [&str; 8] = [
    "bin/croupier",
    "lib/systemd/system/croupier.socket",
    "share/bash-completion/completions/croupier",
    "share/croupier/croupier-yarn-bridge.jar",
    "share/doc/croupier/CHANGELOG.md",
    "share/doc/croupier/docs/install.md",
    "share/man/man1",
    "share/zsh/vendor-completions/_croupier",
];

pub fn cases() -> Vec<Case> {
    let peers = [Peer::SPARK_3_5, Peer::CELEBORN_0_5];
    let case = |name, body: fn(&Context) -> Result<()>, download| Case {
        download,
        // It includes a build.
        limit: Duration::from_secs(3600),
        ..Case::new(name, Suite::Full, &peers, body)
    };
    vec![
        case("package", packages, || package::linkers().map(drop)),
        case("git-install", from_git, || install_from_git().map(drop)),
    ]
}

/// Installs the checkout's last commit into the cache. Unoptimised, since `package` covers that.
fn install_from_git() -> Result<PathBuf> {
    let mut git = Command::new("git");
    let commit = run_tool(git.args(["rev-parse", "HEAD"]).current_dir(repository()))?;
    let commit = commit.trim();
    let root = cache::directory(&format!("installed-{commit}"), |root| {
        let url = format!("file://{}", repository().display());
        let mut cargo = Command::new("cargo");
        cargo.args(["install", "--locked", "--git", &url, "croupier"]);
        cargo.args(["--rev", commit, "--debug", "--root"]).arg(root);
        // In a shared directory, Cargo takes another commit's build for this one's.
        let builds = root.join("builds");
        run_tool(cargo.arg("--target-dir").arg(&builds).current_dir(root))?;
        Ok(fs::remove_dir_all(builds)?)
    })?;
    Ok(root.join("bin/croupier"))
}

fn from_git(context: &Context) -> Result<()> {
    let binary = install_from_git()?;
    each_role_runs_a_job(&context.sandbox, &binary, None)
}

fn packages(context: &Context) -> Result<()> {
    let (sandbox, built) = (&context.sandbox, package::build()?);
    let (root, prefix) = (sandbox.directory("root")?, sandbox.directory("prefix")?);
    sandbox.run(
        "dpkg-deb",
        Command::new("dpkg-deb")
            .arg("--extract")
            .args([&built.deb, &root]),
    )?;
    let mut tar = Command::new("tar");
    sandbox.run(
        "tar",
        tar.args(["--strip-components=1", "-xf"])
            .arg(&built.tarball)
            .current_dir(&prefix),
    )?;
    let usr = root.join("usr");
    for path in IN_BOTH_PACKAGES
        .iter()
        .flat_map(|name| [usr.join(name), prefix.join(name)])
    {
        ensure!(path.exists(), "{} is missing", path.display());
    }
    for base in [&root, &prefix] {
        for role in ["serve", "worker", "master"] {
            let path = base.join(format!("etc/croupier/{role}.conf"));
            let mode = path.metadata()?.permissions().mode() & 0o777;
            ensure!(mode == 0o640, "{} has mode {mode:o}", path.display());
        }
    }
    verify_units(sandbox, &usr)?;
    let settings = root.join("etc/croupier");
    each_role_runs_a_job(sandbox, &usr.join("bin/croupier"), Some(&settings))
}

fn verify_units(sandbox: &Sandbox, usr: &Path) -> Result<()> {
    let mut verify = Command::new("systemd-analyze");
    verify.args(["verify", "--man=no"]);
    let (copies, installed) = (
        sandbox.directory("units")?,
        format!("ExecStart={}/bin/", usr.display()),
    );
    for unit in fs::read_dir(usr.join("lib/systemd/system"))? {
        let (unit, copies) = (unit?, &copies);
        let copy = copies.join(unit.file_name());
        fs::write(
            &copy,
            fs::read_to_string(unit.path())?.replace("ExecStart=", &installed),
        )?;
        verify.arg(copy);
    }
    // It only warns of a key that it does not know.
    let output = sandbox.run("systemd-analyze", &mut verify)?;
    ensure!(
        !output.contains("croupier"),
        "systemd-analyze says: {output}"
    );
    Ok(())
}

/// With the files in the directory `settings`, or else with the defaults.
fn each_role_runs_a_job(sandbox: &Sandbox, binary: &Path, settings: Option<&Path>) -> Result<()> {
    let file_of = |role: &str| settings.map(|directory| directory.join(format!("{role}.conf")));
    let mut master = Launch::master(binary, sandbox);
    master.settings_file = file_of("master");
    let master = master.start(sandbox)?;
    let mut worker = Launch::worker(binary, sandbox, "worker", &[master.address_for_workers()?])?;
    worker.settings_file = file_of("worker");
    let worker = worker.start(sandbox)?;
    worker.await_ready(sandbox)?;
    let endpoints = [master.address("master")?];
    let mut job = Job::start_as_documented(sandbox, &Client::V0_5, &endpoints, &Settings::new())?;
    require_rise(&master, &[OFFERS], || {
        require_rise(&worker, &[PUSHES, CHUNKS_FETCHED], || job.shuffle())
    })?;
    job.finish()?;
    serve_as_another_user(sandbox, binary, file_of("serve").as_deref())
}

fn serve_as_another_user(sandbox: &Sandbox, binary: &Path, settings: Option<&Path>) -> Result<()> {
    let spark = Spark::install(sandbox, Peer::SPARK_3_5)?;
    let is_root = rustix::process::geteuid().is_root();
    let hand_over = |name| match is_root {
        true => sandbox
            .run(
                "chown",
                Command::new("chown")
                    .args(["-R", NOBODY])
                    .arg(sandbox.directory(name)?),
            )
            .map(drop),
        false => Ok(()),
    };
    // The other user may not be able to enter the directory where it was installed.
    let program = sandbox.path().join("croupier");
    fs::copy(binary, &program)?;
    let mut serve = Serve::new(&program, sandbox)?;
    let flag = settings.map(|file| format!("--properties-file={}", file.display()));
    serve.arguments.extend(flag);
    if is_root {
        fs::set_permissions(sandbox.path(), Permissions::from_mode(0o755))?;
        // As the package's script does, for the daemon's own group.
        if let Some(file) = settings {
            chown(file, None, Some(NOBODY.parse()?))?;
        }
        serve.wrapper = [
            "setpriv",
            "--clear-groups",
            "--reuid",
            NOBODY,
            "--regid",
            NOBODY,
        ]
        .map(str::to_owned)
        .into();
    }
    hand_over("state")?;
    let croupier = serve.start(sandbox)?;
    let mut application = spark.submit_locally(croupier.address().port(), &Settings::new())?;
    let shuffle = application.shuffle("shuffle", 500, Settings::new())?;
    let _worker = spark.move_executor(&mut application)?;
    // Spark's directories are private, and on a real node the two have the same user.
    hand_over("local")?;
    application.fetch(&shuffle, &croupier, false)?;
    application.driver.finish()
}
