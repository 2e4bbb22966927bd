//! Frames that Celeborn's clients 0.5.4 and 0.7.0 exchanged with its 0.7.0 servers, on loopback.

use std::sync::LazyLock;

use croupier_celeborn::protocol::control::{Content, Request};
use croupier_celeborn::protocol::{Bare, Header};

pub const CLIENTS: [&str; 2] = ["client_0_5_4", "client_0_7_0"];

pub struct Exchange {
    pub conversation: String,
    /// The port.
    pub to: String,
    /// Such as `#6 REQUEST_SLOTS`.
    pub what: String,
    pub request: Vec<u8>,
    pub reply: Option<Vec<u8>>,
    /// The frames of data in the credit stream that it opened.
    pub batches: Vec<Vec<u8>>,
}

pub fn all() -> &'static [Exchange] {
    static ALL: LazyLock<Vec<Exchange>> = LazyLock::new(|| parse(include_str!("recorded.json")));
    &ALL
}

pub fn parse(json: &str) -> Vec<Exchange> {
    let entries: Vec<serde_json::Value> = serde_json::from_str(json).unwrap();
    let frame = |value: &serde_json::Value| value.as_str().map(|text| hex::decode(text).unwrap());
    let exchange = |entry: &serde_json::Value| {
        let text = |name: &str| entry[name].as_str().unwrap().to_owned();
        let batches = entry["batches"].as_array().into_iter().flatten();
        Exchange {
            conversation: text("conversation"),
            to: text("to"),
            what: text("what"),
            request: frame(&entry["request"]).unwrap(),
            reply: frame(&entry["reply"]),
            batches: batches.filter_map(frame).collect(),
        }
    };
    entries.iter().map(exchange).collect()
}

pub fn of(conversation: &str) -> impl Iterator<Item = &'static Exchange> {
    all()
        .iter()
        .filter(move |one| one.conversation == conversation)
}

/// The first whose description contains `what`.
pub fn find(conversation: &str, what: &str) -> &'static Exchange {
    of(conversation)
        .find(|one| one.what.contains(what))
        .expect(what)
}

impl Exchange {
    pub fn reply(&self) -> &[u8] {
        self.reply.as_ref().expect("it was answered")
    }
}

pub fn body(frame: &[u8]) -> &[u8] {
    Header::decode_frame(frame).unwrap().1
}

/// The message in a request or a reply, whatever it is wrapped in.
pub fn message(frame: &[u8]) -> Bare<'_> {
    let body = body(frame);
    match Content::decode(body).or_else(|_| Request::decode(body).map(|request| request.content)) {
        Ok(Content::Message(message)) => message,
        Ok(other) => panic!("not a message: {other:?}"),
        Err(_) => Bare::decode(body).unwrap(),
    }
}
