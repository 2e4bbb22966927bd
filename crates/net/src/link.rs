//! One connection: its socket, its ciphers and its two buffers.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use croupier_auth::{AuthError, RecordLayer};
use croupier_base::activity::Tenant;
use croupier_base::budget::{Account, Lease, Pool};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use crate::inbox::{self, Inbox};
use crate::layers::Layers;
use crate::outbox::Obstacle;
use crate::overdraft::Overdraft;
use crate::status::Status;
use crate::system::{self, Destination, Socket};
use crate::traffic::Traffic;
use crate::{Closed, Options, Outbox};

/// How long a peer that was just active gets to read what is left and close.
const LINGER: Duration = Duration::from_secs(1);

/// A connection. Nothing here blocks.
pub struct Link {
    socket: Socket,
    peer: SocketAddr,
    layers: Layers,
    inbox: Inbox,
    outbox: Outbox,
    status: Arc<Status>,
    traffic: Traffic,
    has_taken_in: bool,
}

impl Link {
    /// What a [prepayment](Self::prepay) must cover beside the message.
    pub const PREPAY_MARGIN: usize = inbox::FRUGAL_READ;

    pub(crate) fn new(
        socket: Socket,
        peer: SocketAddr,
        status: Arc<Status>,
        options: &Options,
        overdraft: Overdraft,
    ) -> Self {
        let (input, short_replies) = (options.input.account(), options.replies.account());
        status
            .accounts
            .lock()
            .extend([input.clone(), short_replies.clone()]);
        Self {
            socket,
            peer,
            layers: Layers::default(),
            inbox: Inbox::new(&input, overdraft),
            outbox: Outbox::new(short_replies),
            status,
            traffic: Traffic::new(&options.counters.activity),
            has_taken_in: false,
        }
    }

    /// Connects to a peer. No server watches the link, so time-outs are the caller's business.
    pub async fn dial(address: impl Destination, options: &Options) -> io::Result<Self> {
        let (socket, peer) = system::connect(address).await?;
        let status = Arc::new(Status::new());
        Ok(Self::new(
            socket,
            peer,
            status,
            options,
            Overdraft::default(),
        ))
    }

    /// The other end.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// An account whose holdings count against this connection when memory runs short.
    pub fn account(&self, pool: &Arc<Pool>) -> Account {
        let account = pool.account();
        self.status.accounts.lock().push(account.clone());
        account
    }

    /// Says that the peer has passed the handshake, if there is one. When connections run out,
    /// those that have not go first.
    pub fn admit(&self) {
        self.status.is_admitted.store(true, Relaxed);
    }

    /// Counts the connection's bytes and waits for `tenant`, until another is named.
    pub fn work_for(&mut self, tenant: Tenant) {
        self.traffic.attribute_to(tenant);
    }

    /// Starts a cipher next to the socket, which is where Spark puts its own even under TLS. What
    /// is queued goes out without it, and input that was not consumed is opened by it.
    pub fn push_layer(&mut self, layer: Box<dyn RecordLayer>) -> Result<(), Closed> {
        while self.outbox.seal_next(&mut self.layers)? {}
        self.layers.push(layer, self.inbox.take_unread());
        self.open_input()
    }

    /// How many ciphers it has, TLS included.
    pub fn cipher_count(&self) -> usize {
        self.layers.len()
    }

    /// A descriptor that keeps the connection open after the link is dropped.
    pub fn copy_socket(&self) -> io::Result<OwnedFd> {
        system::export(&self.socket)
    }

    /// Gives a new link what another process has read from its socket.
    pub fn preload(&mut self, input: Vec<u8>) {
        self.inbox.bytes = input;
        self.inbox.rest(0, 0);
    }

    /// How much a cipher should get at a time; `None` if replies go out as they are.
    pub fn cipher_batch_bytes(&self) -> Option<usize> {
        self.layers.batch_bytes()
    }

