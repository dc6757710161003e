//! A Rust `cdylib` on `S2Alloc`, for `plugin_host.c` to load.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

thread_local! {
    /// Far more than glibc sets aside for libraries with initial-exec TLS.
    static SCRATCH: Cell<[u8; 16384]> = const { Cell::new([0; 16384]) };
}

static CALLS: AtomicUsize = AtomicUsize::new(0);
static LAST_WORDS: Mutex<Option<(extern "C" fn(bool), Vec<u8>)>> = Mutex::new(None);

/// Allocates enough for the thread to get a cache, and returns the digits in `0..count`.
#[unsafe(no_mangle)]
pub extern "C" fn count_digits(count: usize) -> usize {
    CALLS.fetch_add(1, Relaxed);
    SCRATCH.with(|scratch| black_box(scratch).as_ptr());
    black_box([1 << 10, 1 << 14, 1 << 17, 1 << 20].map(|size| vec![1_u8; size]));
    let numbers: Vec<String> = (0..count).map(|number| number.to_string()).collect();
    numbers.concat().len()
}

/// The calls of `count_digits` since the library was loaded.
#[unsafe(no_mangle)]
pub extern "C" fn calls() -> usize {
    CALLS.load(Relaxed)
}

/// A block full of `byte`, for the host to keep.
#[unsafe(no_mangle)]
pub extern "C" fn give(size: usize, byte: u8) -> *mut u8 {
    vec![byte; size].leak().as_mut_ptr()
}

/// Has the last destructor use the allocator, and then tell `listener` whether there is still a heap.
#[unsafe(no_mangle)]
pub extern "C" fn call_at_end(listener: extern "C" fn(bool)) {
    *LAST_WORDS.lock().unwrap() = Some((listener, vec![7; 100]));
}

/// This runs after s2alloc's own, as the destructor of a library that this one depends on would.
#[used]
#[unsafe(link_section = ".fini_array.00100")]
static END: extern "C" fn() = {
    extern "C" fn end() {
        let Some((listener, mut bytes)) = LAST_WORDS.lock().unwrap().take() else { return };
        bytes.resize(10_000, 7);
        assert_eq!(bytes, vec![7; 10_000]);
        drop(bytes);
        listener(s2alloc::stats().mapped_bytes != 0);
    }
    end
};
