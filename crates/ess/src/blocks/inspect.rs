//! Checks the files of one map output or merged partition against each other, outside a service.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use croupier_base::checksum::crc32c;
use roaring::RoaringBitmap;
use serde::Serialize;

use super::Sums;
use super::diagnose::Algorithm;

const ALGORITHMS: [&str; 3] = ["ADLER32", "CRC32", "CRC32C"];
/// The index of Spark's largest serialized shuffle. Only data files are not read whole.
const MAX_SMALL_FILE_BYTES: u64 = 8 * ((1 << 24) + 1);
const MAX_PROBLEMS: usize = 20;

/// What was found in the files that share one name.
#[doc(hidden)]
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ShuffleFiles {
    /// Whether the pieces are merged chunks rather than a map's partitions.
    pub merged: bool,
    pub pieces: Vec<Piece>,
    pub files: Vec<PathBuf>,
    /// The names of companions that were looked for in vain.
    pub not_found: Vec<String>,
    pub problems: Vec<String>,
}

/// One range of the data file.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Piece {
    pub offset: u64,
    pub bytes: u64,
    /// How many maps a merged chunk holds.
    pub maps: Option<u64>,
    pub checksum_matches: Option<bool>,
}

/// Finds the companions of a file. Each name is hashed on its own, to any disk and subdirectory.
struct Family<'a> {
    given: &'a Path,
    stem: &'a str,
    directories: Vec<PathBuf>,
}

impl<'a> Family<'a> {
    fn of(given: &'a Path, executor_dirs: &[PathBuf]) -> io::Result<Self> {
        fs::metadata(given).map_err(about(given))?;
        let name = given
            .file_name()
            .and_then(|name| name.to_str())
            .unwrap_or_default();
        let checksums = ALGORITHMS.map(|algorithm| format!("checksum.{algorithm}"));
        let stem = (["index", "data", "meta", Sums::SUFFIX].into_iter())
            .chain(checksums.iter().map(String::as_str))
            .find_map(|suffix| name.strip_suffix(suffix)?.strip_suffix('.'))
            .ok_or_else(|| io::Error::other("expected an .index, .data, .meta or checksum file"))
            .map_err(about(given))?;

        let mut directories = Vec::from_iter(given.canonicalize()?.parent().map(Path::to_owned));
        // Files that were copied to some other place have no siblings worth a look.
        let own = directories
            .first()
            .filter(|own| is_hashed(own))
            .and_then(|own| own.parent());
        for executor_dir in own.map(Path::to_owned).iter().chain(executor_dirs) {
            let entries = fs::read_dir(executor_dir).map_err(about(executor_dir))?;
            directories.extend(
                entries
                    .flatten()
                    .map(|entry| entry.path())
                    .filter(|path| is_hashed(path)),
            );
            directories.push(executor_dir.clone());
        }
        Ok(Self {
            given,
            stem,
            directories,
        })
    }

    fn name(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.stem)
    }

    fn find(&self, suffix: &str) -> Option<PathBuf> {
        let name = self.name(suffix);
        if self.given.ends_with(&name) {
            return Some(self.given.to_owned());
        }
        self.directories
            .iter()
            .map(|directory| directory.join(&name))
            .find(|path| path.exists())
    }
}

impl ShuffleFiles {
    /// Reads `path` and its companions, which may also lie under `executor_dirs`.
    pub fn inspect(path: &Path, executor_dirs: &[PathBuf]) -> io::Result<Self> {
        let family = Family::of(path, executor_dirs)?;
        let mut found = Self {
            merged: family.stem.starts_with("shuffleMerged_"),
            ..Self::default()
        };
        let Some(index) = found.read(&family, "index")? else {
            let name = family.name("index");
            let problem = format!("{name} was not found; if it is on another disk, pass --dir");
            return Err(about(path)(io::Error::other(problem)));
        };
        if let Err(problem) = found.parse_index(&index) {
            found.problems.push(problem);
            return Ok(found);
        }
        let sums = match found.merged {
            true => found.merged_checksums(&family)?,
            false => found.map_checksums(&family)?,
        };
        if let Some(data) = found.locate(&family, "data") {
            found.check_data(&data, sums).map_err(about(&data))?;
        }
        Ok(found)
    }

