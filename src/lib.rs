//! A hardened memory allocator for 64-bit Linux. It turns heap overflows, double frees and
//! use-after-free from silent corruption into a clear report.
//!
//! ```
//! #[global_allocator]
//! static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();
//!
//! fn main() {
//!     let words = vec![String::from("hardened")];
//!     assert!(s2alloc::stats().live_blocks > words.len());
//!     assert_eq!(s2alloc::verify(), 0);
//! }
//! ```
//!
//! [`stats`], [`set_report_hook`] and [`start_heap_profile`] serve a program's own monitoring. The feature `symbols` adds `std` and
//! a reader of debug information, for profiles and reports with source lines.
//!
//! [`Options`] and the `S2ALLOC_OPTIONS` variable choose how much is checked. [`route_c_malloc!`]
//! brings the C libraries that a program links onto the same heap. On other targets the crate
//! has the same interface and checks nothing: see [`HARDENED`].
#![no_std]
#![deny(unsafe_code)]

cfg_if::cfg_if! {
    // Miri runs no assembly, and has checks of its own. Only `.ci/targets` sets `s2alloc_fallback`.
    if #[cfg(all(
        target_os = "linux",
        target_pointer_width = "64",
        target_endian = "little",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(any(miri, s2alloc_fallback)),
    ))] {
        #[cfg(any(test, feature = "shadow", feature = "symbols"))]
        extern crate std;

        // Imports point down this list.
        mod api;

        mod front;

        mod features;

        mod heap;

        mod defence;

        mod report;

        mod options;

        mod sys;

        #[cfg(any(test, feature = "shadow"))]
        mod shadow;
        #[cfg(all(test, model))]
        mod shuttle;
        #[cfg(test)]
        mod testing;
        #[cfg(test)]
        mod tests;

        pub use api::{checked::Checked, global::S2Alloc};
        use api::hook::set_in_rust as set_hook;
        pub use features::report_hook::Report;
        pub use features::stats::Stats;

        const IS_HARDENED: bool = true;

        /// What s2alloc's own C library, command and tests need. It may change in any release.
        #[doc(hidden)]
        pub mod internal {
            #[cfg(target_env = "gnu")]
            pub use crate::api::beside_fork;
            pub use crate::api::{c, hook, process_heap};
            pub use crate::features::{calls, notes};
            pub use crate::features::describe::describe;
            pub use crate::features::leaks::meant;
            pub use crate::features::ids::{is_hinted_current, untag};
            pub use crate::features::profile::at_end;
            pub use crate::features::stats::{beacon, mallinfo};
            pub use crate::front::{check, checks_sized_delete, find_leaks, heap, size_of, tag, trim};
            pub use crate::options::{KEYS, Key, LIBRARY_OPTIONS, Mistake, PROFILES, VARIABLE, apply, profile_name, value_of};
            pub use crate::report::{Copier, Edition, Family, Kind, check as check_folder};
            pub use crate::sys::process::write_error;
            #[cfg(feature = "shadow")]
            pub use crate::{shadow::Trial, sys::meta::unmap_metadata};
        }
    } else {
        #[cfg(feature = "require-hardening")]
        compile_error!("s2alloc hardens only 64-bit Linux, on x86-64 and little-endian AArch64");

        #[cfg(not(target_os = "none"))]
        extern crate std;

        #[path = "api/fallback.rs"]
        mod fallback;

        #[allow(dead_code, unused_imports, reason = "options are only built here, and never read")]
        mod options;

        pub use fallback::{Checked, Report, S2Alloc, Stats};
        use fallback::{front, set_hook};

        const IS_HARDENED: bool = false;
    }
}

pub use options::{GuardMethod, LogFormat, OnError, Options, Profile};

/// Whether [`S2Alloc`] is the hardened allocator on this target: 64-bit Linux, on x86-64 or AArch64.
///
/// Elsewhere, and under Miri, it forwards to `std::alloc::System`. Options then have no effect, [`Checked`] is a plain
/// pointer, and every figure is zero. The feature `require-hardening` makes that a compile error.
pub const HARDENED: bool = IS_HARDENED;

