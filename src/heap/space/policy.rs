//! Page policy: how much memory is faulted in ahead of need, how much may lie idle, and how much address space is
//! held that no block has. It is only arithmetic, and the rest of the heap does as it says.
//!
//! Releasing a page and faulting it back costs as much as a hundred allocations, so the caps adapt.

use crate::sys::{page_size, process};

/// An arena may keep `CAP / arenas + in use / 8 + max(allowance, min(2 * in use, ALLOWANCE / arenas))` idle bytes.
const CAP: usize = 4 << 20;
/// While the heap grows, only `CAP_WHILE_GROWING / arenas + in use / 32 + min(allowance, 2 * CAP / arenas + in use / 2)`.
/// With less, classes whose use merely wavers would keep taking each other's pages.
const CAP_WHILE_GROWING: usize = 2 << 20;
/// The most that an arena keeps on the strength of what is in use, and that the page cache keeps with no large block live.
pub const ALLOWANCE: usize = 32 << 20;
/// The most that the arenas' allowances grow to. They spare a heap that grows and shrinks in cycles, as a collector's
/// does, its page faults in each.
const MOST_ALLOWANCE: usize = 128 << 20;
/// Parked slots will be wanted again soon after they are unparked, so a share of this many more bytes
/// stays, plus a third of those in use.
const PARKING_ROOM: usize = 20 << 20;
/// Pages go at least this many bytes at a time, so that neighbours can share a system call.
const STEP: usize = 128 << 10;

/// A slot that has never been used goes unread, since reading would fault its page in twice. But one
/// of up to this many bytes costs less to read than to ask about, and its page is faulted in beforehand.
pub const ALWAYS_READ: usize = 128;
/// Where freed blocks are marked, as in `strict`, it is read up to this size, so that an overflow that lands there is seen.
pub const READ_IF_MARKED: usize = 512;
/// Up to this size every page of a run of slots is soon written, so it pays to fault them in at once.
const POPULATED_SLOT: usize = 4096;
/// A taker of at least this many bytes of slots at once is busy, and will soon use them all.
const BUSY_BYTES: usize = 1 << 10;
/// A system call costs as much as a page, so a shelf that has grown by [`GROWING`] sub-bags has up to this many bytes faulted
/// in ahead of need, for slots of up to twice [`POPULATED_SLOT`].
const AHEAD: usize = 64 << 10;
const GROWING: usize = 4;

/// Each thread's bins may have room for this many bytes of slots without asking.
pub const OWN_BINS: usize = 160 << 10;
/// Beyond that, all threads' bins share this many.
pub const SHARED_BINS: usize = 13 << 20;

/// Free slots that are kept for one taker lose their pages when it has wanted none while others moved this many bytes.
pub const IDLE_AFTER: usize = 12 << 20;

/// The page cache of large blocks holds this many bytes, plus an allowance of its own.
pub const PAGE_CACHE: usize = 2 << 20;
/// Free large slots hold at most this many bytes, plus a share of those that are live. Every size can then be churned at once.
const IN_SLOTS: usize = 16 << 20;
/// A free large slot goes once the heap has grown by this many bytes without it.
pub const SLOT_LIFE: usize = 4 << 20;
/// A large block's second guard lies at most this far beyond it, which keeps that well within reach.
const MOST_SLACK: usize = 256 << 10;
/// The most address space in the quarantine of large blocks, and in one block's room to grow.
const HELD_ADDRESSES: usize = 256 << 20;
/// Spare address space is unmapped once there are this many bytes more of it than are in use.
/// Below that an address keeps its class, and a heap that grows and shrinks in cycles keeps its page tables.
const SPARE_ADDRESSES: usize = 64 << 20;
/// A trim leaves this many alone.
const SPARE_AFTER_TRIM: usize = 16 << 20;
/// Each run that is unmapped leaves a hole, which costs a mapping. Runs too short to be among this many stay.
const HOLES: usize = 8192;

/// The most bytes of slots that a thread's bins may have room for, while so many `threads` have caches.
pub fn room_in_bins(threads: usize) -> usize {
    OWN_BINS + SHARED_BINS / threads.max(1)
}

/// Which pages are faulted in for slots that leave their sub-bag.
pub struct Prefault {
    /// Whether all are faulted in at once. Otherwise only those are that have been released, and so will be read.
    pub all: bool,
    /// Whether they are likely to be written. Otherwise they cost no memory until they are.
    pub for_writing: bool,
    /// The bytes after them, or in a sub-bag that is no longer also before them, that are faulted in too.
    pub ahead: usize,
}

/// The prefault for a taker that `wanted` so many slots of `size` bytes, from a sub-bag of `len` bytes on a shelf that has
/// `grown` by so many.
pub fn prefault(size: usize, wanted: usize, grown: usize, len: usize) -> Prefault {
    let is_busy = wanted > 1 && wanted * size >= BUSY_BYTES;
    let for_writing = size <= 2 * POPULATED_SLOT;
    let is_growing = is_busy && for_writing && grown >= GROWING * len;
    let all = is_growing || size <= ALWAYS_READ || is_busy && size <= POPULATED_SLOT;
    Prefault { all, for_writing, ahead: if is_growing { AHEAD } else { 0 } }
}

/// An arena's allowance after pages have been wanted: `again` bytes that had been released, which argues for
/// keeping more, and `anew` bytes that had never been used, which means that the work has changed.
pub fn allowance(before: usize, again: usize, anew: usize) -> usize {
    (before + again).saturating_sub(anew).min(MOST_ALLOWANCE)
}

/// The idle bytes that an arena may keep.
#[derive(Clone, Copy)]
pub struct IdleCaps {
    usually: usize,
    while_growing: usize,
}

