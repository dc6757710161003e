//! The program's loads and stores, and unmapping a heap that is done with.

use core::ops::Range;
use core::ptr::with_exposed_provenance_mut;

use super::{CALL, Live, Model};
use crate::defence::free_check::Form;
use crate::heap::Heap;
use crate::heap::large::record::Backing;
use crate::heap::lookup::Location;
use crate::heap::small::sub_bag::Slot;
use crate::sys::{Disowned, Readable, Span};

/// Larger blocks are only sampled for zeros, since reading them whole would take most of a run.
const READ_WHOLE: usize = 256 << 10;

/// A pointer into a private heap, as the program passes it to `free`.
pub fn disown(pointer: usize) -> Disowned {
    // SAFETY: a private heap's blocks are reached only through `around`, whose loans end before any call.
    unsafe { Disowned::new(pointer) }
}

/// The addresses of the slot that holds `address`, if one does.
pub fn slot_around(heap: &Heap, address: usize) -> Option<Range<usize>> {
    heap.small.find(address).map(|slot| Location::Slot(slot).bounds())
}

/// What freeing leaves in `slot`.
pub fn form_of(heap: &Heap, slot: Slot) -> Form {
    heap.common.classes.plan(slot.array().class).checks.form
}

/// Lends `work` the slot or the usable pages around `address`, and the offset of `address` in them.
pub fn around<R>(heap: &Heap, address: usize, work: impl FnOnce(&mut [u8], usize) -> R) -> R {
    let range = slot_around(heap, address).unwrap_or_else(|| {
        let backing = heap.large.index.find(address).expect("the heap knows the address").backing.lock();
        let view = match &*backing {
            Backing::Live(mapping) => mapping.view(),
            Backing::Wiped(mapping) => mapping.usable().map(Span::view),
            _ => panic!("the block at {address:x} is neither live nor in a slot"),
        };
        let view = view.expect("the block has memory");
        view.start()..view.start() + view.len()
    });
    // SAFETY: the heap has these bytes mapped. It is private to one real thread, and `work` does not call it.
    let bytes = unsafe { core::slice::from_raw_parts_mut(with_exposed_provenance_mut(range.start), range.len()) };
    work(bytes, address - range.start)
}

/// Flips `bits` in the byte at `address`.
pub fn flip(heap: &Heap, address: usize, bits: u8) {
    around(heap, address, |bytes, at| bytes[at] ^= bits);
}

/// Whether all are `value`. Comparing slices is quick even in a debug build.
pub fn all_are(bytes: &[u8], value: u8) -> bool {
    bytes.split_first().is_none_or(|(first, rest)| *first == value && *rest == bytes[..rest.len()])
}

/// The parts of a block that get filled: all of its head, then ever fewer words, and the bytes before its canary.
fn parts(size: usize) -> impl Iterator<Item = Range<usize>> {
    let words = core::iter::successors(Some(0), |at| Some(at + (at / 128 * 8).max(8))).map(|at| at..at + 8);
    words.take_while(move |word| word.end <= size).chain(core::iter::once(size.saturating_sub(9)..size))
}

impl Live {
    pub(super) fn write(self, heap: &Heap) {
        around(heap, self.address, |bytes, offset| {
            assert!(offset + self.size < bytes.len(), "no room for a canary after {self:x?}");
            parts(self.size).for_each(|part| bytes[offset..][part].fill(self.fill));
        });
    }

    /// Checks what [`Self::write`] left in the first `kept` bytes.
    pub(super) fn check(self, heap: &Heap, kept: usize) {
        around(heap, self.address, |bytes, offset| {
            for part in parts(self.size).map(|part| part.start.min(kept)..part.end.min(kept)) {
                assert!(all_are(&bytes[offset..][part.clone()], self.fill), "bytes {part:?} of {self:x?}");
            }
        });
    }

    pub(super) fn check_zero(self, heap: &Heap) {
        Self { fill: 0, ..self }.check(heap, self.size);
        around(heap, self.address, |bytes, offset| {
            assert!(all_are(&bytes[offset..][..self.size.min(READ_WHOLE)], 0), "data in {self:x?}");
        });
    }
}

impl Model {
    /// Unmaps the memory of a heap that has no live block.
    pub(super) fn dismantle(self) {
        let heap = self.heap;
        self.allocator.reclaim_addresses(None, 0, CALL);
        // What is left belongs to contexts, or was too little to be worth a hole.
        heap.large.index.every().for_each(|large| drop(core::mem::take(&mut *large.backing.lock())));
        for sub_bag in heap.small.directory.every() {
            let mapping = match sub_bag.shelf.get() {
                Some(shelf) => sub_bag.lift(&mut heap.small.arenas[shelf.arena].state.lock().token),
                None => sub_bag.lift(&mut heap.small.pool.lock().token),
            };
            assert!(mapping.is_some(), "a slot has not come home");
        }
        drop(core::mem::take(&mut heap.small.pool.lock().frontier));
    }
}
