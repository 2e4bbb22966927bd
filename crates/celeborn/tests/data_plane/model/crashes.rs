//! Kills, and power cuts that leave anything in what was not synced.

use std::fs;
use std::path::{Path, PathBuf};

use super::{DISKS, SHUFFLES, State, World, settings};
use crate::support::*;

fn is_of(path: &Path, shuffle: i32) -> bool {
    (path.to_string_lossy()).contains(&format!("/{}", shuffle_key(shuffle)))
}

fn is_named(path: &Path, prefix: &str) -> bool {
    (path.file_name().unwrap().to_string_lossy()).starts_with(prefix)
}

impl World {
    pub async fn restart(mut self) -> Self {
        self.kill().await;
        let settings = settings(&mut self.rng, self.is_synced);
        self.worker = self.worker.restart(&settings);
        self
    }

    pub async fn cut_power(mut self) -> Self {
        self.kill().await;
        let mut paths = self.worker.paths();
        paths.sort();
        for path in &paths {
            let is_copy = !is_named(path, "segment-") && !is_named(path, "commit-");
            if is_copy {
                self.damage(path, &paths);
            } else if !self.is_synced && self.rng.usize(..paths.len()) < 3 {
                self.damage(path, &paths);
                let shuffle = (0..SHUFFLES).find(|&shuffle| is_of(path, shuffle));
                let disk = (DISKS.iter()).position(|disk| path.iter().any(|part| part == *disk));
                self.endanger(State::Committed, shuffle.unwrap(), disk.unwrap());
            }
        }
        let settings = settings(&mut self.rng, self.is_synced);
        self.worker = self.worker.reboot(&settings);
        self.read_some().await;
        self
    }

    async fn kill(&mut self) {
        for (metric, event) in [
            ("SortedFiles", "a file was sorted"),
            ("FetchMemoryChunkTime", "a file in memory was read"),
        ] {
            self.seen
                .extend((self.worker.metric(metric) > 0).then_some(event));
        }
        self.worker.freeze().await;
        let open = self
            .files
            .values_mut()
            .filter(|file| file.state == State::Open);
        open.for_each(|file| file.state = State::Lost);
    }

    fn damage(&mut self, path: &Path, all: &[PathBuf]) {
        // The deletion of a directory without commits may have outlasted its worker.
        let Ok(mut bytes) = fs::read(path) else {
            return;
        };
        let start = self.rng.usize(..=bytes.len());
        let end = self.rng.usize(start..=bytes.len());
        match self.rng.u8(..5) {
            0 => bytes[start..end].fill(0),
            1 => bytes.truncate(start),
            2 => return drop(fs::remove_file(path)),
            kind => {
                let is_foreign = |other: &&PathBuf| {
                    is_named(other, "segment-") && is_of(other, 0) != is_of(path, 0)
                };
                let other = self
                    .rng
                    .choice(Vec::from_iter(all.iter().filter(is_foreign)));
                let other = other
                    .and_then(|other| fs::read(other).ok())
                    .unwrap_or_default();
                match kind {
                    3 => bytes = other,
                    _ => {
                        (bytes[start..end].iter_mut().zip(other)).for_each(|(old, new)| *old = new)
                    }
                }
            }
        }
        drop(fs::write(path, bytes));
    }
}
