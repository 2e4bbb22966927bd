//! The codecs, on values and on bytes that no real peer would send.

use std::sync::Arc;

use croupier_celeborn::protocol::control::{Content, Exception, Leader, Request};
use croupier_celeborn::protocol::{
    Bare, DecodeError, Header, Legacy, Location, Mode, Place, ShuffleKey, Typed, WorkerId, pack,
    pb, unpack,
};
use proptest::prelude::*;

use crate::recording;

const JAVA_STREAM: [u8; 4] = [0xAC, 0xED, 0, 5];

/// The start of an array of this class, up to its elements.
fn java_array(class: &str, length: i32) -> Vec<u8> {
    let name = [&[0, class.len() as u8], class.as_bytes()].concat();
    [
        &[0x75, 0x72][..],
        &name,
        &[0; 8],
        &[2, 0, 0, 0x78, 0x70],
        &length.to_be_bytes(),
    ]
    .concat()
}

#[test]
fn a_java_stream_is_bounded_in_depth_and_in_objects() {
    let objects = "[Ljava.lang.Object;";
    let deep = java_array(objects, 1).repeat(100_000);
    let wide = [java_array(objects, 1 << 20), [0x74, 0, 0].repeat(1 << 20)].concat();
    for stream in [deep, wide] {
        let outcome = Content::decode(&[&JAVA_STREAM, &stream[..]].concat()).map(drop);
        assert!(
            matches!(outcome, Err(DecodeError::TooMany { .. })),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_java_stream_is_not_believed_about_lengths_or_references() {
    let streams = [
        java_array("[B", i32::MAX),
        java_array("[B", -1),
        java_array("[J", i32::MAX),
        java_array("[Ljava.lang.Object;", i32::MAX),
        [&[0x7C][..], &i64::MAX.to_be_bytes()].concat(),
        vec![0x71, 0, 0x7E, 0, 0],
    ];
    for stream in streams {
        assert!(
            Content::decode(&[&JAVA_STREAM, &stream[..]].concat()).is_err(),
            "{stream:x?}"
        );
    }
}

#[test]
fn a_message_of_countless_empty_entries_is_refused() {
    let bare = Bare {
        kind: pb::ReserveSlots::TYPE,
        payload: [0x1A, 0].repeat(1 << 19).into(),
    };
    assert!(matches!(
        bare.parse::<pb::ReserveSlots>(),
        Err(DecodeError::TooMany { .. })
    ));
    let kind = pb::CommitFiles::TYPE;
    assert!(matches!(
        Bare { kind, ..bare }.parse::<pb::CommitFiles>(),
        Err(DecodeError::TooMany { .. })
    ));
}

#[test]
fn names_are_split_from_the_right_and_cannot_be_paths() {
    assert_eq!("app-1-2".parse(), ShuffleKey::new("app-1", 2));
    assert_eq!("::1:1:2:3:4".parse(), WorkerId::new("::1", [1, 2, 3, 4]));
    for key in ["..-0", ".-0", "a/b-0", "-0", "a\n-0", "a", "a-x"] {
        assert!(key.parse::<ShuffleKey>().is_err(), "{key:?}");
    }
}

fn place() -> impl Strategy<Value = Place> {
    ("[ab:]{1,3}", 0..3, "[/a]{0,2}", 0..3).prop_map(|(host, port, mount_point, storage_type)| {
        Place {
            worker: Arc::new(WorkerId::new(&host, [port, 1, 2, 65535]).unwrap()),
            mount_point: mount_point.into(),
            storage_type,
            available_storage_types: 2,
        }
    })
}

fn location() -> impl Strategy<Value = Location> {
    let mode = prop::sample::select(&[Mode::Primary, Mode::Replica]);
    (0..99, 0..9, mode, place(), prop::option::of(place())).prop_map(
        |(id, epoch, mode, place, peer)| Location {
            id,
            epoch,
            mode,
            place,
            peer,
        },
    )
}

proptest! {
    #[test]
    fn locations_survive_both_encodings(locations in prop::collection::vec(location(), 0..9)) {
        prop_assert_eq!(&unpack(&pack(&locations))?, &locations);
        for location in locations {
            prop_assert_eq!(Location::from_plain(&location.to_plain())?, location);
        }
    }

    #[test]
    fn any_text_survives_java(message in "(?s).{0,40}\0?", peer in ".{0,9}", redirects: bool) {
        let leader = redirects.then(|| Leader { internal_peer: format!("{peer}0"), peer });
        for content in [
            Content::CheckExistence(message.clone()),
            Content::Failure(Exception { message, leader }),
        ] {
            let request = Request { endpoint: "name", content };
            let body = request.encode();
            prop_assert_eq!(Request::decode(&body)?, request);
        }
    }

    #[test]
    fn a_damaged_frame_is_refused_or_reads_back_the_same(
        which: prop::sample::Index,
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let exchange = which.get(recording::all());
        for mut frame in [exchange.request.clone()].into_iter().chain(exchange.reply.clone()) {
            edits.iter().for_each(|(at, byte)| *at.get_mut(&mut frame) = *byte);
            let Ok((header, body)) = Header::decode_frame(&frame) else { continue };
            let again = header.frame(body);
            prop_assert_eq!(Header::decode_frame(&again)?, (header, body));
            let request = Request::decode(body).map(|request| request.content);
            for content in request.into_iter().chain(Content::decode(body)) {
                let again = content.encode();
                prop_assert_eq!(Content::decode(&again)?, content);
            }
            if let Ok(legacy) = Legacy::decode(body) {
                prop_assert!(body.starts_with(&legacy.encode()));
            }
        }
    }
}
