//! Celeborn's protobuf messages, and the locations and names inside them.
#![no_main]

use std::fmt::Debug;

use croupier_celeborn::protocol::{Bare, ShuffleKey, Typed, WorkerId, pack, pb, unpack};

fn parse<M: Typed>(payload: &[u8]) -> Option<M> {
    let (kind, payload) = (M::TYPE, payload.into());
    Bare { kind, payload }.parse().ok()
}

fn round_trip<M: Typed + PartialEq + Debug>(payload: &[u8]) {
    if let Some(message) = parse::<M>(payload) {
        let body = message.to_bare().encode();
        assert_eq!(
            Bare::decode(&body).and_then(|bare| bare.parse()),
            Ok(message)
        );
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Bare::decode(input);
    let _ = parse::<pb::HeartbeatFromWorker>(input).map(|beat| beat.worker());
    let _ = parse::<pb::RequestSlotsResponse>(input).map(|offer| offer.locations());
    if let Some(Ok(locations)) = parse::<pb::ReserveSlots>(input).map(|one| one.locations()) {
        assert_eq!(unpack(&pack(&locations)), Ok(locations));
    }
    round_trip::<pb::PushDataHandShake>(input);
    round_trip::<pb::RegionStart>(input);
    round_trip::<pb::RegionFinish>(input);
    round_trip::<pb::SegmentStart>(input);
    round_trip::<pb::OpenStream>(input);
    round_trip::<pb::ReadAddCredit>(input);
    round_trip::<pb::NotifyRequiredSegment>(input);
    round_trip::<pb::BufferStreamEnd>(input);
    let text = String::from_utf8_lossy(input);
    if let Ok(key) = text.parse::<ShuffleKey>() {
        assert_eq!(
            std::path::Path::new(&key.app_id).file_name(),
            Some(key.app_id.as_ref())
        );
        assert_eq!(key.to_string().parse(), Ok(key));
    }
    if let Ok(id) = text.parse::<WorkerId>() {
        assert_eq!(id.to_string().parse(), Ok(id));
    }
});
