//! A process's writes to files, as `strace` sees them. The kernel's own count of write calls
//! includes those to sockets.

use std::fs;
use std::process::Command;

use anyhow::Result;
use xtask::process::{Process, Signal};
use xtask::sandbox::Sandbox;

const CALLS: &str = "--trace=write,writev,pwrite64,pwritev,pwritev2";

/// The size of each write that `process` makes to a file in the sandbox, but for its log, during
/// `work`. Tracing slows the process down, so nothing else can be measured meanwhile.
pub fn during<T>(
    sandbox: &Sandbox,
    process: &Process,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<u64>)> {
    let trace = sandbox.path().join("trace");
    let mut command = Command::new("strace");
    command
        .args([
            CALLS,
            "--follow-forks",
            "--successful-only",
            "--decode-fds=path",
        ])
        .args(["--string-limit=0", "--signal=none", "--output"])
        .arg(&trace)
        .arg(format!("--attach={}", process.id()));
    let mut strace = sandbox.spawn("strace", &mut command)?;
    strace.wait_for_line(" attached")?;
    let outcome = work()?;
    strace.signal(Signal::INT)?;
    strace.wait()?;

    let [directory, log] =
        [sandbox.path(), process.log_path()].map(|path| format!("<{}", path.display()));
    Ok((
        outcome,
        sizes(&fs::read_to_string(trace)?, &directory, &log),
    ))
}

fn sizes(trace: &str, wanted: &str, unwanted: &str) -> Vec<u64> {
    (trace.lines())
        .filter(|line| line.contains(wanted) && !line.contains(unwanted))
        .filter_map(|line| line.rsplit_once(" = ")?.1.parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writes_to_the_wanted_files_count() {
        let trace = r#"7 pwrite64(9</box/data/a>, ""..., 4096, 0) = 4096
8 write(5<socket:[12]>, ""..., 17) = 17
8 write(1</box/log>, ""..., 80) = 80
7 writev(9</box/data/b>, [...], 3)   = 700
7 +++ exited with 0 +++"#;
        assert_eq!(sizes(trace, "</box", "</box/log"), [4096, 700]);
    }
}
