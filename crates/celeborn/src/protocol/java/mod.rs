//! Java's object serialization, as far as control messages need it.

mod read;
mod write;

pub(super) use read::{Graph, Value};
pub(super) use write::{Class, ObjectWriter};

const MAGIC: [u8; 4] = [0xAC, 0xED, 0, 5];

const NULL: u8 = 0x70;
const REFERENCE: u8 = 0x71;
const CLASS_DESCRIPTION: u8 = 0x72;
const OBJECT: u8 = 0x73;
const STRING: u8 = 0x74;
const ARRAY: u8 = 0x75;
const CLASS: u8 = 0x76;
const BLOCK: u8 = 0x77;
const END_OF_BLOCKS: u8 = 0x78;
const LONG_BLOCK: u8 = 0x7A;
const LONG_STRING: u8 = 0x7C;
const ENUM: u8 = 0x7E;

const HAS_WRITE_METHOD: u8 = 1;
const IS_SERIALIZABLE: u8 = 2;
const IS_EXTERNALIZABLE: u8 = 4;
