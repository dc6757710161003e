//! `GlobalAlloc` at every alignment, and Rust programs that use it from many threads.

mod common;

use std::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::mpsc;
use std::{slice, thread};

use common::Run;

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

/// Runs `body` as the test `name` in a child for each profile.
fn in_every_profile(name: &str, body: fn()) {
    if common::case().is_some() {
        return body();
    }
    for profile in common::PROFILES {
        Run::case(name, "").options(profile).run().assert_clean();
    }
}

/// Takes a block through all four methods.
fn use_every_method(size: usize, align: usize) {
    let layout = |size| Layout::from_size_align(size, align).unwrap();
    let bytes = |block: *mut u8, size| {
        assert!(!block.is_null() && block.addr().is_multiple_of(align), "{size} at {align}");
        // SAFETY: each call passes a live block and at most its size.
        unsafe { slice::from_raw_parts_mut(black_box(block), size) }
    };
    // SAFETY: no size is zero, and each block is passed with the layout that it has.
    unsafe {
        let dirty = ALLOC.alloc(layout(size));
        bytes(dirty, size).fill(0xff);
        ALLOC.dealloc(dirty, layout(size));

        let (mut block, mut size) = (ALLOC.alloc_zeroed(layout(size)), size);
        assert!(bytes(block, size).iter().all(|&byte| byte == 0));
        for new_size in [size + 1, 3 * size, size + 100_000, size.div_ceil(2)] {
            bytes(block, size).fill(7);
            block = ALLOC.realloc(block, layout(size), new_size);
            assert!(bytes(block, size.min(new_size)).iter().all(|&byte| byte == 7));
            size = new_size;
        }
        ALLOC.dealloc(block, layout(size));
    }
}

#[test]
fn all_four_methods_keep_every_alignment() {
    in_every_profile("all_four_methods_keep_every_alignment", || {
        for power in 0..=30 {
            for size in [1, 24, 1000, 4096, 65_536, 300_000] {
                use_every_method(size, 1 << power);
            }
        }
    });
}

#[test]
fn exhaustion_is_an_error_that_leaves_the_block_intact() {
    for length in [1, 1 << 20] {
        let mut bytes = vec![7_u8; length];
        assert!(black_box(&mut bytes).try_reserve_exact(1 << 60).is_err());
        assert!(bytes.iter().all(|&byte| byte == 7));
    }
    let huge = Layout::from_size_align(1 << 60, 1 << 20).unwrap();
    // SAFETY: the size is not zero.
    let blocks = unsafe { [ALLOC.alloc(huge), ALLOC.alloc_zeroed(huge)] };
    assert!(black_box(blocks).iter().all(|block| block.is_null()));
}

fn text(number: usize) -> String {
    let repeats = if number.is_multiple_of(500) { 50_000 } else { number % 90 };
    number.to_string().repeat(repeats)
}

/// Short-lived threads build maps, which this thread checks and drops.
fn pass_maps_between_threads() {
    for _ in 0..8 {
        let (sender, receiver) = mpsc::sync_channel(4);
        for _ in 0..4 {
            let sender = sender.clone();
            thread::spawn(move || {
                for start in (0..2000).step_by(100) {
                    let entries = (start..start + 100).map(|number| (number, text(number)));
                    sender.send(entries.collect::<BTreeMap<_, _>>()).unwrap();
                }
            });
        }
        drop(sender);
        let intact = receiver.iter().flatten().filter(|(number, value)| *value == text(*number));
        assert_eq!(intact.count(), 4 * 2000);
    }
}

#[test]
fn threads_that_share_blocks_get_no_report() {
    in_every_profile("threads_that_share_blocks_get_no_report", pass_maps_between_threads);
}
