//! Partition files, from their first batch to their deletion. A file is a track in its shuffle's
//! segments. `docs/remote-storage.md` describes what lies on the disks.

mod allocation;
mod batch;
mod commit;
mod copy;
mod deletion;
mod directory;
mod format1;
mod home;
mod index;
mod leased;
mod lone_file;
mod name;
mod output;
mod partition;
mod permits;
mod picker;
mod recovery;
mod regions;
pub(super) mod remote;
mod sealing;
mod space;
mod subpartitions;
mod verification;
mod volume;
mod volumes;
mod writer;

use allocation::Allocation;
use lone_file::LoneFile;
use space::{FileSystem, Room};
use volume::Limit;

pub(super) use batch::BatchHeader;
pub(super) use commit::{Commit, InMemory, Order};
pub(super) use copy::Copying;
pub(super) use directory::Directory;
pub(super) use index::{Cut, Index};
pub(super) use leased::Leased;
pub(super) use name::{FileName, FileNames};
pub(super) use output::Output;
pub(super) use partition::Partition;
pub(super) use permits::DiskPermits;
pub(super) use picker::Picker;
pub(super) use recovery::Recovered;
pub(super) use regions::Mark;
pub(super) use sealing::{Sealed, seal};
pub(super) use subpartitions::Cursor;
pub(super) use verification::Verification;
pub(super) use volume::Volume;
pub(super) use volumes::Volumes;
pub(super) use writer::{Appended, Content, Kind, Replica, Rules, Writer};

pub(super) use crate::record::{CommitRecord, Layout, Owner, Page, PagePlace};
