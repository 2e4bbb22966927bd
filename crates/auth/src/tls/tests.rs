//! Our records against rustls's own, and against a peer that has the keys and breaks the rules.

use std::io::{Read, Write};
use std::sync::Arc;

use rustls::ContentType::{Alert, ApplicationData, ChangeCipherSpec, Handshake};
use rustls::client::UnbufferedClientConnection;
use rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES;
use rustls::server::{ServerSessionMemoryCache, UnbufferedServerConnection};
use rustls::{AlertDescription, ClientConnection, Connection, ContentType, ServerConnection};

use super::handshake::Side;
use super::layer::{Phase, TlsLayer};
use super::record::{MAX_TEXT_BYTES, first_record};
use super::traffic::Traffic;
use super::*;
use crate::{AuthError, RecordLayer};

const TLS13: [&str; 2] = ["TLSv1.3", "TLS_AES_128_GCM_SHA256"];
const TLS12: [&str; 2] = ["TLSv1.2", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"];

type Client = TlsLayer<UnbufferedClientConnection>;
type Server = TlsLayer<UnbufferedServerConnection>;

fn configs([protocol, suite]: [&str; 2]) -> (Connector, Acceptor) {
    let owner = rcgen::generate_simple_self_signed(["node".to_owned()]).unwrap();
    let chain = Certificates::from_pem(owner.cert.pem().as_bytes()).unwrap();
    let key = owner.signing_key.serialize_pem();
    let identity = Identity::from_pem(key.as_bytes(), None, chain).unwrap();
    let policy = Policy::new(protocol, &[suite]).unwrap();
    let acceptor = Acceptor::new(identity, &policy).unwrap();
    (Connector::new(None, &policy).unwrap(), acceptor)
}

/// rustls with its own records.
struct Reference(Connection);

impl RecordLayer for Reference {
    fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), AuthError> {
        self.0.set_buffer_limit(None);
        self.0.writer().write_all(plain).unwrap();
        self.take_output(wire);
        Ok(())
    }

    fn open(&mut self, wire: &[u8], plain: &mut Vec<u8>) -> Result<usize, AuthError> {
        let mut rest = wire;
        while self.0.read_tls(&mut rest).unwrap() > 0 {
            self.0.process_new_packets()?;
            let _would_block = self.0.reader().read_to_end(plain);
            if rest.is_empty() {
                break;
            }
        }
        Ok(wire.len())
    }

    fn take_output(&mut self, wire: &mut Vec<u8>) {
        while self.0.write_tls(wire).unwrap() > 0 {}
    }
}

fn shake(client: &mut dyn RecordLayer, server: &mut dyn RecordLayer) {
    fn pass(from: &mut dyn RecordLayer, to: &mut dyn RecordLayer) {
        let mut wire = Vec::new();
        from.take_output(&mut wire);
        if !wire.is_empty() {
            assert_eq!(opened(to, &wire).unwrap(), b"");
        }
    }
    for _ in 0..2 {
        pass(client, server);
        pass(server, client);
    }
}

fn our_server(suite: [&str; 2]) -> (Reference, Server) {
    let (connector, acceptor) = configs(suite);
    let client = ClientConnection::new(connector.0, "node".try_into().unwrap()).unwrap();
    let (mut client, mut server) = (Reference(client.into()), acceptor.layer().unwrap());
    shake(&mut client, &mut server);
    (client, server)
}

/// The server sends tickets as Java's does, and cuts its messages into small records.
fn our_client(suite: [&str; 2]) -> (Client, Reference) {
    let (connector, acceptor) = configs(suite);
    let mut config = Arc::unwrap_or_clone(acceptor.0);
    config.session_storage = ServerSessionMemoryCache::new(32);
    (config.send_tls13_tickets, config.max_fragment_size) = (2, Some(40));
    let server = ServerConnection::new(Arc::new(config)).unwrap();
    let (mut client, mut server) = (connector.layer().unwrap(), Reference(server.into()));
    shake(&mut client, &mut server);
    (client, server)
}

