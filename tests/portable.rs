//! The whole public interface, which every target has. `.ci/targets` also runs this on the fallback.

use std::hint::black_box;
use std::ptr::NonNull;

use s2alloc::{Checked, GuardMethod, HARDENED, OnError, Options, Profile, S2Alloc, Stats};

const OPTIONS: Options = Options::new(Profile::Fast).on_error(OnError::Abort).guard_method(GuardMethod::Mprotect);

#[global_allocator]
static ALLOC: S2Alloc = S2Alloc::with(OPTIONS);
s2alloc::route_c_malloc!(ALLOC);

#[test]
fn only_a_hardened_heap_has_figures() {
    let block = black_box(vec![0u8; 100]);
    assert_eq!(s2alloc::stats() != Stats::default(), HARDENED);
    assert_eq!((s2alloc::verify(), s2alloc::sweep()), (0, false));
    assert!(!(HARDENED && cfg!(s2alloc_fallback)) && block == [0; 100]);
}

#[test]
fn blocks_keep_their_contents_and_their_alignment() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(align(256))]
    struct Wide(u32);

    let mut grown = s2alloc::in_context(1, Vec::new);
    for number in 0..1000 {
        grown.push(Wide(number));
        assert!(black_box(grown.as_ptr()).is_aligned());
    }
    assert!(grown.into_iter().eq((0..1000).map(Wide)));
}

#[test]
fn a_checked_pointer_leads_to_its_value() {
    let mut value = Box::new(7);
    let plain = NonNull::from(&mut *value);
    assert_eq!(Checked::new(plain).as_ptr(), plain.as_ptr());
    assert_eq!(size_of::<Option<Checked<u8>>>(), size_of::<usize>());
}
