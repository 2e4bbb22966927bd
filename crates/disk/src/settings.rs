use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::activity::Activity;
use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use croupier_sys::Opener;

use crate::{Faults, Space};

const THREADS: Setting<usize> = Setting::count(
    "croupier.disk.threads",
    "",
    "Most reads and writes at once on each disk. Default: 4 on a hard disk, else 16.",
);
const GROUP_BY_DEVICE: Setting<bool> = Setting::new(
    "croupier.disk.grouping",
    "device or directory",
    "device",
    "What counts as one disk: the local directories on one device, or each by itself.",
    |text| match text.to_ascii_lowercase().as_str() {
        "device" => Ok(true),
        "directory" => Ok(false),
        _ => Err("device or directory".to_owned()),
    },
);
const HUNG_AFTER: Setting<Duration> = Setting::seconds(
    "croupier.disk.hungAfter",
    "10s",
    "A disk is reported as hung once operations have waited this long and it has completed none.",
);
const PROBE_INTERVAL: Setting<Duration> = Setting::seconds(
    "croupier.disk.probeInterval",
    "1s",
    "How often each local directory is checked.",
);

/// The settings of this crate.
pub const DECLARATIONS: &[Declaration] = &[
    THREADS.declaration,
    GROUP_BY_DEVICE.declaration,
    HUNG_AFTER.declaration,
    PROBE_INTERVAL.declaration,
];

/// How disks are used.
#[derive(Clone)]
pub struct Options {
    /// Descriptors for all disks together. Each open file takes about 500 bytes.
    pub descriptors: usize,
    /// How paths are opened.
    pub opener: Opener,
    /// Consulted before every operation. For tests.
    pub faults: Option<Arc<dyn Faults>>,
    /// Where the time that jobs take is counted.
    pub activity: Activity,
    pub(crate) threads: Option<usize>,
    pub(crate) group_by_device: bool,
    pub(crate) hung_after: Duration,
    pub(crate) probe_interval: Duration,
}

impl Options {
    /// Reads the `croupier.disk.*` settings.
    pub fn new(settings: &Settings, descriptors: usize) -> Result<Self, SettingError> {
        let positive = |setting| match settings.get(setting)? {
            Duration::ZERO => Err(setting.invalid("expected a time above zero")),
            time => Ok(time),
        };
        Ok(Self {
            descriptors,
            opener: Opener::detect(),
            faults: None,
            activity: Activity::default(),
            threads: settings.given(&THREADS)?,
            group_by_device: settings.get(&GROUP_BY_DEVICE)?,
            hung_after: positive(&HUNG_AFTER)?,
            probe_interval: positive(&PROBE_INTERVAL)?,
        })
    }

    /// Asks the file system that holds `path`, which may block.
    pub fn space(&self, path: &Path) -> io::Result<Space> {
        match &self.faults {
            Some(faults) => faults.space(path),
            None => Space::of(path),
        }
    }
}