    /// What one of the pieces is called.
    pub fn piece_name(&self) -> &'static str {
        if self.merged { "chunk" } else { "partition" }
    }

    fn locate(&mut self, family: &Family, suffix: &str) -> Option<PathBuf> {
        let path = family.find(suffix);
        match &path {
            Some(path) => self.files.push(path.clone()),
            None => self.not_found.push(family.name(suffix)),
        }
        path
    }

    fn read(&mut self, family: &Family, suffix: &str) -> io::Result<Option<Vec<u8>>> {
        let read = |path: &Path| match open(path)? {
            (_, size) if size > MAX_SMALL_FILE_BYTES => Err(io::Error::other(format!(
                "{size} bytes is too large for such a file"
            ))),
            _ => fs::read(path),
        };
        self.locate(family, suffix)
            .map(|path| read(&path).map_err(about(&path)))
            .transpose()
    }

    fn note(&mut self, problem: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem);
        }
    }

    fn parse_index(&mut self, index: &[u8]) -> Result<(), String> {
        if self.merged && index.is_empty() {
            let cause = "the merge is not finalized, or was lost in a power cut";
            return Err(format!("the index is empty: {cause}"));
        }
        let (offsets @ [_, ..], []) = index.as_chunks() else {
            return Err(format!("the index is cut short, at {} bytes", index.len()));
        };
        let mut start = 0;
        for (number, end) in offsets.iter().copied().map(i64::from_be_bytes).enumerate() {
            if end < start || (number == 0 && end != 0) {
                return Err(format!(
                    "offset {number} of the index, {end}, is out of order"
                ));
            }
            if number > 0 {
                let (offset, bytes) = (start as u64, (end - start) as u64);
                self.pieces.push(Piece {
                    offset,
                    bytes,
                    maps: None,
                    checksum_matches: None,
                });
            }
            start = end;
        }
        Ok(())
    }

    fn map_checksums(&mut self, family: &Family) -> io::Result<Option<(Algorithm, Vec<u32>)>> {
        let suffix = |name| format!("checksum.{name}");
        let name = ALGORITHMS
            .into_iter()
            .find(|name| family.find(&suffix(*name)).is_some());
        let Some(bytes) = self.read(family, &suffix(name.unwrap_or("*")))? else {
            return Ok(None);
        };
        if bytes.len() != 8 * self.pieces.len() {
            self.note("the checksum file does not match the index".to_owned());
            return Ok(None);
        }
        let sums = bytes
            .as_chunks()
            .0
            .iter()
            .map(|sum| u64::from_be_bytes(*sum) as u32);
        Ok(name
            .and_then(Algorithm::named)
            .map(|algorithm| (algorithm, sums.collect())))
    }

    fn merged_checksums(&mut self, family: &Family) -> io::Result<Option<(Algorithm, Vec<u32>)>> {
        let meta = self.read(family, "meta")?;
        if let Some(Err(problem)) = meta.as_deref().map(|meta| self.parse_meta(meta)) {
            self.note(problem);
        }
        let Some(bytes) = self.read(family, Sums::SUFFIX)? else {
            return Ok(None);
        };
        match bytes.as_chunks() {
            ([Sums::MAGIC, of_meta, sums @ ..], []) if sums.len() == self.pieces.len() => {
                if meta.is_some_and(|meta| crc32c(&meta).to_be_bytes() != *of_meta) {
                    self.note("the meta file does not have its checksum".to_owned());
                }
                Ok(Some((
                    Algorithm::Crc32c,
                    sums.iter().copied().map(u32::from_be_bytes).collect(),
                )))
            }
            _ => {
                self.note("the checksum file does not match the index".to_owned());
                Ok(None)
            }
        }
    }

    fn parse_meta(&mut self, mut meta: &[u8]) -> Result<(), String> {
        let mut seen = RoaringBitmap::new();
        for (number, piece) in self.pieces.iter_mut().enumerate() {
            let maps = RoaringBitmap::deserialize_from(&mut meta)
                .map_err(|_| format!("the meta file has no sound bitmap for chunk {number}"))?;
            piece.maps = Some(maps.len());
            if let Some(map) = (&maps & &seen).min() {
                return Err(format!(
                    "map {map} is in chunk {number} and in an earlier one"
                ));
            }
            seen |= maps;
        }
        match meta.len() {
            0 => Ok(()),
            rest => Err(format!(
                "the meta file has {rest} bytes after its last chunk"
            )),
        }
    }

    fn check_data(&mut self, path: &Path, sums: Option<(Algorithm, Vec<u32>)>) -> io::Result<()> {
        let (file, size) = open(path)?;
        let end = self
            .pieces
            .last()
            .map_or(0, |last| last.offset + last.bytes);
        if size != end {
            self.note(format!(
                "the data file has {size} bytes, and the index ends at {end}"
            ));
        }
        let Some((algorithm, sums)) = sums.filter(|_| size >= end) else {
            return Ok(());
        };
        let mut data = BufReader::with_capacity(1 << 20, file);
        for (number, expected) in sums.into_iter().enumerate() {
            let piece = &mut self.pieces[number];
            let matches = checksum(algorithm, data.by_ref().take(piece.bytes))? == expected;
            piece.checksum_matches = Some(matches);
            if !matches {
                self.note(format!(
                    "{} {number} does not have its checksum",
                    self.piece_name()
                ));
            }
        }
        Ok(())
    }
}

fn checksum(algorithm: Algorithm, mut bytes: impl BufRead) -> io::Result<u32> {
    let mut sum = algorithm.of_nothing();
    while let buffer @ [_, ..] = bytes.fill_buf()? {
        let length = buffer.len();
        sum = algorithm.extend(sum, buffer);
        bytes.consume(length);
    }
    Ok(sum)
}

/// Refuses a pipe, which would block, and a device, which may never end.
fn open(path: &Path) -> io::Result<(File, u64)> {
    match fs::metadata(path)? {
        found if found.is_file() => Ok((File::open(path)?, found.len())),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

fn is_hashed(directory: &Path) -> bool {
    let name = directory.file_name().unwrap_or_default().as_encoded_bytes();
    (2..=4).contains(&name.len()) && name.iter().all(u8::is_ascii_hexdigit)
}

fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
