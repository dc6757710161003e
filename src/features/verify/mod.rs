//! Checking the whole heap while other threads run. Each function answers with the number of faults that it reported.

use core::sync::atomic::{Ordering::Acquire, fence};

use s2alloc_inspect::is_readable;

use super::token::with_token;
use crate::defence::canary::LONG_LEN;
use crate::heap::Heap;
use crate::heap::common::Common;
use crate::heap::large;
use crate::heap::large::record::{Backing, Large};
use crate::heap::small::damage;
use crate::heap::small::sub_bag::{FreeSlot, Slot, SubBag};
use crate::report::{Call, Fault};
use crate::sys::{ArenaToken, Readable, Record, page_size};

/// How often damage to another thread's block must be seen, with the record unchanged throughout.
/// A block's owner changes the record before its bytes, so one sighting can be false only if the
/// slot was freed and reused in the same way between two of our loads.
const SIGHTINGS: usize = 256;

fn can_read(address: usize) -> bool {
    is_readable(address & !7)
}

/// Whether a slot that has been used is out from under the program's `PROT_NONE`. Only a block of a page or more, or a
/// page-aligned one, can be put there; and that covers parts of its neighbours too.
fn is_open(slot: Slot) -> bool {
    let (start, len) = (slot.start(), slot.array().stride());
    len <= page_size()
        || slot.record() == Record::UNUSED
        || (start..start + len).step_by(page_size()).chain([start + len - 1]).all(can_read)
}

/// Checks a free slot that the caller holds.
pub fn free_slot(common: &Common, slot: &FreeSlot, call: Call) -> usize {
    usize::from(is_open(slot.slot()) && !damage::check_if_used(common, slot, call))
}

/// Checks every canary, and every free slot that no cache holds. Live blocks are left as they are, since their
/// owners may be freeing them.
pub fn heap(heap: &Heap, call: Call) -> usize {
    let (common, mut faults) = (heap.common, 0);
    for arena in heap.small.arenas {
        for shared in arena.state.lock().classes.iter().flatten() {
            let slots = shared.window.slots().chain(shared.quarantine.slots());
            faults += slots.map(|slot| free_slot(common, slot, call)).sum::<usize>();
        }
    }
    for sub_bag in heap.small.directory.every() {
        faults += with_token(&heap.small, sub_bag, true, |token| slots_of(common, token, sub_bag, call)).unwrap_or(0);
    }
    let overflows = heap.large.index.every().filter_map(|large| large_overflow(heap, large));
    faults + overflows.inspect(|fault| common.report(*fault, call)).count()
}

fn slots_of(common: &Common, token: &ArenaToken, sub_bag: &'static SubBag, call: Call) -> usize {
    let is_damaged = |slot: &Slot| match slot.if_home(token, |free| damage::check_if_used(common, free, call)) {
        Some(is_sound) => !is_sound,
        None => lasting_overflow(common, token, *slot).inspect(|fault| common.report(*fault, call)).is_some(),
    };
    sub_bag.slots().filter(|&slot| is_open(slot)).filter(is_damaged).count()
}

fn lasting_overflow(common: &Common, token: &ArenaToken, slot: Slot) -> Option<Fault> {
    let record = Some(slot.record()).filter(|record| record.is_live())?;
    let view = slot.view(token)?;
    let sight = || {
        let fault = damage::overflow(common, view, slot, record)?;
        // Pairs with the fence in `LiveSlot::retire`: the record is read after the bytes.
        fence(Acquire);
        (slot.record() == record).then_some(fault)
    };
    let fault = sight()?;
    (0..SIGHTINGS).all(|_| sight().is_some()).then_some(fault)
}

/// The damage around a live large block or in a free large slot, unless a thread is at work on it.
pub fn large_overflow(heap: &Heap, large: &Large) -> Option<Fault> {
    // A fork waits for the pool's lock but not for a block's, which its child would then find locked for good.
    let _no_fork = heap.small.pool.lock();
    match &*large.backing.try_lock()? {
        Backing::Live(mapping) => {
            let (block, view) = (large.block(), mapping.view()?);
            let last = (block.address + block.size + LONG_LEN).min(view.start() + view.len()) - 1;
            let is_open =
                [block.address, last.saturating_sub(LONG_LEN).max(block.address), last].into_iter().all(can_read);
            is_open.then(|| large::damage::overflow(heap.common, large, view, true))?
        }
        Backing::Wiped(mapping) => large::damage::repair_free_slot(large, mapping),
        _ => None,
    }
}
