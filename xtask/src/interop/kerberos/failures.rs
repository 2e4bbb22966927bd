//! What our client says when Kerberos fails, and that it then never settles for SIMPLE.

use std::time::Instant;

use anyhow::Result;
use hadoop_rpc::Server;
use xtask::settings::Settings;

use super::kdc::{Kdc, REALM};
use super::peers::{self, AN_HOUR_AHEAD, SERVER, call, login};
use super::require_mention;
use crate::echo;
use crate::interop::case::Context;

const WRONG: &str = "wrong Kerberos principal or key";
const UNREACHABLE: &str = "the KDC is unreachable";

pub fn of_clients(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let mut kdc = Kdc::start(sandbox)?;
    kdc.add(sandbox, &[SERVER, "ann", "bob", "eve", "gone", "rekeyed"])?;
    kdc.add_short_lived(sandbox, "brief")?;
    kdc.administer(sandbox, &["delprinc", "gone"])?;
    kdc.administer(sandbox, &["cpw", "-randkey", "rekeyed"])?;
    let cache = |name: &str| Settings::new().with("cache", name);
    let brief_cache = cache(&kdc.log_in(sandbox, "brief")?);

    let falling_back = Settings::new().with("ipc.client.fallback-to-simple-auth-allowed", true);
    let lenient = peers::cluster(sandbox, &kdc, "lenient", &falling_back)?;
    let strict = peers::cluster(sandbox, &kdc, "strict", &Settings::new())?;
    let other = Settings::new().with("echo.principal", format!("rm/_HOST@{REALM}"));
    let expects_another = peers::cluster(sandbox, &kdc, "other", &other)?;
    let mut peer = peers::rust(sandbox, &kdc, &[])?;
    let mut ahead = peers::rust(sandbox, &kdc, &AN_HOUR_AHEAD)?;
    let server = peers::serve(&mut peer, &lenient)?;
    let server_ahead = peers::serve(&mut ahead, &lenient)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let simple = runtime.block_on(Server::builder().bind("127.0.0.1:0", echo::router()))?;
    let simple = Settings::new().with("address", simple.local_addr());

    let mut expect = |arguments: Settings, expected: &str| {
        require_mention(&call(&mut peer, &server.clone().and(&arguments))?, expected)
    };
    let (ann, bob, brief) = (login(&kdc, "ann"), login(&kdc, "bob"), login(&kdc, "brief"));
    expect(brief.clone().with("step", "whoami"), "KERBEROS")?;
    let issued = Instant::now();
    expect(login(&kdc, "gone"), WRONG)?;
    expect(login(&kdc, "rekeyed"), WRONG)?;
    expect(ann.clone().with("keytab", kdc.keytab("bob")), WRONG)?;
    expect(ann.clone().and(&expects_another), WRONG)?;
    expect(login(&kdc, "absent"), "cannot read the keytab")?;
    expect(cache("no-such-cache"), "there is no Kerberos ticket")?;
    expect(ann.clone().and(&server_ahead), "clock skew is too great")?;
    let to_simple = ann.and(&simple).with("step", "whoami");
    expect(to_simple.clone(), &format!("ann@{REALM} SIMPLE"))?;
    expect(
        to_simple.and(&strict),
        "fallback-to-simple-auth-allowed is off",
    )?;

    // The server's keytab is read for each connection.
    kdc.administer(sandbox, &["cpw", "-randkey", SERVER])?;
    expect(login(&kdc, "eve"), WRONG)?;
    kdc.administer(sandbox, &["ktadd", "-k", &kdc.keytab(SERVER), SERVER])?;
    expect(bob.with("step", "whoami"), "KERBEROS")?;

    Kdc::outlive_tickets(issued);
    expect(brief_cache.clone(), "the Kerberos ticket has expired")?;
    kdc.log_in(sandbox, "brief")?;
    expect(brief_cache.with("step", "whoami"), "KERBEROS")?;
    let unanswered = login(&kdc, "rekeyed");
    kdc.while_frozen(|| expect(unanswered, UNREACHABLE))?;
    kdc.stop()?;
    expect(login(&kdc, "gone"), UNREACHABLE)?;
    expect(brief.with("engine", "Writable"), UNREACHABLE)
}
