//! Operators' tickets on the control port, and what `doctor` says of Kerberos.

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::java::Sources;
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use super::kdc::{Kdc, REALM};
use super::peers::{self, AN_HOUR_AHEAD};
use super::require_mention;
use crate::interop::case::Context;

const DAEMON: &str = "croupier/localhost";

fn identity(kdc: &Kdc, name: &str) -> Settings {
    Settings::new()
        .with("croupier.kerberos.principal", format!("{name}@{REALM}"))
        .with("croupier.kerberos.keytab", kdc.keytab(name))
        .with("croupier.control.operators", "brief,hdfs")
}

pub fn operators(context: &Context, peer: Peer) -> Result<()> {
    let sandbox = &context.sandbox;
    let kdc = Kdc::start(sandbox)?;
    kdc.add(sandbox, &[DAEMON, "nn/localhost", "eve"])?;
    kdc.add_short_lived(sandbox, "brief")?;
    let brief = kdc.log_in(sandbox, "brief")?;
    let issued = Instant::now();
    // The cluster's rules make `hdfs` of this one.
    let (operator, eve) = (
        kdc.log_in(sandbox, "nn/localhost")?,
        kdc.log_in(sandbox, "eve")?,
    );
    peers::cluster(sandbox, &kdc, "cluster", &Settings::new())?;
    let conf = sandbox.directory("conf/cluster")?;
    let settings = identity(&kdc, DAEMON).with("croupier.hadoop.confDir", conf.display());
    let mut serve = context.serve()?.with_settings(&settings);
    serve.wrapper = kdc.environment().assignments().collect();
    let mut croupier = serve.start(sandbox)?;

    let address = croupier.control_address().to_string();
    let ask = |cache: &str, arguments: &[&str], code, expected: &str| {
        let mut command = kdc.command(&context.binary);
        command.env("KRB5CCNAME", cache);
        command.args(arguments).args(["--remote", &address]);
        require_outcome(sandbox, &mut command, code, expected)
    };
    ask(&operator, &["log-level", "debug"], 0, "debug")?;
    croupier.process.wait_for_line("hdfs set the log level")?;
    ask(&eve, &["status"], 1, "User eve is not authorized")?;
    ask("no-such-cache", &["status"], 1, "run kinit")?;
    let wrong = ["status", "--server-principal", "yarn/_HOST"];
    ask(&operator, &wrong, 1, "wrong Kerberos principal")?;

    let mut by_key = kdc.command(&context.binary);
    by_key.args(["status", "--state-dir", "state"]);
    require_outcome(sandbox, &mut by_key, 0, "serve")?;

    let program = Sources::HADOOP_RPC.compile(peer)?;
    let mut dfsadmin = program.command("org.apache.hadoop.hdfs.tools.DFSAdmin");
    dfsadmin.envs(kdc.environment().iter());
    dfsadmin.env("KRB5CCNAME", &operator);
    dfsadmin.arg("-conf").arg(conf.join("core-site.xml"));
    dfsadmin.arg(format!(
        "-Ddfs.namenode.kerberos.principal=croupier/_HOST@{REALM}"
    ));
    dfsadmin.args(["-refresh", &address, "settings"]);
    require_outcome(sandbox, &mut dfsadmin, 0, "(exit 0)")?;
    // Anybody may refresh, so only the name shows that the ticket was used.
    (croupier.process).wait_for_line("\"hdfs\" reloaded the settings")?;

    let keytab = kdc.keytab(DAEMON);
    fs::rename(&keytab, format!("{keytab}.moved"))?;
    ask(
        &operator,
        &["status"],
        1,
        "the server cannot read its keytab",
    )?;
    (croupier.process).wait_for_line(&format!("cannot read the keytab {keytab}"))?;

    Kdc::outlive_tickets(issued);
    ask(&brief, &["status"], 1, "the Kerberos ticket has expired")
}

pub fn doctor(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let mut kdc = Kdc::start(sandbox)?;
    kdc.add(sandbox, &[DAEMON, "gone/localhost"])?;
    kdc.administer(sandbox, &["delprinc", "gone/localhost"])?;
    kdc.add_short_lived(sandbox, "brief")?;
    let cache = format!("KRB5CCNAME={}", kdc.log_in(sandbox, "brief")?);
    let issued = Instant::now();
    let (sound, environment) = (identity(&kdc, DAEMON), kdc.environment());
    let expect = |wrapper: &[&str], settings: &Settings, code, expected: &str| {
        let mut command = Command::new("env");
        command.envs(environment.iter()).args(wrapper);
        command.arg(&context.binary).args(DOCTOR);
        command.args(settings.conf_arguments());
        require_outcome(sandbox, &mut command, code, expected)
    };
    expect(&[], &sound, 0, "the control port takes tickets")?;
    let gone = identity(&kdc, "gone/localhost");
    expect(&[], &gone, 1, "wrong Kerberos principal")?;
    expect(&AN_HOUR_AHEAD, &sound, 1, "clock skew is too great")?;
    // The login fails before the ResourceManager is called.
    let by_cache = Settings::new()
        .with("hadoop.security.authentication", "kerberos")
        .with("yarn.resourcemanager.principal", "rm/localhost")
        .with("croupier.yarn.resourceManagers", "127.0.0.1:1");
    Kdc::outlive_tickets(issued);
    expect(&[&cache], &by_cache, 1, "the Kerberos ticket has expired")?;
    kdc.stop()?;
    expect(&[], &sound, 1, "the KDC is unreachable")
}

/// For a `serve` that has nothing else wrong with it.
pub const DOCTOR: [&str; 7] = [
    "doctor",
    "--bind=127.0.0.1",
    "--port=0",
    "--http-port=0",
    "--control-port=0",
    "--state-dir=examined",
    "--local-dir=.",
];

pub fn require_outcome(
    sandbox: &Sandbox,
    command: &mut Command,
    code: i32,
    expected: &str,
) -> Result<()> {
    let mut process = sandbox.spawn("command", command)?;
    let (status, output) = (process.wait()?, process.output()?);
    ensure!(status.code() == Some(code), "{status} after: {output}");
    require_mention(&output, expected)
}
