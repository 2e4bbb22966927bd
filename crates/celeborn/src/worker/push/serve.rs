//! Takes pushes off a connection, as fast as memory allows.

use std::pin::pin;
use std::sync::Arc;

use croupier_base::activity::Tenant;
use croupier_base::budget::{Account, Lease};
use croupier_net::{Closed, Link};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::admission::{Admission, WAITING_BYTES};
use super::forward::shared_frame;
use super::outcome::{Envelope, Outcome};
use super::pacing::Pacing;
use super::replicas::{Affinities, Frame};
use super::request::Push;
use super::slots::{Slots, Taken};
use super::{Replicas, marks};
use crate::protocol::{Header, Mode, Prefix, Status};
use crate::rpc::session::{Reply, Session, SessionLimits, malformed, misplaced};
use crate::security::Caller;
use crate::worker::context::Context;
use crate::worker::fairness::{Connection, Destinations, Wait};
use crate::worker::metrics::Counted;
use crate::worker::shuffles::application_of;
use crate::worker::storage::{Content, Writer};
use crate::worker::worker_storage::WorkerStorage;

/// Enough for 50,000 batches in one push.
const LONGEST_HEADER: usize = 1 << 20;

/// Serves one connection.
pub struct Pusher {
    pub(super) storage: Arc<WorkerStorage>,
    pub(super) replicas: Arc<Replicas>,
    caller: Caller,
    connection: Connection,
    /// A primary's push could wait for another worker, which the replicate port must never do.
    pub(super) takes_primaries: bool,
    pub(super) admission: Admission,
    /// The push at hand has waited for its memory, and holds it.
    is_admitted: bool,
    affinities: Affinities,
    /// Pays for what is made of the header of a push that is streamed.
    pub(super) lists: Option<Account>,
    /// Whose that push is, once a slot has shown it.
    tenant: Option<Tenant>,
}

