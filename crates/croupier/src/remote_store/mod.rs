//! The store behind a worker's disks, for workers, masters and `doctor`. See docs/remote-store.md.

mod hadoop_files;
pub mod probe;
mod report;
mod settings;

pub use self::report::{Report, celeborn_series};
pub use self::settings::{DECLARATIONS, URL, choose, hadoop_keys, open};
