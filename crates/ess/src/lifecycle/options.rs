//! The watchers' settings.

use std::time::Duration;

use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use ureq::http::Uri;

use crate::settings::SERVES_RDD_BLOCKS;

#[doc(hidden)]
pub const CLEANUP_INTERVAL: Setting<Duration> = Setting::seconds(
    "croupier.cleanup.interval",
    "30s",
    "How often to look for [applications and executors that have ended](standalone.md#clean-up); 0 is never.",
);
const DELETE_FILES: Setting<bool> = Setting::flag(
    "croupier.cleanup.deleteFiles",
    "true",
    "Delete the shuffle files of standalone applications that have ended.",
);
const MASTERS: Setting<Vec<Uri>> = Setting::new(
    "croupier.standalone.masterUrls",
    "list",
    "",
    "The web UI of every standalone Master, standbys included, such as `http://master:8080`.",
    json_pages,
);
const WORKERS: Setting<Vec<Uri>> = Setting::new(
    "croupier.standalone.workerUrls",
    "list",
    "",
    "The web UI of each standalone Worker on this node, such as `http://localhost:8081`. Needed only where the service cannot see the executors' processes.",
    json_pages,
);
const CLEAN_UP_AFTER_EXECUTORS: Setting<bool> = Setting::flag(
    "spark.storage.cleanupFilesAfterExecutorExit",
    "true",
    "Delete the files that are not served of standalone executors that have ended.",
);

pub fn declarations() -> [Declaration; 5] {
    [
        CLEANUP_INTERVAL.declaration,
        DELETE_FILES.declaration,
        MASTERS.declaration,
        WORKERS.declaration,
        CLEAN_UP_AFTER_EXECUTORS.declaration,
    ]
}

#[derive(Clone, Debug)]
pub struct Options {
    pub(super) interval: Duration,
    pub(super) delete_files: bool,
    pub(super) cleans_up_after_executors: bool,
    pub(super) serves_rdd_blocks: bool,
    pub(super) masters: Vec<Uri>,
    pub(super) workers: Vec<Uri>,
}

impl Options {
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        let mut options = Self {
            interval: settings.get(&CLEANUP_INTERVAL)?,
            delete_files: settings.get(&DELETE_FILES)?,
            cleans_up_after_executors: settings.get(&CLEAN_UP_AFTER_EXECUTORS)?,
            serves_rdd_blocks: settings.get(&SERVES_RDD_BLOCKS)?,
            masters: settings.get(&MASTERS)?,
            workers: settings.get(&WORKERS)?,
        };
        if !options.cleans_up_after_executors {
            options.workers.clear();
        }
        Ok(options)
    }
}

fn json_pages(text: &str) -> Result<Vec<Uri>, String> {
    let urls = text.split(',').map(str::trim).filter(|url| !url.is_empty());
    let pages: Option<_> = urls.map(json_page).collect();
    pages.ok_or_else(|| "addresses of web UIs in plain HTTP, such as http://host:8080".to_owned())
}

/// Takes `host:port`, a web UI's address, or that of its JSON page.
fn json_page(url: &str) -> Option<Uri> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    // A browser's address bar often ends in an anchor.
    let rest = rest.split('#').next()?.trim_end_matches('/');
    let base = rest.strip_suffix("/json").unwrap_or(rest);
    let page: Uri = format!("http://{base}/json/").parse().ok()?;
    let (authority, host) = (page.authority()?.as_str(), page.host()?);
    // This also keeps out a password, which would end up in the log.
    let is_plain = !authority.contains('@') && (authority == host || page.port().is_some());
    let is_usable =
        scheme.eq_ignore_ascii_case("http") && !host.is_empty() && page.query().is_none();
    (is_plain && is_usable).then_some(page)
}
