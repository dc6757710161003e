//! What the C library asks of the process's features, on behalf of compiled code, copies and C++'s operators.

use core::ffi::CStr;

use super::copies;
use super::faults::{PROCESS, abort_if_doomed, call};
use super::hooks::BlockHooks;
use super::ids::untag;
use crate::heap::lookup::Location;
use crate::options::Key;
use crate::report::{Block, Copier, Detail, Entry, Family, Fault, Kind};
use crate::sys::process;

/// The bytes in the widest register.
const WIDEST_LOAD: usize = 64;

fn report(hooks: &BlockHooks, fault: Fault, entry: Entry) {
    let saved = process::errno();
    hooks.heap.common.report(fault, call(hooks.heap.common.options, entry));
    abort_if_doomed();
    process::set_errno(saved);
}

fn access(bytes: usize, is_write: bool) -> Detail {
    if is_write { Detail::Write(bytes) } else { Detail::Read(bytes) }
}

/// The address of the shadow and the mask for an index, if `uses` is on.
pub fn shadow() -> Option<[usize; 2]> {
    Some(PROCESS.get()?.uses.as_ref()?.shadow.geometry())
}

/// Whether a key is on in the process's heap.
pub fn is_on(key: Key) -> bool {
    PROCESS.get().is_some_and(|hooks| hooks.heap.common.options.is_on(key))
}

/// What compiled code does to memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    /// One instruction reads it.
    Load,
    /// A copy, a function or a lane of a vector reads it.
    Read,
    /// Anything writes it.
    Write,
}

/// Checks an access of compiled code against the bounds of its block, with `bounds=on`.
#[inline(always)]
pub fn check_bounds(pointer: usize, bytes: usize, touch: Touch) {
    #[inline(never)]
    fn slowly(pointer: usize, bytes: usize, touch: Touch) {
        let Some(hooks) = PROCESS.get().filter(|_| bytes != 0) else { return };
        let (room, access) = (copies::room(hooks.heap, pointer, true), access(bytes, touch == Touch::Write));
        // An aligned load that starts inside its block cannot fault, and correct code makes them.
        let is_word = touch == Touch::Load
            && room != 0
            && bytes <= WIDEST_LOAD
            && bytes.is_power_of_two()
            && pointer.is_multiple_of(bytes);
        let fits = bytes <= room || is_word;
        let is_suspect = !fits || pointer != untag(pointer);
        let stale = hooks
            .uses
            .as_ref()
            .filter(|_| is_suspect)
            .and_then(|uses| uses.judge(hooks.heap, &hooks.ids, pointer, access));
        if let Some(fault) = stale.or_else(|| (!fits).then(|| copies::fault(hooks.heap, pointer, access))) {
            report(hooks, fault, Entry::Access);
        }
    }
    if pointer != untag(pointer) || quick_rooms([pointer], true)[0].is_none_or(|room| room < bytes) {
        slowly(pointer, bytes, touch);
    }
}

/// Looks into an access that compiled code has found suspect.
pub fn check_use(pointer: usize, bytes: usize, is_write: bool) {
    if let Some(hooks) = PROCESS.get().filter(|_| bytes != 0)
        && let Some(uses) = &hooks.uses
        && let Some(fault) = uses.judge(hooks.heap, &hooks.ids, pointer, access(bytes, is_write))
    {
        report(hooks, fault, Entry::Access);
    }
}

/// Whether copies are checked, and if so whether exactly.
pub fn checks_copies() -> Option<bool> {
    Some(PROCESS.get()?.heap.common.options.get(Key::Copies))
        .filter(|&mode| mode != 0)
        .map(|mode| mode == copies::EXACT)
}

/// The bytes that a copy may touch from `pointer` on; `usize::MAX` outside the heap.
#[inline(never)]
pub fn room(pointer: usize, exact: bool) -> usize {
    PROCESS.get().map_or(usize::MAX, |hooks| copies::room(hooks.heap, pointer, exact))
}

/// [`room`] at each pointer, for those that are far from the heap, or in small blocks and as quick to find as most are.
#[inline(always)]
pub fn quick_rooms<const N: usize>(pointers: [usize; N], exact: bool) -> [Option<usize>; N] {
    let Some(hooks) = PROCESS.get() else { return [None; N] };
    let mut rooms = [None; N];
    for (room, pointer) in rooms.iter_mut().zip(pointers) {
        *room = copies::quick_room(&hooks.sub_bags, pointer, exact);
        if room.is_none() && copies::is_far_from(hooks.heap, pointer) {
            *room = Some(usize::MAX);
        }
    }
    rooms
}

/// Reports a copy for which there is too little [`room`]. If the program goes on, the answer is the bytes that it may touch
/// all the same.
#[cold]
pub fn refuse_copy(copier: Copier, pointer: usize, bytes: usize, is_write: bool) -> usize {
    let Some(hooks) = PROCESS.get() else { return usize::MAX };
    report_argument(hooks, copies::fault(hooks.heap, pointer, access(bytes, is_write)), Entry::Copy(copier));
    copies::harmless(hooks.heap, pointer)
}

/// Reports a buffer of another `function` that has too little [`room`].
#[cold]
pub fn refuse_buffer(function: &'static CStr, pointer: usize, bytes: usize, is_write: bool) {
    let Some(hooks) = PROCESS.get() else { return };
    let fault = copies::fault(hooks.heap, pointer, access(bytes, is_write));
    report_argument(hooks, Fault { function: function.to_str().ok(), ..fault }, Entry::Function);
}

fn report_argument(hooks: &BlockHooks, fault: Fault, entry: Entry) {
    // Compiled code has checked its arguments itself.
    let is_stale = matches!(fault.kind, Kind::UseAfterFree | Kind::WriteAfterFree);
    let is_checked = hooks.uses.is_some() && (is_stale || is_on(Key::Bounds));
    if !(is_checked && fault.block.is_some_and(|block| hooks.excuses.has(block.address))) {
        report(hooks, fault, entry);
    }
}

/// Reports a copy that shares so many `bytes` with its source.
#[cold]
pub fn refuse_overlap(copier: Copier, to: usize, bytes: usize) {
    let Some(hooks) = PROCESS.get() else { return };
    let block = hooks.heap.locate(untag(to)).and_then(Location::live_block);
    report(hooks, Fault::new(Kind::Overlap, untag(to), block).with(Detail::Overlap(bytes)), Entry::Copy(copier));
}

/// Whether `mismatch` is on.
pub fn checks_families() -> bool {
    PROCESS.get().is_some_and(|hooks| hooks.families.is_some())
}

fn live_block(pointer: usize) -> Option<(&'static BlockHooks, Location, Block)> {
    let hooks = PROCESS.get()?;
    hooks.live_at(untag(pointer)).map(|(location, block)| (hooks, location, block))
}

/// Notes the family of the block that `malloc` has just given. Fails for want of memory.
pub fn note_family(pointer: usize, family: Family) -> bool {
    live_block(pointer).is_none_or(|(hooks, location, _)| hooks.families.iter().all(|it| it.note(location, family)))
}

/// Checks that a block may be released by this family, and answers whether it may. Either way `free` may have it next.
pub fn release_by(pointer: usize, family: Family) -> bool {
    let Some((hooks, location, block)) = live_block(pointer) else { return true };
    let fault = hooks.families.as_ref().and_then(|families| families.release(location, block, family));
    fault.map(|fault| report(hooks, fault, Entry::Free)).is_none()
}