    /// Holds room for `len` bytes of input, if the input pool could do without them for long.
    pub fn try_speculate(&mut self, len: usize) -> bool {
        (self.inbox).try_speculate(len + self.layers.unopened_bytes())
    }

    /// Has the first `bytes` of input paid by `leases`, which the caller keeps until it has consumed
    /// them. A peer that stalls meanwhile answers for those leases.
    pub fn prepay<'a>(&mut self, bytes: usize, leases: impl Iterator<Item = &'a Lease>) {
        let holding = |lease: &Lease| (lease.account().pool().clone(), lease.bytes());
        *self.status.prepaid.lock() = leases.map(holding).collect();
        self.inbox.prepaid = bytes;
    }

    /// Frees the room beyond the input that has arrived. Call it before a long pause.
    pub fn rest(&mut self) {
        self.inbox.rest(0, self.layers.unopened_bytes());
    }

    /// Input that has arrived and was not consumed.
    pub fn input(&self) -> &[u8] {
        self.inbox.unread()
    }

    /// The input and the outbox at once.
    pub fn split(&mut self) -> (&[u8], &mut Outbox) {
        (self.inbox.unread(), &mut self.outbox)
    }

    /// The queue of replies.
    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// Drops the first `count` bytes of the input.
    pub fn consume(&mut self, count: usize) {
        if count == 0 {
            return;
        }
        if self.inbox.is_prepaid() {
            self.status.prepaid.lock().clear();
        }
        self.inbox.consume(count, self.layers.unopened_bytes());
        self.has_taken_in = true;
    }

    /// As [`consume`](Self::consume), and returns the bytes.
    pub fn take_input(&mut self, count: usize) -> Vec<u8> {
        if self.inbox.is_prepaid() {
            self.status.prepaid.lock().clear();
        }
        self.has_taken_in |= count > 0;
        self.inbox.take(count, self.layers.unopened_bytes())
    }

    /// As [`poll_fill`](Self::poll_fill), for bytes that will be [taken](Self::take_input). Many
    /// are read by themselves, so that taking them is no copy.
    pub fn poll_fill_to_take(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
    ) -> Poll<Result<(), Closed>> {
        while self.input().len() < wanted
            && self.cipher_count() == 0
            && let Some(most) = self.inbox.try_room_to_take(wanted)
        {
            let room = most - self.input().len();
            if self.socket.poll_read_ready(cx)?.is_pending()
                || self.poll_receive(cx, room)?.is_pending()
            {
                self.inbox.rest(most, 0);
                return Poll::Pending;
            }
        }
        self.poll_fill(cx, wanted)
    }

    /// Reads until the input has `wanted` bytes, which must fit well within the input pool.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<Result<(), Closed>> {
        while self.input().len() < wanted {
            if self.poll_read(cx, wanted)?.is_pending() {
                self.inbox.rest(wanted, self.layers.unopened_bytes());
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<Result<(), Closed>> {
        ready!(self.socket.poll_read_ready(cx))?;
        let room = ready!(
            self.inbox
                .poll_room(cx, wanted, self.layers.unopened_bytes())
        );
        let count = ready!(self.poll_receive(cx, room))?;
        self.inbox.note_read(count);
        let queued = self.outbox.queued();
        let opened = self.open_input();
        // A handshake's next message is due, and the caller may have flushed already.
        if self.outbox.queued() > queued {
            cx.waker().wake_by_ref();
        }
        Poll::Ready(opened)
    }

    /// Reads from one byte to `room`, which are paid for.
    fn poll_receive(&mut self, cx: &mut Context<'_>, room: usize) -> Poll<Result<usize, Closed>> {
        let buffer = self.layers.wire_input().unwrap_or(&mut self.inbox.bytes);
        buffer.reserve_exact(room);
        let mut limited = (&mut self.socket).take(room as u64);
        match ready!(pin!(limited.read_buf(buffer)).poll(cx))? {
            0 if self.layers.is_inside_record() => {
                let truncated = AuthError::BadRecord("the stream ends inside a record");
                Poll::Ready(Err(truncated.into()))
            }
            0 => {
                self.layers.check_end()?;
                Poll::Ready(Err(Closed::ByPeer))
            }
            count => {
                self.has_taken_in = true;
                self.traffic.note_read(count);
                Poll::Ready(Ok(count))
            }
        }
    }

    fn open_input(&mut self) -> Result<(), Closed> {
        let opened = self.layers.open(&mut self.inbox.bytes);
        // Also after an error, which TLS explains to the peer.
        let output = self.layers.own_output()?;
        if !output.is_empty() {
            self.outbox.push_sealed(output)?;
        }
        Ok(opened?)
    }

    /// Sends what it can, and is ready once the outbox is empty.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        let flushed = self.outbox.poll_flush(cx, &self.socket, &mut self.layers);
        let is_blocked = self.outbox.obstacle == Obstacle::Peer;
        self.traffic
            .note_flush(std::mem::take(&mut self.outbox.uncounted), is_blocked);
        flushed
    }

    /// Call it before each sleep. `is_working` says that the peer is waiting for the service, and
    /// so is not to blame for the memory that the connection holds.
    pub fn report(&mut self, is_working: bool) {
        let is_blocked = self.outbox.obstacle == Obstacle::Peer;
        if is_blocked {
            self.inbox.drop_neglected_wait();
        }
        let waits_for_us = !is_blocked
            && (is_working || self.outbox.obstacle == Obstacle::Disk || self.inbox.is_waiting());
        // The time that the peer has waited for us is not held against it afterwards.
        if self.status.waits_for_us.load(Relaxed) && !waits_for_us {
            self.status.note_progress();
        }
        self.status.waits_for_us.store(waits_for_us, Relaxed);
        self.status
            .is_sending
            .store(self.outbox.queued() > 0, Relaxed);
        // Asking for more while reading nothing is no progress.
        let has_taken_in = std::mem::take(&mut self.has_taken_in) && !is_blocked;
        if std::mem::take(&mut self.outbox.has_sent) || has_taken_in {
            self.status.note_progress();
        }
    }

    /// Whether the server is stopping. If not, the task is woken when it does.
    pub fn is_stopping(&self, cx: &mut Context<'_>) -> bool {
        self.status.waker.register(cx.waker());
        self.status.is_stopping.load(SeqCst)
    }

    /// Waits for `wanted` bytes of input, sending meanwhile.
    pub async fn fill(&mut self, wanted: usize) -> Result<(), Closed> {
        poll_fn(|cx| {
            let filled = self.poll_fill(cx, wanted);
            let flushed = self.poll_flush(cx);
            self.report(false);
            match flushed {
                Poll::Ready(Err(error)) if filled.is_pending() => Poll::Ready(Err(error)),
                _ => filled,
            }
        })
        .await
    }

    /// Queues a short reply.
    pub fn send_bytes(&mut self, bytes: Vec<u8>) {
        self.outbox.push_short(|out| out.extend(bytes));
    }

    /// Waits until the socket has taken all replies.
    pub async fn flush(&mut self) -> Result<(), Closed> {
        poll_fn(|cx| {
            let flushed = self.poll_flush(cx);
            self.report(false);
            flushed
        })
        .await
    }

    /// Closes so that the peer gets all that was flushed: input that arrives at a closed socket
    /// would reset it, and discard what the kernel has not sent yet.
    pub async fn finish(&mut self) {
        let was_active = self.status.quiet_for(Instant::now()) < LINGER;
        if self.socket.shutdown().await.is_ok() && was_active {
            let drained = async {
                let mut scrap = Vec::with_capacity(1024);
                while self
                    .socket
                    .read_buf(&mut scrap)
                    .await
                    .is_ok_and(|count| count > 0)
                {
                    scrap.clear();
                }
            };
            let _ = tokio::time::timeout(LINGER, drained).await;
        }
    }
}
