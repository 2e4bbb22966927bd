//! Celeborn's protobuf messages, less the fields that Croupier neither reads nor has to write.
//!
//! They are generated from `proto/wire`. `message_types.rs` numbers them.

#![allow(missing_docs, reason = "Celeborn's own names")]

include!(concat!(env!("OUT_DIR"), "/celeborn.rs"));

impl BufferStreamEnd {
    pub fn of_credit_stream(stream_id: i64) -> Self {
        Self {
            stream_type: 1,
            stream_id,
        }
    }
}
