//! Slots that come home: twice, after racing frees, and to a sub-bag that is not ready.

use std::collections::BTreeSet;
use std::process::Command;
use std::vec::Vec;

use super::{is_at_home, kinds_reported, reported, with_cache, without_cache};
use crate::heap::Retired;
use crate::heap::request::Request;
use crate::heap::small::refill::return_unused;
use crate::heap::small::sub_bag::{FreeSlot, LiveSlot};
use crate::options::{Options, Profile};
use crate::report::Kind;
use crate::shadow::memory::disown;
use crate::shadow::{CALL, Thread, audit};
use crate::sys::atomic::Relaxed;

const SIZE: usize = 100;

/// The rights to one slot that `N` racing frees leave in a profile that does not catch them at once.
fn rights<const N: usize>(thread: &Thread, address: usize) -> [FreeSlot; N] {
    let (sub_bag, mut pointers) = (thread.slot(address).array(), [address; N].map(disown));
    let found = pointers.each_mut().map(|pointer| LiveSlot::find(sub_bag, pointer, false).unwrap());
    // The block ends only once, however many free it.
    (1..N).for_each(|_| thread.heap().small.count(None, sub_bag.class, 1, SIZE as isize));
    found.map(|live| thread.heap().small.retire(None, live, CALL).unwrap())
}

fn race(thread: &mut Thread) -> [Retired; 2] {
    let address = thread.block(SIZE);
    rights(thread, address).map(Retired::Small)
}

fn send_home(thread: &Thread, slot: FreeSlot) {
    return_unused(&thread.heap().small, &mut [Some(slot)], CALL);
}

/// All are in one word of a bitmap, so that they may go home eight at a time.
#[test]
fn a_slot_that_is_twice_in_a_batch_is_one_double_free_wherever_it_lies() {
    for (first, second) in [(0, 1), (0, 7), (9, 14), (7, 8), (3, 12), (0, 17), (16, 17)] {
        let thread = &mut without_cache(Options::new(Profile::Fast));
        let blocks = thread.blocks(SIZE, 200);
        let word = |&address: &usize| (thread.slot(address).array().number, thread.slot(address).index() / 64);
        let blocks = blocks.chunk_by(|one, next| word(one) == word(next)).find(|run| run.len() >= 17).unwrap();
        let mut batch: Vec<_> =
            blocks[1..17].iter().flat_map(|&address| rights::<1>(thread, address)).map(Some).collect();
        for (place, right) in [first, second].into_iter().zip(rights::<2>(thread, blocks[0])) {
            batch.insert(place, Some(right));
        }
        return_unused(&thread.heap().small, &mut batch, CALL);
        assert_eq!(reported(), [(Kind::DoubleFree, blocks[0])], "at {first} and {second}");
        assert!(blocks[..17].iter().all(|&address| is_at_home(thread.slot(address))));
        audit::check_counters(thread.heap());
    }
}

/// The second right comes home only when the first has left again, so no bit is ever found set.
#[test]
fn two_rights_that_meet_only_in_a_window_or_a_run_are_one_double_free() {
    for profile in [Profile::Fast, Profile::Default] {
        let thread = &mut with_cache(Options::new(profile));
        let mut blocks = thread.blocks(SIZE, 2000);
        // Its sub-bag must have enough free slots to lend it, each time.
        let address = blocks.remove(1000);
        let [first, second] = rights(thread, address);
        send_home(thread, first);
        let slot = thread.slot(address);
        let mut neighbours: Vec<_> = blocks.extract_if(.., |&mut it| slot.array().range().contains(&it)).collect();
        let earlier = neighbours.split_off(neighbours.len() / 2);
        earlier.into_iter().flat_map(|it| rights::<1>(thread, it)).for_each(|it| send_home(thread, it));
        while is_at_home(slot) {
            assert!(blocks.len() < 100_000, "the slot is never lent");
            blocks.push(thread.block(SIZE));
        }
        send_home(thread, second);
        neighbours.into_iter().flat_map(|it| rights::<1>(thread, it)).for_each(|it| send_home(thread, it));
        assert_eq!(reported(), []);
        blocks.extend(thread.blocks(SIZE, 10_000));
        assert_eq!(BTreeSet::from_iter(blocks.iter().map(|&it| thread.slot(it).start())).len(), blocks.len());
        assert_eq!((thread.verify(), kinds_reported()), (0, [Kind::DoubleFree].into()), "{profile:?}");
    }
}

/// Does `work` while the system refuses new mappings. The test's own allocations need them, so they come before or after.
#[allow(unsafe_code)]
fn without_new_mappings<R>(work: impl FnOnce() -> R) -> R {
    let mut usual = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointers are to valid limits.
    unsafe {
        libc::getrlimit(libc::RLIMIT_AS, &raw mut usual);
        libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: 0, ..usual });
    }
    let result = work();
    // SAFETY: likewise.
    unsafe { libc::setrlimit(libc::RLIMIT_AS, &raw const usual) };
    result
}

/// A limit on address space affects the whole process, so this runs itself in another.
#[test]
fn with_no_memory_the_window_stays_full_and_sub_bags_that_are_not_ready_still_serve() {
    const ALONE: &str = "S2ALLOC_TEST_ALONE";
    if crate::testing::emulated() {
        return std::eprintln!("skipped: an emulated program cannot start another");
    }
    if std::env::var_os(ALONE).is_none() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output =
            command.args(["--exact", std::thread::current().name().unwrap()]).env(ALONE, "1").output().unwrap();
        let text = std::string::String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && text.contains("1 passed"), "{text}");
    }
    let thread = &mut without_cache(Options::default());
    let (heap, blocks) = (thread.heap(), thread.blocks(SIZE, 2000));
    let allocate = || heap.allocate(None, Request::new(SIZE), CALL);
    let exhaust = || without_new_mappings(|| core::iter::from_fn(allocate).take(1 << 20).count());
    assert!(exhaust() < 1 << 20);
    for address in blocks.into_iter().step_by(300) {
        let [slot] = rights(thread, address);
        send_home(thread, slot);
        assert!(!thread.slot(address).array().is_ready.load(Relaxed));
        assert_eq!((exhaust(), thread.window(SIZE).len()), (1, thread.plan(SIZE).window.into()));
    }
    audit::check_counters(heap);
}

/// A slot outlasts 10,000 picks in the window less than once in 10^60.
#[test]
fn a_slot_that_racing_frees_have_both_kept_is_one_double_free_and_serves_one_block() {
    let thread = &mut without_cache(Options::default());
    let later = thread.blocks(SIZE, thread.plan(SIZE).quarantine as usize);
    race(thread).into_iter().for_each(|slot| thread.heap().recycle(None, slot, CALL));
    thread.free_all(later);
    let blocks = thread.blocks(SIZE, 10_000);
    assert_eq!(BTreeSet::from_iter(blocks.iter().map(|&address| thread.slot(address).start())).len(), blocks.len());
    assert_eq!((thread.verify(), kinds_reported()), (0, [Kind::DoubleFree].into()));
}

#[test]
fn a_slot_that_comes_home_twice_is_one_double_free_even_if_its_sub_bag_has_left_the_arena() {
    for has_left in [false, true] {
        let thread = &mut without_cache(Options::default());
        for slot in race(thread) {
            thread.heap().recycle(None, slot, CALL);
            if has_left {
                thread.trim();
            }
        }
        thread.trim();
        thread.churn(SIZE, 1000);
        assert_eq!((thread.verify(), kinds_reported()), (0, [Kind::DoubleFree].into()));
    }
}
