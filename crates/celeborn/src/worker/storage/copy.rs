//! Writes a file out in one piece: for a reader on this host, or so that each range of maps lies
//! together.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use croupier_base::budget::Lease;
use croupier_disk::Io;
use croupier_storage::Scattered;

use super::{Allocation, Index, Leased, Limit, Order, Partition, Picker};

/// How much is loaded, and how many runs are looked up, between two looks at the clock.
const WARMED_AT_ONCE: u64 = 1 << 20;
const RUNS_AT_ONCE: usize = 1024;

/// One attempt. No draft stays open between its steps, and a step that fails leaves none behind.
pub struct Copying {
    partition: Arc<Partition>,
    order: Order,
    index: Arc<Leased<Index>>,
    /// Of its volume, at the beginning.
    outages: u64,
    picker: Picker,
    warmed: u64,
    /// What goes into the window next, and how much of that has.
    picked: Option<(Scattered, u64)>,
    window: Vec<u8>,
    lease: Lease,
    inode: Option<u64>,
    written: u64,
    _space: Allocation,
}

impl Copying {
    /// The copy passes through a window of the lease's size.
    pub fn new(
        partition: Arc<Partition>,
        order: Order,
        index: Arc<Leased<Index>>,
        lease: Lease,
    ) -> io::Result<Self> {
        let (directory, size) = (partition.directory(), partition.size());
        let space = Allocation::empty(directory);
        if !space.grow(
            directory.volume.file_system.room_for(size),
            Limit::FileSystem,
        ) {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(Self {
            outages: directory.volume.outages(),
            picker: Picker::new(0..index.entries.len()),
            warmed: if order == Order::Maps { 0 } else { size },
            partition,
            order,
            index,
            picked: None,
            window: Vec::with_capacity(lease.bytes()),
            lease,
            inode: None,
            written: 0,
            _space: space,
        })
    }

    /// Says whether the copy is complete.
    pub fn step(&mut self, io: &Io<'_>) -> io::Result<bool> {
        self.advance(io).inspect_err(|error| {
            let directory = self.partition.directory();
            directory.volume.note_error(error);
            // What cannot be removed now is replaced by the next attempt, or goes with the shuffle.
            let draft = directory.path(io, &self.order.draft_name(self.partition.name));
            let _ = draft.and_then(|path| io.remove(&path));
        })
    }

    fn advance(&mut self, io: &Io<'_>) -> io::Result<bool> {
        let size = self.partition.size();
        while self.written < size {
            if self.warmed < size {
                self.warm(io)?;
            } else if self.missing() > 0 {
                self.fill_window(io)?;
            } else {
                self.write_window(io)?;
            }
            if io.slice_is_over() {
                return Ok(false);
            }
        }
        let (directory, name) = (self.partition.directory(), self.partition.name);
        let draft = directory.path(io, &self.order.draft_name(name))?;
        io.rename(&draft, &self.order.file_name(name))?;
        directory.occupy(directory.volume.file_system.room_for(size));
        directory.add_bytes(size);
        (self.partition.commit).note_copied(name, self.order, self.outages);
        Ok(true)
    }

    /// One pass from front to back, so that picking the batches does not seek for each.
    fn warm(&mut self, io: &Io<'_>) -> io::Result<()> {
        let range = self.warmed..self.partition.size().min(self.warmed + WARMED_AT_ONCE);
        let stretch = self.partition.original(self.index.extents.select([range]));
        self.warmed += stretch.load(io, 0..stretch.extents.size(), true)?;
        Ok(())
    }

    /// What the window lacks before it is written.
    fn missing(&self) -> u64 {
        let full = (self.lease.bytes() as u64).min(self.partition.size() - self.written);
        full - self.window.len() as u64
    }

    fn fill_window(&mut self, io: &Io<'_>) -> io::Result<()> {
        let (picked, done) = self.picked.take().unwrap_or_else(|| (self.pick(), 0));
        let len = picked.extents.size();
        if len == 0 {
            return Err(io::Error::other("the index has fewer bytes than the file"));
        }
        let done = picked.read(io, done..len, true, &mut self.window)?;
        self.picked = (done < len).then_some((picked, done));
        Ok(())
    }

    fn pick(&mut self) -> Scattered {
        let (start, missing) = (self.written + self.window.len() as u64, self.missing());
        let all = &self.index.extents;
        self.partition.original(match self.order {
            Order::Arrival => all.select(std::iter::once(start..start + missing)),
            Order::Maps => all.select(self.picker.take(&self.index, missing).take(RUNS_AT_ONCE)),
        })
    }

    fn write_window(&mut self, io: &Io<'_>) -> io::Result<()> {
        let (directory, name) = (self.partition.directory(), self.partition.name);
        let file = match self.inode {
            Some(inode) => io.reopen(directory.path(io, &self.order.draft_name(name))?, inode)?,
            None => directory.create_file(io, &self.order.draft_name(name))?,
        };
        self.inode = Some(file.identity().inode);
        if file.identity().size != self.written {
            return Err(io::Error::other("the file was changed by somebody else"));
        }
        file.write(io, self.written, &self.window)?;
        self.written += self.window.len() as u64;
        self.window.clear();
        Ok(())
    }
}
