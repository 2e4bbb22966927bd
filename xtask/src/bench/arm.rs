//! The timing of a hard disk: one arm, which serves one request at a time.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// The whole way that the arm can travel.
pub const DISK_BYTES: u64 = 16 << 30;
const BYTES_A_SECOND: f64 = 150e6;
const SHORTEST_SEEK: Duration = Duration::from_millis(2);
const LONGEST_SEEK: Duration = Duration::from_millis(14);
/// Half a turn at 7,200 rpm.
const ROTATION: Duration = Duration::from_micros(4167);

/// Completes requests when a hard disk would. Its thread ends when it is dropped.
pub struct Arm {
    requests: mpsc::Sender<Request>,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    seeks: AtomicU64,
    unfinished: AtomicUsize,
}

struct Request {
    offset: u64,
    bytes: u64,
    arrived: Instant,
    complete: Box<dyn FnOnce() + Send>,
}

impl Arm {
    pub fn start() -> Self {
        let (requests, arrivals) = mpsc::channel();
        let counts = Arc::<Counts>::default();
        let own = counts.clone();
        thread::spawn(move || serve(&arrivals, &own));
        Self { requests, counts }
    }

    /// Calls `complete` once these bytes have passed under the head.
    pub fn submit(&self, offset: u64, bytes: u64, complete: impl FnOnce() + Send + 'static) {
        self.counts.unfinished.fetch_add(1, SeqCst);
        let request = Request {
            offset,
            bytes,
            arrived: Instant::now(),
            complete: Box::new(complete),
        };
        self.requests.send(request).expect("the arm is running");
    }

    /// How many requests so far did not begin where the one before ended.
    pub fn seeks(&self) -> u64 {
        self.counts.seeks.load(SeqCst)
    }

    pub fn is_idle(&self) -> bool {
        self.counts.unfinished.load(SeqCst) == 0
    }
}

fn serve(arrivals: &mpsc::Receiver<Request>, counts: &Counts) {
    let mut schedule = Schedule::new(Instant::now());
    loop {
        schedule.waiting.extend(arrivals.try_iter());
        let head = schedule.head;
        let Some(request) = schedule.take_next() else {
            match arrivals.recv() {
                Ok(request) => schedule.waiting.push(request),
                Err(mpsc::RecvError) => return,
            }
            continue;
        };
        thread::sleep(schedule.clock.saturating_duration_since(Instant::now()));
        (counts.seeks).fetch_add((request.offset != head).into(), SeqCst);
        (request.complete)();
        counts.unfinished.fetch_sub(1, SeqCst);
    }
}

struct Schedule {
    /// In order of arrival.
    waiting: Vec<Request>,
    head: u64,
    /// When the last request was due. The next one starts then, however late the thread woke, so a
    /// busy CPU does not make the disk slower.
    clock: Instant,
}

impl Schedule {
    fn new(clock: Instant) -> Self {
        Self {
            waiting: Vec::new(),
            head: 0,
            clock,
        }
    }

    /// Takes the nearest request ahead, or else the lowest, and moves the clock to its end. A loop
    /// device hands requests on before the kernel's elevator can sort them, so that happens here.
    fn take_next(&mut self) -> Option<Request> {
        let start = self.clock.max(self.waiting.first()?.arrived);
        let (index, _) = (self.waiting.iter().enumerate())
            .filter(|(_, request)| request.arrived <= start)
            .min_by_key(|(_, request)| request.offset.wrapping_sub(self.head))?;
        let request = self.waiting.remove(index);
        self.clock = start + positioning(self.head, request.offset) + transfer(request.bytes);
        self.head = request.offset + request.bytes;
        Some(request)
    }
}

fn positioning(from: u64, to: u64) -> Duration {
    let share = from.abs_diff(to) as f64 / DISK_BYTES as f64;
    let seek = SHORTEST_SEEK + (LONGEST_SEEK - SHORTEST_SEEK).mul_f64(share.sqrt()) + ROTATION;
    // What lies just ahead comes by without a move of the arm.
    (to.checked_sub(from)).map_or(seek, |gap| seek.min(transfer(gap)))
}

fn transfer(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / BYTES_A_SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positioning_takes_longer_with_distance() {
        let micros = |from, to| positioning(from, to).as_micros();
        assert_eq!(micros(4096, 4096), 0);
        assert_eq!(micros(0, 150_000), 1000);
        assert_eq!(micros(4096, 0), 6172);
        assert_eq!(micros(0, DISK_BYTES / 16), 9167);
        assert_eq!(micros(DISK_BYTES, 0), 18_167);
    }

    #[test]
    fn the_arm_sweeps_upward_over_what_has_arrived_by_its_own_clock() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start);
        schedule.head = 300_000;
        for (offset, millis) in [(0, 0), (600_000, 0), (300_000, 0), (450_000, 1000)] {
            schedule.waiting.push(Request {
                offset,
                bytes: 150_000,
                arrived: start + Duration::from_millis(millis),
                complete: Box::new(|| ()),
            });
        }
        let served = std::iter::from_fn(|| {
            let offset = schedule.take_next()?.offset;
            Some((offset, (schedule.clock - start).as_millis()))
        });
        assert_eq!(
            Vec::from_iter(served),
            [(300_000, 1), (600_000, 3), (0, 10), (450_000, 1003)]
        );
    }
}
