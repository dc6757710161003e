//! Reuse by context, from SeMalloc: a slot is reused only by the context that first had it.
//!
//! Each cache keeps its own contexts, so the thread is part of every one, and a thread that
//! inherits a finished thread's cache inherits them too.

mod pen;
mod table;

use core::ptr;

use super::cache::Cache;
use super::class::{Checks, Class};
use super::hot;
use super::sub_bag::{Access, Shelf, Slot};
use super::window::Window;
use super::{Heap, Request, untag};
use crate::report::Call;
use crate::sys::{Baseline, Isa, meta};
use pen::Pen;
use table::Table;

/// Who allocates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    /// A call site, reached at a depth of the stack.
    Site {
        /// The return address.
        site: usize,
        /// Any number that differs with the depth.
        depth: usize,
    },
    /// One that the program has named.
    Named(u64),
}

/// The pen that a shelf belongs to.
#[derive(Clone, Copy)]
pub struct Owner {
    /// The address of the cache that has it.
    cache: usize,
    index: usize,
    name: Option<u64>,
}

/// A context's number in the table: it is new, has been seen once, or has the pen at this much less.
const SEEN: u64 = 1;
const FIRST_PEN: u64 = 2;
/// Pens are made this many at a time.
const CHUNK: usize = 16;

type Chunk = [Option<Pen>; CHUNK];

/// One cache's contexts.
#[derive(Default)]
pub struct Pens {
    table: Table,
    chunks: &'static mut [Option<&'static mut Chunk>],
    count: usize,
}

impl Pens {
    #[inline(always)]
    fn get(&mut self, index: usize) -> Option<&mut Pen> {
        self.chunks.get_mut(index / CHUNK)?.as_mut()?[index % CHUNK].as_mut()
    }

    fn add(&mut self, pen: Pen) -> Option<()> {
        if self.count / CHUNK == self.chunks.len() {
            self.chunks = meta::fill(2 * self.chunks.len() + 4, |at| self.chunks.get_mut(at)?.take())?;
        }
        let chunk = &mut self.chunks[self.count / CHUNK];
        if chunk.is_none() {
            *chunk = Some(meta::fill(CHUNK, |_| None)?.try_into().ok()?);
        }
        chunk.as_mut()?[self.count % CHUNK] = Some(pen);
        self.count += 1;
        Some(())
    }

    /// Every pen's window.
    pub(super) fn windows(&mut self) -> impl Iterator<Item = &mut Window> {
        self.chunks
            .iter_mut()
            .flatten()
            .flat_map(|chunk| chunk.iter_mut().flatten())
            .filter_map(|pen| pen.window.as_mut())
    }
}

impl Slot {
    /// The pen that the slot belongs to, if it does to any.
    #[inline(always)]
    fn owner(self) -> Option<&'static Owner> {
        let shelf = self.grid().shelf.get()?;
        shelf.owner().or_else(|| self.grid().owners.get().get(self.index())?.get()?.owner())
    }

    /// The name of the context that the slot belongs to, if that has one.
    #[inline(always)]
    pub(super) fn name(self) -> Option<u64> {
        self.owner()?.name
    }
}

impl Cache {
    /// The window of the pen that `slot` belongs to, if this cache has that pen and no sweep must come first.
    #[inline(always)]
    pub(super) fn window_for(&mut self, slot: Slot) -> Option<&mut Window> {
        let owner = slot.owner().filter(|owner| owner.cache == ptr::from_ref(self).addr() && !self.heap.has_sweep)?;
        self.pens.get(owner.index)?.window.as_mut()
    }

    /// Allocates for `context`, if that takes nothing but its window.
    #[inline(always)]
    pub fn try_allocate_in(
        &mut self,
        isa: impl Isa,
        checks: Option<Checks>,
        context: Context,
        request: Request,
    ) -> Option<usize> {
        let heap = self.heap;
        let class = heap.classes.of(request.padded())?;
        let index = self.pens.table.find(context, class)?.wrapping_sub(FIRST_PEN);
        let window = self.pens.get(index as usize)?.window.as_mut()?;
        hot::allocate(isa, heap.key, heap.checks(checks, class), false, window, &mut self.random, request).ok()
    }

    /// The index of the context's pen for `class`; or none inside, if this is a site's first small block.
    fn pen_for(&mut self, context: Context, class: Class) -> Option<Option<usize>> {
        let name = match context {
            Context::Named(name) => Some(name),
            Context::Site { .. } => None,
        };
        let number = self.pens.table.enter(context, class)?;
        if *number >= FIRST_PEN {
            return Some(Some((*number - FIRST_PEN) as usize));
        }
        if core::mem::replace(number, SEEN) != SEEN && name.is_none() && class != Class::NONE {
            return Some(None);
        }
        let owner = Owner { cache: ptr::from_ref(self).addr(), index: self.pens.count, name };
        self.pens.add(Pen::new(meta::place(Shelf::new(self.arena, class, Access::Pen(owner)))?))?;
        *self.pens.table.enter(context, class)? = owner.index as u64 + FIRST_PEN;
        Some(Some(owner.index))
    }

    /// Allocates a small block for `context`.
    pub(super) fn allocate_in(
        &mut self,
        context: Context,
        class: Class,
        request: Request,
        call: Call,
    ) -> Option<usize> {
        let heap = self.heap;
        let Some(index) = self.pen_for(context, class)? else { return self.allocate_once(class, request, call) };
        let (window, ground) = self.pens.get(index)?.ready(heap, &mut self.random, call)?;
        heap.allocate_from(window, ground, &mut self.random, class, request, call)
    }

    /// Allocates from the first-seen pool: a nursery slot that no pen has, and so is never reused.
    fn allocate_once(&mut self, class: Class, request: Request, call: Call) -> Option<usize> {
        let (heap, mut taken) = (self.heap, None);
        while taken.is_none() {
            let (sub_bag, slots) = heap.cut_run(heap.nursery(self.arena, class)?, 1)?;
            heap.take_among(sub_bag, slots, 1, call, |slot| taken = Some(slot.cell()));
        }
        Some(hot::hand_out(Baseline, heap.key, taken?, taken?.span(), self.random.pair().0, request))
    }

    /// The shelf that stands for `context` among large blocks.
    pub(super) fn large_owner(&mut self, context: Context) -> Option<&'static Shelf> {
        let index = self.pen_for(context, Class::NONE)??;
        Some(self.pens.get(index)?.ground.shelf)
    }
}

impl Heap {
    /// The name of the context that the block at `pointer` belongs to, if that has one.
    pub fn name_of(&self, pointer: usize) -> Option<u64> {
        let address = untag(pointer);
        match self.find(address) {
            Some(found) => found.slot.name(),
            None => self.large.find(address)?.owner.get()?.owner()?.name,
        }
    }
}
