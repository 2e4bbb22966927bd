//! Every range of a short sequence, against the place of each of its bytes.

use croupier_storage::{Extent, ExtentMap};

/// As segment, offset and length. Some follow each other in a segment, and some only seem to.
const EXTENTS: [(u32, u32, u32); 6] = [
    (0, 0, 3),
    (0, 3, 1),
    (1, 4, 2),
    (1, 9, 4),
    (1, 6, 3),
    (0, 9, 1),
];

fn map() -> ExtentMap {
    let extent = |(segment, offset, len)| Extent {
        segment,
        offset,
        len,
        checksum: 7,
    };
    EXTENTS.into_iter().map(extent).collect()
}

/// The segment and the offset of each byte.
fn places(extents: impl Iterator<Item = Extent>) -> Vec<(u32, u32)> {
    let bytes = |one: Extent| (one.offset..one.offset + one.len).map(move |at| (one.segment, at));
    extents.flat_map(bytes).collect()
}

fn all_places(map: &ExtentMap) -> Vec<(u32, u32)> {
    places((0..map.count()).filter_map(|number| map.get(number)))
}

fn ranges(size: u64) -> impl Iterator<Item = std::ops::Range<u64>> {
    (0..=size).flat_map(move |start| (start..=size).map(move |end| start..end))
}

#[test]
fn the_parts_within_a_range_hold_just_its_bytes_and_none_is_empty() {
    let (map, all) = (map(), all_places(&map()));
    for range in ranges(map.size()) {
        let expected = &all[range.start as usize..range.end as usize];
        assert_eq!(places(map.within(range.clone())), expected);
        assert!(map.within(range).all(|part| part.len > 0));
    }
}

#[test]
fn a_selection_keeps_its_order_and_joins_what_lies_together() {
    let (map, all) = (map(), all_places(&map()));
    for first in ranges(map.size()) {
        for second in ranges(map.size()) {
            let both = [first.clone(), second];
            let expected = (both.clone()).map(|one| &all[one.start as usize..one.end as usize]);
            let (expected, selected) = (expected.concat(), map.select(both));
            assert_eq!(all_places(&selected), expected);
            assert_eq!(selected.size(), expected.len() as u64);
            let runs = expected.chunk_by(|one, next| (one.0, one.1 + 1) == *next);
            assert_eq!(selected.count(), runs.count());
        }
    }
}
