//! Finds a resource on a Java class path.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use croupier_base::settings::SettingError;
use flate2::read::DeflateDecoder;
use hadoop_rpc::__private::{MAX_FILE_BYTES, may_exist};
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

pub enum Resource {
    File(PathBuf),
    /// The path is the jar's, followed by `!` and the name.
    Packed(PathBuf, Vec<u8>),
}

/// The first `name` in the directories and jars of `class_path`, where `DIR/*` is each jar in DIR.
pub fn find(class_path: &str, name: &str) -> Result<Option<Resource>, SettingError> {
    let entries = class_path.split(':').map(str::trim);
    for entry in entries.filter(|entry| !entry.is_empty()) {
        let places = match entry.strip_suffix("/*") {
            Some(directory) => jars_in(directory.as_ref()).map_err(unreadable(entry.as_ref()))?,
            None => vec![PathBuf::from(entry)],
        };
        for place in places {
            if place.is_file() {
                if let Some(content) = unpack(&place, name).map_err(unreadable(&place))? {
                    let path = format!("{}!{name}", place.display());
                    return Ok(Some(Resource::Packed(path.into(), content)));
                }
            } else if may_exist(&place.join(name)) {
                return Ok(Some(Resource::File(place.join(name))));
            }
        }
    }
    Ok(None)
}

fn jars_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    if !may_exist(directory) {
        return Ok(Vec::new());
    }
    let paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut jars = paths.collect::<io::Result<Vec<_>>>()?;
    jars.retain(|path| {
        path.extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("jar"))
    });
    jars.sort();
    Ok(jars)
}

fn unpack(jar: &Path, name: &str) -> io::Result<Option<Vec<u8>>> {
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    // Java, too, passes over a file that is no jar.
    let Ok(archive) = ZipArchive::from_file(File::open(jar)?, &mut buffer) else {
        return Ok(None);
    };
    let mut headers = archive.entries(&mut buffer);
    while let Some(header) = headers.next_entry().map_err(io::Error::other)? {
        if header.file_path().as_ref() != name.as_bytes() {
            continue;
        }
        let entry = archive
            .get_entry(header.wayfinder())
            .map_err(io::Error::other)?;
        let reader: Box<dyn Read> = match header.compression_method() {
            CompressionMethod::STORE => Box::new(entry.reader()),
            _ => Box::new(DeflateDecoder::new(entry.reader())),
        };
        let mut content = Vec::new();
        (entry.verifying_reader(reader).take(MAX_FILE_BYTES + 1)).read_to_end(&mut content)?;
        return Ok(Some(content));
    }
    Ok(None)
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> SettingError {
    let path = path.to_owned();
    |cause| SettingError::Unreadable { path, cause }
}
