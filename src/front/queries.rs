//! The calls that neither allocate nor free.

use super::current::{current, heap};
use super::serve::serve;
use crate::features::faults::{abort_if_doomed, call};
use crate::features::ids::{is_hinted_current, untag};
use crate::features::stats::{Stats, gather};
use crate::features::sweep;
use crate::options::Key;
use crate::report::{Entry, Kind};
use crate::sys::{ADDRESS_BITS, process};

/// See [`crate::verify`].
pub fn verify() -> usize {
    let Some(allocator) = current() else { return 0 };
    let call = call(allocator.options(), Entry::Verify);
    serve(allocator, |own| allocator.verify(own, call))
}

/// See [`crate::stats`].
pub fn stats() -> Stats {
    abort_if_doomed();
    heap().map(gather).unwrap_or_default()
}

/// Gives free memory back, and answers whether there was any.
pub fn trim() -> bool {
    let Some(allocator) = current() else { return false };
    let call = call(allocator.options(), Entry::Trim);
    if let Some(parked) = &allocator.parked {
        serve(allocator, |own| allocator.flush_all(own, call));
        sweep::tidy(parked);
    }
    serve(allocator, |own| allocator.trim(own, call))
}

/// The size of the live block at `pointer`, or 0.
pub fn size_of(pointer: usize) -> usize {
    current().and_then(|allocator| allocator.size_of(pointer)).unwrap_or(0)
}

/// Whether `sized_delete` is on.
pub fn checks_sized_delete() -> bool {
    current().is_some_and(|allocator| allocator.options().is_on(Key::SizedDelete))
}

/// `pointer` with the ID of the live block that it points into, or else as it is.
pub fn tag(pointer: usize) -> usize {
    current().map_or(pointer, |allocator| allocator.hooks.ids.tag(allocator.heap, pointer))
}

/// The address in `pointer`. One whose tag is not its block's is reported, and if the program goes on, gives 0.
#[inline(always)]
pub fn check(pointer: usize) -> usize {
    #[inline(never)]
    extern "C" fn slowly(pointer: usize) -> usize {
        let Some(allocator) = current() else { return untag(pointer) };
        let admitted = allocator
            .hooks
            .ids
            .admit(allocator.heap, pointer, Kind::StalePointer, || call(allocator.options(), Entry::Check));
        abort_if_doomed();
        if admitted { untag(pointer) } else { 0 }
    }
    if pointer >> ADDRESS_BITS == 0 || is_hinted_current(pointer) { untag(pointer) } else { slowly(pointer) }
}

/// [`check`], for a caller that has no value to go on with.
#[inline(always)]
pub fn check_or_abort(pointer: usize) -> usize {
    Some(check(pointer)).filter(|&address| address != 0).unwrap_or_else(|| process::abort())
}
