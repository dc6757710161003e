use super::{Place, bytes, fill, flip, key, places, slot};
use crate::defence::canary::Canary;
use crate::defence::free_check::{Contents, Form, Marking};
use crate::sys::{Baseline, MacKey, Readable, Span};
use crate::testing::assert_uniform;

const FIRST_WORD: Form = Form { wiped: false, marking: Marking::First };
const RANDOM_WORD: Form = Form { wiped: false, marking: Marking::Random };
const WIPED_AND_MARKED: Form = Form { wiped: true, marking: Marking::Random };
const FORMS: [Form; 4] = [Form::ZERO, FIRST_WORD, RANDOM_WORD, WIPED_AND_MARKED];

/// Frees a full block with a canary.
fn freed(key: &MacKey, form: Form, span: Span<'static>, place: Place) -> Contents<'static> {
    fill(span, place);
    Canary::of(Baseline, key, span, place).write();
    let contents = Contents::of(Baseline, key, form, span, place);
    contents.write(Baseline, place);
    contents
}

/// The offset of the word that is neither the block's own nor zero, in a block of whole words.
fn mark_in(span: Span) -> Option<usize> {
    (0..span.len()).step_by(8).find(|&at| !matches!(span.word(at), 0 | u64::MAX))
}

#[test]
fn a_write_is_found_wherever_the_form_says_and_a_patrol_finds_it_in_the_head() {
    let (key, span) = (key(1), slot(160));
    for form in FORMS {
        for place in places(160).filter(|place| place.size % 24 == 0) {
            let contents = freed(key, form, span, place);
            let mark = mark_in(span);
            assert_eq!(mark.is_some(), form.marking != Marking::None);
            assert!(contents.is_intact(Baseline) && contents.head_is_intact(Baseline) && contents.damage().is_none());
            for at in 0..160 {
                let in_mark = mark == Some(at & !7);
                flip(span, at, 0x10);
                let case = (form, place, at);
                assert_eq!(!contents.is_intact(Baseline), in_mark || form.wiped, "{case:?}");
                assert_eq!(contents.damage().map(|(at, _)| at), (in_mark || form.wiped).then_some(at), "{case:?}");
                if in_mark || at < 64 {
                    assert_eq!(!contents.head_is_intact(Baseline), in_mark || form.wiped, "{case:?}");
                }
                flip(span, at, 0x10);
            }
        }
    }
}

#[test]
fn a_wiped_slot_is_all_zero_once_its_mark_is_erased() {
    let (key, span) = (key(1), slot(80));
    for form in [Form::ZERO, WIPED_AND_MARKED] {
        for place in places(80) {
            let contents = freed(key, form, span, place);
            assert!(contents.is_intact(Baseline), "{form:?}, {place:?}");
            contents.erase_mark();
            assert_eq!(bytes(span), [0; 80], "{form:?}, {place:?}");
        }
    }
}

#[test]
fn no_form_leaves_the_canary_or_the_mark_for_the_next_block() {
    let (key, span) = (key(1), slot(48));
    for form in FORMS {
        for place in places(48) {
            freed(key, form, span, place).erase_mark();
            assert!(bytes(span).iter().all(|byte| matches!(byte, 0 | 0xff)), "{form:?}, {place:?}");
        }
    }
}

#[test]
fn what_an_underflow_left_outlasts_the_wipe() {
    let (span, place) = (slot(64), Place { offset: 16, size: 20 });
    let contents = Contents::of(Baseline, key(1), Form::ZERO, span, place);
    flip(span, 15, 1);
    contents.write(Baseline, place);
    assert!(!contents.is_intact(Baseline));
}

#[test]
fn zeros_written_over_a_block_disturb_only_a_marked_slot() {
    let (key, span) = (key(1), slot(64));
    for form in FORMS {
        let contents = freed(key, form, span, Place { offset: 16, size: 40 });
        span.clear(16..56);
        assert_eq!(contents.is_intact(Baseline), form == Form::ZERO, "{form:?}");
    }
}

#[test]
fn a_random_mark_is_in_any_word_of_the_block_and_a_first_one_in_the_first() {
    let (span, place) = (slot(96), Place { offset: 32, size: 32 });
    let marks = |form| {
        (0..=255).map(move |seed| {
            freed(key(seed), form, span, place);
            mark_in(span).unwrap()
        })
    };
    assert!(marks(FIRST_WORD).all(|at| at == 32));
    assert_uniform(marks(RANDOM_WORD).inspect(|at| assert!((32..64).contains(at))), 4);
}
