//! Bytes of a reply that are not in memory.

use std::io;
use std::os::fd::BorrowedFd;
use std::task::{Context, Poll};

use crate::system::{self, Socket};
use crate::{Buffer, Closed};

/// A part of a reply that is loaded as it is sent. No method may block.
pub trait Source: Send + Sync {
    /// The bytes that it has yet to send or yield.
    fn remaining(&self) -> u64;

    /// Whether its next step would yield bytes or write them without waiting.
    fn is_ready(&self) -> bool;

    /// Says that it is next in the outbox.
    fn read_ahead(&mut self) {}

    /// Takes one step. Only on a connection without a cipher may it write to `sink`.
    fn poll_step(&mut self, cx: &mut Context<'_>, sink: Sink<'_>) -> Poll<Result<Step, Closed>>;
}

/// What a [`Source`] did.
pub enum Step {
    /// The socket took this many bytes.
    Sent(usize),
    /// Its next bytes, for the outbox to send.
    Loaded(Buffer),
}

/// A socket, lent for one write.
pub struct Sink<'a> {
    pub(crate) socket: &'a Socket,
    /// The most to write, so that the thread's other connections get a turn.
    pub most: usize,
    /// The next part is ready, so a packet that is not full may wait for it.
    pub more_follows: bool,
}

impl Sink<'_> {
    /// Returns 0 if the socket is full, which the runtime then knows.
    pub fn write(
        &self,
        send: impl FnOnce(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        match system::write(self.socket, send) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            other => other,
        }
    }
}