fn ours(suite: [&str; 2]) -> (Client, Server) {
    let (connector, acceptor) = configs(suite);
    let (mut client, mut server) = (connector.layer().unwrap(), acceptor.layer().unwrap());
    shake(&mut client, &mut server);
    (client, server)
}

fn traffic<S: Side>(layer: &mut TlsLayer<S>) -> &mut Traffic<S::Data> {
    match &mut layer.phase {
        Phase::Traffic(traffic) => traffic,
        _ => panic!("the connection has no keys"),
    }
}

fn sealed(layer: &mut dyn RecordLayer, plain: &[u8]) -> Vec<u8> {
    let mut wire = Vec::new();
    layer.seal(plain, &mut wire).unwrap();
    wire
}

fn opened(layer: &mut dyn RecordLayer, wire: &[u8]) -> Result<Vec<u8>, AuthError> {
    let mut plain = Vec::new();
    assert_eq!(layer.open(wire, &mut plain)?, wire.len());
    Ok(plain)
}

/// Returns how many records it took.
fn carry(from: &mut dyn RecordLayer, to: &mut dyn RecordLayer, length: usize) -> usize {
    // It ends in zeros, which must not be taken for padding.
    let plain = Vec::from_iter((0..length).rev().map(|left| (left / 2) as u8));
    let wire = sealed(from, &plain);
    assert!(opened(to, &wire).unwrap() == plain);
    let mut rest = &wire[..];
    std::iter::from_fn(|| rest.split_off(..first_record(rest)?.len())).count()
}

#[test]
fn every_suite_agrees_with_rustls_in_both_roles() {
    let names = ALL_CIPHER_SUITES.iter().map(config::java_name);
    let names = Vec::from_iter(names.filter(|name| !name.contains("_RSA_")));
    assert_eq!(names.len(), 6);
    for name in &names {
        let is_older = name.contains("ECDHE");
        let suite = [if is_older { "TLSv1.2" } else { "TLSv1.3" }, name];
        let (mut their_client, mut server) = our_server(suite);
        let (mut client, mut their_server) = our_client(suite);
        for length in [1, MAX_TEXT_BYTES, MAX_TEXT_BYTES + 1, 40_000] {
            carry(&mut their_client, &mut server, length);
            carry(&mut server, &mut their_client, length);
            carry(&mut client, &mut their_server, length);
            carry(&mut their_server, &mut client, length);
        }
    }
}

#[test]
fn requests_for_a_new_key_get_one_answer_before_the_next_text() {
    fn check(ours: &mut dyn RecordLayer, theirs: &mut Reference) {
        for requests in 1..4 {
            for _ in 0..requests {
                theirs.0.refresh_traffic_keys().unwrap();
                carry(theirs, ours, 100);
            }
            assert_eq!(carry(ours, theirs, 100), 2);
            assert_eq!(carry(ours, theirs, 100), 1);
        }
    }
    let (mut client, mut server) = our_server(TLS13);
    check(&mut server, &mut client);
    let (mut client, mut server) = our_client(TLS13);
    check(&mut client, &mut server);
}

#[test]
fn no_key_protects_more_records_than_its_suite_allows() {
    let (mut client, mut server) = our_server(TLS13);
    assert_eq!(traffic(&mut server).record_limit, 1 << 24);
    traffic(&mut server).record_limit = 4;
    // Each key has three records of text, and then the update.
    assert_eq!(carry(&mut server, &mut client, 10 * MAX_TEXT_BYTES), 13);

    let (mut client, mut server) = our_server(TLS12);
    assert_eq!(traffic(&mut server).record_limit, 1 << 24);
    traffic(&mut server).record_limit = 4;
    // The handshake has used one.
    carry(&mut server, &mut client, 2 * MAX_TEXT_BYTES);
    let mut wire = Vec::new();
    assert!(server.seal(b"more", &mut wire).is_err());
    assert_eq!(wire, b"");
}

