//! `copies`: checked forms of `memcpy` and its kin, to which libc's are detoured at the start. The copy is still libc's.
//!
//! All take up to four words: the destination, the source or a byte, any length, and in the `_chk` forms the size that
//! the compiler knew.
#![allow(unsafe_code)]

use core::mem::transmute;
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use allocator::internal::Copier::{self, *};
use allocator::internal::calls::{self, quick_rooms, refuse_copy, refuse_overlap, room};
use allocator::internal::{Key, notes, process_heap};
use s2alloc_inspect::image::{Detour, detour_libc};

type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> usize;

/// The modes: `copies=slot`, `copies=exact`, and that with `buffers`, under which the two ends must lie apart.
const SLOT: usize = 0;
const EXACT: usize = 1;
const APART: usize = 2;

macro_rules! detours {
    ($($copier:ident $plain:literal $fortified:literal,)*) => {
        const COPIERS: [Copier; 10] = [$($copier),*];

        s2alloc_inspect::sealed! {
            /// For each mode, the plain and the fortified form of each, in the order of the enum.
            static DETOURS: [[[Detour; 2]; COPIERS.len()]; 3] =
                [
                detours!(@all SLOT: $($copier $plain $fortified)*),
                detours!(@all EXACT: $($copier $plain $fortified)*),
                detours!(@all APART: $($copier $plain $fortified)*),
            ];
        }
    };
    (@all $mode:ident: $($copier:ident $plain:literal $fortified:literal)*) => {
        [$([
            Detour::new($plain, checked::<{ $copier as usize }, false, $mode> as *const ()),
            Detour::new($fortified, checked::<{ $copier as usize }, true, $mode> as *const ()),
        ]),*]
    };
}

detours! {
    Memcpy c"memcpy" c"__memcpy_chk",
    Mempcpy c"mempcpy" c"__mempcpy_chk",
    Memmove c"memmove" c"__memmove_chk",
    Memset c"memset" c"__memset_chk",
    Strcpy c"strcpy" c"__strcpy_chk",
    Stpcpy c"stpcpy" c"__stpcpy_chk",
    Strncpy c"strncpy" c"__strncpy_chk",
    Stpncpy c"stpncpy" c"__stpncpy_chk",
    Strcat c"strcat" c"__strcat_chk",
    Strncat c"strncat" c"__strncat_chk",
}

/// Puts the checks in force, if they are asked for.
pub fn start() {
    let Some(exact) = calls::checks_copies() else { return };
    let mode = match (exact, calls::is_on(Key::Buffers)) {
        (false, _) => SLOT,
        (true, false) => EXACT,
        (true, true) => APART,
    };
    let detours = DETOURS[mode].as_flattened();
    // SAFETY: each calls libc's, unless that would break the heap. No other code has run yet.
    if !unsafe { detour_libc(detours) } && process_heap::is_ours() {
        let cause = "another library has replaced some of those functions, or libc's symbols cannot be changed";
        notes::say_off_if_on(Key::Copies, cause);
    }
}

/// What one call is about to do.
#[derive(Clone, Copy)]
struct Plan {
    /// The bytes that it reads at the source.
    read: usize,
    /// Those of them that it copies; for a string, without the end.
    copied: usize,
    /// The bytes of the destination that it reads and leaves, and all that it touches there.
    skipped: usize,
    touched: usize,
}

/// The length of a string, or `most` if that is less.
///
/// # Safety
/// The string has an end, or so many bytes.
unsafe fn length(string: usize, most: usize) -> usize {
    // SAFETY: the caller vouches for it.
    unsafe { libc::strnlen(with_exposed_provenance(string), most.min(isize::MAX as usize)) }
}

/// # Safety
/// The arguments are fit for the function, but for the bounds of blocks, which are the `rooms`.
#[inline(always)]
unsafe fn plan(copier: Copier, [to, from, len]: [usize; 3], rooms: [usize; 2]) -> Plan {
    let most = if matches!(copier, Strncpy | Stpncpy | Strncat) { len } else { usize::MAX };
    // SAFETY: the caller vouches for the strings.
    let (copied, skipped) = unsafe {
        match copier {
            Memset => return Plan { read: 0, copied: 0, skipped: 0, touched: len },
            Memcpy | Mempcpy | Memmove => return Plan { read: len, copied: len, skipped: 0, touched: len },
            Strcat | Strncat => (length(from, most.min(rooms[1])), length(to, rooms[0])),
            _ => (length(from, most.min(rooms[1])), 0),
        }
    };
    let touched = if matches!(copier, Strncpy | Stpncpy) { len } else { skipped + copied + 1 };
    Plan { read: most.min(copied + 1), copied, skipped, touched }
}

