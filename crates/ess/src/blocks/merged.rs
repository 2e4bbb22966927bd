//! The files of a merged partition: Spark's three, and ours with their checksums.

use std::ops::Range;

use croupier_base::checksum::crc32c;
use croupier_disk::{Identity, Io, OpenFile};
use roaring::RoaringBitmap;

use super::index;
use crate::Error;
use crate::registry::{HashedDirs, Place};

/// The names of one partition's files, without their suffixes.
pub(crate) struct MergedFiles(String);

impl MergedFiles {
    const PREFIX: &str = "shuffleMerged_";

    pub(crate) fn new(app_id: &str, shuffle_id: i32, merge_id: i32, reduce_id: i32) -> Self {
        Self(format!(
            "{}{app_id}_{shuffle_id}_{merge_id}_{reduce_id}",
            Self::PREFIX
        ))
    }

    /// The shuffle, merge and reduce ids in the name of one of this application's files.
    pub(crate) fn parse(app_id: &str, name: &str) -> Option<[i32; 3]> {
        let ids = name
            .strip_prefix(Self::PREFIX)?
            .strip_prefix(app_id)?
            .strip_prefix('_')?;
        let ids = ids.split_once('.')?.0.split('_').map(|id| id.parse().ok());
        ids.collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    pub(crate) fn name(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.0)
    }

    /// The checksums lie beside the index, so that a chunk needs no third disk.
    pub(crate) fn place<'a>(&self, dirs: &'a HashedDirs, suffix: &str) -> Result<Place<'a>, Error> {
        dirs.place(&self.name(if suffix == Sums::SUFFIX {
            "index"
        } else {
            suffix
        }))
    }

    pub(crate) fn open(
        &self,
        io: &Io<'_>,
        dirs: &HashedDirs,
        suffix: &'static str,
    ) -> Result<OpenFile, Error> {
        let path = self.place(dirs, suffix)?.path(io, &self.name(suffix));
        path.and_then(|path| io.open(path))
            .map_err(Error::reading("merged files"))
    }

    /// The number of chunks and the checksum of the meta file.
    pub(crate) fn summary(
        &self,
        io: &Io<'_>,
        dirs: &HashedDirs,
        has_sums: bool,
    ) -> Result<(u64, Option<u32>), Error> {
        let file = self.open(io, dirs, "index")?;
        if !has_sums {
            check_age(file.identity())?;
        }
        let chunks = index::offset_count(&file)? - 1;
        let checksum = has_sums.then(|| self.checksum(io, dirs, chunks, 0));
        Ok((chunks, checksum.transpose()?))
    }

    /// A chunk's range and checksum.
    pub(super) fn chunk(
        &self,
        io: &Io<'_>,
        dirs: &HashedDirs,
        data: Identity,
        chunk_id: i32,
        has_sums: bool,
    ) -> Result<(Range<u64>, Option<u32>), Error> {
        let file = self.open(io, dirs, "index")?;
        if !has_sums {
            check_age(file.identity()).and(check_age(data))?;
        }
        let range = index::read_range(io, &file, data, chunk_id.into()..i64::from(chunk_id) + 1)?;
        let chunks = index::offset_count(&file)? - 1;
        let checksum = has_sums.then(|| self.checksum(io, dirs, chunks, 1 + chunk_id as u64));
        Ok((range, checksum.transpose()?))
    }

    /// Checks a meta file that has no checksum.
    pub(crate) fn check_meta(file: Identity, mut bitmaps: &[u8], chunks: i32) -> Result<(), Error> {
        check_age(file)?;
        let has_all = (0..chunks).all(|_| RoaringBitmap::deserialize_from(&mut bitmaps).is_ok());
        match has_all && bitmaps.is_empty() {
            true => Ok(()),
            false => Err(Error::inconsistent(
                "the merged meta file does not match the index",
            )),
        }
    }

    fn checksum(
        &self,
        io: &Io<'_>,
        dirs: &HashedDirs,
        chunks: u64,
        number: u64,
    ) -> Result<u32, Error> {
        let file = self.open(io, dirs, Sums::SUFFIX)?;
        let (mut bytes, at) = (Vec::new(), 4 * (1 + number));
        if file.identity().size == 4 * (2 + chunks) {
            let read = file
                .read(io, 0..4, &mut bytes)
                .and_then(|()| file.read(io, at..at + 4, &mut bytes));
            read.map_err(Error::reading("merged files"))?;
        }
        match bytes.as_chunks().0 {
            &[Sums::MAGIC, sum] => Ok(u32::from_be_bytes(sum)),
            _ => Err(Error::inconsistent(
                "the checksum file does not match the merged index",
            )),
        }
    }
}

/// Spark's service neither syncs its files nor keeps checksums, so nothing would show what a power
/// cut has done to them.
fn check_age(file: Identity) -> Result<(), Error> {
    match croupier_sys::boot_time() {
        Some(boot) if boot <= file.modified() => Ok(()),
        _ => Err(Error::inconsistent(
            "the merged files are from before a reboot, and have no checksums",
        )),
    }
}

/// The side file: four bytes that name the format, then big-endian CRC-32Cs of the meta file and of
/// each chunk.
pub(crate) struct Sums;

impl Sums {
    pub(crate) const SUFFIX: &str = "crc32c";
    pub(super) const MAGIC: [u8; 4] = *b"CRM1";

    pub(crate) fn encode(meta: &[u8], chunks: impl Iterator<Item = u32>) -> Vec<u8> {
        let sums = [crc32c(meta)].into_iter().chain(chunks);
        Self::MAGIC
            .into_iter()
            .chain(sums.flat_map(u32::to_be_bytes))
            .collect()
    }
}
