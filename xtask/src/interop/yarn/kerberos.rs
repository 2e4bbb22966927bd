//! A ResourceManager that demands Kerberos, asked by a daemon whose tickets expire meanwhile.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::settings::Settings;

use super::Releases;
use super::cluster::Cluster;
use super::host::{App, Host};
use super::site::{Site, holdings};
use crate::interop::case::Context;
use crate::interop::kerberos::daemon::{DOCTOR, require_outcome};
use crate::interop::kerberos::kdc::{Kdc, REALM};
use crate::interop::kerberos::peers;

const FINISHED: &str = "applicationsFinishedAtResourceManager";
const PRINCIPAL: &str = "yarn.resourcemanager.principal";

pub fn resource_manager(context: &Context, releases: Releases) -> Result<()> {
    let sandbox = &context.sandbox;
    let kdc = Kdc::start(sandbox)?;
    let daemon = hadoop_rpc::kerberos::on_this_host("croupier/_HOST");
    kdc.add(sandbox, &["rm/localhost", "ann"])?;
    kdc.add_short_lived(sandbox, &daemon)?;
    let secure = Settings::new()
        .with("hadoop.security.authentication", "kerberos")
        .with("hadoop.rpc.protection", "privacy")
        .with(PRINCIPAL, format!("rm/_HOST@{REALM}"))
        .with("yarn.resourcemanager.keytab", kdc.keytab("rm/localhost"));
    let mut cluster = Cluster::start_with(context, releases, &secure, &kdc.environment())?;
    let secure = secure.with("yarn.resourcemanager.address", cluster.address);
    let own = Settings::new()
        .with("croupier.cleanup.interval", "1s")
        .with(
            "croupier.kerberos.principal",
            format!("croupier/_HOST@{REALM}"),
        )
        .with("croupier.kerberos.keytab", kdc.keytab(&daemon));
    let site = Site::create(sandbox, "node", &own.and(&secure))?;
    let mut serve = site.serve(context)?;
    serve.wrapper = kdc.environment().assignments().collect();
    let conf_dir = serve.arguments.clone();
    let croupier = serve.start(sandbox)?;

    let mut user = peers::java(sandbox, &kdc, releases.hadoop)?;
    let ann = peers::cluster(sandbox, &kdc, "user", &secure)?.and(&peers::login(&kdc, "ann"));
    let mut java = Command::new("java");
    java.envs(kdc.environment().iter());
    let mut bridge = Host::start(sandbox, &site, Host::jars(sandbox, releases.hadoop)?, java)?;
    cluster.await_active()?;
    let doctor = |changes: Settings, code, expected: &str| {
        let mut command = kdc.command(&context.binary);
        command.args(DOCTOR).args(&conf_dir);
        require_outcome(
            sandbox,
            command.args(changes.conf_arguments()),
            code,
            expected,
        )
    };
    doctor(Settings::new(), 0, &format!("{} answers", cluster.address))?;
    let another = Settings::new().with(PRINCIPAL, "yarn/_HOST");
    doctor(another, 1, "wrong Kerberos principal")?;

    bridge.open()?;
    let mut apps = Vec::new();
    for number in 0..2 {
        let mut app = App::new(number, &site, &croupier);
        app.id = user.call("submit", &ann)?.text("app")?.to_owned();
        bridge.started(&app)?;
        apps.push(ann.clone().with("app", app.id));
    }
    bridge.await_state(true, 0)?;
    bridge.close()?;
    for (app, left) in apps.iter().zip([1, 0]) {
        user.call("kill", app)?;
        sandbox.wait_until("the ResourceManager's answer", || {
            Ok(croupier.metric(FINISHED)? == 2 - left)
        })?;
        if left > 0 {
            Kdc::outlive_tickets(Instant::now());
        }
        let held = holdings(&croupier)?;
        ensure!(held == [0, left], "the daemon holds {held:?}");
    }
    let failures = croupier.metric("resourceManagerPollFailures")?;
    ensure!(failures == 0, "{failures} rounds of questions failed");
    Ok(())
}