unsafe extern "C" fn checked<const COPIER: usize, const FORTIFIED: bool, const MODE: usize>(
    to: usize,
    from: usize,
    len: usize,
    known: usize,
) -> usize {
    let rooms = match COPIERS[COPIER] {
        Memset => [quick_rooms([to], MODE != SLOT)[0], Some(usize::MAX)],
        _ => quick_rooms([to, from], MODE != SLOT),
    };
    let has_length = matches!(COPIERS[COPIER], Memcpy | Mempcpy | Memmove | Memset);
    let is_apart = MODE != APART || matches!(COPIERS[COPIER], Memmove | Memset) || to.abs_diff(from) >= len;
    // SAFETY: these are the caller's arguments, for the function that it meant.
    unsafe {
        match rooms {
            [Some(writable), Some(readable)] if has_length && is_apart && len <= writable && len <= readable => {
                original::<COPIER, FORTIFIED, MODE>()(to, from, len, known)
            }
            _ => check_in_full::<COPIER, FORTIFIED, MODE>(
                to,
                from,
                len,
                known,
                rooms[0].unwrap_or(0),
                rooms[1].unwrap_or(0),
            ),
        }
    }
}

/// # Safety
/// The detour is in force.
#[inline(always)]
unsafe fn original<const COPIER: usize, const FORTIFIED: bool, const MODE: usize>() -> Function {
    // SAFETY: a detour has the address of libc's function by the time that ours is called.
    unsafe { transmute::<usize, Function>(DETOURS[MODE][COPIER][usize::from(FORTIFIED)].original()) }
}

/// The rest of [`checked`], which has found so much room at each end, or 0 where it could not tell.
#[inline(never)]
unsafe extern "C" fn check_in_full<const COPIER: usize, const FORTIFIED: bool, const MODE: usize>(
    to: usize,
    from: usize,
    len: usize,
    known: usize,
    writable: usize,
    readable: usize,
) -> usize {
    let copier = COPIERS[COPIER];
    let rooms =
        [(to, writable), (from, readable)].map(|(at, found)| if found == 0 { room(at, MODE != SLOT) } else { found });
    // SAFETY: these are the caller's arguments, for the function that it meant.
    unsafe {
        if MODE == APART || rooms != [usize::MAX; 2] {
            let plan = plan(copier, [to, from, len], rooms);
            if plan.touched > rooms[0] || plan.read > rooms[1] {
                // The string copies that take no length have the known size in its place.
                let known = if matches!(copier, Strcpy | Stpcpy | Strcat) { len } else { known };
                let is_left_to_libc = FORTIFIED && plan.touched > known;
                if let Some(answer) = refuse(copier, to, from, plan, rooms, is_left_to_libc) {
                    return answer;
                }
            } else if MODE == APART
                && let shared @ 1.. = overlap(copier, to, from, plan)
            {
                refuse_overlap(copier, to, shared);
            }
        }
        original::<COPIER, FORTIFIED, MODE>()(to, from, len, known)
    }
}

/// The bytes that a copy both reads and writes, unless it may. Compilers copy a structure onto itself by `memcpy`.
fn overlap(copier: Copier, to: usize, from: usize, plan: Plan) -> usize {
    if matches!(copier, Memmove | Memset) || copier == Memcpy && to == from {
        return 0;
    }
    to.saturating_add(plan.touched).min(from.saturating_add(plan.read)).saturating_sub((to + plan.skipped).max(from))
}

/// Reports a copy. If the program goes on, does as much of it as harms no other block, with zeros for what may not be read,
/// and gives the function's answer; unless it `is_left_to_libc`, which will stop it.
///
/// # Safety
/// As for [`plan`].
#[cold]
unsafe fn refuse(
    copier: Copier,
    to: usize,
    from: usize,
    plan: Plan,
    rooms: [usize; 2],
    is_left_to_libc: bool,
) -> Option<usize> {
    let readable = if plan.read > rooms[1] { refuse_copy(copier, from, plan.read, false) } else { usize::MAX };
    let writable = if plan.touched > rooms[0] { refuse_copy(copier, to, plan.touched, true) } else { usize::MAX };
    (!is_left_to_libc).then_some(())?;
    let (is_string, touched) = (!matches!(copier, Memcpy | Mempcpy | Memmove | Memset), plan.touched.min(writable));
    // A string that is cut short still gets its end.
    let left = touched.saturating_sub(usize::from(is_string && touched < plan.touched));
    let (skipped, start) = (plan.skipped.min(left), with_exposed_provenance_mut::<u8>(to));
    let copied = plan.copied.min(readable).min(left - skipped);
    // SAFETY: these bytes are the caller's, or lie in the same slots as its own.
    unsafe {
        libc::memmove(start.add(skipped).cast(), with_exposed_provenance(from), copied);
        let filling = if copier == Memset { from as i32 } else { 0 };
        libc::memset(start.add(skipped + copied).cast(), filling, touched - skipped - copied);
    }
    Some(if matches!(copier, Mempcpy | Stpcpy | Stpncpy) { to.wrapping_add(plan.copied) } else { to })
}
