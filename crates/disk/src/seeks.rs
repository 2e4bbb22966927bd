//! Whether a disk has to seek for its reads. That is measured, since the kernel calls many fast
//! virtual disks rotational, and network storage that is as slow as a hard disk not.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// No device answers sooner, so after a shorter read the kernel need not be asked.
const QUICKEST_DEVICE: Duration = Duration::from_micros(25);
/// A read has sought if it takes this much longer than a slow flash disk needs for its bytes.
const SHORTEST_SEEK: Duration = Duration::from_micros(1500);
const FLASH_BYTES_PER_MICRO: u64 = 400;
/// A slow read adds 2 to a disk's score and a quick one takes 1, so one stray read changes nothing.
const SEEKING_SCORE: u8 = 4;
const TOP_SCORE: u8 = 10;
/// After this long without a seek, the disk's readers find their bytes in the page cache.
const MEMORY: Duration = Duration::from_secs(60);

thread_local! {
    static DEVICE_BYTES: Cell<u64> = const { Cell::new(0) };
}

/// What a read came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadKind {
    Cached,
    Quick,
    Slow,
}

impl ReadKind {
    /// Of the read that this thread has just ended.
    pub(crate) fn of_last(took: Duration) -> Self {
        if took < QUICKEST_DEVICE {
            return Self::Cached;
        }
        let total = croupier_sys::thread_device_bytes();
        match total.saturating_sub(DEVICE_BYTES.replace(total)) {
            0 => Self::Cached,
            bytes
                if took < SHORTEST_SEEK + Duration::from_micros(bytes / FLASH_BYTES_PER_MICRO) =>
            {
                Self::Quick
            }
            _ => Self::Slow,
        }
    }
}

pub(crate) struct Seeks {
    is_seeking: AtomicBool,
    /// The score, and when a read was last slow.
    history: Mutex<(u8, Instant)>,
}

impl Seeks {
    /// One slow read is proof enough on a device that the kernel calls a hard disk.
    pub(crate) fn new(is_rotational: bool) -> Self {
        let score = if is_rotational { SEEKING_SCORE - 1 } else { 0 };
        Self {
            is_seeking: false.into(),
            history: Mutex::new((score, Instant::now())),
        }
    }

    pub(crate) fn is_seeking(&self) -> bool {
        self.is_seeking.load(Relaxed)
    }

    /// Says whether the read counts as a seek.
    pub(crate) fn note(&self, read: ReadKind) -> bool {
        if read == ReadKind::Cached {
            return false;
        }
        let (score, last_slow) = &mut *self.history.lock();
        match read {
            ReadKind::Slow => (*score, *last_slow) = ((*score + 2).min(TOP_SCORE), Instant::now()),
            _ => *score = score.saturating_sub(1),
        }
        self.is_seeking.store(*score >= SEEKING_SCORE, Relaxed);
        read == ReadKind::Slow && *score >= SEEKING_SCORE
    }

    pub(crate) fn expire(&self, now: Instant) {
        if self.is_seeking() && now.duration_since(self.history.lock().1) >= MEMORY {
            self.is_seeking.store(false, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_seeks_while_its_reads_are_slow_whatever_the_kernel_calls_it() {
        let hard_disk = Seeks::new(true);
        assert!(!hard_disk.note(ReadKind::Cached) && !hard_disk.is_seeking());
        assert!(hard_disk.note(ReadKind::Slow) && hard_disk.is_seeking());
        hard_disk.expire(Instant::now() + MEMORY);
        assert!(!hard_disk.is_seeking());

        let fast = Seeks::new(true);
        for _ in 0..20 {
            (0..4).for_each(|_| assert!(!fast.note(ReadKind::Quick)));
            assert!(!fast.note(ReadKind::Slow) && !fast.is_seeking());
        }
        assert!(fast.note(ReadKind::Slow));
    }
}
