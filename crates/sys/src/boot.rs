use std::fs;
use std::time::{Duration, SystemTime};

/// A number that the kernel draws anew at each boot, and that all its containers share. Never 0.
///
/// Data that was not synced can be trusted only under the id that it was written under. `None`
/// means that the system does not tell, and must be taken for a reboot.
pub fn boot_id() -> Option<u128> {
    let uuid = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let id = u128::from_str_radix(&uuid.trim().replace('-', ""), 16).ok()?;
    (id != 0).then_some(id)
}

/// When the machine started, by the clock as it is set now.
pub fn boot_time() -> Option<SystemTime> {
    SystemTime::now().checked_sub(since_boot()?)
}

#[cfg(target_os = "linux")]
pub(crate) fn since_boot() -> Option<Duration> {
    let mut now = std::mem::MaybeUninit::uninit();
    // SAFETY: the call writes one `timespec`, which is read only if it has succeeded.
    let now = unsafe {
        (libc::clock_gettime(libc::CLOCK_BOOTTIME, now.as_mut_ptr()) == 0)
            .then(|| now.assume_init())
    }?;
    Some(Duration::new(now.tv_sec as u64, now.tv_nsec as u32))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn since_boot() -> Option<Duration> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_known_and_stays_the_same() {
        assert!(boot_id().is_some());
        assert_eq!(boot_id(), boot_id());
    }
}
