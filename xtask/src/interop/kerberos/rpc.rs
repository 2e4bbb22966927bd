//! Each side's client against the other's server. One table judges both directions.

use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use xtask::peer::Peer;
use xtask::settings::Settings;

use super::kdc::Kdc;
use super::peers::{self, SERVER, call, login};
use crate::interop::case::Context;
use crate::interop::driver::Driver;

const LEVELS: [&str; 3] = ["authentication", "integrity", "privacy"];
const UNAUTHORIZED: &str = "org.apache.hadoop.security.authorize.AuthorizationException";

pub fn both_directions(context: &Context, peer: Peer) -> Result<()> {
    let sandbox = &context.sandbox;
    let kdc = Kdc::start(sandbox)?;
    kdc.add(
        sandbox,
        &[SERVER, "ann", "eve", "hue", "Loud", "nn/localhost"],
    )?;
    kdc.add_short_lived(sandbox, "brief")?;
    let cache = Settings::new().with("cache", kdc.log_in(sandbox, "ann")?);
    let mut clusters = Vec::new();
    for level in LEVELS {
        let protection = Settings::new().with("hadoop.rpc.protection", level);
        clusters.push(peers::cluster(sandbox, &kdc, level, &protection)?);
    }
    let mut java = peers::java(sandbox, &kdc, peer)?;
    let mut rust = peers::rust(sandbox, &kdc, &[])?;
    let serve = |side: &mut Driver| -> Result<Vec<Settings>> {
        (clusters.iter().map(|one| peers::serve(side, one))).collect()
    };
    let (java_servers, rust_servers) = (serve(&mut java)?, serve(&mut rust)?);
    let mut directions = [
        ("Java calls Rust", java, rust_servers),
        ("Rust calls Java", rust, java_servers),
    ];
    for (direction, client, servers) in &mut directions {
        for (arguments, expected) in checks(&kdc, servers, &clusters, &cache) {
            expect(client, &arguments, expected).context(*direction)?;
        }
    }
    across_expiry(&kdc, &mut directions)
}

/// Each call's arguments, and how its outcome must begin.
fn checks(
    kdc: &Kdc,
    servers: &[Settings],
    clusters: &[Settings],
    cache: &Settings,
) -> Vec<(Settings, &'static str)> {
    let mut checks = Vec::new();
    for (level, server) in servers.iter().enumerate() {
        let ann = login(kdc, "ann").and(server);
        let other_level = &clusters[(level + 1) % clusters.len()];
        checks.extend([
            // First, since Java wraps a connection's first call together with its context.
            (ann.clone().with("step", "large"), "same"),
            (ann.clone(), "ann"),
            (ann.clone().with("engine", "Writable"), "ann"),
            (
                ann.clone().with("step", "whoami"),
                "ann@CROUPIER.TEST KERBEROS",
            ),
            (ann.and(other_level), "refused to authenticate"),
        ]);
    }
    let as_user = |name| login(kdc, name).and(&servers[2]);
    checks.extend([
        (cache.clone().and(&servers[2]), "ann"),
        (as_user("nn/localhost"), "hdfs"),
        (as_user("Loud"), "ld"),
        (as_user("eve"), UNAUTHORIZED),
        (as_user("hue").with("impersonate", "bob"), "bob by hue"),
        (as_user("hue").with("impersonate", "ann"), UNAUTHORIZED),
        (as_user("ann").with("impersonate", "bob"), UNAUTHORIZED),
    ]);
    checks
}

/// An open connection goes on without the KDC, and a new one logs in again.
fn across_expiry(kdc: &Kdc, directions: &mut [(&str, Driver, Vec<Settings>)]) -> Result<()> {
    let mut at_each_level = |engine: &str| -> Result<Vec<usize>> {
        let mut logins = Vec::new();
        for (direction, client, servers) in directions.iter_mut() {
            let before = kdc.logins("brief")?;
            for server in servers {
                let arguments = login(kdc, "brief").and(server).with("engine", engine);
                expect(client, &arguments, "brief").context(direction.to_owned())?;
            }
            logins.push(kdc.logins("brief")? - before);
        }
        Ok(logins)
    };
    at_each_level("Protobuf")?;
    Kdc::outlive_tickets(Instant::now());
    let (when_open, when_new) = (at_each_level("Protobuf")?, at_each_level("Writable")?);
    ensure!(
        when_open == [0, 0] && !when_new.contains(&0),
        "the clients logged in {when_open:?} times on open connections, and {when_new:?} on new ones"
    );
    Ok(())
}

fn expect(client: &mut Driver, arguments: &Settings, expected: &str) -> Result<()> {
    let outcome = call(client, arguments)?;
    let start = outcome.split([':', '(']).next().unwrap_or_default();
    ensure!(
        start.trim_end() == expected,
        "{arguments:?}\n  expected {expected}\n  found {outcome:.400}"
    );
    Ok(())
}
