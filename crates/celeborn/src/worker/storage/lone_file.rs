//! A file that holds one partition and nothing else, read as if it were segments.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use croupier_disk::{FileKey, Io, OpenFile};
use croupier_storage::{Extent, ExtentMap, Segments};

use super::Directory;

/// Each counts as a segment.
const STRETCH_BYTES: u64 = 1 << 30;

pub struct LoneFile {
    pub directory: Arc<Directory>,
    pub name: String,
    pub size: u64,
    /// Its name among the disk's open files.
    pub key: FileKey,
}

impl LoneFile {
    pub fn extents(size: u64) -> ExtentMap {
        let stretch = |segment: u64| Extent {
            segment: segment as u32,
            len: STRETCH_BYTES.min(size - segment * STRETCH_BYTES) as u32,
            ..Extent::default()
        };
        (0..size.div_ceil(STRETCH_BYTES)).map(stretch).collect()
    }

    /// Without `fsync`, a power cut can leave a committed file short.
    pub fn open(io: &Io<'_>, directory: &Directory, name: &str, size: u64) -> io::Result<OpenFile> {
        let file = io.open(directory.path(io, name)?)?;
        match file.identity().size {
            actual if actual == size => Ok(file),
            actual => {
                let problem = format!("{name} has {actual} of its {size} bytes");
                Err(io::Error::new(ErrorKind::InvalidData, problem))
            }
        }
    }
}

impl Segments for LoneFile {
    fn locate(&self, io: &Io<'_>, extent: Extent) -> io::Result<(Arc<OpenFile>, Range<u64>)> {
        let open = || Self::open(io, &self.directory, &self.name, self.size);
        let start = u64::from(extent.segment) * STRETCH_BYTES + u64::from(extent.offset);
        Ok((
            io.cached(self.key, open)?,
            start..start + u64::from(extent.len),
        ))
    }
}