impl IdleCaps {
    /// The same, but neither under `bytes`.
    #[must_use]
    pub fn at_least(self, bytes: usize) -> Self {
        Self { usually: self.usually.max(bytes), while_growing: self.while_growing.max(bytes) }
    }
}

/// The caps of one of so many `sharers` that has `out` bytes in use, in a heap that `parks` or not.
pub fn idle_caps(out: usize, allowance: usize, sharers: usize, parks: bool) -> IdleCaps {
    let allowance = allowance.min(MOST_ALLOWANCE / sharers);
    let for_parking = if parks { PARKING_ROOM / sharers + out / 3 } else { 0 };
    let base = (CAP / sharers).max(8 * STEP);
    IdleCaps {
        usually: base + out / 8 + allowance.max((2 * out).min(ALLOWANCE / sharers)) + for_parking,
        while_growing: (CAP_WHILE_GROWING / sharers).max(2 * STEP)
            + out / 32
            + allowance.min(2 * base + out / 2)
            + for_parking,
    }
}

/// What an arena's `idle` bytes should come down to after slots have come home, if they are too many.
#[inline]
pub fn after_return(idle: usize, caps: impl FnOnce() -> IdleCaps) -> Option<usize> {
    let cap = (idle > 8 * STEP).then(caps)?.usually;
    (idle > cap).then(|| cap - 4 * STEP)
}

/// What they should come down to in exchange for `owed` bytes of fresh pages, if any should go.
pub fn before_growth(idle: usize, owed: usize, caps: IdleCaps) -> Option<usize> {
    let cap = caps.while_growing;
    (owed != 0 && idle > cap).then(|| idle.saturating_sub((2 * owed).max(STEP)).max(cap - STEP))
}

/// Whether a block that shrinks from `old` to `size` bytes should leave its slot of `len`: it would waste half of
/// that, or is giving up a fifth of itself and a page.
#[inline(always)]
pub fn should_move(len: usize, old: usize, size: usize) -> bool {
    2 * size + 64 < len || old - size >= (size / 4).max(POPULATED_SLOT)
}

/// The most that the page cache's allowance comes to while large blocks have `live` bytes.
pub fn most_cache_allowance(live: usize) -> usize {
    ALLOWANCE + live / 2
}

/// The most bytes of cached pages that a mapping may bring along beyond the `len` that its block needs. A few mappings that
/// are often reused stay in the CPU's cache, so up to 1 MiB this is generous.
pub fn most_unused(len: usize) -> usize {
    (len / 4).max(len.min(1 << 20))
}

/// The most bytes in free large slots, of all sizes and threads, while large blocks have `live` bytes.
pub fn most_in_slots(live: usize) -> usize {
    IN_SLOTS + live / 8
}

/// The bytes in a transparent huge page, which are those that one page of page table maps.
pub fn huge_page() -> usize {
    page_size() / size_of::<usize>() * page_size()
}

/// The alignment that is best for the usable pages of a mapping of `len` bytes.
pub fn alignment_for(len: usize) -> usize {
    if len >= 2 * huge_page() { huge_page() } else { page_size() }
}

/// Whether a block of `size` bytes whose first so many were `touched` counts as filled, so that huge pages would waste little.
pub fn is_filled(touched: usize, size: usize) -> bool {
    touched >= size - size / 8
}

/// The usable bytes that a large block of `size` may have beyond its own, so that few resizes take a system call.
pub fn slack(size: usize) -> usize {
    (size / 8).min(MOST_SLACK)
}

/// The most address space that is held for no block in one place: never more than a sixteenth of `ulimit -v`.
pub fn held_addresses() -> usize {
    HELD_ADDRESSES.min(process::facts().address_space / 16)
}

/// The room for more that a mapping gets when it grows from `old` to `len` bytes. A leap is seldom repeated, and gets none.
pub fn room_to_grow(old: usize, len: usize) -> usize {
    if len / 2 > old { 0 } else { (len / 2).min(held_addresses()) }
}

/// How much spare address space is to go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pressure {
    /// What has piled up.
    Routine,
    /// Most of it, since the program has asked.
    Trim,
    /// All of it, guards too, since the system has refused memory.
    Refused,
}

/// Bytes that are mapped and that any request may have, with no memory behind them.
#[derive(Default)]
pub struct SpareAddresses {
    bytes: usize,
    /// Those of them that were too scattered to go the last time.
    left: usize,
    /// Whether some have gone since the heap last grew. Fewer may then stay, since each scattered piece pins a page table.
    pub is_shrinking: bool,
}

impl SpareAddresses {
    /// Counts more bytes, or fewer.
    pub fn add(&mut self, bytes: isize) {
        self.bytes = self.bytes.wrapping_add_signed(bytes);
        self.left = self.left.min(self.bytes);
    }

    /// The shortest run that is worth unmapping out of `mapped` bytes, if it is time to look for any.
    pub fn due(&mut self, mapped: usize, pressure: Pressure) -> Option<usize> {
        let in_use = mapped.saturating_sub(self.bytes);
        let is_due = match pressure {
            // Looking takes time, so it waits until a fair part has come since the last look.
            Pressure::Routine => {
                self.bytes > in_use + SPARE_ADDRESSES.min(held_addresses()) / if self.is_shrinking { 8 } else { 1 }
                    && self.bytes - self.left > in_use / 2 + mapped / 256 + STEP
            }

            Pressure::Trim => self.bytes > SPARE_AFTER_TRIM,
            Pressure::Refused => true,
        };
        is_due.then(|| self.left = self.bytes).map(|()| mapped / HOLES)
    }
}
