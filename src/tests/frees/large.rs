//! The checks on a large block that is freed or resized.

use crate::defence::canary;
use crate::heap::request::{Claim, Request, Resized};
use crate::options::Options;
use crate::report::{Call, Kind, StackId};
use crate::shadow::memory::{around, disown};
use crate::shadow::{CALL, Thread};
use crate::sys::page_size;
use crate::tests::{kinds_reported, reported, without_cache};

/// Its canary ends three bytes short of a multiple of 16.
const SIZE: usize = (128 << 10) + 5;

/// A block with at least 32 bytes of slack on each side.
fn block(thread: &mut Thread) -> usize {
    let addresses = core::iter::repeat_with(|| thread.block(SIZE));
    addresses.take(20).find(|address| (32..page_size() - 64).contains(&(address % page_size()))).unwrap()
}

fn damage(thread: &Thread, block: usize, address: usize) {
    around(thread.heap(), block, |bytes, offset| bytes[offset + address - block] ^= 1);
}

#[test]
fn only_the_start_of_a_freed_block_makes_a_double_free() {
    let thread = &mut without_cache(Options::default());
    let address = block(thread);
    let mut free = |pointer| {
        thread.free(pointer, Claim::default());
        kinds_reported()
    };
    assert_eq!(free(address + 16), [Kind::InvalidFree]);
    assert_eq!(free(address), []);
    assert_eq!(free(address + 16), [Kind::InvalidFree]);
    assert_eq!(free(address), [Kind::DoubleFree]);
}

#[test]
fn a_double_free_names_the_stack_of_the_first() {
    let thread = &mut without_cache(Options::default().trace(true));
    let (allocator, address) = (thread.allocator, block(thread));
    for stack in [StackId(1), StackId(2)] {
        allocator.free(None, disown(address), Claim::default(), Call { stack, ..CALL });
    }
    assert_eq!(kinds_reported(), [Kind::DoubleFree]);
    assert_eq!(allocator.hooks.stacks.of(allocator.heap.locate(address).unwrap())[1], StackId(1));
}

#[test]
fn free_finds_a_changed_byte_in_the_canary_or_the_rest_of_the_first_and_last_pages() {
    let thread = &mut without_cache(Options::default());
    let places: [fn(usize) -> usize; 7] = [
        |start| start - start % page_size(),
        |start| start - 1,
        |start| start + SIZE,
        |start| start + SIZE + canary::LEN - 1,
        |start| start + SIZE + canary::LEN,
        |start| (start + SIZE + canary::LEN).next_multiple_of(16),
        |start| (start + SIZE).next_multiple_of(page_size()) - 1,
    ];
    for place in places {
        let address = block(thread);
        damage(thread, address, place(address));
        thread.free(address, Claim::default());
        assert_eq!((reported(), thread.allocator.size_of(address)), ([(Kind::Overflow, place(address))].into(), None));
    }
}

#[test]
fn free_finds_a_write_that_jumps_the_canary_and_fills_the_rest_of_its_16_bytes() {
    let thread = &mut without_cache(Options::default());
    let address = block(thread);
    let after = address + SIZE + canary::LEN;
    (after..after.next_multiple_of(16)).for_each(|at| damage(thread, address, at));
    thread.free(address, Claim::default());
    assert_eq!(reported(), [(Kind::Overflow, after)]);
}

#[test]
fn a_resize_checks_and_repairs_the_canary_and_leaves_the_slack_to_free() {
    let thread = &mut without_cache(Options::default());
    let address = block(thread);
    let resize = |thread: &mut Thread| {
        assert_eq!(thread.resize(address, Claim::default(), 1), Resized::MustMove(SIZE));
        reported()
    };
    damage(thread, address, address + SIZE);
    assert_eq!(resize(thread), [(Kind::Overflow, address + SIZE)]);
    damage(thread, address, address - 1);
    assert_eq!(resize(thread), []);
    thread.free(address, Claim::default());
    assert_eq!(reported(), [(Kind::Overflow, address - 1)]);
}

#[test]
fn a_wrong_size_is_reported_and_the_block_is_still_freed() {
    let thread = &mut without_cache(Options::default());
    let address = block(thread);
    thread.free(address, Claim { size: Some(SIZE - 1), align: None });
    assert_eq!((reported(), thread.allocator.size_of(address)), ([(Kind::WrongSize, address)].into(), None));
}

#[test]
fn a_page_aligned_block_may_lose_the_rest_of_its_last_page_but_may_not_overflow() {
    let (thread, page) = (&mut without_cache(Options::default()), page_size());
    for rest in [1, 8, 16, 23, 24, 1000, page - 1] {
        let size = 32 * page - rest;
        // The bytes after the block that become zero, and one of them that is then written to.
        for (zeroed, written, is_fault) in [
            (0, None, false),
            (rest, None, false),
            (rest, Some(0), true),
            (rest, Some(rest - 1), true),
            (1, None, rest != 1),
            (rest - 1, None, rest != 1 && !(17..24).contains(&rest)),
        ] {
            let address = thread.allocate(Request::new(size).aligned(page)).unwrap();
            around(thread.heap(), address, |bytes, _| bytes[size..][..zeroed].fill(0));
            if let Some(offset) = written {
                around(thread.heap(), address, |bytes, _| bytes[size + offset] = b'A');
            }
            thread.free(address, Claim::default());
            let expected = if is_fault { &[Kind::Overflow][..] } else { &[] };
            assert_eq!(kinds_reported(), expected, "{rest} bytes left, {zeroed} zeroed, {written:?} written");
        }
    }
}

#[test]
fn a_block_from_malloc_is_never_page_aligned_and_may_not_lose_its_canary() {
    let thread = &mut without_cache(Options::default());
    // With 256 offsets, 5,000 blocks would all miss the first one time in 300 million.
    assert!((0..5000).all(|_| !thread.cycle(SIZE).is_multiple_of(page_size())));
    assert!((0..100).all(|_| !thread.allocate(Request::new(SIZE).aligned(1024)).unwrap().is_multiple_of(page_size())));
    let address = block(thread);
    around(thread.heap(), address, |bytes, offset| bytes[offset + SIZE..].fill(0));
    thread.free(address, Claim::default());
    assert_eq!(kinds_reported(), [Kind::Overflow]);
}
