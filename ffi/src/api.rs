//! The `s2alloc_` functions. `include/s2alloc.h` is generated from this file alone.
#![allow(unsafe_code)]

use core::ffi::{c_char, c_int, c_void};

use allocator::internal;

use crate::library::ALLOC;

/// The heap's figures. Later releases add fields only at the end.
#[repr(C)]
#[allow(non_camel_case_types)]
pub struct s2alloc_stats_t {
    /// Blocks that have been allocated and not freed.
    pub live_blocks: usize,
    /// The bytes that were asked for in those.
    pub live_bytes: usize,
    /// Those of the live blocks that are large, with a mapping each.
    pub large_blocks: usize,
    /// The bytes that were asked for in those.
    pub large_bytes: usize,
    /// Bytes of pages that have been handed out and not given back, and of metadata.
    pub resident_bytes: usize,
    /// Bytes of address space, metadata included.
    pub mapped_bytes: usize,
    /// Guards in place.
    pub guards: usize,
    /// Guards that the budget of mappings, or the system, has denied.
    pub guards_denied: usize,
    /// Overflows found.
    pub overflows: usize,
    /// Double frees found.
    pub double_frees: usize,
    /// Invalid frees found.
    pub invalid_frees: usize,
    /// Writes after free found.
    pub writes_after_free: usize,
    /// Sized frees found to give the wrong size.
    pub wrong_sizes: usize,
    /// Tagged pointers that failed their check.
    pub stale_pointers: usize,
    /// Sweeps completed.
    pub sweeps: usize,
    /// Freed bytes that wait for a sweep.
    pub quarantined_bytes: usize,
    /// Those that the last sweep found stale pointers to.
    pub held_bytes: usize,
    /// The longest time for which a sweep has stopped the program, in nanoseconds.
    pub longest_pause_ns: usize,
    /// Faults of every kind.
    pub faults: usize,
    /// Accesses to a guard page, or to a freed block that is large or guarded.
    pub bad_accesses: usize,
    /// Uses of a freed block that were stopped beforehand.
    pub uses_after_free: usize,
    /// Reads outside a block.
    pub over_reads: usize,
    /// Blocks released by another family of functions than they came from.
    pub mismatched_frees: usize,
    /// Copies whose source and destination overlap.
    pub overlaps: usize,
    /// Stacks whose blocks nothing points to.
    pub leaks: usize,
    /// Stacks whose blocks only leaked ones point to.
    pub indirect_leaks: usize,
    /// Crashes reported.
    pub crashes: usize,
}

/// Addresses in code, innermost first. There are none if the stack is not known, and at most 64.
#[repr(C)]
#[allow(non_camel_case_types)]
pub struct s2alloc_stack_t {
    /// The addresses.
    pub frames: *const usize,
    /// Their number.
    pub depth: usize,
}

/// One report, which lasts until the hook returns. Later releases add fields only at the end.
#[repr(C)]
#[allow(non_camel_case_types)]
pub struct s2alloc_report_t {
    /// The kind of fault, such as "overflow" or "double free".
    pub kind: *const c_char,
    /// The report's first line, from the kind to the call that noticed.
    pub message: *const c_char,
    /// The block's address, or without a block, the pointer's. It is 0 with redact=on.
    pub address: usize,
    /// The block's size, or 0 without a block.
    pub size: usize,
    /// A number that is the same for one bug in any run of one build.
    pub signature: u64,
    /// How often this process has had the fault.
    pub count: u64,
    /// The kernel's ID of the thread that noticed.
    pub thread: usize,
    /// Whether the process is to end once the hook has returned.
    pub is_fatal: c_int,
    /// The stack that allocated the block.
    pub allocated: s2alloc_stack_t,
    /// The stack that freed it.
    pub freed: s2alloc_stack_t,
    /// The stack that noticed.
    pub noticed: s2alloc_stack_t,
}

/// The library's version, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn s2alloc_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Checks every canary, and every free slot that no other running thread holds. Reports each fault
/// and returns their number; the program goes on whatever on_error says.
#[unsafe(no_mangle)]
pub extern "C" fn s2alloc_verify() -> usize {
    allocator::verify()
}

/// Writes to standard error which block `pointer` points into, whether that is live, and with trace=on
/// the stacks that allocated and freed it. Returns 1 if it points into a live block, and otherwise 0.
/// It takes no lock, so a debugger may call it anywhere.
#[unsafe(no_mangle)]
pub extern "C" fn s2alloc_describe(pointer: *const c_void) -> c_int {
    internal::describe(pointer.addr()).into()
}

