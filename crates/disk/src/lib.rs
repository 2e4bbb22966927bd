//! Per-disk threads behind fair queues, and the files they open beneath the configured roots.
//!
//! Internal to Croupier. Everything that can wait for a device needs an [`Io`], and only a job on
//! one of a [`Disk`]'s threads has one.

mod delete;
mod denials;
mod disk;
mod disks;
mod elevator;
mod faults;
mod file;
mod grandparent;
mod health;
mod io;
mod measure;
mod open_files;
mod pipes;
mod queue;
mod root;
mod seeks;
mod settings;
mod space;
mod sweep;
#[cfg_attr(feature = "simulation", path = "simulated.rs")]
mod system;

pub use croupier_base::activity::Tenant;
pub use delete::Deletion;
pub use disk::{Disk, Task};
pub use disks::{DiskStatus, Disks};
pub use elevator::{Arrival, Prefetch};
pub use faults::{Faults, Op};
pub use file::{Identity, OpenFile, Pinned};
pub use health::DiskHealth;
pub use io::Io;
pub use measure::Measurement;
pub use open_files::FileKey;
pub use pipes::Pipe;
pub use root::{Dir, MountMark};
pub use settings::{DECLARATIONS, Options};
pub use space::Space;
