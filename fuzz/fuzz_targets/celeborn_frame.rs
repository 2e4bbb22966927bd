//! Celeborn's frames, those of credit streams too, and legacy messages. Whatever decodes must
//! survive a round trip.
#![no_main]

use croupier_celeborn::protocol::{Header, Legacy};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Header::decode_frame(input);
    if let Ok(legacy) = Legacy::decode(input) {
        assert!(input.starts_with(&legacy.encode()));
    }
    if let [kind, rest @ ..] = input
        && let Ok(header) = Header::decode(*kind, rest)
    {
        let frame = header.frame(rest);
        assert_eq!(Header::decode_frame(&frame), Ok((header, rest)));
    }
});
