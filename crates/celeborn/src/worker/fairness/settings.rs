//! The settings of fair pushes, and Celeborn's limits.

use std::time::Duration;

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};

const FAIR_PUSHES: Setting<bool> = Setting::flag(
    "croupier.worker.fairPushes",
    "true",
    "Share a saturated worker between users, by holding back replies to those who are ahead.",
);
const ENABLED: Setting<bool> = Setting::flag(
    "celeborn.worker.congestionControl.enabled",
    "",
    "`true` applies all watermarks. `false` applies none, and sends no congestion status. \
     Default: only the watermarks that are dynamic settings apply.",
);
const SAMPLE_WINDOW: Setting<Duration> = Setting::seconds(
    "celeborn.worker.congestionControl.sample.time.window",
    "10s",
    "The time over which speeds are averaged, for low watermarks and metrics.",
);
const INACTIVE_INTERVAL: Setting<Duration> = Setting::millis(
    "celeborn.worker.congestionControl.user.inactive.interval",
    "10min",
    "A user who has no slots, and has pushed nothing for this long, leaves the metrics.",
);

/// Congestion begins above one, and ends below the other.
pub struct WatermarkSettings {
    high: Setting<u64>,
    low: Setting<u64>,
}

pub const USER_SPEED: WatermarkSettings = WatermarkSettings {
    high: Setting::size(
        "celeborn.worker.congestionControl.userProduceSpeed.high.watermark",
        "",
        "The bytes a second to which a worker holds each user. Default: no limit.",
    ),
    low: Setting::size(
        "celeborn.worker.congestionControl.userProduceSpeed.low.watermark",
        "",
        "A user who has met that limit is told to slow down until below this. Default: the limit.",
    ),
};
pub const WORKER_SPEED: WatermarkSettings = WatermarkSettings {
    high: Setting::size(
        "celeborn.worker.congestionControl.workerProduceSpeed.high.watermark",
        "",
        "The bytes a second to which a worker holds all users together. Default: no limit.",
    ),
    low: Setting::size(
        "celeborn.worker.congestionControl.workerProduceSpeed.low.watermark",
        "",
        "Once that limit is met, users above the average are told to slow down until the total is \
         below this. Default: the limit.",
    ),
};
pub const DISK_BUFFER: WatermarkSettings = WatermarkSettings {
    high: Setting::size(
        "celeborn.worker.congestionControl.diskBuffer.high.watermark",
        "",
        "With more bytes not yet on disk, users above the average speed are told to slow down. \
         Default: none.",
    ),
    low: Setting::size(
        "celeborn.worker.congestionControl.diskBuffer.low.watermark",
        "",
        "With fewer, they are told so no more. Default: the high watermark.",
    ),
};

/// The settings that divide a worker between its users.
pub const DECLARATIONS: &[Declaration] = &[
    FAIR_PUSHES.declaration,
    ENABLED.declaration,
    SAMPLE_WINDOW.declaration,
    INACTIVE_INTERVAL.declaration,
    USER_SPEED.high.declaration,
    USER_SPEED.low.declaration,
    WORKER_SPEED.high.declaration,
    WORKER_SPEED.low.declaration,
    DISK_BUFFER.high.declaration,
    DISK_BUFFER.low.declaration,
];

/// Infinite where there is no limit.
#[derive(Clone, Copy)]
pub struct Watermarks {
    pub high: f64,
    pub low: f64,
}

#[derive(Clone)]
pub struct Config {
    pub is_fair: bool,
    pub controls_congestion: bool,
    pub sample_window: Duration,
    pub inactive_interval: Duration,
    /// Those of the settings file that apply, by key.
    watermarks: Vec<(&'static str, u64)>,
}

impl Config {
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        let (enabled, mut watermarks) = (settings.given(&ENABLED)?, Vec::new());
        for WatermarkSettings { high, low } in [USER_SPEED, WORKER_SPEED, DISK_BUFFER] {
            for setting in [high, low] {
                watermarks.extend(
                    settings
                        .given(&setting)?
                        .map(|value| (setting.key(), value)),
                );
            }
        }
        if enabled != Some(true) {
            for (key, _) in watermarks.drain(..) {
                tracing::warn!("{key} has no effect unless {} is true", ENABLED.key());
            }
        }
        Ok(Self {
            is_fair: settings.get(&FAIR_PUSHES)?,
            controls_congestion: enabled != Some(false),
            sample_window: settings.get(&SAMPLE_WINDOW)?,
            inactive_interval: settings.get(&INACTIVE_INTERVAL)?,
            watermarks,
        })
    }

    /// Each is the `dynamic` value, or else the file's.
    pub fn watermarks(
        &self,
        of: &WatermarkSettings,
        dynamic: impl Fn(&Setting<u64>) -> Option<u64>,
    ) -> Watermarks {
        let value = |setting: &Setting<u64>| {
            let in_file = || {
                self.watermarks
                    .iter()
                    .find(|(key, _)| *key == setting.key())
            };
            let value = dynamic(setting).or_else(|| Some(in_file()?.1));
            // Zero lifts a limit, as it does a quota. Celeborn's own way is the largest Java long.
            let is_limit = |value: &u64| (1..i64::MAX as u64).contains(value);
            let value = value.filter(|value| self.controls_congestion && is_limit(value));
            value.map_or(f64::INFINITY, |value| value as f64)
        };
        let high = value(&of.high);
        Watermarks {
            high,
            low: value(&of.low).min(high),
        }
    }
}
