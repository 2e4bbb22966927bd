//! Finds the committed files at the start, and removes what a crash left unfinished.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;

use croupier_base::host::{HashSet, in_parallel};
use croupier_base::planted::Bug;

use super::remote::{Folder, SPAN_PREFIX};
use super::{
    Commit, CommitRecord, Directory, FileName, FileNames, Layout, Order, Owner, Room, Volume,
    Volumes,
};
use crate::record::{self, Unreadable};
use crate::worker::context::Signal;
use crate::worker::error::OpenError;
use crate::worker::metrics::Outcomes;

/// A directory with committed files.
pub struct Recovered {
    volume: Arc<Volume>,
    name: String,
    pub generation: u64,
    pub owner: Owner,
    /// The latest first.
    records: Vec<CommitRecord>,
    /// Of a record and of a segment.
    next_numbers: (u64, u32),
    /// What its segments, records and copies take.
    room: Room,
    /// With their lengths.
    segments: Vec<(u32, u64)>,
}

impl Recovered {
    /// Whether new files may join it. A folder's segments are all of one size and one process.
    pub fn takes_files(&self) -> bool {
        self.volume.remote_tier.is_none() && self.records.iter().all(|one| one.folder.is_empty())
    }

    pub fn open(self, expired: Signal) -> (Arc<Directory>, Vec<Commit>) {
        let (volume, application) = (self.volume, &self.owner.application);
        let key = self
            .records
            .iter()
            .map(|record| &record.folder)
            .find(|key| !key.is_empty());
        let folder =
            key.and_then(|key| Folder::found(&volume, key.clone(), &self.owner, self.generation));
        match (&folder, key) {
            (Some(folder), _) => self.segments.into_iter().for_each(|(segment, len)| {
                folder.note_found(segment, len, volume.file_system.room_for(len).bytes);
            }),
            (None, Some(key)) => {
                tracing::warn!("no store is set, so what has moved to {key} cannot be read")
            }
            (None, None) => {}
        }
        let directory = Directory::new(
            volume,
            self.name,
            application,
            expired,
            self.next_numbers,
            folder,
        );
        directory.occupy(self.room);
        let commits = Commit::restore_all(&directory, self.records);
        (directory, commits)
    }
}

impl Volumes {
    /// Blocks, reading all disks at once.
    pub fn recover(&self, reads: &Outcomes) -> Result<Vec<Recovered>, OpenError> {
        let mut all = Vec::new();
        for found in in_parallel(&self.all, |volume| recover_volume(volume, reads)) {
            all.extend(found?);
        }
        Ok(all)
    }
}

fn recover_volume(volume: &Arc<Volume>, reads: &Outcomes) -> Result<Vec<Recovered>, OpenError> {
    let home = volume.home.spelling();
    let mut found = Vec::new();
    let names = list(&home).unwrap_or_else(|error| {
        tracing::warn!("cannot list {}: {error}", home.display());
        HashSet::default()
    });
    for name in names {
        let Some(generation) = Directory::generation_of(&name) else {
            continue;
        };
        match recover_directory(volume, name.clone(), generation, reads) {
            Ok(Some(recovered)) => found.push(recovered),
            Ok(None) if Bug::KeptDebris.is_planted() => {}
            Ok(None) => volume.delete(&name),
            // Left as it is, since the disk may be better at the next start.
            Err(OpenError::Io(error)) => {
                tracing::warn!("cannot recover {}: {error}", home.join(name).display());
            }
            Err(other) => return Err(other),
        }
    }
    Ok(found)
}

fn recover_directory(
    volume: &Arc<Volume>,
    name: String,
    generation: u64,
    reads: &Outcomes,
) -> Result<Option<Recovered>, OpenError> {
    let directory = volume.home.spelling().join(&name);
    let names = list(&directory)?;
    let (next_record, mut records) = read_records(&directory, &names, reads)?;
    let Some(owner) = records.iter().find_map(|record| record.owner.clone()) else {
        return Ok(None);
    };
    let (mut committed, mut in_format1) = (FileNames::default(), FileNames::default());
    for record in &mut records {
        (record.files).retain(|file| file.size() == 0 || names.contains(&file.name().to_string()));
        in_format1.add_all(&record.files.iter().map(Layout::name).collect());
        committed.add_all(&FileNames::from_bytes(&record.stored).unwrap_or_default());
    }
    committed.add_all(&in_format1);
    let ends = records.iter().map(|record| record.end_segment);
    let segments = names.iter().filter_map(|name| Directory::segment_of(name));
    // Also past a segment that a power cut has lost, or its files would get another's bytes.
    let next_segment = ends
        .chain(segments.map(|last| last.saturating_add(1)))
        .max();
    let (mut room, mut segments) = (Room::default(), Vec::new());
    for name in &names {
        let file = name.split('.').next().and_then(FileName::parse);
        let is_wanted = match (Directory::segment_of(name), file) {
            (Some(segment), _) => (records.iter())
                .any(|record| (record.first_segment..record.end_segment).contains(&segment)),
            // A copy stays for a local reader that has its path, but is made again before use.
            (_, Some(file)) => committed.contains(file) && !Order::is_draft(name),
            _ => !name.starts_with(SPAN_PREFIX),
        };
        // Format 1's records tell the sizes of its many files.
        let is_listed = |file| in_format1.contains(file) && *name != Order::Maps.file_name(file);
        if !is_wanted {
            let _ = fs::remove_file(directory.join(name));
        } else if !file.is_some_and(is_listed) {
            let size = fs::symlink_metadata(directory.join(name))?.len();
            room = room + volume.file_system.room_for(size);
            segments.extend(Directory::segment_of(name).map(|segment| (segment, size)));
        }
    }
    Ok(Some(Recovered {
        volume: volume.clone(),
        name,
        generation,
        owner,
        records,
        next_numbers: (next_record, next_segment.unwrap_or(0)),
        room,
        segments,
    }))
}

/// The next record's number, and those that are whole, the latest first.
fn read_records(
    directory: &Path,
    names: &HashSet<String>,
    reads: &Outcomes,
) -> Result<(u64, Vec<CommitRecord>), OpenError> {
    let numbered: BTreeMap<_, _> = (names.iter())
        .filter_map(|name| Some((record::number_of(name)?, directory.join(name))))
        .collect();
    let next = (numbered.last_key_value()).map_or(0, |(&last, _)| u64::from(last) + 1);
    let mut records = Vec::new();
    for path in numbered.into_values().rev() {
        let record = fs::read(&path).map(|bytes| CommitRecord::from_bytes(&bytes));
        reads.note(matches!(record, Ok(Ok(_))));
        match record? {
            Ok(record) => records.push(record),
            Err(Unreadable::Damaged) => tracing::warn!("{} is not whole", path.display()),
            Err(Unreadable::Version(version)) => return Err(OpenError::Format { path, version }),
        }
    }
    Ok((next, records))
}

fn list(directory: &Path) -> io::Result<HashSet<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    fs::read_dir(directory)?.map(name).collect()
}
