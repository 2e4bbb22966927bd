use std::sync::Arc;

use parking_lot::Mutex;

use super::{Directory, Limit, Room};

/// Room that was promised in a directory and is not written yet. Dropping it gives that back.
pub struct Allocation {
    directory: Arc<Directory>,
    unwritten: Mutex<Room>,
}

impl Allocation {
    pub fn empty(directory: &Arc<Directory>) -> Self {
        Self {
            directory: directory.clone(),
            unwritten: Mutex::default(),
        }
    }

    /// Says whether there is that much more room.
    pub fn grow(&self, more: Room, limit: Limit) -> bool {
        let is_granted = self.directory.volume.promise(more, limit);
        if is_granted {
            let unwritten = &mut *self.unwritten.lock();
            *unwritten = *unwritten + more;
        }
        is_granted
    }

    /// What was written counts for as long as the directory exists.
    pub fn note_written(&self, room: Room) {
        self.directory.occupy(room);
        self.release(room);
    }

    pub fn release(&self, room: Room) {
        let unwritten = &mut *self.unwritten.lock();
        let left = unwritten.beyond(room);
        let freed = std::mem::replace(unwritten, left).beyond(left);
        self.directory.volume.give_back(freed.bytes);
        self.directory.volume.file_system.settle(freed);
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let unwritten = *self.unwritten.get_mut();
        self.release(unwritten);
    }
}
