//! Takes a push that is too long for memory: its bytes go to the segments as they arrive, and become
//! part of their files only once all of them have.

use std::sync::Arc;

use croupier_net::{Buffer, Closed, Link, Part};
use croupier_storage::{Assembly, Extent, Scattered, read_when_sent};
use tokio::time::Instant;

use super::admission::WAITING_BYTES;
use super::outcome::Outcome;
use super::replicas::{Affinity, Frame};
use super::request::Push;
use super::serve::{Pusher, Step};
use super::slots::Slots;
use crate::protocol::{Header, Prefix};
use crate::rpc::session::{Session, malformed, misplaced};
use crate::worker::storage::{BatchHeader, Content, Writer};

const MOST_FRAGMENT_BYTES: usize = 2 << 20;
/// How much of a push is read at a time for its replica.
const WINDOW_BYTES: usize = 128 << 10;
/// The memory of the lists that are made of a header, for each of its bytes.
const HEADER_FACTOR: usize = 16;

/// The extents of each batch, by position. A batch without any is split.
type Fragments = Vec<Vec<Extent>>;

impl Pusher {
    /// Deals with the first frame, whose header has arrived.
    pub(super) async fn stream(
        &mut self,
        session: &mut Session<'_>,
        began: Instant,
    ) -> Result<(), Closed> {
        let memory = self.storage.context.memory.clone();
        let prefix = Prefix::decode(session.link.input()).map_err(malformed)?;
        // From its port's own pool, so that the replicate port never waits for a primary's push.
        let pool = memory.input_of(self.takes_primaries);
        let bytes = (pool.guaranteed() / 4).min(HEADER_FACTOR * prefix.header_len);
        let account = (self.lists).get_or_insert_with(|| session.link.account(pool));
        let lists = account.reserve(bytes);
        let _lists = session.pause_until(lists).await?;
        let header = session.link.input()[Prefix::LEN..prefix.body_start()].to_vec();
        session.link.consume(prefix.body_start());
        let header = Header::decode(prefix.kind, &header).map_err(malformed)?;
        let mut push = match Push::of(&header, prefix.body_len).ok_or_else(misplaced)? {
            Ok(push) => push,
            Err((envelope, refusal)) => {
                session.skip(prefix.body_len);
                self.answer(session, envelope, "", Step::Answer(refusal), began);
                return Ok(());
            }
        };
        let mut unread = prefix.body_len;
        let step = match self.find_slots(&mut push, None) {
            Ok(slots) => match self
                .receive(session, &mut push, &slots, &mut unread)
                .await?
            {
                Ok(fragments) => {
                    self.conclude(session, &push, &slots, fragments, began)
                        .await?
                }
                Err(outcome) => {
                    slots.note_refusal(&outcome);
                    Step::Answer(outcome)
                }
            },
            Err(outcome) => Step::Answer(outcome),
        };
        session.skip(unread);
        self.answer(session, push.envelope, push.shuffle_key, step, began);
        // Or the next push could reach the replica first.
        session.drain().await
    }

    async fn receive(
        &mut self,
        session: &mut Session<'_>,
        push: &mut Push<'_>,
        slots: &Slots,
        unread: &mut usize,
    ) -> Result<Result<Fragments, Outcome>, Closed> {
        let mut writers = vec![None; push.batches.len()];
        (slots.0.iter()).for_each(|(position, writer)| writers[*position] = Some(writer));
        let mut fragments = Fragments::new();
        for (position, writer) in writers.into_iter().enumerate() {
            let mut left = push.batches[position].span.len();
            let head = left.min(BatchHeader::BYTES);
            session.next_bytes(head).await?;
            if let Err(refusal) = push.check(position, &session.link.input()[..head]) {
                return Ok(Err(refusal));
            }
            *unread -= left;
            let mut written = Ok(Vec::new());
            if let Some(writer) = writer {
                written = self.write_batch(session, writer, &mut left).await?;
            }
            session.skip(left);
            match written {
                Ok(extents) => fragments.push(extents),
                Err(error) => return Ok(Err(Outcome::write_failed(push.envelope.mode, error))),
            }
        }
        // A push that is cut short stores nothing, even where its end is not wanted.
        session.next_bytes(0).await?;
        Ok(Ok(fragments))
    }

