use std::io;
use std::net::TcpListener;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft limit on descriptors to the hard one where allowed, as the JVM does, and
/// returns the limit in force.
pub fn raise_descriptor_limit() -> usize {
    let hard = getrlimit(Resource::Nofile).maximum;
    // A refusal leaves the old limit, which is read back below.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: hard,
            maximum: hard,
        },
    );
    descriptor_limit()
}

/// How many descriptors this process may have open.
pub fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit as usize)
}

/// The processor time that all threads of this process have used.
pub fn cpu_time() -> Option<Duration> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes only the `timespec` that it is given.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// The machine's load over the last minute.
pub fn load_average() -> Option<f64> {
    let mut load = 0.0;
    // SAFETY: the call writes no more than the one number that it is asked for.
    (unsafe { libc::getloadavg(&mut load, 1) } == 1).then_some(load)
}

/// The sockets that systemd passed to this process, with their names. Only the first call
/// returns them.
pub fn inherited_listeners() -> io::Result<Vec<(String, TcpListener)>> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Ordering::SeqCst) {
        return Ok(Vec::new());
    }
    let adopt = |(fd, name)| {
        // SAFETY: `sd_notify` has checked that the descriptor is open and meant for this process.
        // It was open before `main`, so nothing here owns it, and `TAKEN` lets it be adopted once.
        (name, unsafe { TcpListener::from_raw_fd(fd) })
    };
    Ok(sd_notify::listen_fds_with_names()?.map(adopt).collect())
}

/// Suits glibc's allocator to buffers that one thread fills and another frees. Call it first in
/// `main`.
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (parameter, value) in [
        // Each arena keeps its own freed memory, which the budget cannot see.
        (libc::M_ARENA_MAX, 2),
        // Reply buffers are reused, where mapping them anew would fault in every page.
        (libc::M_MMAP_THRESHOLD, 2 << 20),
        (libc::M_TRIM_THRESHOLD, 12 << 20),
    ] {
        // SAFETY: `mallopt` takes two integers, checks them, and locks what it changes.
        unsafe { libc::mallopt(parameter, value) };
    }
}
