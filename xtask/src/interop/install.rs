//! What operators install: the packages and their units.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use xtask::croupier::Serve;
use xtask::package;
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use super::case::{Case, Context, Suite};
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
    let packages = Case {
        // It includes a release build.
        limit: Duration::from_secs(3600),
        ..Case::new("package", Suite::Full, &[Peer::SPARK_4_3], packages)
    };
    vec![packages]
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
    job_as_another_user(
        sandbox,
        &usr.join("bin/croupier"),
        &root.join("etc/croupier/serve.conf"),
    )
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

fn job_as_another_user(sandbox: &Sandbox, binary: &Path, settings: &Path) -> Result<()> {
    let spark = Spark::install(sandbox, Peer::SPARK_4_3)?;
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
    let mut serve = Serve::new(binary, sandbox)?;
    serve
        .arguments
        .push(format!("--properties-file={}", settings.display()));
    if is_root {
        fs::set_permissions(sandbox.path(), Permissions::from_mode(0o755))?;
        // As the package's script does, for the daemon's own group.
        chown(settings, None, Some(NOBODY.parse()?))?;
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
