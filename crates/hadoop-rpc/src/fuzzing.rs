//! Entry points for the fuzz targets, for what the public API reaches only through a socket.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::SystemTime;

use bytes::Bytes;
use croupier_auth::Secret;
use croupier_auth::digest_md5::{self, Qop};

use crate::authorization::hosts::Hosts;
use crate::kerberos::rules::Rules;
use crate::kerberos::{layer, principal};
use crate::protocol::{Inbound, Outbound, SASL_DIGEST_URI, SASL_REALM, WireError};
use crate::server::session::{Event, Session};
use crate::{Acl, Protection, Router, ServerBuilder};

const FRAME_LIMIT: usize = 1 << 16;

/// Gives a server's connection `reads`, and runs each call as far as it goes without waiting.
pub fn serve<'a>(server: ServerBuilder, router: &Router, reads: impl Iterator<Item = &'a [u8]>) {
    let mut session = Session::new(Arc::new(server.policy), Ipv4Addr::LOCALHOST.into());
    for read in reads {
        session.buffer().extend_from_slice(read);
        loop {
            match session.next_event(SystemTime::UNIX_EPOCH) {
                Ok(Some(Event::Call(_, call))) => {
                    if let Ok(mut answer) = router.start(call) {
                        let _ = answer
                            .as_mut()
                            .poll(&mut Context::from_waker(Waker::noop()));
                    }
                }
                Ok(Some(Event::Handshake(..))) => {}
                Ok(Some(Event::Blocking(step))) => match step() {
                    Ok(found) => drop(session.resume(found)),
                    Err(_) => return,
                },
                Ok(None) => break,
                Err(_) => return,
            }
        }
    }
}

/// Wraps `signed` as a client would, and follows it with `forged` as it is.
///
/// # Panics
///
/// If the frames that come out are not exactly those of `signed`.
pub fn unwrap(signed: &[u8], forged: &[u8]) {
    let (qops, password) = ([Qop::Integrity], Secret::from("password"));
    let server = digest_md5::Server::new(SASL_REALM, SASL_DIGEST_URI, &qops).unwrap();
    let challenge = server.challenge();
    let (client, response) =
        digest_md5::Client::respond(&challenge, "user", &password, SASL_DIGEST_URI, &qops).unwrap();
    let accepted = server
        .verify(&response, |_| Some(password.clone()))
        .unwrap();

    let mut outbound = Outbound::default();
    outbound.protect_requests(Box::new(
        client.finish(&accepted.reply).unwrap().unwrap().wrapper,
    ));
    outbound.frames().extend_from_slice(signed);
    let mut protected = Inbound::default();
    protected.protect(Box::new(accepted.protection.unwrap().unwrapper));
    protected.buffer().extend(outbound.chunk().unwrap());
    protected.buffer().extend_from_slice(forged);

    let mut plain = Inbound::default();
    plain.buffer().extend_from_slice(signed);
    assert_eq!(frames(protected), frames(plain));
}

/// Takes `message` for each side's part in the agreement on Kerberos's protection.
///
/// # Panics
///
/// If a level comes out that its side did not want.
pub fn agree_on_protection(message: &[u8]) {
    let wanted = [Protection::Privacy, Protection::Integrity];
    let chosen = layer::choose(message, &wanted).ok();
    let read = layer::read_choice(message, &wanted, "a@R").ok();
    assert!(chosen.iter().chain(&read).all(|one| wanted.contains(one)));
}

/// Takes `setting` for rules, a glob, an ACL and a list of hosts, and tries `name` on them. No
/// name is looked up.
///
/// # Panics
///
/// If Hadoop's mechanism lets a name through that is not simple.
pub fn judge_name(setting: &str, name: &str) {
    if let Ok(rules) = Rules::parse(setting, false)
        && let Ok(user) = rules.user_of(name, Some("R"))
    {
        assert!(!user.contains(['/', '@']));
    }
    principal::fits_glob(setting, name);
    Acl::parse(setting).allows(name, Some(name), || &[]);
    if let Ok(hosts) = Hosts::parse(setting) {
        hosts.include(Ipv4Addr::LOCALHOST.into());
    }
}

fn frames(mut inbound: Inbound) -> Vec<Bytes> {
    let next = || inbound.next_frame(FRAME_LIMIT).transpose();
    let frames = std::iter::from_fn(next).map_while(Result::<_, WireError>::ok);
    frames.collect()
}
