//! The reply to `RequestSlots`.

use std::collections::HashSet;
use std::sync::Arc;

use prost::Message;

use super::settings::Config;
use super::slots::{self, Candidate, Placement};
use super::workers::{Standing, Worker, Workers};
use crate::protocol::{Bare, Mode, Status, Typed, WorkerId, pack_rows, pb};

const LEAST_SPARE_WORKERS: usize = 2;
/// What a reply takes for a copy of a partition, or for the mention of its peer.
const PACKED_ROW_BYTES: usize = 21;
const PLAIN_ROW_BYTES: usize = 320;

pub(super) struct Offer {
    placement: Placement,
    /// Each one's position in the placement, and its rack. Spare workers have no slots.
    workers: Vec<(usize, Arc<WorkerId>, String)>,
}

impl Offer {
    /// About the most memory that its making takes. The reply is half of that.
    pub fn bytes(request: &pb::RequestSlots) -> usize {
        2 * reply_bytes(request)
    }

    pub fn make(
        request: &pb::RequestSlots,
        workers: &mut Workers,
        is_fit: impl Fn(&WorkerId, &Worker) -> bool,
        config: &Config,
        partition_size: u64,
    ) -> Result<Self, Status> {
        let excluded = request.excluded_workers.iter();
        let excluded: HashSet<_> = excluded.filter_map(|info| info.worker().ok()).collect();
        let available = (workers.all.iter_mut()).filter(|(id, worker)| {
            worker.standing() == Standing::Available
                && !excluded.contains(&***id)
                && is_fit(id, worker)
        });
        let mut candidates = Vec::from_iter(available.map(|(id, worker)| Candidate {
            id,
            rack: &worker.record.rack,
            has_store: worker.record.has_store,
            disks: &mut worker.record.disks,
        }));
        if candidates.is_empty() {
            return Err(Status::WorkerExcluded);
        }
        let asked = usize::try_from(request.max_workers).ok().filter(|&n| n > 0);
        let most = asked.unwrap_or(usize::MAX).min(config.max_workers);
        let rng = &mut fastrand::Rng::new();
        let placement = slots::place(request, &mut candidates, most, partition_size, rng);
        let placement = placement.ok_or(Status::SlotNotAvailable)?;

        let has_slots = |worker: usize| placement.on(worker).next().is_some();
        let used = (0..candidates.len()).filter(|&worker| has_slots(worker));
        let mut spare = LEAST_SPARE_WORKERS.max(config.min_workers.saturating_sub(used.count()));
        let listed = candidates.iter().enumerate().filter_map(|(worker, one)| {
            spare = spare.checked_sub(usize::from(!has_slots(worker)))?;
            Some((worker, one.id.clone(), one.rack.to_owned()))
        });
        let workers = listed.collect();
        Ok(Self { placement, workers })
    }

    pub fn workers(&self) -> impl ExactSizeIterator<Item = &Arc<WorkerId>> {
        self.workers.iter().map(|(_, id, _)| id)
    }

    /// One worker at a time, since protobuf merges messages that follow each other.
    pub fn encode(self, request: &pb::RequestSlots) -> Bare<'static> {
        let mut payload = Vec::with_capacity(reply_bytes(request));
        for (worker, id, network_location) in self.workers {
            let (mut part, rows) = (
                pb::RequestSlotsResponse::default(),
                self.placement.on(worker),
            );
            if request.packed {
                let resource = pb::PackedWorkerResource {
                    locations: Some(pack_rows(rows)),
                    network_location,
                };
                (part.packed_worker_resource).insert(id.to_string(), resource);
            } else {
                let plain = |mode| {
                    let copies = rows.clone().filter(|one| one.mode == mode);
                    copies.map(|one| one.to_location().to_plain()).collect()
                };
                let resource = pb::WorkerResource {
                    primaries: plain(Mode::Primary),
                    replicas: plain(Mode::Replica),
                    network_location,
                };
                part.worker_resource.insert(id.to_string(), resource);
            }
            part.encode_raw(&mut payload);
        }
        Bare {
            kind: pb::RequestSlotsResponse::TYPE,
            payload: payload.into(),
        }
    }
}

fn reply_bytes(request: &pb::RequestSlots) -> usize {
    let rows = request.partition_ids.len() * if request.should_replicate { 4 } else { 1 };
    match request.packed {
        true => rows * PACKED_ROW_BYTES,
        false => rows * PLAIN_ROW_BYTES,
    }
}
