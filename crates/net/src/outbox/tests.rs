use std::future::poll_fn;

use croupier_auth::{AuthError, RecordLayer};
use croupier_base::budget::Pool;
use tokio::io::AsyncReadExt;

use super::*;

/// Adds one to each byte, in place if it may.
struct Shift;

/// Puts brackets around what it is given.
struct Frame;

struct Failed;

impl RecordLayer for Failed {
    fn seal(&mut self, _: &[u8], _: &mut Vec<u8>) -> Result<(), AuthError> {
        Err(AuthError::Crypto)
    }

    fn open(&mut self, _: &[u8], _: &mut Vec<u8>) -> Result<usize, AuthError> {
        unreachable!("nothing is received")
    }
}

impl RecordLayer for Shift {
    fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), AuthError> {
        wire.extend(plain.iter().map(|byte| byte + 1));
        Ok(())
    }

    fn seal_in_place(&mut self, bytes: &mut [u8]) -> Result<bool, AuthError> {
        bytes.iter_mut().for_each(|byte| *byte += 1);
        Ok(true)
    }

    fn open(&mut self, _: &[u8], _: &mut Vec<u8>) -> Result<usize, AuthError> {
        unreachable!("nothing is received")
    }
}

impl RecordLayer for Frame {
    fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), AuthError> {
        wire.extend([b"(", plain, b")"].concat());
        Ok(())
    }

    fn open(&mut self, _: &[u8], _: &mut Vec<u8>) -> Result<usize, AuthError> {
        unreachable!("nothing is received")
    }
}

fn layers(innermost_first: Vec<Box<dyn RecordLayer>>) -> Layers {
    let mut layers = Layers::default();
    (innermost_first.into_iter()).for_each(|layer| layers.push(layer, Vec::new()));
    layers
}

async fn connection() -> (Socket, Socket) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let peer = Socket::connect(listener.local_addr().unwrap()).await;
    (listener.accept().await.unwrap().0, peer.unwrap())
}

#[tokio::test]
async fn an_alert_is_sent_though_the_reply_behind_it_cannot_be_sealed() {
    let (socket, mut peer) = connection().await;
    let mut layers = layers(vec![Box::new(Failed)]);
    let mut outbox = Outbox::new(Pool::new(1 << 20).account());
    outbox.push_short(|out| out.extend(b"reply"));
    outbox.push_sealed(b"alert".to_vec()).unwrap();
    let flushed = poll_fn(|cx| outbox.poll_flush(cx, &socket, &mut layers)).await;
    assert!(matches!(flushed, Err(Closed::Auth(_))));
    drop(socket);
    let mut received = String::new();
    peer.read_to_string(&mut received).await.unwrap();
    assert_eq!(received, "alert");
}

#[test]
fn a_cipher_that_adds_nothing_needs_no_second_buffer() {
    let plain = b"abc".to_vec();
    let place = plain.as_ptr();
    let sealed = layers(vec![Box::new(Shift)]).seal(plain.into()).unwrap();
    assert_eq!((&sealed[..], sealed.as_ptr()), (&b"bcd"[..], place));
}

#[tokio::test]
async fn short_parts_share_a_write_and_long_ones_are_sealed_as_they_are_sent() {
    let (socket, mut peer) = connection().await;
    let account = Pool::new(4 << 20).account();
    let lease = |bytes| account.try_reserve(bytes).unwrap();
    let mut layers = layers(vec![Box::new(Shift), Box::new(Frame), Box::new(Shift)]);

    let mut outbox = Outbox::new(account.clone());
    outbox.push_short(|out| out.push(b'a'));
    outbox.push(Part::Bytes(Buffer::shared(Bytes::from("bc"), lease(2))));
    let batch = layers.batch_bytes().unwrap();
    for _ in 0..3 {
        let long = Buffer::new(vec![b'x'; batch], lease(batch));
        outbox.push(Part::Bytes(long));
    }
    socket.writable().await.unwrap();
    let sent = poll_fn(|cx| outbox.poll_send(cx, &socket, &mut layers)).await;
    assert!(sent.unwrap() > ")c*)de*".len());
    assert_eq!(outbox.parts.len(), 2);

    let flush = async {
        let flushed = poll_fn(|cx| outbox.poll_flush(cx, &socket, &mut layers)).await;
        flushed.unwrap();
        drop(socket);
    };
    let mut received = String::new();
    tokio::join!(flush, peer.read_to_string(&mut received))
        .1
        .unwrap();
    let long = format!("){}*", "z".repeat(batch));
    assert!(received == format!(")c*)de*{long}{long}{long}"));
    assert_eq!(account.held(), 0);
}
