//! Each public item, with its type and its traits.

use std::alloc::GlobalAlloc;
use std::fmt::Debug;
use std::hint::black_box;
use std::ptr::NonNull;

use s2alloc::{Checked, OnError, Options, Profile, S2Alloc, Stats};

const OPTIONS: Options = Options::new(Profile::Strict)
    .entropy(8u32)
    .window(16_384usize)
    .offset_reserve(25u32)
    .wipe_limit(usize::MAX)
    .neighbours(2u32)
    .quarantine(4096usize)
    .guard_rate(10u32)
    .spare(0u32)
    .sized_delete(true)
    .on_error(OnError::Abort)
    .trace(false)
    .verify(true)
    .stats(false)
    .limit(1usize << 30)
    .sweep(false)
    .contexts(false)
    .log("stderr")
    .ignore_env(true);

#[global_allocator]
static ALLOC: S2Alloc = S2Alloc::with(OPTIONS);

fn value<T: Copy + Debug + Eq + Send + Sync + 'static>(_: T) {}

fn allocator<T: GlobalAlloc + Debug + Default + Send + Sync>(_: T) {}

fn figures(stats: Stats) -> [usize; 18] {
    [
        stats.live_blocks,
        stats.live_bytes,
        stats.large_blocks,
        stats.large_bytes,
        stats.resident_bytes,
        stats.mapped_bytes,
        stats.guards,
        stats.guards_denied,
        stats.overflows,
        stats.double_frees,
        stats.invalid_frees,
        stats.writes_after_free,
        stats.wrong_sizes,
        stats.stale_pointers,
        stats.sweeps,
        stats.quarantined_bytes,
        stats.held_bytes,
        stats.longest_pause_ns,
    ]
}

fn main() {
    allocator(const { S2Alloc::new() });
    value([Profile::Fast, Profile::Default, Profile::Strict, Profile::Paper]);
    value([OnError::Abort, OnError::Log]);
    value((OPTIONS, s2alloc::stats()));
    assert_eq!(Options::default(), Options::new(Profile::default()));
    assert_eq!(figures(Stats::default()), [0; 18]);

    let before = s2alloc::stats().live_blocks;
    let mut number = s2alloc::in_context(7u64, || black_box(Box::new(1u64)));
    assert_eq!(s2alloc::stats().live_blocks, before + 1);

    let pointer = NonNull::from(&mut *number);
    let handle: Checked<u64> = Checked::new(pointer);
    assert_eq!(Checked::from_raw(handle.into_raw()), Some(handle));
    assert_eq!(handle.as_ptr(), pointer.as_ptr());
    // SAFETY: the box is live, and nothing else uses it meanwhile.
    unsafe {
        *handle.as_mut() += 1;
        assert_eq!(*handle.as_ref(), 2);
    }

    assert!(!s2alloc::sweep());
    assert_eq!(s2alloc::verify(), 0usize);
}