/// Fills in the heap's figures; pass `sizeof *stats` as `size`. Returns the number of bytes that this
/// library knows of, up to `size`, and zeroes any beyond those.
///
/// # Safety
/// `stats` is NULL, or points to `size` writable bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn s2alloc_stats(stats: *mut s2alloc_stats_t, size: usize) -> usize {
    macro_rules! copied {
        ($from:expr; $($field:ident)*) => {{
            let from = $from;
            s2alloc_stats_t { $($field: from.$field),* }
        }};
    }
    if stats.is_null() {
        return 0;
    }
    let figures = copied!(allocator::stats();
        live_blocks live_bytes large_blocks large_bytes resident_bytes mapped_bytes guards guards_denied
        overflows double_frees invalid_frees writes_after_free wrong_sizes stale_pointers
        sweeps quarantined_bytes held_bytes longest_pause_ns
        faults bad_accesses uses_after_free over_reads mismatched_frees overlaps leaks indirect_leaks crashes);
    let known = size.min(size_of_val(&figures));
    // SAFETY: the caller gives `size` bytes.
    unsafe {
        stats.cast::<u8>().write_bytes(0, size);
        stats.cast::<u8>().copy_from_nonoverlapping((&raw const figures).cast(), known);
    }
    known
}

/// Gives free memory back to the system, as malloc_trim does. Returns 1 if there was any, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn s2alloc_trim() -> c_int {
    allocator::trim().into()
}

/// Has `hook` called with each report that is logged, and `context`, before any abort. It may
/// allocate, and must return; docs/monitoring.md says where it runs. A heap fault within it is only logged.
/// A process has one hook for good: returns 1 if this is now that, and otherwise 0.
///
/// # Safety
/// `hook` may be called with `context` from any thread, for as long as the process runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn s2alloc_set_report_hook(
    hook: Option<unsafe extern "C" fn(report: *const s2alloc_report_t, context: *mut c_void)>,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the caller vouches for it.
    hook.is_some_and(|hook| unsafe { crate::hook::install(hook, context) }).into()
}

/// Starts to sample new blocks for the heap profile, one in about every `interval` bytes. With 0 that is
/// 512 KiB, and with 1, every block. Returns 1, or 0 if there is no memory for it.
#[unsafe(no_mangle)]
pub extern "C" fn s2alloc_start_heap_profile(interval: usize) -> c_int {
    allocator::start_heap_profile(interval).into()
}

/// Stops sampling. The blocks that have been sampled stay in the profile until they are freed.
#[unsafe(no_mangle)]
pub extern "C" fn s2alloc_stop_heap_profile() {
    allocator::stop_heap_profile();
}

/// Calls `write` with each piece of the heap profile in pprof's format, and `context`; it may allocate.
/// Returns 1, or 0 with nothing written if sampling has never been on.
///
/// # Safety
/// `write` may be called with `context`, and returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn s2alloc_write_heap_profile(
    write: Option<unsafe extern "C" fn(bytes: *const c_void, len: usize, context: *mut c_void)>,
    context: *mut c_void,
) -> c_int {
    let Some(write) = write else { return 0 };
    // SAFETY: the caller vouches for it.
    allocator::write_heap_profile(|bytes| unsafe { write(bytes.as_ptr().cast(), bytes.len(), context) }).into()
}

/// With sweep=on, runs one sweep now. Returns 1 if it completed, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn s2alloc_sweep() -> c_int {
    allocator::sweep().into()
}

/// malloc, from memory that only `context` ever reuses. Any number names a context, in any profile.
/// The block is freed with free, and stays in its context through realloc.
#[unsafe(no_mangle)]
pub extern "C" fn s2alloc_malloc_in(context: u64, size: usize) -> *mut c_void {
    internal::c::malloc_in(&ALLOC, context, size)
}

/// Gives the live block that `pointer` points into a random ID, unless it has one, and returns `pointer`
/// with the ID in its top 16 bits. The result must go through s2alloc_check before each use; free and
/// realloc take it as it is. Any other pointer is returned unchanged.
#[unsafe(no_mangle)]
pub extern "C" fn s2alloc_tag(pointer: *mut c_void) -> *mut c_void {
    pointer.map_addr(internal::tag)
}

/// Returns the plain pointer in a tagged one, or reports that its block has been freed; with
/// on_error=log it then returns NULL. An untagged pointer passes through.
#[unsafe(no_mangle)]
pub extern "C" fn s2alloc_check(pointer: *mut c_void) -> *mut c_void {
    // With the same signature it is a tail call, and the quick way needs no frame.
    #[inline(never)]
    extern "C" fn slowly(pointer: *mut c_void) -> *mut c_void {
        pointer.map_addr(internal::check)
    }
    if internal::is_hinted_current(pointer.addr()) { pointer.map_addr(internal::untag) } else { slowly(pointer) }
}

/// Returns the plain pointer in a tagged one, unchecked.
#[unsafe(no_mangle)]
pub extern "C" fn s2alloc_untag(pointer: *mut c_void) -> *mut c_void {
    pointer.map_addr(internal::untag)
}
