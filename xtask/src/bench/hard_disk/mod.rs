//! Cold reduce stages on the model of a hard disk.

mod cgroup;
pub mod drive;
pub mod job;
pub mod stage;

use super::table::Goal;

pub const MAPS: u32 = 200;
pub const REDUCERS: u32 = 192;
/// The reducers that run at once.
pub const WAVE: usize = 24;

/// For a stage's time, its device reads and its bytes.
const FEWER_SEEKS: [Goal; 3] = [
    Goal::TimesLower(3.0),
    Goal::TimesLower(5.0),
    Goal::AtMostTimes(1.2),
];
