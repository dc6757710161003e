use std::collections::BTreeSet;

use super::{Place, bytes, fill, flip, key, places, slot};
use crate::defence::canary::{Canary, LEN};
use crate::sys::{Baseline, Readable};
use crate::testing::assert_uniform;

#[test]
fn a_change_to_any_bit_of_the_canary_is_found_and_no_other_is() {
    let (key, span) = (key(1), slot(48));
    for place in places(48) {
        let canary = Canary::of(Baseline, key, span, place);
        fill(span, place);
        canary.write();
        for (at, bit) in (0..48).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            flip(span, at, 1 << bit);
            assert_eq!(canary.is_intact(), !(place.end()..place.end() + LEN).contains(&at), "{place:?}, byte {at}");
            flip(span, at, 1 << bit);
        }
    }
}

#[test]
fn writing_and_erasing_it_leave_the_block_alone() {
    let (key, span) = (key(1), slot(48));
    for place in places(48) {
        let canary = Canary::of(Baseline, key, span, place);
        fill(span, place);
        let before = bytes(span);
        canary.write();
        canary.write();
        assert!(canary.is_intact());
        assert_eq!(bytes(span)[..place.end()], before[..place.end()]);
        Canary::erase(span, place);
        assert_eq!(bytes(span), before);
        canary.write_new();
        assert!(canary.is_intact());
    }
}

#[test]
fn its_first_byte_is_any_but_text() {
    let span = slot(16);
    let first_bytes = (0..=255).map(key).flat_map(|key| {
        places(16).map(move |place| {
            Canary::of(Baseline, key, span, place).write_new();
            usize::from(span.byte(place.end()).unwrap())
        })
    });
    assert_uniform(first_bytes.inspect(|byte| assert!(*byte >= 0x80)), 128);
}

#[test]
fn it_depends_on_the_key_the_address_and_the_size() {
    let (mut values, mut count) = (BTreeSet::new(), 0);
    for span in [slot(64), slot(64)] {
        for key in [key(1), key(2)] {
            for place in places(48) {
                Canary::of(Baseline, key, span, place).write();
                values.insert(span.word(place.end()));
                count += 1;
            }
        }
    }
    assert_eq!(values.len(), count);
}

#[test]
fn it_follows_the_address_of_the_block_and_not_that_of_the_slot() {
    let (key, whole) = (key(1), slot(64));
    Canary::of(Baseline, key, whole, Place { offset: 32, size: 5 }).write();
    for (start, offset) in [(16, 16), (32, 0)] {
        assert!(Canary::of(Baseline, key, whole.part(start..64).unwrap(), Place { offset, size: 5 }).is_intact());
    }
}

#[test]
fn damage_is_described_from_its_first_byte_and_repaired() {
    let (key, span, place) = (key(1), slot(64), Place { offset: 16, size: 5 });
    let canary = Canary::of(Baseline, key, span, place);
    fill(span, place);
    canary.write();
    let sound = bytes(span);
    assert_eq!(canary.damage(true), None);
    [23, 28, 29, 63].into_iter().for_each(|at| flip(span, at, 1));
    let damage = |zero_slack| canary.damage(zero_slack).map(|(at, change)| (at, change.count));
    assert_eq!((damage(false), damage(true)), (Some((23, 2)), Some((23, 4))));
    canary.repair();
    assert_eq!(bytes(span), sound);
}
