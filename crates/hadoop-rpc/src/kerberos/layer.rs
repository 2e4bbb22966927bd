//! The agreement on a level of protection (RFC 4752, section 3), and the wrapping that follows.

use std::sync::Arc;

use croupier_sys::gss::{self, Context};
use parking_lot::Mutex;

use super::KerberosError;
use crate::protocol::{Unwrap, Wrap, Wrapping};
use crate::{Protection, WireError};

/// 64 KiB, as in Hadoop. Java puts this much of the context and the first call into one token,
/// which has to fit a frame of the handshake.
const LARGEST_TOKEN: [u8; 3] = [1, 0, 0];

fn bit(protection: Protection) -> u8 {
    match protection {
        Protection::Authentication => 1,
        Protection::Integrity => 2,
        Protection::Privacy => 4,
    }
}

/// A server's offer, or a client's choice.
pub fn encode(protections: &[Protection]) -> [u8; 4] {
    let bits = protections.iter().fold(0, |bits, &one| bits | bit(one));
    let [high, middle, low] = if bits > 1 { LARGEST_TOKEN } else { [0; 3] };
    [bits, high, middle, low]
}

/// The first of `wanted` that the server offers.
pub fn choose(offer: &[u8], wanted: &[Protection]) -> Result<Protection, String> {
    let &[bits, _, _, _] = offer else {
        return Err("the server's offer of protection is malformed".to_owned());
    };
    let is_offered = |&one: &Protection| bits & bit(one) != 0;
    wanted.iter().copied().find(is_offered).ok_or_else(|| {
        let offered = Vec::from_iter(Protection::ALL.into_iter().filter(is_offered));
        format!("hadoop.rpc.protection is {offered:?} on the server, and {wanted:?} here")
    })
}

/// The client's choice. It may add the name that it acts under, which can only be its own.
pub fn read_choice(
    choice: &[u8],
    offered: &[Protection],
    principal: &str,
) -> Result<Protection, &'static str> {
    let ([bits, ..], identity) =
        (choice.split_first_chunk::<4>()).ok_or("the choice of protection is malformed")?;
    if !identity.is_empty() && identity != principal.as_bytes() {
        return Err("the authorization id is not the principal");
    }
    let chosen = offered.iter().copied().find(|&one| bit(one) == *bits);
    chosen.ok_or("the chosen protection was not offered")
}

pub fn sign(context: &mut Context, text: &[u8]) -> Result<Vec<u8>, KerberosError> {
    let mut token = Vec::new();
    let signed = context.wrap(false, text, &mut token);
    signed.map(|()| token).map_err(failure)
}

pub fn verify(context: &mut Context, token: &[u8]) -> Result<Vec<u8>, KerberosError> {
    let mut text = Vec::new();
    let verified = context.unwrap(false, token, &mut text);
    verified.map(|()| text).map_err(failure)
}

fn failure(error: gss::Error) -> KerberosError {
    KerberosError::of(error, "protecting a message")
}

/// What protects the frames after the handshake, if anything does.
pub fn wrapping(context: Context, protection: Protection) -> Option<Wrapping> {
    let layer = Layer {
        context: Arc::new(Mutex::new(context)),
        encrypts: protection == Protection::Privacy,
    };
    (protection != Protection::Authentication).then(|| Wrapping {
        wrapper: Box::new(layer.clone()),
        unwrapper: Box::new(layer),
    })
}

/// Both directions share one context.
#[derive(Clone)]
struct Layer {
    context: Arc<Mutex<Context>>,
    encrypts: bool,
}

impl Wrap for Layer {
    fn wrap(&mut self, text: &[u8], token: &mut Vec<u8>) -> Result<(), WireError> {
        let outcome = self.context.lock().wrap(self.encrypts, text, token);
        outcome.map_err(|error| WireError::invalid(failure(error)))
    }
}

impl Unwrap for Layer {
    fn unwrap(&mut self, token: &[u8], text: &mut Vec<u8>) -> Result<(), WireError> {
        let outcome = self.context.lock().unwrap(self.encrypts, token, text);
        outcome.map_err(|error| WireError::invalid(failure(error)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Protection::{Authentication, Integrity, Privacy};

    #[test]
    fn the_client_takes_its_first_wish_that_is_offered() {
        let offer = encode(&[Authentication, Integrity]);
        assert_eq!(choose(&offer, &Protection::ALL), Ok(Authentication));
        assert_eq!(choose(&offer, &[Privacy, Integrity]), Ok(Integrity));
        assert!(choose(&offer, &[Privacy]).is_err());
        assert!(choose(&offer[..3], &[Integrity]).is_err());
    }

    #[test]
    fn the_server_takes_one_offered_level_from_the_principal_itself() {
        let read = |choice: &[u8]| read_choice(choice, &[Integrity, Privacy], "ann@R").ok();
        assert_eq!(read(&encode(&[Privacy])), Some(Privacy));
        assert_eq!(read(b"\x02\x01\0\0ann@R"), Some(Integrity));
        for choice in [
            &b"\x01\0\0\0"[..],
            b"\x06\0\0\0",
            b"\x04\0\0\0bob@R",
            b"\x04",
        ] {
            assert_eq!(read(choice), None, "{choice:?}");
        }
    }
}
