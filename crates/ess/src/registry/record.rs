//! A registration as the state store has it. A stored format. Sizes are in bytes.
//!
//! The key is `executor/`, the application id, a zero byte and the executor id. The value is:
//!
//! - The version (1), a count (2), and a mount mark (8) for each of the executor's directories. A
//!   mark identifies the file system that was at the directory's `--local-dir`, or is 0 if that was
//!   unknown. It tells a deleted directory from an unmounted disk. On XFS it comes from the file
//!   system's UUID, so that it outlasts a new device number.
//! - Spark's `RegisterExecutor` message as it is on the wire, with both ids empty.
//! - The executor's stage (1).
//! - If its process is known: the boot id (16), the process namespace (8), the process id (4), its
//!   start in clock ticks (8), a checksum of its driver's URL (4), whether a Worker started it (1),
//!   that Worker's process id (4; 0 if unknown) and start (8), and the length (1) and text of the
//!   address at which its driver accepted a connection.

use std::net::SocketAddr;

use bytes::{Buf, BufMut};
use croupier_sys::ProcessId;

use super::{Life, Process, Stage};
use crate::protocol::{ExecutorInfo, Message, RegisterExecutor};

pub(super) const PREFIX: &[u8] = b"executor/";
const VERSION: u8 = 1;
/// A message's type, its two empty ids, and its three counts.
const MESSAGE_BYTES: usize = 21;

pub(super) fn key(app_id: &str, exec_id: &str) -> Vec<u8> {
    [PREFIX, app_id.as_bytes(), b"\0", exec_id.as_bytes()].concat()
}

/// The ids are in the key, so the message has them empty.
pub(super) fn value(info: &ExecutorInfo, marks: &[u64], life: &Life) -> Vec<u8> {
    let mut value = vec![VERSION];
    value.extend((marks.len() as u16).to_le_bytes());
    value.extend(marks.iter().flat_map(|mark| mark.to_le_bytes()));
    let (app_id, exec_id, info) = (String::new(), String::new(), info.clone());
    Message::from(RegisterExecutor {
        app_id,
        exec_id,
        info,
    })
    .encode(&mut value);
    value.put_u8(match life.stage {
        Stage::Running => 0,
        Stage::Ended => 1,
        Stage::CleanedUp => 2,
    });
    if let Some(process) = &life.process {
        value.put_u128_le(process.id.boot_id);
        value.put_u64_le(process.id.namespace);
        value.put_u32_le(process.id.number);
        value.put_u64_le(process.id.start_ticks);
        value.put_u32_le(process.driver);
        value.put_u8(process.is_standalone.into());
        value.put_u32_le(process.worker.map_or(0, |worker| worker.number));
        value.put_u64_le(process.worker.map_or(0, |worker| worker.start_ticks));
        let address = process.driver_address.map(|address| address.to_string());
        let address = address.unwrap_or_default();
        value.put_u8(address.len() as u8);
        value.put_slice(address.as_bytes());
    }
    value
}

pub(super) fn parse(key: &[u8], mut value: &[u8]) -> Option<(RegisterExecutor, Vec<u64>, Life)> {
    let (app_id, exec_id) = str::from_utf8(key.strip_prefix(PREFIX)?)
        .ok()?
        .split_once('\0')?;
    value
        .try_get_u8()
        .ok()
        .filter(|&version| version == VERSION)?;
    let count = value.try_get_u16_le().ok()?;
    let marks = (0..count)
        .map(|_| value.try_get_u64_le().ok())
        .collect::<Option<_>>()?;
    let Message::RegisterExecutor(RegisterExecutor { info, .. }) = Message::decode(value).ok()?
    else {
        return None;
    };
    let dir_bytes: usize = info.local_dirs.iter().map(|dir| 4 + dir.len()).sum();
    // The first release stored nothing after the message.
    let mut rest = value.get(MESSAGE_BYTES + dir_bytes + info.shuffle_manager.len()..)?;
    let life = Life {
        registered_at: None,
        stage: match rest.try_get_u8() {
            Ok(1) => Stage::Ended,
            Ok(2) => Stage::CleanedUp,
            _ => Stage::Running,
        },
        process: parse_process(rest).map(Box::new),
    };
    let message = RegisterExecutor {
        app_id: app_id.to_owned(),
        exec_id: exec_id.to_owned(),
        info,
    };
    Some((message, marks, life))
}

fn parse_process(mut value: &[u8]) -> Option<Process> {
    let id = ProcessId {
        boot_id: value.try_get_u128_le().ok()?,
        namespace: value.try_get_u64_le().ok()?,
        number: value.try_get_u32_le().ok()?,
        start_ticks: value.try_get_u64_le().ok()?,
    };
    Some(Process {
        id,
        driver: value.try_get_u32_le().ok()?,
        is_standalone: value.try_get_u8().ok()? == 1,
        worker: parse_worker(&mut value, id),
        driver_address: parse_address(value),
    })
}

fn parse_worker(value: &mut &[u8], child: ProcessId) -> Option<ProcessId> {
    let worker = ProcessId {
        number: value.try_get_u32_le().ok()?,
        start_ticks: value.try_get_u64_le().ok()?,
        ..child
    };
    (worker.number != 0).then_some(worker)
}

fn parse_address(mut value: &[u8]) -> Option<SocketAddr> {
    let length = value.try_get_u8().ok()?.into();
    str::from_utf8(value.get(..length)?).ok()?.parse().ok()
}

/// The registration in a record of the state, if it holds one.
#[doc(hidden)]
pub fn stored_registration(key: &[u8], value: &[u8]) -> Option<RegisterExecutor> {
    parse(key, value).map(|(message, ..)| message)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Not in `tests/stored`, since a daemon that opened it would connect to the address.
    #[test]
    fn a_process_keeps_its_layout_with_and_without_its_worker_and_driver() {
        let info = ExecutorInfo {
            local_dirs: ["/a"].into_iter().collect(),
            sub_dirs_per_local_dir: 64,
            shuffle_manager: "sort".to_owned(),
        };
        let own = [&[1; 16][..], &[2; 8], &[3; 4], &[4; 8], &[5; 4], &[1]].concat();
        let shorter = [value(&info, &[7], &Life::default()), own].concat();
        let longer = [&shorter[..], &[6; 4], &[8; 8], b"\x08[::1]:99"].concat();
        let life = |stored: &[u8]| parse(&key("app", "0"), stored).unwrap().2;

        let process = life(&shorter).process.unwrap();
        assert!(process.is_standalone);
        assert_eq!((process.worker, process.driver_address), (None, None));
        let process = life(&longer).process.unwrap();
        assert_eq!(process.worker.unwrap().number, 0x0606_0606);
        assert_eq!(process.driver_address, "[::1]:99".parse().ok());
        assert_eq!(value(&info, &[7], &life(&longer)), longer);
    }
}
