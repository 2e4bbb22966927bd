//! System calls with their fallbacks, and every `unsafe` block of Croupier.
//!
//! Internal to Croupier. Linux is the target; other Unix systems get plain reads.

#![allow(unsafe_code)]

mod boot;
mod device;
mod filesystem;
pub mod gss;
mod local;
mod mounts;
mod neighbours;
mod open;
mod pipe;
mod process;
mod transfer;

pub use boot::{boot_id, boot_time};
pub use device::{Device, is_resident, position_on_device, thread_device_bytes};
pub use filesystem::{advise_will_need, filesystem_id, is_in_memory, mount_id, write_back, xfs_id};
pub use local::{
    LocalPeer, abstract_address, local_peer, receive_with_descriptor, send_with_descriptor,
};
pub use mounts::missing_mount;
pub use neighbours::{ProcessId, processes_named};
pub use open::{KEEP_ACCESS_TIME, Opener};
pub use pipe::PagePipe;
pub use process::{
    cpu_time, descriptor_limit, inherited_listeners, load_average, raise_descriptor_limit,
    tune_allocator,
};
pub use transfer::{PageLoader, append_at, can_send_file, send_file, send_vectored};
