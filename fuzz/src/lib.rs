//! What the targets share.
//!
//! Random bytes never get past a MAC, so the handshake targets run a real client and server
//! and let the fuzzer edit what passes between them.

pub mod hadoop;

use croupier_auth::spark::{ClientHandshake, ClientStep, Options, ServerHandshake};
use croupier_auth::{AuthError, RecordLayer, Secret};

/// Which message to edit, and how.
pub struct Edit<'a> {
    message: u8,
    offset: usize,
    removed: usize,
    inserted: &'a [u8],
}

impl<'a> Edit<'a> {
    /// Reads an edit from the fuzzer's input.
    pub fn new(input: &'a [u8]) -> Option<Self> {
        let (&[message, high, low, removed], inserted) = input.split_first_chunk()?;
        Some(Self {
            message: message % 6,
            offset: u16::from_be_bytes([high, low]).into(),
            removed: usize::from(removed).pow(2),
            inserted,
        })
    }

    /// The next message of the conversation, as its receiver gets it.
    pub fn pass(&mut self, sent: &[u8]) -> Vec<u8> {
        let mut received = sent.to_vec();
        if self.message == 0 {
            let start = self.offset % (sent.len() + 1);
            let end = sent.len().min(start + self.removed);
            received.splice(start..end, self.inserted.iter().copied());
        }
        self.message = self.message.wrapping_sub(1);
        received
    }
}

/// Runs a handshake and a record each way. With `integrity`, no altered text may come out.
pub fn converse(options: Options, integrity: bool, mut edit: Edit) -> Result<(), AuthError> {
    let secret = Secret::from("secret");
    let mut client = ClientHandshake::new(options, "app", &secret)?;
    let mut server = ServerHandshake::new(options);
    let layers = loop {
        let step = server.step(&edit.pass(client.request()), &secret)?;
        match client.on_reply(&edit.pass(&step.reply))? {
            ClientStep::Continue(next) => client = *next,
            ClientStep::Done(layer) => {
                let peer = step
                    .authenticated
                    .expect("only a finished server proves itself");
                assert_eq!(peer.app_id, "app");
                break layer.zip(peer.layer);
            }
        }
    };
    if let Some((mut client, mut server)) = layers {
        let long = options.aes.is_some();
        carry(&mut *client, &mut *server, 100, integrity, &mut edit)?;
        let length = if long { 33_000 } else { 13 };
        carry(&mut *server, &mut *client, length, integrity, &mut edit)?;
    }
    Ok(())
}

/// Sends `length` bytes through two layers, as the next message of the conversation.
pub fn carry(
    from: &mut dyn RecordLayer,
    to: &mut dyn RecordLayer,
    length: usize,
    integrity: bool,
    edit: &mut Edit,
) -> Result<(), AuthError> {
    let (sent, mut wire, mut received) = (vec![0; length], Vec::new(), Vec::new());
    from.seal(&sent, &mut wire)?;
    let wire = edit.pass(&wire);
    let outcome = to
        .open(&wire[..wire.len() / 2], &mut received)
        .and_then(|consumed| to.open(&wire[consumed..], &mut received));
    assert!(!integrity || sent.starts_with(&received));
    outcome.map(drop)
}
