//! MIT's KDC on loopback, with a realm of its own.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use xtask::process::{Process, Signal};
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use crate::interop::yarn::node::free_address;

pub const REALM: &str = "CROUPIER.TEST";
/// How long the tickets of [`Kdc::add_short_lived`] last.
const SHORT_LIFE: Duration = Duration::from_secs(10);

/// Killed when dropped.
pub struct Kdc {
    files: Files,
    process: Process,
}

struct Files(PathBuf);

impl Kdc {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let (files, address) = (Files(sandbox.directory("kdc")?), free_address("127.0.0.1")?);
        let directory = files.0.display();
        // Nothing here can lead to another host, or to the user's own tickets.
        let settings = format!(
            "[libdefaults]
             default_realm = {REALM}
             default_ccache_name = FILE:{directory}/no-tickets
             default_client_keytab_name = FILE:{directory}/no-keys
             dns_lookup_kdc = false
             dns_lookup_realm = false
             dns_uri_lookup = false
             dns_canonicalize_hostname = false
             rdns = false
             qualify_shortname = \"\"
             udp_preference_limit = 1
             [realms]
             {REALM} = {{
               kdc = {address}
             }}
             [domain_realm]
             localhost = {REALM}\n"
        );
        let own_settings = format!(
            "[realms]
             {REALM} = {{
               kdc_listen = {address}
               kdc_tcp_listen = {address}
               database_name = {directory}/principals
               key_stash_file = {directory}/stash
             }}
             [logging]
             default = STDERR\n"
        );
        for (name, text) in [("krb5.conf", settings), ("kdc.conf", own_settings)] {
            let lines = text.split_inclusive('\n').map(str::trim_start);
            fs::write(files.0.join(name), String::from_iter(lines))?;
        }
        let create = ["create", "-s", "-P", "protects nothing"];
        sandbox.run("kdb5_util", files.command("kdb5_util").args(create))?;
        let mut process = sandbox.spawn("kdc", files.command("krb5kdc").arg("-n"))?;
        process.wait_for_line("commencing operation")?;
        Ok(Self { files, process })
    }

    /// What leads a program, or a JVM, to this KDC and no other.
    pub fn environment(&self) -> Settings {
        self.files.environment()
    }

    /// Runs `program` in that environment.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.files.command(program)
    }

    /// Adds principals, each with its [`Self::keytab`].
    pub fn add(&self, sandbox: &Sandbox, names: &[&str]) -> Result<()> {
        (names.iter()).try_for_each(|name| self.add_with(sandbox, name, &[]))
    }

    pub fn add_short_lived(&self, sandbox: &Sandbox, name: &str) -> Result<()> {
        let life = format!("{} seconds", SHORT_LIFE.as_secs());
        self.add_with(sandbox, name, &["-maxlife", &life])
    }

    fn add_with(&self, sandbox: &Sandbox, name: &str, options: &[&str]) -> Result<()> {
        self.administer(
            sandbox,
            &[&["addprinc", "-randkey"], options, &[name]].concat(),
        )?;
        self.administer(sandbox, &["ktadd", "-k", &self.keytab(name), name])
    }

    /// Runs one command of `kadmin`.
    pub fn administer(&self, sandbox: &Sandbox, words: &[&str]) -> Result<()> {
        let mut command = self.command("kadmin.local");
        sandbox.run("kadmin", command.args(["-p", "admin"]).args(words))?;
        Ok(())
    }

    pub fn keytab(&self, name: &str) -> String {
        self.file(name, "keytab")
    }

    /// Runs `kinit`, and returns the ticket cache.
    pub fn log_in(&self, sandbox: &Sandbox, name: &str) -> Result<String> {
        let (cache, keytab) = (self.file(name, "tickets"), self.keytab(name));
        let arguments = ["-c", &cache, "-k", "-t", &keytab, name];
        sandbox.run("kinit", self.command("kinit").args(arguments))?;
        Ok(cache)
    }

    fn file(&self, name: &str, suffix: &str) -> String {
        let name = name.replace('/', "-");
        format!("{}/{name}.{suffix}", self.files.0.display())
    }

    /// How often `name` has logged in.
    pub fn logins(&self, name: &str) -> Result<usize> {
        let (log, client) = (
            self.process.output()?,
            format!(" {name}@{REALM} for krbtgt/"),
        );
        let is_login = |line: &&str| line.contains("ISSUE") && line.contains(&client);
        Ok(log.lines().filter(is_login).count())
    }

    /// Returns once all short-lived tickets that were issued before `moment` have expired.
    pub fn outlive_tickets(moment: Instant) {
        // Tickets count whole seconds.
        let end = moment + SHORT_LIFE + Duration::from_secs(2);
        thread::sleep(end.saturating_duration_since(Instant::now()));
    }

    /// Meanwhile the KDC takes connections and answers nothing.
    pub fn while_frozen(&mut self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.process.signal(Signal::STOP)?;
        work()?;
        self.process.signal(Signal::CONT)
    }

    pub fn stop(&mut self) -> Result<()> {
        self.process.signal(Signal::TERM)?;
        let status = self.process.wait()?;
        ensure!(status.success(), "the KDC ended with {status}");
        Ok(())
    }
}

impl Files {
    fn environment(&self) -> Settings {
        let file = |name| self.0.join(name).display().to_string();
        let for_java = format!("-Djava.security.krb5.conf={}", file("krb5.conf"));
        Settings::new()
            .with("KRB5_CONFIG", file("krb5.conf"))
            .with("KRB5_KDC_PROFILE", file("kdc.conf"))
            .with("KRB5CCNAME", file("no-tickets"))
            .with("KRB5RCACHEDIR", self.0.display())
            .with("JAVA_TOOL_OPTIONS", for_java)
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let path = env::var("PATH").unwrap_or_default();
        let mut command = Command::new(program);
        command.env("PATH", format!("{path}:/usr/sbin:/sbin"));
        command.envs(self.environment().iter());
        command
    }
}
