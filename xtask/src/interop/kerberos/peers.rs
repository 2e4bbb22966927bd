//! Hadoop's RPC and ours as two processes that take the same commands, and read the same files.

use std::env;

use anyhow::Result;
use xtask::java::Sources;
use xtask::peer::Peer;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use super::kdc::{Kdc, REALM};
use crate::interop::driver::Driver;
use crate::interop::yarn::site::write_properties;

pub const SERVER: &str = "echo/localhost";
/// Runs a program an hour ahead of the KDC.
pub const AN_HOUR_AHEAD: [&str; 4] = ["faketime", "--exclude-monotonic", "-f", "+1h"];

const RULES: &str = r"
    RULE:[2:$1@$0]([nd]n@\QCROUPIER.TEST\E)s/.*/hdfs/
    RULE:[1:$1](Lou.*)s/(.)ou/$1/L
    DEFAULT";

pub fn java(sandbox: &Sandbox, kdc: &Kdc, peer: Peer) -> Result<Driver> {
    let program = Sources::HADOOP_RPC.compile(peer)?;
    let mut command = program.command("croupier.interop.KerberosPeer");
    command.envs(kdc.environment().iter());
    Ok(Driver::new(sandbox.spawn("hadoop", &mut command)?))
}

/// `wrapper` is a command to run it through, or empty.
pub fn rust(sandbox: &Sandbox, kdc: &Kdc, wrapper: &[&str]) -> Result<Driver> {
    let mut command = kdc.command("env");
    command.args(wrapper).arg(env::current_exe()?);
    let process = sandbox.spawn("rust", command.arg("kerberos-peer"))?;
    Ok(Driver::new(process))
}

/// Writes the files of a secure cluster, and returns the argument that names them.
pub fn cluster(sandbox: &Sandbox, kdc: &Kdc, name: &str, changes: &Settings) -> Result<Settings> {
    let directory = sandbox.directory(&format!("conf/{name}"))?;
    let core = Settings::new()
        .with("hadoop.security.authentication", "kerberos")
        .with("hadoop.security.authorization", true)
        .with("hadoop.security.auth_to_local", RULES)
        .with("hadoop.proxyuser.hue.hosts", "127.0.0.1")
        .with("hadoop.proxyuser.hue.users", "bob")
        .with("echo.principal", format!("echo/_HOST@{REALM}"))
        .with("echo.keytab", kdc.keytab(SERVER))
        // For tickets that last seconds, and a connection that outlasts them.
        .with("hadoop.kerberos.min.seconds.before.relogin", 1)
        .with("ipc.client.connection.maxidletime", 600_000);
    write_properties(&directory.join("core-site.xml"), &core.and(changes))?;
    let acl = Settings::new().with("security.echo.protocol.acl", "ann,bob,brief,hdfs,ld");
    write_properties(&directory.join("hadoop-policy.xml"), &acl)?;
    Ok(Settings::new().with("conf", directory.display()))
}

/// Starts a server, and returns the arguments that lead a client to it.
pub fn serve(server: &mut Driver, cluster: &Settings) -> Result<Settings> {
    let reply = server.call("serve", cluster)?;
    Ok(cluster.clone().with("address", reply.text("address")?))
}

pub fn login(kdc: &Kdc, name: &str) -> Settings {
    Settings::new()
        .with("principal", format!("{name}@{REALM}"))
        .with("keytab", kdc.keytab(name))
}

/// Unless `arguments` say otherwise, asks by protobuf who the caller is. Calls that differ only in
/// engine and step share a login, and those of one engine share a connection.
pub fn call(client: &mut Driver, arguments: &Settings) -> Result<String> {
    let shared = (arguments.clone()).without(|key| ["engine", "step"].contains(&key));
    let defaults = Settings::new()
        .with("session", Vec::from_iter(shared.assignments()).join(" "))
        .with("engine", "Protobuf")
        .with("step", "identity");
    let reply = client.call("call", &defaults.and(arguments))?;
    Ok(reply.text("outcome")?.to_owned())
}
