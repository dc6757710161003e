//! The program's loads and stores, and unmapping a heap that is done with.

use super::{CALL, Live, Model};
use crate::heap::Heap;
use crate::sys::{Baseline, Span};

/// Larger blocks are only sampled for zeros, since reading them whole would take most of a run.
const READ_WHOLE: usize = 256 << 10;

/// Lends `work` the slot or the usable pages around `address`, and the offset of `address` in them.
pub fn around<R>(heap: &Heap, address: usize, work: impl FnOnce(Span, usize) -> R) -> R {
    if let Some(found) = heap.find(address) {
        return work(found.span, address - found.span.start());
    }
    let mut home = heap.large.find(address).expect("the heap knows the address").home.lock();
    let span = home.body().and_then(|body| body.usable()).expect("the block has memory");
    work(span, address - span.start())
}

/// Flips `bits` in the byte at `at`, and changes no other.
pub fn flip(span: Span, at: usize, bits: u8) {
    span.set_word(at, span.word(at) ^ u64::from(bits) << (8 * (at - span.word_place(at))));
}

/// The words of a block that get filled: all of its head, and then ever fewer.
fn words(size: usize) -> impl Iterator<Item = usize> {
    core::iter::successors(Some(0), |at| Some(at + (at / 128 * 8).max(8))).take_while(move |at| at + 8 <= size)
}

/// The last bytes of a block, which share a word with its canary.
fn tail(size: usize) -> core::ops::Range<usize> {
    size.saturating_sub(9)..size
}

impl Live {
    pub(super) fn write(self, heap: &Heap) {
        around(heap, self.address, |span, offset| {
            assert!(offset + self.size < span.len(), "no room for a canary after {self:x?}");
            words(self.size).for_each(|at| span.set_word(offset + at, u64::from_ne_bytes([self.fill; 8])));
            for at in tail(self.size).map(|at| offset + at) {
                flip(span, at, span.byte(at).unwrap_or(0) ^ self.fill);
            }
        });
    }

    /// Checks what [`Self::write`] left in the first `kept` bytes.
    pub(super) fn check(self, heap: &Heap, kept: usize) {
        around(heap, self.address, |span, offset| {
            for at in words(self.size.min(kept)) {
                assert_eq!(span.word(offset + at).to_ne_bytes(), [self.fill; 8], "word at {at} of {self:x?}");
            }
            for at in tail(self.size).filter(|&at| at < kept) {
                assert_eq!(span.byte(offset + at), Some(self.fill), "byte {at} of {self:x?}");
            }
        });
    }

    pub(super) fn check_zero(self, heap: &Heap) {
        Self { fill: 0, ..self }.check(heap, self.size);
        around(heap, self.address, |span, offset| {
            let whole = self.size.min(READ_WHOLE) & !15;
            assert!(span.part(offset..offset + whole).is_none_or(|part| part.is_zero(Baseline)), "data in {self:x?}");
            assert!((whole..self.size).take(16).all(|at| span.byte(offset + at) == Some(0)), "data in {self:x?}");
        });
    }
}

impl Model {
    /// Unmaps the memory of a heap that has no live block.
    pub(super) fn dismantle(self) {
        let heap = self.heap;
        heap.reclaim(None, 0, CALL);
        // What is left belongs to contexts, or was too little to be worth a hole.
        for large in self.large.iter().filter_map(|&address| heap.large.find(address)) {
            drop(core::mem::take(&mut *large.home.lock()));
        }
        heap.every_sub_bag()
            .filter_map(|sub_bag| sub_bag.unseat(&heap.reclaim))
            .for_each(|pages| heap.reclaim.unmap(pages));
        let pool = &mut *heap.pool.lock();
        while !pool.frontier.uncut().is_empty()
            && let Some(cut) = pool.frontier.cut(usize::from(u8::MAX), &heap.guards, &mut pool.random)
        {
            heap.reclaim.unmap(cut.pages);
        }
    }
}