/// Checks every canary, and every free slot but those of threads that are in the allocator now. Each fault is
/// reported, and the answer is their number; the program goes on whatever `on_error` says.
pub fn verify() -> usize {
    front::verify()
}

/// The heap's figures. They come from counters, so the time taken does not grow with the heap.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();
/// # fn main() {
/// let stats = s2alloc::stats();
/// println!("heap_live_bytes {}", stats.live_bytes);
/// assert_eq!(stats.faults, 0);
/// # }
/// ```
#[must_use]
pub fn stats() -> Stats {
    front::stats()
}

/// Gives free memory back to the system, and answers whether there was any.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();
/// # fn main() {
/// drop((0..10_000).map(Box::new).collect::<Vec<_>>());
/// assert_eq!(s2alloc::trim(), s2alloc::HARDENED);
/// # }
/// ```
pub fn trim() -> bool {
    front::trim()
}

/// Has `hook` called with each report that is logged, before any abort. A process has one hook for good, and the answer is
/// whether this is now that.
///
/// The hook runs once the report is in the log and the heap's locks are released: as a rule on the thread that noticed, within
/// its call of the allocator. For a bad access or a crash that ends the process, it runs in the signal's handler. It may
/// allocate, and call anything in this crate. A heap fault within it is only logged.
///
/// It should take no lock that the program may hold while it allocates. If the process is to end, the hook has ten seconds. A
/// panic in it ends the process, unless the feature `symbols` is on.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();
/// # fn main() {
/// let is_set = s2alloc::set_report_hook(|report| eprintln!("{} ({:016x})", report.message, report.signature));
/// assert_eq!(is_set, s2alloc::HARDENED);
/// # }
/// ```
pub fn set_report_hook(hook: fn(&Report)) -> bool {
    set_hook(hook)
}

/// Starts to sample new blocks for the heap profile, one in about every `interval` bytes. With 0 that is 512 KiB, and with 1,
/// every block. Other threads join in within their next few dozen calls. The answer is `false` if there is no heap of
/// s2alloc's, or no memory.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();
/// # fn main() {
/// # std::hint::black_box(Box::new(0));
/// s2alloc::start_heap_profile(0);
/// let cache = vec![0_u8; 8 << 20];
/// s2alloc::stop_heap_profile();
///
/// let mut body = Vec::new();
/// s2alloc::write_heap_profile(|piece| body.extend_from_slice(piece));
/// assert_eq!(!body.is_empty(), s2alloc::HARDENED);
/// # }
/// ```
pub fn start_heap_profile(interval: usize) -> bool {
    front::set_heap_profile(if interval == 0 { options::USUAL_INTERVAL } else { interval })
}

/// Stops sampling. The blocks that have been sampled stay in the profile until they are freed.
pub fn stop_heap_profile() {
    front::set_heap_profile(0);
}

/// Hands `write` the heap profile in pprof's format, a piece at a time. It answers `false`, and writes nothing, if sampling has
/// never been on.
///
/// The profile has each module's path and build ID, and pprof finds the names in the binaries. With the feature `symbols`,
/// `heap_profile` gives one that has the names in it.
pub fn write_heap_profile(mut write: impl FnMut(&[u8])) -> bool {
    front::write_heap_profile(&mut write)
}

/// The heap profile in pprof's format, compressed, with functions and lines from the process's own files. There is none if
/// sampling has never been on.
#[cfg(feature = "symbols")]
#[must_use]
pub fn heap_profile() -> Option<std::vec::Vec<u8>> {
    front::named_heap_profile()
}

/// With `sweep=on`, runs one sweep now and answers whether it completed. Otherwise answers `false`.
#[inline]
pub fn sweep() -> bool {
    front::sweep_now()
}

/// Runs `work`, and gives what this thread allocates meanwhile memory that only `context` ever reuses.
///
/// It works in any profile, and calls may nest. A block stays in its context when it is resized later.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();
/// const SECRETS: u64 = 1;
/// # fn main() {
/// let key = s2alloc::in_context(SECRETS, || vec![0x5a_u8; 32]);
/// # }
/// ```
pub fn in_context<R>(context: u64, work: impl FnOnce() -> R) -> R {
    let _naming = front::Naming::enter(context);
    work()
}
