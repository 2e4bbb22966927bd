//! Celeborn's bytes as values and back, with no socket, file or clock.

mod address;
mod bare;
pub mod control;
mod error;
mod frame;
mod java;
mod legacy;
mod location;
mod message_types;
mod names;
pub mod pb;
mod status;
mod wire;

pub use address::{
    Address, format_address, is_plain_host, parse_address, parse_address_or_host, unbracketed,
};
pub use bare::{Bare, Typed};
pub use error::DecodeError;
pub use frame::{Header, Prefix};
pub use legacy::Legacy;
pub use location::{Location, MAX_PARTITIONS, Place, pack, unpack};
pub(crate) use location::{MAP_PARTITIONS, REDUCE_PARTITIONS, Row, pack_rows};
pub(crate) use message_types::Sender;
pub use names::{Mode, ShuffleKey, WorkerId, check_app_id};
pub use pb::Slice;
pub use status::{Status, StorageType};
