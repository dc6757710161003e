//! A program for the scenarios: it fills its blocks, and checks that nobody else has them or changes them.

use core::cell::RefCell;
use core::ops::Range;
use core::ptr::with_exposed_provenance_mut;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::thread_local;
use std::vec::Vec;

use super::explore;
use crate::features::contexts::Context;
use crate::front::general::Allocator;
use crate::heap::lookup::Location;
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::small::sub_bag::FreeSlot;
use crate::options::{Key, Options, Profile};
use crate::report::Kind;
use crate::shadow::memory::all_are;
use crate::shadow::{self, audit, private_allocator, take_reports};

/// Slots for this size move between a cache and an arena a few at a time.
pub const SMALL: usize = 3000;
pub const LARGE: usize = 100_000;
/// Each schedule has a heap of its own, which is never unmapped.
pub const SCHEDULES: usize = 120;

thread_local! {
    /// The size of each live block, by address.
    static LIVE: RefCell<BTreeMap<usize, usize>> = const { RefCell::new(BTreeMap::new()) };
}

/// A new allocator whose windows and quarantines are so short that a few calls go through them.
pub fn allocator(options: Options) -> &'static Allocator {
    take_reports();
    LIVE.take();
    private_allocator(&options.entropy(options.is_on(Key::Entropy).into()).quarantine(1), 7)
}

/// [`explore`], with a new allocator of each profile.
pub fn in_each_profile(scenario: impl Fn(&'static Allocator) + Copy + Send + Sync + 'static) {
    for profile in [Profile::Fast, Profile::Default, Profile::Strict] {
        explore(SCHEDULES, move || scenario(allocator(Options::new(profile))));
    }
}

/// What has been reported since the last call.
pub fn reports() -> Vec<Kind> {
    take_reports().iter().map(|fault| fault.kind).collect()
}

/// Lends `work` the bytes of a block that the heap has handed out.
fn with_bytes(address: usize, size: usize, work: impl FnOnce(&mut [u8])) {
    // SAFETY: the heap has the bytes mapped, and no other coroutine runs before `work` returns.
    work(unsafe { core::slice::from_raw_parts_mut(with_exposed_provenance_mut(address), size) });
}

const FILL: u8 = 0x5a;

/// Takes a block into use.
fn own(address: usize, size: usize) {
    LIVE.with_borrow_mut(|live| {
        let below = live.range(..address + size).next_back();
        assert!(below.is_none_or(|(start, len)| start + len <= address), "two live blocks overlap");
        live.insert(address, size);
    });
    with_bytes(address, size, |bytes| bytes.fill(FILL));
}

/// Ends the use of a block, and answers with its size.
pub fn disown(address: usize) -> usize {
    let size = LIVE.with_borrow_mut(|live| live.remove(&address)).unwrap();
    with_bytes(address, size, |bytes| assert!(all_are(bytes, FILL), "a live block has changed"));
    size
}

/// Writes a NUL just past a live block.
pub fn overflow(address: usize) {
    let size = LIVE.with_borrow(|live| live[&address]);
    with_bytes(address, size + 1, |bytes| bytes[size] = 0);
}

/// Writes to a small block that has just been freed.
pub fn write_after_free(address: usize) {
    with_bytes(address, 1, |bytes| bytes[0] = FILL);
}

/// One thread's calls. It can be set up before a race and then lent to one of the race's bodies.
pub struct Thread(Mutex<shadow::Thread>);

impl Thread {
    /// A thread that has no cache, and so goes to an arena at every call.
    pub fn without_cache(allocator: &'static Allocator) -> Self {
        Self(Mutex::new(shadow::Thread::without_cache(allocator)))
    }

    /// A thread that has a cache.
    pub fn with_cache(allocator: &'static Allocator) -> Self {
        Self(Mutex::new(shadow::Thread::with_cache(allocator)))
    }

    /// A thread that has a cache, and an open bin for blocks of `size` bytes.
    pub fn busy(allocator: &'static Allocator, size: usize) -> Self {
        Self::with_cache(allocator).warmed(size)
    }

    /// The same thread, allocating in a named context.
    pub fn in_context(self, name: u64) -> Self {
        self.calls().context = Some(Context::Named(name));
        self
    }

    /// The same thread, once the hot path has served it a block of `size` bytes.
    pub fn warmed(self, size: usize) -> Self {
        for _ in 0..1000 {
            let attempt = self.calls().try_allocate(Request::new(size));
            self.free(attempt.inspect(|&address| own(address, size)).unwrap_or_else(|| self.calloc(size)));
            if attempt.is_some() {
                return self;
            }
        }
        panic!("the hot path never serves {size} bytes");
    }

    fn calls(&self) -> MutexGuard<'_, shadow::Thread> {
        self.0.try_lock().expect("two bodies of a race share a thread")
    }

    pub fn calloc(&self, size: usize) -> usize {
        let address = self.calls().allocate(Request::new(size).zeroed(true)).unwrap();
        with_bytes(address, size, |bytes| assert!(all_are(bytes, 0), "a new block is not zero"));
        own(address, size);
        address
    }

    pub fn free(&self, address: usize) {
        disown(address);
        self.free_unchecked(address);
    }

    /// Frees a block that has been disowned, perhaps twice.
    pub fn free_unchecked(&self, address: usize) {
        self.calls().free(address, Claim::default());
    }

    /// Resizes a block that does not have to be copied.
    pub fn realloc(&self, address: usize, size: usize) -> usize {
        let kept = disown(address).min(size);
        let resized = self.calls().resize(address, Claim::default(), size);
        let Resized::To(address) = resized else { panic!("realloc gave {resized:?}") };
        with_bytes(address, kept, |bytes| assert!(all_are(bytes, FILL), "realloc has changed a block"));
        own(address, size);
        address
    }

    /// Allocates `count` blocks, and then frees them.
    pub fn churn(&self, count: usize, size: usize) {
        let blocks: Vec<_> = (0..count).map(|_| self.calloc(size)).collect();
        blocks.into_iter().for_each(|address| self.free(address));
    }

    /// The addresses of the free slots in its bins.
    pub fn cached(&self) -> Vec<Range<usize>> {
        let mut slots = Vec::new();
        let note = |slot: &FreeSlot| slots.push(Location::Slot(slot.slot()).bounds());
        self.calls().with_this_thread(|own| own.unwrap().cache.for_each_slot(note));
        slots
    }

    pub fn verify(&self) -> usize {
        self.calls().verify()
    }

    pub fn trim(&self) {
        self.calls().trim();
    }

    /// Hands the cell back, as the thread's destructor does.
    pub fn exit(&self) {
        self.calls().exit();
    }
}

/// Ends the threads, and checks that nothing was reported, that every count is right and that every slot comes home, once.
pub fn assert_all_returned(allocator: &'static Allocator, threads: impl IntoIterator<Item = Thread>) {
    threads.into_iter().for_each(|thread| thread.exit());
    audit::check_custody(allocator);
    audit::check_budget(allocator);
    let (heap, last) = (allocator.heap, Thread::without_cache(allocator));
    assert_eq!(last.verify(), 0);
    last.trim();
    assert_eq!(reports(), []);
    audit::check_counters(heap);
    assert_eq!((heap.small.total(|arena| &arena.out), heap.large.tally().blocks, heap.small.threads()), (0, 0, 0));
}
