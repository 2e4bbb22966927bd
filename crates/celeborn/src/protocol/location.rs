//! Where partitions are written, and the two encodings of that.

use std::hash::Hash;
use std::sync::Arc;

use croupier_base::host::HashMap;

use super::wire::count;
use super::{DecodeError, Mode, WorkerId, pb};

const NO_PEER: i32 = i32::MAX;
/// The partition type of Spark, MapReduce and Tez: a file has the input of one reducer.
pub(crate) const REDUCE_PARTITIONS: i32 = 0;
/// That of Flink: a file has the output of one task.
pub(crate) const MAP_PARTITIONS: i32 = 1;

/// The most partitions in a shuffle.
pub const MAX_PARTITIONS: usize = 1 << 20;
/// One worker can have a copy of every partition, and is told of each one's peer.
const MAX_LOCATIONS: usize = 2 * MAX_PARTITIONS;

/// One copy of one epoch of a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The partition.
    pub id: i32,
    /// Rises with each split or failure.
    pub epoch: i32,
    /// Which copy this is.
    pub mode: Mode,
    /// Where this copy goes.
    pub place: Place,
    /// Where the other copy goes, with replication.
    pub peer: Option<Place>,
}

/// A worker and a disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The worker.
    pub worker: Arc<WorkerId>,
    /// The disk that the master chose; empty if the worker is to choose.
    pub mount_point: Arc<str>,
    /// A [`StorageType`](super::StorageType)'s number.
    pub storage_type: i32,
    /// The mask of the types that the client accepts.
    pub available_storage_types: i32,
}

impl Location {
    /// `<partition>-<epoch>`, as pushes and commits name it.
    pub fn unique_id(&self) -> String {
        format!("{}-{}", self.id, self.epoch)
    }

    /// The name that readers open.
    pub fn file_name(&self) -> String {
        format!("{}-{}-{}", self.id, self.epoch, self.mode as u8)
    }

    /// The other copy.
    pub fn peer_location(&self) -> Option<Self> {
        Some(Self {
            mode: self.mode.other(),
            place: self.peer.clone()?,
            peer: Some(self.place.clone()),
            ..*self
        })
    }

    /// Reads the plain encoding.
    pub fn from_plain(plain: &pb::PartitionLocation) -> Result<Self, DecodeError> {
        let place = |plain: &pb::PartitionLocation| {
            let storage = plain.storage_info.clone().unwrap_or_default();
            plain.worker().map(|worker| Place {
                worker: worker.into(),
                mount_point: storage.mount_point.into(),
                storage_type: storage.storage_type,
                available_storage_types: storage.available_storage_types,
            })
        };
        Ok(Self {
            id: plain.id,
            epoch: plain.epoch,
            mode: Mode::from_wire(plain.mode)?,
            place: place(plain)?,
            peer: plain.peer.as_deref().map(place).transpose()?,
        })
    }

    /// The plain encoding.
    pub fn to_plain(&self) -> pb::PartitionLocation {
        let alone = |mode: Mode, place: &Place| {
            let [rpc_port, push_port, fetch_port, replicate_port] = place.worker.ports();
            pb::PartitionLocation {
                mode: mode as i32,
                id: self.id,
                epoch: self.epoch,
                host: place.worker.host.clone(),
                rpc_port,
                push_port,
                fetch_port,
                replicate_port,
                peer: None,
                storage_info: Some(pb::StorageInfo {
                    storage_type: place.storage_type,
                    mount_point: place.mount_point.to_string(),
                    available_storage_types: place.available_storage_types,
                    ..Default::default()
                }),
            }
        };
        pb::PartitionLocation {
            peer: (self.peer.as_ref()).map(|peer| alone(self.mode.other(), peer).into()),
            ..alone(self.mode, &self.place)
        }
    }
}

impl pb::ReserveSlots {
    /// What it asks for, in whichever encoding.
    pub fn locations(&self) -> Result<Vec<Location>, DecodeError> {
        either(
            &self.primary_locations,
            &self.replica_locations,
            self.packed.as_ref(),
        )
    }

    /// Whether it is part of a shuffle's registration. A revived slot has a later epoch. That proves
    /// nothing of map partitions, where each attempt of a task gets a first epoch.
    pub fn has_first_epoch(&self) -> bool {
        self.partition_type != MAP_PARTITIONS && self.all_epochs().any(|epoch| epoch == 0)
    }

    /// One more than its highest epoch.
    pub(crate) fn epochs(&self) -> u32 {
        let highest = self
            .all_epochs()
            .filter_map(|epoch| u32::try_from(epoch).ok());
        highest.max().map_or(0, |epoch| epoch + 1)
    }

    fn all_epochs(&self) -> impl Iterator<Item = i32> {
        let plain = self.primary_locations.iter().chain(&self.replica_locations);
        let packed = (self.packed.as_ref()).and_then(|pair| pair.locations.as_ref());
        let packed = packed
            .into_iter()
            .flat_map(|all| all.epochs.iter().copied());
        plain.map(|one| one.epoch).chain(packed)
    }
}

impl pb::RequestSlotsResponse {
    /// Every copy that it places, in whichever encoding.
    pub fn locations(&self) -> Result<Vec<Location>, DecodeError> {
        let plain =
            (self.worker_resource.values()).map(|one| either(&one.primaries, &one.replicas, None));
        let packed = (self.packed_worker_resource.values())
            .map(|one| either(&[], &[], one.locations.as_ref()));
        Ok(plain.chain(packed).collect::<Result<Vec<_>, _>>()?.concat())
    }
}

