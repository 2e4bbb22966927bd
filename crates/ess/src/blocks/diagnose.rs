//! Tells a reader whether a corrupt block was damaged on the disk or on its way.

use croupier_base::checksum::crc32c_append;

use super::Files;
use super::names::map_output;
use crate::Error;
use crate::protocol::{BlockId, CorruptionCause, DiagnoseCorruption};

#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    Adler32,
    Crc32,
    Crc32c,
}

impl Algorithm {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "ADLER32" => Some(Self::Adler32),
            "CRC32" => Some(Self::Crc32),
            "CRC32C" => Some(Self::Crc32c),
            _ => None,
        }
    }

    pub(super) fn of_nothing(self) -> u32 {
        u32::from(matches!(self, Self::Adler32))
    }

    pub(super) fn extend(self, sum: u32, bytes: &[u8]) -> u32 {
        match self {
            Self::Adler32 => {
                let mut hasher = simd_adler32::Adler32::from_checksum(sum);
                hasher.write(bytes);
                hasher.finish()
            }
            Self::Crc32 => {
                let mut hasher = crc32fast::Hasher::new_with_initial(sum);
                hasher.update(bytes);
                hasher.finalize()
            }
            Self::Crc32c => crc32c_append(sum, bytes),
        }
    }
}

pub(crate) async fn diagnose(
    files: Files,
    request: DiagnoseCorruption,
) -> Result<CorruptionCause, Error> {
    let DiagnoseCorruption {
        shuffle_id,
        map_id,
        reduce_id,
        checksum: received,
        ..
    } = request;
    let Some(algorithm) = Algorithm::named(&request.algorithm) else {
        return Ok(CorruptionCause::UnsupportedAlgorithm);
    };
    let block = BlockId::Shuffle {
        shuffle_id,
        map_id,
        reduce_id,
    };
    let actual = files.with_block(block, move |io, file, range| {
        let mut sum = algorithm.of_nothing();
        file.scan(io, range, |bytes| sum = algorithm.extend(sum, bytes))?;
        Ok(i64::from(sum))
    });
    let actual = actual.await?;

    let name = map_output(
        shuffle_id,
        map_id,
        &format!("checksum.{}", request.algorithm),
    );
    let (disk, dirs) = (files.dirs.place(&name)?.disk(), files.dirs.clone());
    let stored = disk.run(files.tenant, move |io| {
        let file = io
            .open(dirs.place(&name).ok()?.path(io, &name).ok()?)
            .ok()?;
        let (mut bytes, at) = (Vec::new(), 8 * u64::try_from(reduce_id).ok()?);
        file.read(io, at..at + 8, &mut bytes).ok()?;
        Some(i64::from_be_bytes(bytes.try_into().ok()?))
    });
    Ok(match stored.await? {
        None => CorruptionCause::Unknown,
        Some(stored) if stored != actual => CorruptionCause::Disk,
        Some(stored) if stored != received => CorruptionCause::Network,
        Some(_) => CorruptionCause::ChecksumVerifyPass,
    })
}
