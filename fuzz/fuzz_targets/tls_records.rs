//! The records of TLS 1.2 and 1.3, which Croupier frames and decrypts itself after the handshake.
#![no_main]

use std::sync::LazyLock;

use croupier_auth::tls::{Acceptor, Certificates, Connector, Identity, Policy};
use croupier_fuzz::{Edit, carry};

static ENDS: LazyLock<[(Connector, Acceptor); 2]> = LazyLock::new(|| {
    let owner = rcgen::generate_simple_self_signed(["server".to_owned()]).unwrap();
    ["TLSv1.2", "TLSv1.3"].map(|protocol| {
        let policy = Policy::new(protocol, &[]).unwrap();
        let chain = Certificates::from_pem(owner.cert.pem().as_bytes()).unwrap();
        let identity =
            Identity::from_pem(owner.signing_key.serialize_pem().as_bytes(), None, chain);
        let acceptor = Acceptor::new(identity.unwrap(), &policy).unwrap();
        (Connector::new(None, &policy).unwrap(), acceptor)
    })
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [mode, rest @ ..] = input
        && let Some(mut edit) = Edit::new(rest)
    {
        let (connector, acceptor) = &ENDS[usize::from(mode & 1)];
        let (mut from, mut to) = (connector.connect().unwrap(), acceptor.accept().unwrap());
        // The handshake is the library's, and passes unedited.
        for _ in 0..5 {
            let mut flight = Vec::new();
            from.take_output(&mut flight);
            assert_eq!(to.open(&flight, &mut Vec::new()), Ok(flight.len()));
            (from, to) = (to, from);
        }
        for length in [1, 100, 13, 16_384, 16_385, 40_000] {
            if carry(&mut *from, &mut *to, length, true, &mut edit).is_err() {
                break;
            }
            (from, to) = (to, from);
        }
    }
});
