//! `croupier inspect`: checks and prints shuffle files or a state directory, and changes nothing.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use croupier_ess::{ShuffleFiles, stored_registration};
use croupier_state::Inspection;
use serde::Serialize;

use crate::logging::one_line;

/// The flags of `croupier inspect`.
#[derive(clap::Args)]
pub struct InspectArgs {
    /// An index, data, meta or checksum file, or a state directory
    path: PathBuf,
    /// The executor's directory on another disk, where the file's companions may lie; repeatable
    #[arg(long, value_name = "DIR")]
    dir: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct State {
    executors: Vec<Executor>,
    /// By the first part of their keys. Their values can be secrets, and are never shown.
    other_records: BTreeMap<String, usize>,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Executor {
    app_id: String,
    exec_id: String,
    directories: Vec<String>,
}

/// Fails if it finds a problem.
pub fn run(args: &InspectArgs) -> io::Result<ExitCode> {
    if args.path.is_dir() {
        let state = read_state(&args.path)?;
        show(&state, &state.problems, args.json, write_state)
    } else {
        let files = ShuffleFiles::inspect(&args.path, &args.dir)?;
        show(&files, &files.problems, args.json, write_files)
    }
}

fn show<T: Serialize>(
    found: &T,
    problems: &[String],
    json: bool,
    write_text: fn(&mut dyn Write, &T) -> io::Result<()>,
) -> io::Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut write = || {
        if json {
            serde_json::to_writer_pretty(&mut out, found)?;
            writeln!(out)?;
        } else {
            write_text(&mut out, found)?;
            for problem in problems {
                writeln!(out, "problem: {}", one_line(problem))?;
            }
            if problems.is_empty() {
                writeln!(out, "no problem found")?;
            }
        }
        out.flush()
    };
    match write() {
        // `head` has seen enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => Ok(u8::from(!problems.is_empty()).into()),
    }
}

fn read_state(directory: &Path) -> io::Result<State> {
    let about = |problem: &str| io::Error::other(format!("{}: {problem}", directory.display()));
    let inspection = Inspection::of(directory).map_err(|error| about(&error.to_string()))?;
    if !inspection.has_log && inspection.damage.is_none() {
        return Err(about("it is not a state directory"));
    }
    let (mut executors, mut other_records) = (Vec::new(), BTreeMap::new());
    let mut count = |key: &[u8]| {
        let kind = key.split(|&byte| byte == b'/').next().unwrap_or_default();
        *other_records
            .entry(String::from_utf8_lossy(kind).into_owned())
            .or_default() += 1;
    };
    for (key, value) in inspection.records() {
        if let Some(registration) = stored_registration(key, value) {
            executors.push(Executor {
                directories: registration
                    .info
                    .local_dirs
                    .iter()
                    .map(Into::into)
                    .collect(),
                app_id: registration.app_id,
                exec_id: registration.exec_id,
            });
        } else {
            count(key);
        }
    }
    let mut problems = Vec::from_iter(inspection.damage);
    match croupier_raft::read_records(directory) {
        Ok(records) => (records.iter()).for_each(|record| count(record.key.as_bytes())),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => problems.push(format!("{}: {error}", croupier_raft::FILE_NAME)),
    }
    Ok(State {
        executors,
        other_records,
        problems,
    })
}

fn write_state(out: &mut dyn Write, state: &State) -> io::Result<()> {
    for application in state
        .executors
        .chunk_by(|one, next| one.app_id == next.app_id)
    {
        writeln!(out, "application {:?}", application[0].app_id)?;
        for executor in application {
            writeln!(
                out,
                "  executor {:?} in {:?}",
                executor.exec_id, executor.directories
            )?;
        }
    }
    writeln!(out, "executors: {}", state.executors.len())?;
    for (kind, count) in &state.other_records {
        writeln!(out, "{kind:?} records: {count}")?;
    }
    Ok(())
}

fn write_files(out: &mut dyn Write, files: &ShuffleFiles) -> io::Result<()> {
    let name = files.piece_name();
    let maps_title = if files.merged { "     maps" } else { "" };
    writeln!(
        out,
        "{name:>9} {:>14} {:>14}{maps_title}  checksum",
        "offset", "bytes"
    )?;
    for (number, piece) in files.pieces.iter().enumerate() {
        write!(out, "{number:>9} {:>14} {:>14}", piece.offset, piece.bytes)?;
        if files.merged {
            write!(
                out,
                " {:>8}",
                piece.maps.map_or("-".to_owned(), |maps| maps.to_string())
            )?;
        }
        let checksum = match piece.checksum_matches {
            Some(true) => "matches",
            Some(false) => "DIFFERS",
            None => "-",
        };
        writeln!(out, "  {checksum}")?;
    }
    for path in &files.files {
        writeln!(out, "read {}", one_line(&path.to_string_lossy()))?;
    }
    for name in &files.not_found {
        writeln!(out, "not found, so not checked: {}", one_line(name))?;
    }
    Ok(())
}
