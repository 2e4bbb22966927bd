//! Merges as the state store has them. A stored format. Sizes are in bytes.
//!
//! An application's key is `merge/`, its id and a zero byte. The value is the version (1), the
//! attempt (4), the number of subdirectories (4), and each merge directory's length (4) and path.
//!
//! A shuffle's key adds the attempt and the shuffle (4 each, big-endian). The value is the version
//! (1), the phase (1), the merge id (4), a Roaring bitmap of the readable partitions if the phase is
//! `FINALIZED`, and the boot id under which the files were last known to be whole (16).

use bytes::Buf;
use roaring::RoaringBitmap;

use super::ledger::append_bitmap;
use crate::protocol::layout::MergeDirectories;

pub(super) const PREFIX: &[u8] = b"merge/";
const VERSION: u8 = 1;
const OPEN: u8 = 0;
const FINALIZED: u8 = 1;
const ADOPTED: u8 = 2;

/// How far a merge has come.
#[derive(Clone, Copy)]
pub(super) enum Reached<Bitmap> {
    Open,
    /// With the partitions that finalize reported.
    Finalized(Bitmap),
    /// Finalized by Spark's service, which keeps no list of partitions and no checksums.
    Adopted,
}

pub(super) enum Record {
    Attempt(MergeDirectories, i32),
    Shuffle {
        attempt_id: i32,
        shuffle_id: i32,
        merge_id: i32,
        reached: Reached<RoaringBitmap>,
        /// The machine's when the files were last known to be whole, or 0 if it did not tell.
        /// The first release stored none.
        boot_id: Option<u128>,
    },
}

/// The key of its attempt, which begins the keys of its shuffles and so sorts before them.
pub(super) fn application_key(app_id: &str) -> Vec<u8> {
    [PREFIX, app_id.as_bytes(), b"\0"].concat()
}

pub(super) fn shuffle_key(app_id: &str, attempt_id: i32, shuffle_id: i32) -> Vec<u8> {
    let ids = [attempt_id, shuffle_id].map(i32::to_be_bytes);
    [&application_key(app_id), ids.as_flattened()].concat()
}

pub(super) fn attempt_value(dirs: &MergeDirectories, sub_dirs: i32) -> Vec<u8> {
    let mut value = vec![VERSION];
    value.extend(
        [dirs.attempt_id, sub_dirs]
            .into_iter()
            .flat_map(i32::to_le_bytes),
    );
    for path in dirs.paths.iter() {
        value.extend((path.len() as u32).to_le_bytes());
        value.extend(path.as_bytes());
    }
    value
}

pub(super) fn shuffle_value(
    merge_id: i32,
    reached: Reached<&RoaringBitmap>,
    boot_id: Option<u128>,
) -> Vec<u8> {
    let phase = match reached {
        Reached::Open => OPEN,
        Reached::Finalized(_) => FINALIZED,
        Reached::Adopted => ADOPTED,
    };
    let mut value = vec![VERSION, phase];
    value.extend(merge_id.to_le_bytes());
    if let Reached::Finalized(reported) = reached {
        append_bitmap(reported, &mut value);
    }
    value.extend(boot_id.unwrap_or(0).to_le_bytes());
    value
}

pub(super) fn parse<'a>(key: &'a [u8], mut value: &[u8]) -> Option<(&'a str, Record)> {
    let mut parts = key.strip_prefix(PREFIX)?.splitn(2, |&byte| byte == 0);
    let (app_id, mut ids) = (str::from_utf8(parts.next()?).ok()?, parts.next()?);
    value.try_get_u8().ok().filter(|&found| found == VERSION)?;
    if ids.is_empty() {
        return Some((app_id, parse_attempt(value)?));
    }
    let phase = value.try_get_u8().ok()?;
    let record = Record::Shuffle {
        attempt_id: ids.try_get_i32().ok()?,
        shuffle_id: ids.try_get_i32().ok()?,
        merge_id: value.try_get_i32_le().ok()?,
        reached: match phase {
            OPEN => Reached::Open,
            ADOPTED => Reached::Adopted,
            FINALIZED => Reached::Finalized(RoaringBitmap::deserialize_from(&mut value).ok()?),
            _ => return None,
        },
        boot_id: value.try_get_u128_le().ok(),
    };
    Some((app_id, record))
}

fn parse_attempt(mut value: &[u8]) -> Option<Record> {
    let (attempt_id, sub_dirs) = (value.try_get_i32_le().ok()?, value.try_get_i32_le().ok()?);
    let mut dirs = MergeDirectories {
        attempt_id,
        paths: Default::default(),
    };
    while !value.is_empty() {
        let len = value.try_get_u32_le().ok()? as usize;
        let path = value.split_off(..len)?;
        dirs.paths.push(str::from_utf8(path).ok()?);
    }
    Some(Record::Attempt(dirs, sub_dirs))
}