pub(super) enum Step {
    Answer(Outcome),
    AnswerLater(BoxFuture<'static, Reply>),
    /// The outcome is known, and its reply is held back.
    Hold(Outcome, BoxFuture<'static, Reply>),
    /// Nothing was done yet.
    Wait(OpenBatches),
}

impl Pusher {
    pub fn new(
        storage: Arc<WorkerStorage>,
        replicas: Arc<Replicas>,
        caller: Caller,
        takes_primaries: bool,
    ) -> Self {
        Self {
            admission: Admission::default(),
            is_admitted: false,
            affinities: Affinities::default(),
            lists: None,
            tenant: None,
            connection: storage.context.fairness.connection(),
            storage,
            replicas,
            caller,
            takes_primaries,
        }
    }

    pub async fn serve(mut self, mut link: Link) -> Result<(), Closed> {
        let connection = self.connection.clone();
        connection.watch(pin!(self.serve_frames(&mut link))).await
    }

    async fn serve_frames(&mut self, link: &mut Link) -> Result<(), Closed> {
        let context = self.storage.context.clone();
        let limits = SessionLimits {
            header_bytes: LONGEST_HEADER.min(context.memory.largest_push),
            ..SessionLimits::prepaid(usize::MAX)
        };
        let mut session = Session::new(link, limits);
        let connection = self.connection.clone();
        let before_sleep = |link: &Link| match link.input() {
            [] => connection.expect(Wait::Nothing),
            _ => connection.expect(Wait::Network),
        };
        while let Some(len) = session.next_frame_or_header(before_sleep).await? {
            let began = Instant::now();
            if len > context.memory.largest_push {
                self.connection.expect(Wait::Network);
                Box::pin(self.stream(&mut session, began)).await?;
            } else {
                if session.link.input().len() < len {
                    self.read_body(&mut session, len).await?;
                }
                while let Some(placement) = self.handle(&mut session, len, began)? {
                    self.admit(&mut session, placement, len).await?;
                }
                session.link.consume(len);
            }
            if let Some(tenant) = self.tenant.take() {
                session.link.work_for(tenant);
            }
            self.connection.expect(Wait::Nothing);
            self.admission.clear();
            self.is_admitted = false;
        }
        Ok(())
    }

    /// Leaves a push in its socket until its destinations have room, and reads it at their cost.
    async fn read_body(&mut self, session: &mut Session<'_>, len: usize) -> Result<(), Closed> {
        while !self.is_admitted {
            let placement = self.place(session.link.input())?;
            self.admit(session, placement, len).await?;
        }
        (session.link).prepay(len + Link::PREPAY_MARGIN, self.admission.leases());
        self.connection.expect(Wait::Network);
        session.next_frame().await.map(drop)
    }

    /// Where the batches will go of the frame whose header starts `input`.
    fn place(&mut self, input: &[u8]) -> Result<OpenBatches, Closed> {
        let prefix = Prefix::decode(input).map_err(malformed)?;
        let header = Header::decode(prefix.kind, &input[Prefix::LEN..prefix.body_start()]);
        let push = Push::of(&header.map_err(malformed)?, prefix.body_len).and_then(Result::ok);
        let place =
            |mut push: Push<'_>| Some(placement(&self.find_slots(&mut push, None).ok()?, &push));
        Ok(push.and_then(place).unwrap_or_default())
    }

    /// Waits for the memory of the first frame, unless one of its slots closes meanwhile.
    async fn admit(
        &mut self,
        session: &mut Session<'_>,
        mut placement: OpenBatches,
        len: usize,
    ) -> Result<(), Closed> {
        let storage = self.storage.clone();
        let is_welcome =
            |(writer, _): &(Arc<Writer>, usize)| writer.takes_batches(storage.is_draining());
        placement.retain(is_welcome);
        let batches = placement.iter().map(|(writer, len)| (&**writer, *len));
        self.admission.plan(batches.clone(), len);
        if session.link.input().len() < len {
            let unplaced = &storage.context.memory.unplaced;
            (self.admission).add_input(batches, len + Link::PREPAY_MARGIN, unplaced);
        }
        let are_welcome = || placement.iter().all(is_welcome);
        self.is_admitted = self.pass(session, are_welcome).await?;
        Ok(())
    }

    /// Says whether what was planned has been granted while it was still welcome.
    pub(super) async fn pass(
        &mut self,
        session: &mut Session<'_>,
        is_welcome: impl Fn() -> bool,
    ) -> Result<bool, Closed> {
        if self.admission.try_pass() {
            return Ok(true);
        }
        let context = &self.storage.context;
        let _pause = context.metrics.pause(self.takes_primaries);
        context.memory.shortage.notify_one();
        let _paused = Counted::new(&context.memory.paused);
        self.connection.expect(Wait::Memory);
        let passed = session.pause_until(self.admission.pass(is_welcome)).await;
        self.connection.expect(Wait::Network);
        passed
    }

    /// Deals with the first frame, unless it needs memory first.
    fn handle(
        &mut self,
        session: &mut Session<'_>,
        len: usize,
        began: Instant,
    ) -> Result<Option<OpenBatches>, Closed> {
        let (header, body) = Header::decode_frame(session.link.input()).map_err(malformed)?;
        let (envelope, key, step) = match (Push::of(&header, body.len()), header) {
            (Some(Ok(mut push)), _) => {
                let step = self.push(&mut push, body, len, began);
                (
                    push.envelope,
                    push.shuffle_key,
                    step.unwrap_or_else(Step::Answer),
                )
            }
            (Some(Err((envelope, refusal))), _) => (envelope, "", Step::Answer(refusal)),
            (None, Header::Heartbeat) => {
                session.reply(Reply::heartbeat());
                return Ok(None);
            }
            (None, Header::RpcRequest { id }) => {
                let reply = marks::answer(&self.storage, &self.caller, id, body);
                session.reply(reply);
                return Ok(None);
            }
            (None, _) => return Err(misplaced()),
        };
        self.count(envelope, key, &step, began);
        Ok(send(session, envelope, step))
    }

    pub(super) fn answer(
        &self,
        session: &mut Session<'_>,
        envelope: Envelope,
        key: &str,
        step: Step,
        began: Instant,
    ) {
        self.count(envelope, key, &step, began);
        send(session, envelope, step);
    }

    fn count(&self, envelope: Envelope, key: &str, step: &Step, began: Instant) {
        if let Step::Answer(outcome) | Step::Hold(outcome, _) = step {
            let application = application_of(key).unwrap_or_default();
            count(&self.storage.context, application, envelope, outcome, began);
        }
    }

    fn push(
        &mut self,
        push: &mut Push<'_>,
        body: &[u8],
        frame_len: usize,
        began: Instant,
    ) -> Result<Step, Outcome> {
        let slots = self.find_slots(push, Some(body))?;
        if !self.is_admitted {
            let batches = slots.sizes(push).map(|(writer, len)| (&**writer, len));
            self.admission.plan(batches, frame_len);
            if !self.admission.try_pass() {
                return Ok(Step::Wait(placement(&slots, push)));
            }
        }
        let content = |at: usize| Some(Content::Bytes(&body[push.batches[at].span.clone()]));
        let mut taken = slots.append(push, content)?;
        let Some(replica) = slots.replica().filter(|_| !taken.stored.is_empty()) else {
            return Ok(self.acknowledge(push, &slots, taken, began));
        };
        let (id, mut lease) = (self.replicas.new_id(), self.admission.take_forward(replica));
        let waiting = lease.split(WAITING_BYTES + size_of_val(&taken.stored[..]));
        let header = push.header_for_replica(id, &taken.stored);
        let frame = Frame {
            id,
            parts: shared_frame(header, std::mem::take(&mut taken.bytes), lease),
            affinity: self
                .replicas
                .affinity(&mut self.affinities, &replica.worker),
        };
        Ok(self.forward(push, &slots, taken, frame, waiting, began))
    }

    pub(super) fn find_slots(
        &mut self,
        push: &mut Push<'_>,
        body: Option<&[u8]>,
    ) -> Result<Slots, Outcome> {
        let mode = push.envelope.mode;
        if mode == Mode::Primary && !self.takes_primaries {
            let problem = "the replicate port takes only replicas";
            return Err(Outcome::refused(mode, problem));
        }
        let slots = Slots::find(&self.storage, &self.caller, push, body)?;
        self.tenant = Some(slots.first().directory().tenant);
        let share = &slots.first().rules.producer.share;
        let disks = slots.volumes().map(|one| one.disk().number());
        share.note_destinations(Destinations::new(disks, slots.replica().is_some()));
        self.connection.work_for(share);
        Ok(slots)
    }

    /// Answers a push that waits for no replica.
    pub(super) fn acknowledge(
        &self,
        push: &Push<'_>,
        slots: &Slots,
        taken: Taken,
        began: Instant,
    ) -> Step {
        let (context, producer) = (&self.storage.context, &slots.first().rules.producer);
        let pacing = Pacing::of(&context.fairness, push, slots, began);
        match pacing.apply(
            context,
            &self.connection,
            producer,
            Outcome::Taken(taken.splits),
        ) {
            (outcome, None) => Step::Answer(outcome),
            (outcome, Some(reply)) => Step::Hold(outcome, reply),
        }
    }

    /// Sends the `frame` of the batches that were stored, and answers when their replica has.
    pub(super) fn forward(
        &self,
        push: &Push<'_>,
        slots: &Slots,
        Taken { splits, stored, .. }: Taken,
        frame: Frame,
        waiting: Lease,
        began: Instant,
    ) -> Step {
        let Some(replica) = slots.replica() else {
            return Step::Answer(Outcome::Taken(splits));
        };
        let answer = self.replicas.send(replica, stored.len(), frame);
        let (context, envelope) = (self.storage.context.clone(), push.envelope);
        let application = slots.first().directory().application.clone();
        let (connection, producer) = (
            self.connection.clone(),
            slots.first().rules.producer.clone(),
        );
        let pacing = Pacing::of(&context.fairness, push, slots, began);
        let forward = producer.share.forward();
        let reply = async move {
            let outcome = answer.await.with_primary(splits, &stored);
            count(&context, &application, envelope, &outcome, began);
            drop((waiting, forward));
            match pacing.apply(&context, &connection, &producer, outcome) {
                (outcome, None) => Reply::Short(outcome.frame(envelope)),
                (_, Some(reply)) => Reply::Held(reply),
            }
        };
        Step::AnswerLater(reply.boxed())
    }
}

/// The writer and the length of each batch that has an open slot.
type OpenBatches = Vec<(Arc<Writer>, usize)>;

fn placement(slots: &Slots, push: &Push<'_>) -> OpenBatches {
    let sizes = slots.sizes(push);
    sizes.map(|(writer, len)| (writer.clone(), len)).collect()
}

/// Gives back what a step waits for, if it has no answer yet.
fn send(session: &mut Session<'_>, envelope: Envelope, step: Step) -> Option<OpenBatches> {
    match step {
        Step::Answer(outcome) => {
            (session.link.outbox()).push_short(|out| outcome.encode(envelope, out));
        }
        Step::AnswerLater(reply) => session.reply_later(reply),
        Step::Hold(_, reply) => session.reply(Reply::Held(reply)),
        Step::Wait(placement) => return Some(placement),
    }
    None
}

fn count(
    context: &Context,
    application: &str,
    envelope: Envelope,
    outcome: &Outcome,
    began: Instant,
) {
    let metrics = &context.metrics;
    match envelope.mode {
        Mode::Primary => metrics.primary_push_time.record(began.elapsed()),
        Mode::Replica => metrics.replica_push_time.record(began.elapsed()),
    }
    match outcome {
        Outcome::Taken(splits) => {
            match splits
                .values()
                .filter(|&&split| split == Status::HardSplit)
                .count()
            {
                0 => metrics.writes.add(1),
                hard => metrics.hard_splits.add(hard as u64),
            }
        }
        Outcome::Congested(_) => metrics.writes.add(1),
        Outcome::MapEnded => {}
        Outcome::Failed(status, reason) => {
            (context.activity).note_failure(status.name(), application, reason);
            match envelope.mode == Mode::Primary && status.name().ends_with("_REPLICA") {
                true => metrics.note_replication_failure(*status),
                false => metrics.write_failures.add(1),
            }
        }
    }
}