fn either(
    primaries: &[pb::PartitionLocation],
    replicas: &[pb::PartitionLocation],
    packed: Option<&pb::PackedPartitionLocationsPair>,
) -> Result<Vec<Location>, DecodeError> {
    match (primaries, replicas, packed) {
        ([], [], Some(packed)) => unpack(packed),
        _ => primaries
            .iter()
            .chain(replicas)
            .map(Location::from_plain)
            .collect(),
    }
}

/// A [`Location`] that borrows its places.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub id: i32,
    pub epoch: i32,
    pub mode: Mode,
    pub place: &'a Place,
    pub peer: Option<&'a Place>,
}

impl Row<'_> {
    pub fn to_location(self) -> Location {
        Location {
            id: self.id,
            epoch: self.epoch,
            mode: self.mode,
            place: self.place.clone(),
            peer: self.peer.cloned(),
        }
    }
}

/// The packed encoding: a row for each location, then one for each peer.
pub fn pack(locations: &[Location]) -> pb::PackedPartitionLocationsPair {
    pack_rows(locations.iter().map(|one| Row {
        id: one.id,
        epoch: one.epoch,
        mode: one.mode,
        place: &one.place,
        peer: one.peer.as_ref(),
    }))
}

pub(crate) fn pack_rows<'a>(
    locations: impl Iterator<Item = Row<'a>> + Clone,
) -> pb::PackedPartitionLocationsPair {
    let mut columns = pb::PackedPartitionLocations::default();
    let (mut workers, mut mount_points) = (HashMap::default(), HashMap::default());
    let len = locations.clone().count();
    let mut peer_indexes = vec![NO_PEER; len];
    for (row, _) in (locations.clone().enumerate()).filter(|(_, one)| one.peer.is_some()) {
        peer_indexes[row] = count(peer_indexes.len());
        peer_indexes.push(count(row));
    }
    let own = locations.clone().map(|one| (one, one.mode, one.place));
    let peers = locations.filter_map(|one| Some((one, one.mode.other(), one.peer?)));
    for (location, mode, place) in own.chain(peers) {
        columns.ids.push(location.id);
        columns.epochs.push(location.epoch);
        columns.modes.push(mode as i32);
        columns.worker_ids.push(intern(
            &*place.worker,
            &mut workers,
            &mut columns.worker_ids_set,
        ));
        columns.mount_points.push(intern(
            &*place.mount_point,
            &mut mount_points,
            &mut columns.mount_points_set,
        ));
        columns.types.push(place.storage_type);
        columns
            .available_storage_types
            .push(place.available_storage_types);
        columns.map_id_bitmaps.push(pb::Blank {});
        columns.final_results.push(false);
        columns.file_paths.push(pb::Blank {});
    }
    pb::PackedPartitionLocationsPair {
        locations: Some(columns),
        peer_indexes,
        input_location_size: count(len),
    }
}

fn intern<'a, T: Eq + Hash + ToString + ?Sized>(
    value: &'a T,
    indexes: &mut HashMap<&'a T, i32>,
    set: &mut Vec<String>,
) -> i32 {
    *indexes.entry(value).or_insert_with(|| {
        set.push(value.to_string());
        count(set.len() - 1)
    })
}

/// Reads the packed encoding.
pub fn unpack(pair: &pb::PackedPartitionLocationsPair) -> Result<Vec<Location>, DecodeError> {
    let Some(columns) = &pair.locations else {
        return Ok(Vec::new());
    };
    if columns.ids.len() > MAX_LOCATIONS || columns.mount_points_set.len() > MAX_LOCATIONS / 4 {
        return Err(DecodeError::TooMany {
            what: "locations in a message",
            limit: MAX_LOCATIONS,
        });
    }
    let workers = (columns.worker_ids_set.iter()).map(|id| id.parse::<WorkerId>().map(Arc::new));
    let workers = workers.collect::<Result<Vec<_>, _>>()?;
    let mount_points: Vec<Arc<str>> = (columns.mount_points_set.iter())
        .map(|path| path.as_str().into())
        .collect();
    let place = |row| {
        Ok::<_, DecodeError>(Place {
            worker: cell(&workers, cell(&columns.worker_ids, row)?)?,
            mount_point: cell(&mount_points, cell(&columns.mount_points, row)?)?,
            storage_type: cell(&columns.types, row)?,
            available_storage_types: cell(&columns.available_storage_types, row)?,
        })
    };
    (0..pair.input_location_size)
        .map(|row| {
            let peer = Some(cell(&pair.peer_indexes, row)?).filter(|&peer| peer != NO_PEER);
            Ok(Location {
                id: cell(&columns.ids, row)?,
                epoch: cell(&columns.epochs, row)?,
                mode: Mode::from_wire(cell(&columns.modes, row)?)?,
                place: place(row)?,
                peer: peer.map(place).transpose()?,
            })
        })
        .collect()
}

fn cell<T: Clone>(column: &[T], row: i32) -> Result<T, DecodeError> {
    let cell = usize::try_from(row).ok().and_then(|row| column.get(row));
    cell.cloned()
        .ok_or(DecodeError::Invalid("index in packed locations"))
}
