//! What becomes of a plugin's heap when `dlclose` unloads the plugin.
//!
//! The host may still hold blocks, as it could with `malloc`'s, so live ones stay mapped for good. All else goes. The
//! destructor of a library that the plugin depends on may yet call it: then a free does nothing, and each new block is
//! a mapping that is never freed.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::heap::Heap;
use crate::heap::large::record::Backing;
use crate::heap::request::Request;
use crate::sys::{Mapping, page_size};

static IS_DONE: AtomicBool = AtomicBool::new(false);

/// Whether the heap has been dismantled. No other may be made.
pub fn is_done() -> bool {
    IS_DONE.load(Relaxed)
}

/// Unmaps the free memory that has an owner to drop, and answers with the rest: whole pages, each named once.
pub fn dismantle(heap: Option<&'static Heap>) -> impl Iterator<Item = Range<usize>> {
    IS_DONE.store(true, Relaxed);
    heap.into_iter().flat_map(free_memory)
}

fn free_memory(heap: &'static Heap) -> impl Iterator<Item = Range<usize>> {
    heap.large.supply.empty_page_cache();
    for large in heap.large.index.every().filter(|large| !large.is_live()) {
        *large.backing.lock() = Backing::None;
    }
    drop(core::mem::take(&mut heap.small.pool.lock().frontier));
    // Holes between a sub-bag's live blocks would each cost a mapping.
    heap.small.directory.every().flat_map(|sub_bag| {
        let (all, page) = (sub_bag.range(), page_size());
        let mut live = sub_bag.slots().filter(|slot| slot.record().is_live()).map(|slot| slot.start());
        let kept = live.next().map_or(all.end..all.end, |first| {
            first - first % page..(live.last().unwrap_or(first) + sub_bag.stride()).next_multiple_of(page)
        });
        [all.start..kept.start, kept.end..all.end].into_iter().filter(|range| !range.is_empty())
    })
}

/// A block of zeros, if the heap has been dismantled.
#[cold]
pub fn allocate(request: &Request) -> Option<usize> {
    let len = request.size.max(1).checked_add(page_size()).filter(|_| is_done())?;
    let mapping = core::mem::ManuallyDrop::new(Mapping::with_second_page_aligned(len, request.align, false)?);
    Some(mapping.range().start + page_size())
}
