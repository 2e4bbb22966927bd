//! What the two processes say to each other. They are of different releases, so fields are only added.

use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use prost::Message;

use super::UpgradeError;
use crate::control_key::ControlKey;

#[derive(Message)]
struct Envelope {
    #[prost(oneof = "Step", tags = "1, 2, 3, 4, 5, 6, 7")]
    step: Option<Step>,
}

#[derive(prost::Oneof)]
pub enum Step {
    /// With its descriptor.
    #[prost(message, tag = "1")]
    Listener(Listener),
    /// That was the last listener.
    #[prost(message, tag = "2")]
    Offer(()),
    /// In place of the offer, with the reason.
    #[prost(string, tag = "3")]
    Refusal(String),
    #[prost(message, tag = "4")]
    Claim(()),
    #[prost(message, tag = "5")]
    Release(()),
    #[prost(message, tag = "6")]
    Serving(()),
    /// With its descriptor.
    #[prost(message, tag = "7")]
    Connection(Connection),
}

#[derive(Message)]
pub struct Listener {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bool, tag = "2")]
    pub is_from_systemd: bool,
}

#[derive(Message)]
pub struct Connection {
    #[prost(string, tag = "1")]
    pub peer: String,
    #[prost(string, optional, tag = "2")]
    pub app_id: Option<String>,
    #[prost(bool, tag = "3")]
    pub has_tls: bool,
    #[prost(bool, tag = "4")]
    pub has_cipher: bool,
    #[prost(bytes = "vec", tag = "5")]
    pub input: Vec<u8>,
}

/// Where the daemon with this control key waits for its successor.
pub fn address(control_key: &[u8; 32]) -> io::Result<SocketAddr> {
    croupier_sys::abstract_address(&ControlKey::new(control_key).upgrade_socket())
}

/// A blocking socket to another process of the same user.
pub struct Channel {
    socket: UnixStream,
    /// The other's id, unless it is in another namespace.
    pub process: Option<u32>,
}

impl Channel {
    /// Every local user can reach the address, so both ends check who is at the other.
    pub fn new(socket: UnixStream) -> Result<Self, UpgradeError> {
        let peer = croupier_sys::local_peer(&socket)?;
        if peer.user != rustix::process::geteuid().as_raw() {
            return Err(UpgradeError::OtherUser(peer.user));
        }
        socket.set_nonblocking(false)?;
        let process = peer.process;
        Ok(Self { socket, process })
    }

    /// Limits each later wait for a step. Zero means no limit.
    pub fn set_timeout(&self, limit: Duration) -> io::Result<()> {
        (self.socket).set_read_timeout(Some(limit).filter(|limit| !limit.is_zero()))
    }

    pub fn send(&self, step: Step, descriptor: Option<BorrowedFd<'_>>) -> Result<(), UpgradeError> {
        let body = Envelope { step: Some(step) }.encode_to_vec();
        let bytes = [&(body.len() as u64).to_be_bytes()[..], &body].concat();
        let sent = croupier_sys::send_with_descriptor(&self.socket, &bytes, descriptor);
        Ok(sent?)
    }

    /// Skips steps that only a later release knows.
    pub fn receive(&self) -> Result<(Step, Option<OwnedFd>), UpgradeError> {
        loop {
            let (mut length, mut body) = ([0; 8], Vec::new());
            let descriptor = croupier_sys::receive_with_descriptor(&self.socket, &mut length)?;
            let length = u64::from_be_bytes(length);
            if ((&self.socket).take(length).read_to_end(&mut body)? as u64) < length {
                return Err(UpgradeError::Ended);
            }
            let envelope = Envelope::decode(&body[..]).map_err(|_| UpgradeError::Unexpected)?;
            if let Some(step) = envelope.step {
                return Ok((step, descriptor));
            }
        }
    }
}