    /// Gives no extents if the slot closes meanwhile, or its disk fills up or hangs.
    async fn write_batch(
        &mut self,
        session: &mut Session<'_>,
        writer: &Arc<Writer>,
        left: &mut usize,
    ) -> Result<std::io::Result<Vec<Extent>>, Closed> {
        let context = self.storage.context.clone();
        let most = MOST_FRAGMENT_BYTES.min(context.memory.largest_push / 2);
        let mut extents = Vec::new();
        while *left > 0 {
            let len = most.min(*left);
            (self.admission).plan_fragment(writer, 2 * len + Link::PREPAY_MARGIN);
            let storage = self.storage.clone();
            let is_welcome = || writer.takes_batches(storage.is_draining());
            if !(is_welcome() && self.pass(session, is_welcome).await?) {
                return Ok(Ok(Vec::new()));
            }
            if session.link.input().len() < len {
                (session.link).prepay(len + Link::PREPAY_MARGIN, self.admission.leases());
                session.next_bytes(len).await?;
            }
            let bytes = session.link.input()[..len].to_vec();
            session.link.consume(len);
            *left -= len;
            let lease = self.admission.take_last();
            let lease = lease.unwrap_or_else(|| context.memory.unplaced.account().empty_lease());
            let written = writer.write_fragment(bytes, lease);
            let written = tokio::time::timeout(context.config.commit_timeout, written);
            match session.pause_until(written).await? {
                Ok(Ok(Some(extent))) => extents.push(extent),
                Ok(Err(error)) => return Ok(Err(error)),
                Ok(Ok(None)) | Err(_) => return Ok(Ok(Vec::new())),
            }
        }
        Ok(Ok(extents))
    }

    async fn conclude(
        &mut self,
        session: &mut Session<'_>,
        push: &Push<'_>,
        slots: &Slots,
        fragments: Fragments,
        began: Instant,
    ) -> Result<Step, Closed> {
        self.admission.clear();
        // The pushes before it go to the replica on another connection.
        session.drain().await?;
        // The batches of one directory go to the replica through one window.
        let groups = || (slots.0).chunk_by(|(_, one), (_, next)| one.shares_spool_with(next));
        let bytes_of = |group: &[(usize, Arc<Writer>)]| {
            let positions = || group.iter().map(|&(position, _)| position);
            let len: usize = positions().map(|at| push.batches[at].span.len()).sum();
            let extents = positions().map(|at| fragments[at].len()).sum();
            Assembly::least_bytes(extents) + 2 * WINDOW_BYTES.min(len)
        };
        let mut lease = None;
        if let Some(replica) = slots.replica() {
            let bytes = WAITING_BYTES + groups().map(bytes_of).sum::<usize>();
            let bytes = bytes.min(replica.backlog.account().pool().largest_lease());
            lease = Some(session.pause_until(replica.backlog.reserve(bytes)).await?);
        }
        let content = |position: usize| {
            let extents = &fragments[position];
            (!extents.is_empty()).then_some(Content::Written(extents))
        };
        let (taken, mut lease) = match (slots.append(push, content), lease) {
            (Ok(taken), Some(lease)) if !taken.stored.is_empty() => (taken, lease),
            (Ok(taken), _) => return Ok(self.acknowledge(push, slots, taken, began)),
            (Err(outcome), _) => return Ok(Step::Answer(outcome)),
        };
        let (id, waiting) = (self.replicas.new_id(), lease.split(WAITING_BYTES));
        let header = push.header_for_replica(id, &taken.stored);
        let mut frame = vec![Part::Bytes(Buffer::new(header, lease.split(0)))];
        let mut stored = taken.stored.iter().peekable();
        for group in groups() {
            let positions = (group.iter()).filter_map(|(at, _)| stored.next_if_eq(&at));
            let directory = group[0].1.directory();
            let content = Scattered {
                segments: directory.clone(),
                extents: positions.flat_map(|&at| &fragments[at]).copied().collect(),
            };
            if content.extents.count() == 0 {
                continue;
            }
            let mut paid = lease.split(bytes_of(group));
            paid.settle(bytes_of(group));
            let disk = directory.volume.disk();
            frame.push(read_when_sent(content, disk, directory.tenant, paid));
        }
        let disk = slots.first().directory().volume.disk().number();
        let frame = Frame {
            id,
            parts: frame,
            affinity: Affinity::ReadFrom(disk),
        };
        Ok(self.forward(push, slots, taken, frame, waiting, began))
    }
}
