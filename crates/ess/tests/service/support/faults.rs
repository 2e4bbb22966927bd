//! Disks that hang, crawl or fail beneath chosen paths.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use croupier_disk::{Faults, Op};
use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};

use super::PATIENCE;
use super::page_cache::PageCache;

pub const EIO: i32 = 5;
pub const EMFILE: i32 = 24;
pub const ENOSPC: i32 = 28;

#[derive(Default)]
pub struct FaultyDisks {
    rules: Mutex<Vec<Rule>>,
    changed: Condvar,
    reboots: Mutex<u128>,
    page_cache: Mutex<Option<PageCache>>,
}

struct Rule {
    /// `None` stands for every operation.
    op: Option<Op>,
    beneath: PathBuf,
    errno: Option<i32>,
    /// The paths of the operations that it caught, in order.
    caught: Vec<PathBuf>,
    let_through: usize,
    /// How many more it catches.
    left: usize,
}

/// A fault, which is repaired on drop.
#[must_use]
pub struct Fault(Arc<FaultyDisks>, usize);

impl FaultyDisks {
    /// The next start has another boot id.
    pub fn reboot(&self) {
        *self.reboots.lock() += 1;
    }

    /// From the first call on, the disks seek for whatever is not in this cache.
    pub fn page_cache(&self) -> MappedMutexGuard<'_, PageCache> {
        MutexGuard::map(self.page_cache.lock(), Option::get_or_insert_default)
    }

    /// Operations wait until they are let through.
    pub fn hang(self: &Arc<Self>, op: impl Into<Option<Op>>, beneath: &Path) -> Fault {
        self.add(op.into(), beneath, None, usize::MAX)
    }

    pub fn fail(self: &Arc<Self>, op: impl Into<Option<Op>>, beneath: &Path, errno: i32) -> Fault {
        self.add(op.into(), beneath, Some(errno), usize::MAX)
    }

    pub fn fail_once(self: &Arc<Self>, op: Op, beneath: &Path, errno: i32) -> Fault {
        self.add(Some(op), beneath, Some(errno), 1)
    }

    /// Operations are only noted.
    pub fn watch(self: &Arc<Self>, op: Op, beneath: &Path) -> Fault {
        let fault = self.hang(op, beneath);
        fault.let_through(usize::MAX);
        fault
    }

    fn add(self: &Arc<Self>, op: Option<Op>, at: &Path, errno: Option<i32>, left: usize) -> Fault {
        let mut rules = self.rules.lock();
        rules.push(Rule {
            op,
            beneath: at.to_owned(),
            errno,
            caught: Vec::new(),
            let_through: 0,
            left,
        });
        Fault(self.clone(), rules.len() - 1)
    }
}

impl Faults for FaultyDisks {
    fn boot_id(&self) -> Option<u128> {
        Some(1 + *self.reboots.lock())
    }

    fn has_sought(&self, path: &Path, range: Range<u64>) -> Option<bool> {
        let mut cache = self.page_cache.lock();
        Some(cache.as_mut().is_some_and(|cache| cache.read(path, range)))
    }

    fn is_resident(&self, path: &Path, range: Range<u64>) -> Option<bool> {
        (self.page_cache.lock().as_ref()).map(|cache| cache.has(path, range))
    }

    fn before(&self, op: Op, path: &Path) -> io::Result<()> {
        let mut rules = self.rules.lock();
        let catches = |rule: &Rule| {
            rule.left > 0 && rule.op.is_none_or(|own| own == op) && path.starts_with(&rule.beneath)
        };
        let Some(number) = rules.iter().position(catches) else {
            return Ok(());
        };
        let rule = &mut rules[number];
        let place = rule.caught.len();
        rule.caught.push(path.to_owned());
        rule.left -= 1;
        self.changed.notify_all();
        if let Some(errno) = rule.errno {
            return Err(io::Error::from_raw_os_error(errno));
        }
        self.changed
            .wait_while(&mut rules, |rules| rules[number].let_through <= place);
        Ok(())
    }
}

impl Fault {
    pub fn caught(&self) -> Vec<PathBuf> {
        self.0.rules.lock()[self.1].caught.clone()
    }

    #[track_caller]
    pub fn wait_until_caught(&self, count: usize) {
        let mut rules = self.0.rules.lock();
        let too_few = |rules: &mut Vec<Rule>| rules[self.1].caught.len() < count;
        let waited = self.0.changed.wait_while_for(&mut rules, too_few, PATIENCE);
        assert!(!waited.timed_out(), "the disk was never asked");
    }

    /// Lets the first `total` operations go on.
    pub fn let_through(&self, total: usize) {
        self.0.rules.lock()[self.1].let_through = total;
        self.0.changed.notify_all();
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.0.rules.lock()[self.1].left = 0;
        self.let_through(usize::MAX);
    }
}
