//! Accepts connections and reads their calls into the queue.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::net::tcp::OwnedReadHalf;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout, timeout_at};

use super::handlers::InlineHandler;
use super::policy::Policy;
use super::queue::CallQueue;
use super::responder::{Job, Responder};
use super::session::{Event, Refusal, Session, Step};
use crate::connections::{Connections, Standing};
use crate::thread::on_own_thread;
use crate::{ErrorCode, Handler, RemoteException};

/// How long a closing connection has to take its last reply.
const LINGER: Duration = Duration::from_secs(2);
const LINGER_BYTES: u64 = 1 << 20;
/// How many handshakes may read a keytab or look up groups at once.
const BLOCKING_STEPS: usize = 8;

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub handshake_timeout: Duration,
    pub idle_timeout: Duration,
}

pub async fn run(
    listener: TcpListener,
    limits: Limits,
    policy: Arc<Policy>,
    queue: Arc<CallQueue>,
    handler: Arc<impl Handler>,
) {
    let mut connections = Connections::new(limits.connections);
    let steps = Arc::new(Semaphore::new(BLOCKING_STEPS));
    loop {
        let (socket, peer) = connections.accept(&listener).await;
        let (reader, writer) = socket.into_split();
        connections.spawn(|standing| {
            let connection = Connection {
                reader,
                session: Session::new(policy.clone(), peer.ip()),
                responder: Arc::new(Responder::new(writer)),
                queue: queue.clone(),
                inline: InlineHandler::new(handler.clone()),
                batch: Vec::new(),
                steps: steps.clone(),
                standing,
            };
            async move {
                if let Err(error) = connection.serve(limits).await {
                    tracing::debug!(%peer, reason = ?error.to_string(), "closed an RPC connection");
                }
            }
        });
    }
}

struct Connection<H> {
    reader: OwnedReadHalf,
    session: Session,
    responder: Arc<Responder>,
    queue: Arc<CallQueue>,
    inline: InlineHandler<H>,
    batch: Vec<Job>,
    steps: Arc<Semaphore>,
    standing: Standing,
}

impl<H: Handler> Connection<H> {
    async fn serve(mut self, limits: Limits) -> io::Result<()> {
        self.reader.as_ref().set_nodelay(true)?;
        let outcome = self.converse(limits).await;
        // The peer may be gone, and the reason for closing says more than that would.
        let _ = timeout(LINGER, self.say_goodbye()).await;
        outcome
    }

    async fn converse(&mut self, limits: Limits) -> io::Result<()> {
        // The timer compares byte counts when it fires, so that a call does not have to reset it.
        let mut patience = Box::pin(sleep(limits.handshake_timeout));
        let (mut received_bytes, mut bytes_at_last_look) = (0, 0);
        loop {
            let status = self.responder.status();
            if status.closing {
                return Ok(());
            }
            if !status.released.is_empty() {
                back_off(self.queue.admit(status.released.into_iter()));
            }
            tokio::select! {
                read = self.reader.read_buf(self.session.buffer()), if !status.congested => {
                    match read? {
                        0 => return Ok(()),
                        count => received_bytes += count as u64,
                    }
                    let was_established = self.session.is_established();
                    let mut due = self.queue_calls()?;
                    while let Some(step) = due {
                        due = timeout_at(patience.deadline(), self.run(step)).await??;
                    }
                    if self.session.is_established() && !was_established {
                        if self.session.is_proven() {
                            self.standing.secure();
                        }
                        patience.set(sleep(limits.idle_timeout));
                    }
                }
                resumed = self.responder.resume(), if status.blocked => resumed?,
                () = self.responder.changed() => {}
                () = &mut patience => {
                    let bytes = received_bytes + self.responder.sent_bytes();
                    // Each unanswered call holds a reference.
                    let is_our_turn = Arc::strong_count(&self.responder) > 1 && !status.blocked;
                    let is_idle = bytes == bytes_at_last_look && !is_our_turn;
                    if is_idle || !self.session.is_established() {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                    bytes_at_last_look = bytes;
                    patience.set(sleep(limits.idle_timeout));
                }
            }
        }
    }

    /// Runs or queues all calls of one read together, unless a step of the handshake has to come first.
    fn queue_calls(&mut self) -> io::Result<Option<Step>> {
        let now = SystemTime::now();
        while let Some(event) = (self.session.next_event(now)).map_err(|why| self.refuse(why))? {
            if let step @ Some(_) = self.take(event) {
                return Ok(step);
            }
        }
        if !self.batch.is_empty() {
            let (count, mut jobs) = (self.batch.len(), self.batch.drain(..));
            self.inline.run(&mut jobs, &self.queue);
            if jobs.len() < count {
                self.responder.flush();
            }
            if jobs.len() > 0 {
                back_off(self.queue.admit(jobs));
            }
        }
        Ok(None)
    }

    fn take(&mut self, event: Event) -> Option<Step> {
        match event {
            Event::Call(header, call) => self.batch.push(Job {
                header,
                call,
                responder: self.responder.clone(),
            }),
            Event::Handshake(frame, wrapper) => {
                self.responder.send(&frame, wrapper);
                self.responder.flush();
            }
            Event::Blocking(step) => return Some(step),
        }
        None
    }

    /// Goes on with the input that is waiting, up to the next step.
    async fn run(&mut self, step: Step) -> io::Result<Option<Step>> {
        let permit = self.steps.clone().acquire_owned().await;
        let found = on_own_thread(move || {
            let _permit = permit;
            step()
        });
        let found = found.await?.map_err(|refusal| self.refuse(refusal))?;
        match (self.session.resume(found)).and_then(|event| self.take(event)) {
            None => self.queue_calls(),
            step => Ok(step),
        }
    }

    fn refuse(&self, refusal: Refusal) -> io::Error {
        self.responder.send(&refusal.last_bytes, None);
        io::Error::other(refusal.reason)
    }

    /// Closing with unread input resets the connection, which can cost the peer our last reply.
    async fn say_goodbye(&mut self) -> io::Result<u64> {
        self.responder.finish().await?;
        let mut rest = (&mut self.reader).take(LINGER_BYTES);
        tokio::io::copy(&mut rest, &mut tokio::io::sink()).await
    }
}

impl<H> Drop for Connection<H> {
    fn drop(&mut self) {
        self.responder.close();
    }
}

fn back_off(refused: Vec<Job>) {
    for job in &refused {
        let busy = ErrorCode::RpcServer.raise(RemoteException::RETRIABLE, "Server too busy");
        job.responder.reply(&job.header, Err(busy));
    }
    refused.iter().for_each(|job| job.responder.flush());
}
