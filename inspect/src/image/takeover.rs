//! Pointing libc's own symbols at ours.
//!
//! A library that is loaded with `RTLD_DEEPBIND` looks in libc before it looks in the rest of the process, and so does
//! `dlsym` on libc's handle. Either would get a `free` that does not know the process's blocks.
//!
//! A change reaches only what is bound afterwards: lazily, or in a library that is loaded later.

use core::ffi::{CStr, c_int};
use core::mem::transmute;

use arrayvec::ArrayVec;

use super::detour::{Detour, detour_libc, is_libc, repoint};
use super::file::Image;
use super::loader::{each, has_glibc};
use super::symbols::definition;
use crate::os::once::SetOnce;
use crate::os::signals;

/// The functions that blocks pass through. Each costs a private page of libc's table, so the others are left.
const NAMES: [&CStr; 12] = [
    c"malloc",
    c"calloc",
    c"realloc",
    c"free",
    c"free_sized",
    c"free_aligned_sized",
    c"aligned_alloc",
    c"memalign",
    c"posix_memalign",
    c"valloc",
    c"pvalloc",
    c"malloc_usable_size",
];
const REGISTER: &CStr = c"__register_atfork";

type Targets = ArrayVec<(&'static CStr, usize), { NAMES.len() + 1 }>;
/// Runs some work while no other thread is between the fork handlers.
type BetweenForks = fn(&mut dyn FnMut());
type Register = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;

static REGISTERING: SetOnce<(BetweenForks, Register)> = SetOnce::new();

/// `pthread_atfork` calls `malloc` under a lock that `fork` takes again after the allocator has taken its own.
unsafe extern "C" fn register(prepare: usize, parent: usize, child: usize, owner: usize) -> c_int {
    let mut answer = libc::ENOMEM;
    if let Some((between_forks, libcs)) = REGISTERING.get() {
        // SAFETY: these are the caller's arguments, for the function that it meant.
        between_forks(&mut || answer = unsafe { libcs(prepare, parent, child, owner) });
    }
    answer
}

/// Lends `work` libc and our own functions, if this code exports `malloc` and comes before glibc. It is then never unloaded.
fn with_libc<R>(mut work: impl FnMut(&Image, &mut Targets) -> R) -> Option<R> {
    let (mut ours, mut result) = (Targets::new(), None);
    each(&mut |image| {
        if image.holds_allocator() {
            ours.extend(NAMES.into_iter().filter_map(|name| Some((name, definition(image, name)?))));
            return ours.first().is_none_or(|&(name, _)| name != NAMES[0]);
        }
        let is_libc = is_libc(image);
        result = (is_libc && !ours.is_empty()).then(|| work(image, &mut ours));
        is_libc
    });
    result
}

/// Points libc's allocation functions at ours, where ours serve the process. The answer is false if the system refused.
pub fn take_over_libc(between_forks: BetweenForks) -> bool {
    let outcome = with_libc(|libc, targets| {
        // An earlier `fork` holds that lock all through its handlers, so there is no deadlock, and waiting would make one.
        if let Some(libcs) = definition(libc, REGISTER).filter(|_| has_glibc([2, 36])) {
            // SAFETY: that is the function's type.
            REGISTERING.set((between_forks, unsafe { transmute::<usize, Register>(libcs) }));
            targets.push((REGISTER, register as Register as usize));
        }
        // SAFETY: each has the contract of the function that it replaces.
        unsafe { repoint(libc, targets.iter().copied()) }
    });
    outcome != Some(None)
}

/// Watches libc's `prctl` for the steps into a seccomp sandbox, after which a report is no more than a `write`.
pub fn watch_for_sandbox() {
    type Prctl = unsafe extern "C" fn(c_int, usize, usize, usize, usize) -> c_int;
    static PRCTL: Detour = Detour::new(c"prctl", prctl as *const ());
    unsafe extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
        if matches!(option, libc::PR_SET_NO_NEW_PRIVS | libc::PR_SET_SECCOMP) {
            signals::note_sandbox();
        }
        // SAFETY: these are the caller's arguments, for the function that it meant. On these targets, variadic
        // integers are passed as fixed ones are.
        unsafe { transmute::<usize, Prctl>(PRCTL.original())(option, a, b, c, d) }
    }
    // SAFETY: ours only looks at the arguments.
    unsafe { detour_libc(core::slice::from_ref(&PRCTL)) };
}
