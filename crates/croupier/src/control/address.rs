//! `control.address`: the file in each state directory that says where the daemon listens.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use croupier_state::{Condition, Store};
use tracing::warn;

pub const FILE: &str = "control.address";
const DRAFT: &str = "control.address.new";

/// How long a slow disk may hold up the start.
const START_PATIENCE: Duration = Duration::from_secs(2);
/// How soon a directory that was replaced has the file again.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The error names the file.
pub fn read(directory: &Path) -> io::Result<SocketAddr> {
    let path = directory.join(FILE);
    let malformed = |_| io::Error::new(ErrorKind::InvalidData, "it does not hold an address");
    let address = fs::read_to_string(&path).and_then(|text| text.trim().parse().map_err(malformed));
    address.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot read {}: {error}", path.display()),
        )
    })
}

/// Dropping it leaves the file to the next process.
pub struct Publication(Vec<mpsc::Sender<()>>);

/// Keeps the file in every working directory, each from a thread that may hang with its disk.
pub fn publish(store: &Arc<Store>, mut address: SocketAddr) -> io::Result<Publication> {
    address.set_ip(match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        specific => specific,
    });
    // Nothing is sent: the channel closes when every thread has made its first attempt.
    let (attempting, attempted) = mpsc::channel::<()>();
    let mut publication = Publication(Vec::new());
    for index in 0..store.copies().len() {
        let (store, attempting) = (store.clone(), attempting.clone());
        let (keeps_going, ended) = mpsc::channel();
        publication.0.push(keeps_going);
        let thread = thread::Builder::new().name("control-address".to_owned());
        thread.spawn(move || {
            let mut is_failing = ensure(&store, index, address, false);
            drop(attempting);
            while ended.recv_timeout(CHECK_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                is_failing = ensure(&store, index, address, is_failing);
            }
        })?;
    }
    drop(attempting);
    let _ = attempted.recv_timeout(START_PATIENCE);
    Ok(publication)
}

/// Returns whether writing failed, which is logged unless it `was_failing` already.
fn ensure(store: &Store, index: usize, address: SocketAddr, was_failing: bool) -> bool {
    let copy = &store.copies()[index];
    // In any other condition the store may not hold the directory's lock.
    let is_ours = matches!(copy.condition, Condition::Good | Condition::Rebuilding) || copy.is_full;
    if !is_ours || read(&copy.directory).is_ok_and(|written| written == address) {
        return false;
    }
    let outcome = write(&copy.directory, address)
        .or_else(|error| overwrite(&copy.directory, address).map_err(|_| error));
    if outcome.is_err() && read(&copy.directory).is_ok_and(|written| written != address) {
        // Or callers would dial the last process's port, which anyone may have by now.
        let _ = fs::remove_file(copy.directory.join(FILE));
    }
    if let (Err(error), false) = (&outcome, was_failing) {
        warn!(
            "cannot write {}: {error}",
            copy.directory.join(FILE).display()
        );
    }
    outcome.is_err()
}

fn write(directory: &Path, address: SocketAddr) -> io::Result<()> {
    let draft = directory.join(DRAFT);
    fs::write(&draft, format!("{address}\n"))?;
    // Whatever the umask, the control key's group has to read it.
    fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
    fs::rename(draft, directory.join(FILE))
}

/// A full disk has no room for a draft, but the file that the last process left has its block.
fn overwrite(directory: &Path, address: SocketAddr) -> io::Result<()> {
    let file = fs::File::options().write(true).open(directory.join(FILE))?;
    let line = format!("{address}\n");
    file.write_all_at(line.as_bytes(), 0)?;
    file.set_len(line.len() as u64)
}