#[test]
fn a_change_to_any_byte_yields_no_text_and_ends_the_connection() {
    for suite in [TLS13, TLS12] {
        for at in 0..sealed(&mut our_server(suite).0, b"text").len() {
            let (mut client, mut server) = our_server(suite);
            let mut wire = sealed(&mut client, b"text");
            wire[at] ^= 1;
            // A longer record has to become whole.
            wire.extend(sealed(&mut client, &[1; 300]));
            let (mut plain, mut alert) = (Vec::new(), Vec::new());
            assert!(server.open(&wire, &mut plain).is_err(), "byte {at}");
            assert_eq!(plain, b"");
            server.take_output(&mut alert);
            let told = rustls::Error::AlertReceived(AlertDescription::BadRecordMac);
            assert_eq!(opened(&mut client, &alert), Err(told.into()));
            assert!(server.seal(b"more", &mut alert).is_err());
        }
    }
}

#[test]
fn nothing_counts_after_close_notify() {
    for suite in [TLS13, TLS12] {
        let (mut client, mut server) = our_server(suite);
        let mut wire = sealed(&mut client, b"last");
        client.0.send_close_notify();
        client.take_output(&mut wire);
        wire.extend_from_within(..);
        assert_eq!(opened(&mut server, &wire).unwrap(), b"last");
    }
}

/// What our server makes of these records from a client with the right keys.
fn served(suite: [&str; 2], records: &[(ContentType, &[u8])]) -> Result<Vec<u8>, AuthError> {
    let ((mut client, mut server), mut wire) = (ours(suite), Vec::new());
    for (kind, text) in records {
        traffic(&mut client).seal_record(*kind, text, &mut wire);
    }
    let mut plain = Vec::new();
    let outcome = server.open(&wire, &mut plain);
    assert!(outcome.is_ok() || plain.is_empty());
    outcome.map(|_| plain)
}

#[test]
fn what_the_protocol_allows_between_texts_is_passed_over() {
    let text = (ApplicationData, &b"text"[..]);
    let idle = [(ApplicationData, &b""[..]); 32];
    let patient = [&idle[..], &[text], &idle, &[text]].concat();
    assert_eq!(served(TLS13, &patient).unwrap(), b"texttext");
    assert_eq!(served(TLS13, &[(Alert, &[1, 90]), text]).unwrap(), b"text");
    assert_eq!(served(TLS12, &[(Alert, &[1, 100]), text]).unwrap(), b"text");
    // The helper appends the kind, so a kind of 0 makes padding.
    let padded = (ContentType::from(0), &b"text\x17\0\0"[..]);
    assert_eq!(served(TLS13, &[padded]).unwrap(), b"text");
}

#[test]
fn a_peer_with_the_keys_is_held_to_the_protocol() {
    let text = (ApplicationData, &b"text"[..]);
    let breaches: [(_, &[(_, &[u8])]); 14] = [
        (TLS13, &[(ApplicationData, &b""[..]); 33]),
        (TLS13, &[(ApplicationData, &[1; MAX_TEXT_BYTES + 1])]),
        (TLS12, &[(ApplicationData, &[1; MAX_TEXT_BYTES + 1])]),
        (TLS13, &[(ContentType::from(0), &[0; 9])]),
        (TLS13, &[(ChangeCipherSpec, &[1])]),
        (TLS13, &[(Alert, &[1, 100])]),
        (TLS12, &[(Alert, &[2, 40])]),
        (TLS13, &[(Alert, &[1])]),
        (TLS13, &[(Handshake, &[])]),
        // A renegotiation, and a ticket from a client.
        (TLS12, &[(Handshake, &[1, 0, 0, 0])]),
        (TLS13, &[(Handshake, &[4, 0, 0, 1, 0])]),
        // Key updates: with an unknown request, with more under the old key, and interrupted.
        (TLS13, &[(Handshake, &[24, 0, 0, 1, 2])]),
        (TLS13, &[(Handshake, &[24, 0, 0, 1, 0, 24])]),
        (TLS13, &[(Handshake, &[24, 0]), text]),
    ];
    for (number, (suite, records)) in breaches.into_iter().enumerate() {
        assert!(served(suite, records).is_err(), "breach {number}");
    }
    // After an update, here in two records, the old key opens nothing.
    let update = [(Handshake, &[24, 0][..]), (Handshake, &[0, 1, 0]), text];
    let refusal = rustls::Error::DecryptError;
    assert_eq!(served(TLS13, &update), Err(refusal.into()));
}
