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
        #[cfg(any(test, feature = "shadow"))]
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
        pub use features::stats::Stats;

        const IS_HARDENED: bool = true;

        /// What s2alloc's own C library, command and tests need. It may change in any release.
        #[doc(hidden)]
        pub mod internal {
            #[cfg(target_env = "gnu")]
            pub use crate::api::beside_fork;
            pub use crate::api::{c, process_heap};
            pub use crate::features::{calls, notes};
            pub use crate::features::describe::describe;
            pub use crate::features::leaks::meant;
            pub use crate::features::ids::{is_hinted_current, untag};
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

        pub use fallback::{Checked, S2Alloc, Stats};
        use fallback::front;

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
#[must_use]
pub fn stats() -> Stats {
    front::stats()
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
