//! Pointing libc's own symbols at ours.
//!
//! A library that is loaded with `RTLD_DEEPBIND` looks in libc before it looks in the rest of the process, and so does
//! `dlsym` on libc's handle. Either would get a `free` that does not know the process's blocks.
//!
//! A change reaches only what is bound afterwards: lazily, or in a library that is loaded later.

use core::ffi::{CStr, c_int};
use core::mem::transmute;
use core::ptr::with_exposed_provenance_mut;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrayvec::ArrayVec;
use rustix::mm::{MprotectFlags, mprotect};
use s2alloc_linux::process::kernel_page;

use super::file::Image;
use super::loader::{each, has_glibc};
use super::symbols::{definition, entries};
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
const STT_FUNC: u8 = 2;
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
        let is_libc = definition(image, c"gnu_get_libc_version").is_some();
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
        repoint(libc, targets)
    });
    outcome != Some(None)
}

/// Watches libc's `prctl` for the steps into a seccomp sandbox, after which a report is no more than a `write`.
pub fn watch_for_sandbox() {
    type Prctl = unsafe extern "C" fn(c_int, usize, usize, usize, usize) -> c_int;
    static LIBCS: SetOnce<Prctl> = SetOnce::new();
    unsafe extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
        if matches!(option, libc::PR_SET_NO_NEW_PRIVS | libc::PR_SET_SECCOMP) {
            signals::note_sandbox();
        }
        // SAFETY: these are the caller's arguments, for the function that it meant.
        LIBCS.get().map_or(-1, |libcs| unsafe { libcs(option, a, b, c, d) })
    }
    with_libc(|libc, _| {
        // SAFETY: on these targets, variadic integers are passed as fixed ones are.
        LIBCS.set(unsafe { transmute::<usize, Prctl>(definition(libc, c"prctl")?) }).then_some(())?;
        repoint(libc, &[(c"prctl", prctl as Prctl as usize)])
    });
}

/// Each target has the contract of the function that it replaces.
fn repoint(libc: &Image, targets: &[(&CStr, usize)]) -> Option<()> {
    let changes = || targets.iter().flat_map(|&(name, to)| entries(libc, name).map(move |entry| (entry.place, to)));
    // The loader would call the value of an indirect function, and bind to its answer.
    // SAFETY: these are entries of libc's table.
    changes().all(|(place, _)| unsafe { (*place).st_info } & 0xf == STT_FUNC).then_some(())?;
    let places = || changes().map(|(place, _)| place.expose_provenance());
    let (start, end) =
        (places().min()? / kernel_page() * kernel_page(), places().max()? + size_of::<libc::Elf64_Sym>());
    // On some systems the table shares its pages with code, which must stay executable.
    let flags = libc.segment(end - 1)?.p_flags;
    let mut access = MprotectFlags::READ;
    access.set(MprotectFlags::WRITE, flags & libc::PF_W != 0);
    access.set(MprotectFlags::EXEC, flags & libc::PF_X != 0);
    // SAFETY: the pages lose no access. An entry's value is an aligned word, and either value names a fit function.
    unsafe {
        mprotect(with_exposed_provenance_mut(start), end - start, access | MprotectFlags::WRITE).ok()?;
        for (place, to) in changes() {
            AtomicU64::from_ptr(&raw mut (*place).st_value).store(to.wrapping_sub(libc.bias) as u64, Relaxed);
        }
        let _ = mprotect(with_exposed_provenance_mut(start), end - start, access);
    }
    Some(())
}
