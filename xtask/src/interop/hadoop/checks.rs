//! What each probe must give. One table judges both directions.

use hadoop_rpc::Engine::{self, Protobuf, Writable};
use hadoop_rpc::Protection::{self, Authentication, Integrity, Privacy};

use super::probe::Identity::{self, Bob, BobAsAnn, Token};
use super::probe::{Direction, Probe, Setup, Variant};
use crate::echo;

const IPC: &str = "org.apache.hadoop.ipc";
const SECURITY: &str = "org.apache.hadoop.security";

/// A probe, and how its outcome must begin.
type Check = (Probe, String);

pub fn all(direction: Direction) -> Vec<(Setup, Vec<Check>)> {
    let mut all = Vec::new();
    for engine in [Protobuf, Writable] {
        all.push((Setup::Simple, simple(engine, direction)));
        let busy = format!("{IPC}.RetriableException (4): Server too busy");
        all.push((Setup::Cramped, vec![check(engine, Bob, "flood", busy)]));
        for protection in [Authentication, Integrity, Privacy] {
            all.push((Setup::Tokens(protection), tokens(engine, protection)));
        }
    }
    all
}

fn check(engine: Engine, identity: Identity, step: &'static str, expected: impl ToString) -> Check {
    (
        Probe {
            engine,
            variant: Variant::Echo,
            identity,
            step,
        },
        expected.to_string(),
    )
}

fn working(engine: Engine, identity: Identity, caller: &str) -> Vec<Check> {
    let not_found = "java.io.FileNotFoundException (1): no such thing";
    let mut steps = vec![
        ("whoami", caller),
        ("pause", caller),
        ("large", "same"),
        ("fail", not_found),
    ];
    if engine == Writable {
        steps.push(("shift", "[a@11, null, b@-70300]"));
    }
    let checks = steps.into_iter();
    checks
        .map(|(step, expected)| check(engine, identity, step, expected))
        .collect()
}

fn simple(engine: Engine, direction: Direction) -> Vec<Check> {
    let (name, no_method, no_protocol) = if engine == Protobuf {
        let no_method = format!("{IPC}.RpcNoSuchMethodException (2): Unknown method missing");
        (echo::PROTOBUF, no_method, "RpcNoSuchProtocolException (3)")
    } else {
        let no_method = "java.io.IOException (1): java.lang.NoSuchMethodException".to_owned();
        (echo::WRITABLE, no_method, "RpcServerException (4)")
    };
    let no_protocol = format!("{IPC}.{no_protocol}: Unknown protocol: croupier.interop.Absent");
    let mismatch = format!(
        "{IPC}.RPC$VersionMismatch (6): Protocol {name} version mismatch. (client = 8, server = 7)"
    );
    let mut checks = working(engine, Bob, "bob SIMPLE");
    checks.push(check(engine, Bob, "signature", "same"));
    for (variant, expected) in [
        (Variant::Extended, no_method),
        (Variant::Newer, mismatch),
        (Variant::Absent, no_protocol),
    ] {
        checks.push((
            Probe {
                engine,
                variant,
                identity: Bob,
                step: "missing",
            },
            expected,
        ));
    }
    let no_proxy_user = format!("{SECURITY}.authorize.AuthorizationException (15)");
    checks.push(check(engine, BobAsAnn, "whoami", no_proxy_user));
    // Java's client would carry on in clear.
    if direction == Direction::RustCallsJava {
        let holder = Token("ann", "right", Privacy);
        checks.push(check(engine, holder, "whoami", "refused to authenticate"));
    }
    checks
}

fn tokens(engine: Engine, protection: Protection) -> Vec<Check> {
    let other = if protection == Privacy {
        Integrity
    } else {
        Privacy
    };
    let refusals = [
        (
            Bob,
            format!("{SECURITY}.AccessControlException (15): SIMPLE authentication is not"),
        ),
        (
            Token("ann", "wrong", protection),
            "javax.security.sasl.SaslException".to_owned(),
        ),
        (
            Token("eve", "right", protection),
            format!("{SECURITY}.token.SecretManager$InvalidToken"),
        ),
        (
            Token("ann", "right", other),
            "refused to authenticate".to_owned(),
        ),
    ];
    let mut checks = working(engine, Token("ann", "right", protection), "ann TOKEN");
    checks.extend(refusals.map(|(identity, expected)| check(engine, identity, "whoami", expected)));
    checks
}
