//! A program for the scenarios: it fills its blocks, and checks that nobody else has them or changes them.

use core::cell::RefCell;
use core::ptr::with_exposed_provenance_mut;
use std::collections::BTreeMap;
use std::thread_local;
use std::vec::Vec;

use crate::heap::{Cache, Claim, Heap, Request, Resized};
use crate::options::Options;
use crate::report::{Entry, Kind};
use crate::sys::Baseline;

thread_local! {
    static REPORTS: RefCell<Vec<Kind>> = const { RefCell::new(Vec::new()) };
    /// The size of each live block, by address.
    static LIVE: RefCell<BTreeMap<usize, usize>> = const { RefCell::new(BTreeMap::new()) };
}

/// A new heap whose windows are so narrow that a few calls refill and spill them.
pub fn heap(options: Options) -> &'static Heap {
    REPORTS.take();
    LIVE.take();
    let reporter = |_: &Heap, fault: &crate::report::Fault, _| REPORTS.with_borrow_mut(|kinds| kinds.push(fault.kind));
    Heap::new(&options.entropy(1), crate::sys::MacKey::from_secret([7; 16]).unwrap(), reporter, crate::api::reclaim())
        .unwrap()
}

/// What has been reported since the last call.
pub fn reports() -> Vec<Kind> {
    REPORTS.take()
}

/// Lends `work` the bytes of a block that the heap has handed out.
fn with_bytes(address: usize, size: usize, work: impl FnOnce(&mut [u8])) {
    // SAFETY: the block is live, and no other coroutine runs before `work` returns.
    work(unsafe { core::slice::from_raw_parts_mut(with_exposed_provenance_mut(address), size) });
}

/// Whether all are `value`. Comparing slices is quick even in a debug build.
fn all_are(bytes: &[u8], value: u8) -> bool {
    bytes[0] == value && bytes[1..] == bytes[..bytes.len() - 1]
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

/// One thread's calls. Like the front end, it tries its cache first and then goes the slow way.
pub struct Thread {
    heap: &'static Heap,
    cache: Option<&'static mut Cache>,
}

impl Thread {
    /// A thread that has no cache, and so uses the lobby.
    pub fn quiet(heap: &'static Heap) -> Self {
        Self { heap, cache: None }
    }

    /// A thread that has a cache, with a window of its own for blocks of `size` bytes.
    pub fn busy(heap: &'static Heap, size: usize) -> Self {
        let mut thread = Self { heap, cache: heap.lend_cache() };
        loop {
            let attempt = thread.cache.as_mut().unwrap().try_allocate(Baseline, None, Request::new(size));
            let address = attempt.inspect(|&address| own(address, size)).unwrap_or_else(|| thread.calloc(size));
            thread.free(address);
            if attempt.is_some() {
                return thread;
            }
        }
    }

    pub fn calloc(&mut self, size: usize) -> usize {
        let request = Request::new(size).zeroed(true);
        let attempt = self.cache.as_mut().and_then(|cache| cache.try_allocate(Baseline, None, request));
        let address =
            attempt.or_else(|| self.heap.allocate(self.cache.as_deref_mut(), request, Entry::Malloc.into())).unwrap();
        with_bytes(address, size, |bytes| assert!(all_are(bytes, 0), "a new block is not zero"));
        own(address, size);
        address
    }

    pub fn free(&mut self, address: usize) {
        disown(address);
        self.free_unchecked(address);
    }

    /// Frees a block that has been disowned, perhaps twice.
    pub fn free_unchecked(&mut self, address: usize) {
        if self.cache.as_mut().and_then(|cache| cache.try_free::<true>(Baseline, None, address, None)).is_none() {
            self.heap.free(self.cache.as_deref_mut(), address, Claim::default(), Entry::Free.into());
        }
    }

    /// Resizes a block that does not have to be copied.
    pub fn realloc(&mut self, address: usize, size: usize) -> usize {
        let kept = disown(address).min(size);
        let resized =
            self.heap.resize(self.cache.as_deref_mut(), address, Claim::default(), size, Entry::Realloc.into());
        let Resized::To(address) = resized else { panic!("realloc gave {resized:?}") };
        with_bytes(address, kept, |bytes| assert!(all_are(bytes, FILL), "realloc has changed a block"));
        own(address, size);
        address
    }

    /// Allocates `count` blocks, and then frees them.
    pub fn churn(&mut self, count: usize, size: usize) {
        let blocks: Vec<_> = (0..count).map(|_| self.calloc(size)).collect();
        blocks.into_iter().for_each(|address| self.free(address));
    }

    pub fn verify(&mut self) -> usize {
        self.heap.verify(self.cache.as_deref_mut(), Entry::Verify.into())
    }

    pub fn trim(&mut self) {
        self.heap.trim(self.cache.as_deref_mut(), Entry::Trim.into());
    }

    /// Hands the cache back, as the thread's destructor does.
    pub fn exit(&mut self) {
        if let Some(cache) = self.cache.take() {
            self.heap.return_cache(cache, Entry::ThreadExit.into());
        }
    }
}
