//! Map outputs with known bytes, and their files in Spark's format.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use croupier_ess::protocol::{BlockId, ExecutorInfo, layout};

use crate::Error;

const SUB_DIRS: u32 = 64;
/// Blocks are windows on one run of noise, which start at this many different places. It is prime,
/// and small enough that checking a block stays in the processor's cache.
const STARTS: usize = 65_521;

/// The output of a map stage in which every block has its own bytes.
#[derive(Clone)]
pub struct Shuffle {
    /// The shuffle id.
    pub id: i32,
    /// The number of maps.
    pub maps: u32,
    /// The number of blocks from each map.
    pub partitions: u32,
    block_bytes: usize,
    /// By how much a block can be smaller or larger.
    variation: usize,
    noise: Bytes,
}

impl Shuffle {
    /// Shuffle `id`, with blocks of `block_bytes`.
    pub fn new(id: i32, maps: u32, partitions: u32, block_bytes: usize) -> Self {
        Self::with_variation(id, maps, partitions, block_bytes, 0)
    }

    /// Shuffle `id`, with blocks from half to one and a half times `mean_bytes`.
    pub fn varied(id: i32, maps: u32, partitions: u32, mean_bytes: usize) -> Self {
        Self::with_variation(id, maps, partitions, mean_bytes, mean_bytes / 2)
    }

    fn with_variation(
        id: i32,
        maps: u32,
        partitions: u32,
        block_bytes: usize,
        variation: usize,
    ) -> Self {
        let mut noise = vec![0; STARTS + block_bytes + variation];
        fastrand::Rng::with_seed(id as u64).fill(&mut noise);
        Self {
            id,
            maps,
            partitions,
            block_bytes,
            variation,
            noise: noise.into(),
        }
    }

    /// The size of every block, or their mean if they vary.
    pub fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    /// The number of blocks.
    pub fn blocks(&self) -> u64 {
        u64::from(self.maps) * u64::from(self.partitions)
    }

    /// The bytes of a block.
    pub fn block(&self, map: u32, partition: u32) -> Bytes {
        let number = u64::from(partition) * u64::from(self.maps) + u64::from(map);
        let start = (number % STARTS as u64) as usize;
        let bytes = match self.variation {
            0 => self.block_bytes,
            by => fastrand::Rng::with_seed(number)
                .usize(self.block_bytes - by..=self.block_bytes + by),
        };
        self.noise.slice(start..start + bytes)
    }

    /// The id of a block.
    pub fn block_id(&self, map: u32, partition: u32) -> BlockId {
        BlockId::Shuffle {
            shuffle_id: self.id,
            map_id: map.into(),
            reduce_id: partition as i32,
        }
    }

    /// The names of a map's data file and index.
    pub fn file_names(&self, map: u32) -> [String; 2] {
        ["data", "index"].map(|suffix| format!("shuffle_{}_{map}_0.{suffix}", self.id))
    }
}

/// An executor's directories.
#[derive(Clone, Debug)]
pub struct Fixture {
    dirs: Vec<PathBuf>,
}

impl Fixture {
    /// Names the directories, of which there is at least one, without touching them.
    pub fn new(dirs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self {
            dirs: dirs.into_iter().map(Into::into).collect(),
        }
    }

    /// The directories.
    pub fn dirs(&self) -> &[PathBuf] {
        &self.dirs
    }

    /// Creates the directories and all their subdirectories.
    pub fn create(&self) -> Result<(), Error> {
        for dir in &self.dirs {
            for sub_dir in 0..SUB_DIRS {
                fs::create_dir_all(dir.join(format!("{sub_dir:02x}"))).map_err(unwritable(dir))?;
            }
        }
        Ok(())
    }

    /// Creates the directories, and writes the files of every map.
    pub fn write(&self, shuffle: &Shuffle) -> Result<(), Error> {
        self.create()?;
        (0..shuffle.maps).try_for_each(|map| self.write_map(shuffle, map))
    }

    /// Writes one map's data file and index.
    pub fn write_map(&self, shuffle: &Shuffle, map: u32) -> Result<(), Error> {
        let [data, index] = self.paths(shuffle, map);
        write_file(
            &data,
            (0..shuffle.partitions).map(|partition| shuffle.block(map, partition)),
        )?;
        let ends = (0..shuffle.partitions).scan(0, |end, partition| {
            *end += shuffle.block(map, partition).len() as u64;
            Some(*end)
        });
        write_file(&index, [0].into_iter().chain(ends).map(u64::to_be_bytes))
    }

    /// The paths of a map's data file and index.
    pub fn paths(&self, shuffle: &Shuffle, map: u32) -> [PathBuf; 2] {
        shuffle
            .file_names(map)
            .map(|name| layout::path(&self.dirs, SUB_DIRS, &name))
    }

    /// The paths of every map's files.
    pub fn all_paths(&self, shuffle: &Shuffle) -> impl Iterator<Item = PathBuf> {
        (0..shuffle.maps).flat_map(move |map| self.paths(shuffle, map))
    }

    /// What an executor with these directories registers.
    pub fn info(&self) -> ExecutorInfo {
        ExecutorInfo {
            local_dirs: self.dirs.iter().map(|dir| dir.to_string_lossy()).collect(),
            sub_dirs_per_local_dir: SUB_DIRS as i32,
            shuffle_manager: "org.apache.spark.shuffle.sort.SortShuffleManager".to_owned(),
        }
    }
}

fn write_file(path: &Path, mut parts: impl Iterator<Item: AsRef<[u8]>>) -> Result<(), Error> {
    let written = File::create(path).and_then(|file| {
        // The size of the writes shapes the page cache, so it is Spark's `spark.shuffle.file.buffer`.
        let mut file = BufWriter::with_capacity(32 << 10, file);
        parts.try_for_each(|part| file.write_all(part.as_ref()))?;
        file.flush()
    });
    written.map_err(unwritable(path.parent().unwrap_or(path)))
}

pub(crate) fn unwritable(dir: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Write {
        path: dir.to_owned(),
        cause,
    }
}
