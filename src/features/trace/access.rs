//! Explaining an access that has faulted. This runs in a signal handler, so it waits for no lock.

use crate::features::token::with_token;
use crate::heap::Heap;
use crate::heap::small::damage;
use crate::heap::small::sub_bag::{Slot, block_in};
use crate::report::{Block, Detail, Fault, Kind};
use crate::sys::atomic::Relaxed;
use crate::sys::{ALIGNMENT, page_size};

/// Whether `address` lies on a guard or in a freed large block.
pub fn is_bad(heap: &Heap, address: usize) -> bool {
    if let Some(large) = heap.large.index.find(address) {
        // A fault within a live block comes from the program's own `mprotect`.
        let block = large.block();
        let own_pages = block.address & !(page_size() - 1)..(block.address + block.size).next_multiple_of(page_size());
        return !large.is_live() || !own_pages.contains(&address);
    }
    match heap.small.directory.at(address) {
        Some(sub_bag) => {
            let page = address.wrapping_sub(sub_bag.range().start) / page_size();
            sub_bag.guards.load(Relaxed).checked_shr(page as u32).is_some_and(|guards| guards & 1 != 0)
        }
        None => heap.small.pool.try_lock().is_some_and(|pool| pool.frontier.uncut().contains(&address)),
    }
}

/// The fault of an access to an address that [`is_bad`].
pub fn bad_access(heap: &Heap, address: usize, is_write: Option<bool>) -> Fault {
    let (block, is_freed) = match heap.large.index.find(address) {
        Some(large) => (Some(large.block()), !large.is_live()),
        None => (likely_source(heap, address), false),
    };
    Fault::new(Kind::BadAccess, address, block).with(Detail::Touched { is_freed, is_write })
}

/// The block that a runaway to the guard at `address` most likely began in: the farthest of the
/// unbroken row of overflowed blocks below it, or else the nearest live one.
fn likely_source(heap: &Heap, address: usize) -> Option<Block> {
    const REACH: usize = 1 << 20;
    let (mut at, mut source) = (address & !(page_size() - 1), None);
    while address - at < REACH && at != 0 {
        let slot = heap.small.find(at - 1);
        at = slot.map_or(at - ALIGNMENT, Slot::start).min(at - ALIGNMENT);
        if let Some(slot) = slot.filter(|slot| slot.record().is_live()) {
            if !has_overflowed(heap, slot) {
                return source.or(block_in(slot, slot.record()));
            }
            source = block_in(slot, slot.record());
        }
    }
    source
}

fn has_overflowed(heap: &Heap, slot: Slot) -> bool {
    let look = |token: &_| damage::overflow(heap.common, slot.view(token)?, slot, slot.record());
    with_token(&heap.small, slot.array(), false, look).flatten().is_some()
}
