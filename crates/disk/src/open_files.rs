//! A disk's share of the descriptors, and the files kept open with it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use croupier_base::host::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::OpenFile;

/// Executors delete files without saying so, and an open file keeps its space and its content.
const LIFETIME: Duration = Duration::from_secs(3);

/// The table leaves so many descriptors for the files that it does not take.
const FILES_FOR_JOBS: usize = 512;

/// The caller's name for a file, cheaper to make and compare than its path.
pub type FileKey = [u64; 3];

thread_local! {
    static CLOSES_FOR: Cell<*const Descriptors> = const { Cell::new(std::ptr::null()) };
}

pub(crate) struct Descriptors {
    limit: usize,
    open: AtomicUsize,
    pinned: AtomicUsize,
    /// Dropped by other threads. Closing the last descriptor of a deleted file waits for the disk.
    to_close: Mutex<Vec<File>>,
}

impl Descriptors {
    pub(crate) fn count_open(&self) {
        self.open.fetch_add(1, Relaxed);
    }

    pub(crate) fn close(&self, file: File) {
        if std::ptr::eq(CLOSES_FOR.get(), self) {
            drop(file);
            self.open.fetch_sub(1, Relaxed);
        } else {
            self.to_close.lock().push(file);
        }
    }

    /// Slow readers may hold half of the share, so that small reads always have the rest.
    pub(crate) fn try_pin(&self) -> bool {
        let one_more = |pinned| (pinned < self.limit / 2).then_some(pinned + 1);
        self.pinned.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }

    pub(crate) fn unpin(&self) {
        self.pinned.fetch_sub(1, Relaxed);
    }
}

pub(crate) struct OpenFiles {
    pub(crate) descriptors: Arc<Descriptors>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    files: HashMap<FileKey, (Instant, Arc<OpenFile>)>,
    oldest_first: VecDeque<(Instant, FileKey)>,
}

impl OpenFiles {
    pub(crate) fn new(limit: usize) -> Self {
        let descriptors = Descriptors {
            limit,
            open: 0.into(),
            pinned: 0.into(),
            to_close: Mutex::default(),
        };
        Self {
            descriptors: Arc::new(descriptors),
            table: Mutex::default(),
        }
    }

    pub(crate) fn let_this_thread_close(&self) {
        CLOSES_FOR.set(Arc::as_ptr(&self.descriptors));
    }

    pub(crate) fn open_count(&self) -> usize {
        self.descriptors.open.load(Relaxed)
    }

    pub(crate) fn get(&self, key: &FileKey, now: Instant) -> Option<Arc<OpenFile>> {
        let table = self.table.lock();
        let (opened, file) = table.files.get(key)?;
        (now.duration_since(*opened) < LIFETIME).then(|| file.clone())
    }

    /// A full table takes no file until others have aged out. Reducers go round the map files, so
    /// the oldest is the next to be needed, and making room would leave no hit at all.
    pub(crate) fn insert(&self, key: FileKey, file: &Arc<OpenFile>, now: Instant) {
        let mut table = self.table.lock();
        let for_jobs = (self.descriptors.limit / 2).min(FILES_FOR_JOBS);
        if table.files.len() + for_jobs >= self.descriptors.limit {
            return;
        }
        let replaced = table.files.insert(key, (now, file.clone()));
        table.oldest_first.push_back((now, key));
        let is_full = table.oldest_first.len() > self.descriptors.limit;
        drop(table);
        drop(replaced);
        if is_full {
            self.drop_oldest(|_| true);
        }
    }

    pub(crate) fn forget(&self, key: &FileKey) {
        let removed = self.table.lock().files.remove(key);
        drop(removed);
    }

    /// Closes files until there is room for one more, and says whether there is.
    pub(crate) fn make_room(&self) -> bool {
        let has_room = || self.open_count() < self.descriptors.limit;
        if !has_room() {
            self.close_dropped();
        }
        while !has_room() && self.drop_oldest(|_| true) {}
        has_room()
    }

    pub(crate) fn close_old(&self, now: Instant) {
        while self.drop_oldest(|opened| now.duration_since(opened) >= LIFETIME) {}
        self.close_dropped();
    }

    /// Closes the files under `dir` that `is_unwanted` names. It is asked outside the lock.
    pub(crate) fn close_beneath(&self, dir: &Path, is_unwanted: impl Fn(&str) -> bool) {
        let beneath: Vec<_> = (self.table.lock().files.iter())
            .filter(|(_, (_, file))| file.path().starts_with(dir))
            .map(|(&key, (_, file))| (key, file.clone()))
            .collect();
        for (key, file) in beneath {
            let name = file.path().file_name().unwrap_or_default();
            if is_unwanted(&name.to_string_lossy()) {
                self.forget(&key);
            }
        }
        self.close_dropped();
    }

    pub(crate) fn close_all(&self) {
        while self.drop_oldest(|_| true) {}
        self.close_dropped();
    }

    fn drop_oldest(&self, is_due: impl Fn(Instant) -> bool) -> bool {
        let mut table = self.table.lock();
        let Some((opened, key)) = table.oldest_first.pop_front_if(|(at, _)| is_due(*at)) else {
            return false;
        };
        let is_same = table.files.get(&key).is_some_and(|(at, _)| *at == opened);
        let removed = is_same.then(|| table.files.remove(&key));
        drop(table);
        drop(removed);
        true
    }

    fn close_dropped(&self) {
        let files = std::mem::take(&mut *self.descriptors.to_close.lock());
        files
            .into_iter()
            .for_each(|file| self.descriptors.close(file));
    }
}
