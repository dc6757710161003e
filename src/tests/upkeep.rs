//! What the heap does between calls: trimming, and sending slots home.

use super::{is_at_home, kinds_reported, with_cache};
use crate::options::Options;
use crate::report::Kind;
use crate::shadow::Thread;
use crate::shadow::memory::flip;
use crate::sys::atomic::Relaxed;
use crate::sys::bits::ones;

const SIZE: usize = 100;

#[test]
fn trimming_releases_the_pages_that_were_faulted_in_ahead_of_a_growing_heap() {
    let mut thread = with_cache(Options::default());
    for _ in 0..20 {
        thread.blocks(200, 777);
        thread.trim();
        for sub_bag in thread.heap().small.directory.every() {
            let mut resident = ones(sub_bag.resident.load(Relaxed));
            assert!(resident.all(|page| !sub_bag.are_home(sub_bag.slots_on(page..page + 1))));
        }
    }
}

#[test]
fn slots_of_another_arena_go_home_to_it_and_are_checked_there() {
    let ours = &mut with_cache(Options::default());
    ours.churn(SIZE, 100);
    let address = Thread::with_cache(ours.allocator).block(SIZE);
    let slot = ours.slot(address);
    ours.free_all([address]);
    assert!(ours.held().contains(&slot));

    // The patrol does not look this far into a slot.
    flip(ours.heap(), address + SIZE - 1, 1);
    ours.churn(SIZE, 10_000);
    assert!(is_at_home(slot));
    ours.trim();
    assert_eq!(kinds_reported(), [Kind::WriteAfterFree]);
}
