//! A thread's cache: a window for each class that it uses, and the attempts that need nothing else.

use super::class::{BATCH, CLASSES, Checks, Class};
use super::hot::{self, Stall};
use super::sub_bag::{Plane, Shelf, Slot};
use super::window::Window;
use super::{Heap, Request};
use crate::defence::random::Random;
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::{Baseline, Isa, Stack, meta, prefetch};

/// See the module.
#[repr(align(64))]
pub struct Cache {
    /// The heap that it belongs to.
    pub heap: &'static Heap,
    pub(super) windows: &'static mut [Option<Window>; CLASSES],
    pub(super) random: Random,
    /// The arena that it refills from.
    pub(super) arena: usize,
    /// Calls in each class that the lobby has served for it.
    pub(super) visits: [u8; CLASSES],
    /// Windows that have been flushed, kept for their memory.
    parked: Option<&'static mut [Option<Window>]>,
    /// Freed slots on their way to wait for a sweep.
    waiting: Option<Stack<Slot>>,
    pub(super) next_idle: Option<&'static mut Cache>,
}

impl Cache {
    /// An empty cache.
    pub(super) fn new(heap: &'static Heap) -> Option<&'static mut Self> {
        meta::place(Self {
            heap,
            windows: meta::fill(CLASSES, |_| None)?.try_into().ok()?,
            random: heap.generator(),
            arena: 0,
            visits: [0; CLASSES],
            parked: None,
            waiting: None,
            next_idle: None,
        })
    }

    /// Allocates, if that takes nothing but the window. `checks` stand in for the class's own.
    #[inline(always)]
    pub fn try_allocate(&mut self, isa: impl Isa, checks: Option<Checks>, request: Request) -> Option<usize> {
        let heap = self.heap;
        let class = heap.classes.of(request.padded())?;
        let window = self.windows[class.index()].as_mut()?;
        hot::allocate(isa, &heap.key, heap.checks(checks, class), window, &mut self.random, request).ok()
    }

    /// Frees a sound small block, if that takes nothing but the window.
    #[inline(always)]
    pub fn try_free(
        &mut self,
        isa: impl Isa,
        checks: Option<Checks>,
        address: usize,
        claimed: Option<usize>,
    ) -> Option<()> {
        let heap = self.heap;
        // The block and its record are both likely to be far away, so they are fetched together.
        prefetch(address);
        let found = heap.find(address)?;
        let checks = heap.checks(checks, found.class);
        let place = found.place(address, claimed)?;
        found.intact_canary(isa, &heap.key, place)?;
        if checks.sweep {
            let keep = self.waiting.as_mut().filter(|_| found.span.len() <= WAITING_SLOT)?.vacancy()?;
            found.retire(isa, &heap.key, checks, place).then_some(())?;
            keep(found.slot);
        } else {
            let keep =
                self.windows[found.class.index()].as_mut()?.vacancy(checks.quarantine, checks.neighbours != 0)?;
            found.retire(isa, &heap.key, checks, place).then_some(())?;
            keep(found.slot);
        }
        Some(())
    }

    /// Grows a sound small block where it is, if its slot has room.
    #[inline(always)]
    pub fn try_grow(
        &self,
        isa: impl Isa,
        checks: Option<Checks>,
        address: usize,
        claimed: Option<usize>,
        size: usize,
    ) -> Option<()> {
        let heap = self.heap;
        let found = heap.find(address)?;
        let place = found.place(address, claimed).filter(|&place| size >= place.size && found.can_hold(place, size))?;
        let canary = found.intact_canary(isa, &heap.key, place)?;
        found.resize(isa, &heap.key, heap.checks(checks, found.class).atomic, (place, canary), size).then_some(())
    }

    /// The size of a sound small block that cannot become `size` bytes where it is.
    #[inline(always)]
    pub fn must_move(&self, isa: impl Isa, address: usize, claimed: Option<usize>, size: usize) -> Option<usize> {
        let found = self.heap.find(address)?;
        let place = found.place(address, claimed).filter(|&place| !found.can_hold(place, size))?;
        found.intact_canary(isa, &self.heap.key, place).map(|_| place.size)
    }

    /// Allocates in `class`, doing whatever its window needs first.
    pub(super) fn allocate(&mut self, class: Class, request: Request, populate: bool, call: Call) -> Option<usize> {
        let heap = self.heap;
        let shelf = heap.shelf(self.arena, class)?;
        self.open(shelf, call)?;
        let window = self.windows[class.index()].as_mut()?;
        loop {
            match hot::allocate(Baseline, &heap.key, heap.checks(None, class), window, &mut self.random, request) {
                Ok(address) => return Some(address),
                Err(Stall::Window) if window.wants_seed() => {
                    self.random = heap.generator();
                    window.reseeded();
                }
                // The window is never narrowed to make do: entropy holds however full the heap is.
                Err(Stall::Window) => {
                    window.refill(|batch| heap.take_slots(shelf, batch, populate, call)).then_some(())?
                }
                Err(Stall::Suspect(slot)) if slot.record().is_live() => {
                    heap.freed_twice(slot, call);
                    window.replace(slot, heap.take_slot(shelf, call)?);
                }
                Err(Stall::Suspect(slot)) => {
                    heap.check_free_slot(slot, call);
                }
            }
        }
    }

    /// Makes sure that there is a window for the shelf's class.
    #[inline]
    fn open(&mut self, shelf: &'static Shelf, call: Call) -> Option<()> {
        if self.windows[shelf.class.index()].is_some() { Some(()) } else { self.start_window(shelf, call) }
    }

    #[cold]
    fn start_window(&mut self, shelf: &'static Shelf, call: Call) -> Option<()> {
        let (heap, class) = (self.heap, shelf.class);
        let first = heap.take_slot(shelf, call)?;
        let parked = self.parked.as_mut().and_then(|parked| parked[class.index()].take());
        let Some(mut window) = parked.or_else(|| Window::new(heap.classes.plan(class), heap.new_holder(class), first))
        else {
            heap.return_slots(&[first], Plane::Free, call);
            return None;
        };
        window.restart(first);
        window.refill(|batch| heap.take_slots(shelf, batch, false, call));
        window.redraw(&mut self.random);
        self.windows[class.index()] = Some(window);
        Some(())
    }

    /// Takes in a retired slot, making room for it first.
    pub(super) fn keep(&mut self, slot: Slot, call: Call) {
        let (heap, class) = (self.heap, slot.grid().class());
        if self.windows[class.index()].is_none() {
            heap.shelf(self.arena, class).and_then(|shelf| self.start_window(shelf, call));
        }
        let Some(window) = &mut self.windows[class.index()] else {
            return heap.return_slots(&[slot], Plane::Free, call);
        };
        let checks = heap.checks(None, class);
        window.spill(|batch| heap.return_slots(batch, Plane::Free, call));
        window.vacancy(checks.quarantine, checks.neighbours != 0).into_iter().for_each(|keep| keep(slot));
    }

    /// Sends the slots that were freed here, and `another`, on to wait for a sweep.
    pub fn flush_waiting(&mut self, another: Option<Slot>, call: Call) {
        let heap = self.heap;
        heap.await_sweep(another.as_slice(), call);
        match &mut self.waiting {
            Some(waiting) => waiting.rearrange(|slots, len| {
                heap.await_sweep(&slots[..len], call);
                0
            }),
            None => self.waiting = another.and_then(|filler| Stack::new(BATCH as u32, 0, filler)),
        }
    }

    /// Returns every slot to the arenas.
    pub(super) fn flush(&mut self, call: Call) {
        self.flush_waiting(None, call);
        if self.parked.is_none() {
            self.parked = meta::fill(CLASSES, |_| None);
        }
        for (index, place) in self.windows.iter_mut().enumerate() {
            // Without memory to park it in, a window's stack is lost, but none of its slots.
            if let Some(mut window) = place.take() {
                window.empty(|slots| self.heap.return_slots(slots, Plane::Free, call));
                if let Some(parked) = &mut self.parked {
                    parked[index] = Some(window);
                }
            }
        }
    }

    /// Every free slot that is held here.
    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        let waiting = self.waiting.iter().flat_map(Stack::values).copied();
        self.windows.iter().flatten().flat_map(Window::slots).chain(waiting)
    }

    /// Takes a new seed, and draws again every pick that was made early.
    pub fn reseed(&mut self) {
        self.random = self.heap.generator();
        self.windows.iter_mut().flatten().for_each(|window| window.redraw(&mut self.random));
    }

    /// Trades one class's windows, so that both caches keep the memory of one.
    pub(super) fn trade(&mut self, other: &mut Self, class: Class) {
        core::mem::swap(&mut self.windows[class.index()], &mut other.windows[class.index()]);
        if let (Some(mine), Some(theirs)) = (&mut self.parked, &mut other.parked) {
            core::mem::swap(&mut mine[class.index()], &mut theirs[class.index()]);
        }
    }
}

/// Larger slots go to wait for a sweep at once, so that a batch stays small in bytes too.
const WAITING_SLOT: usize = 2048;

impl Heap {
    /// The `known` checks, or else those of `class`.
    #[inline(always)]
    pub(super) fn checks(&self, known: Option<Checks>, class: Class) -> Checks {
        match known {
            Some(checks) => checks,
            None => self.classes.plan(class).checks,
        }
    }

    /// A number that no other window of `class` has; zero if none is needed or none is left.
    fn new_holder(&self, class: Class) -> u16 {
        let needed = self.checks(None, class).neighbours != 0;
        let count = self.holders.get(class.index()).filter(|_| needed);
        count
            .and_then(|count| count.fetch_update(Relaxed, Relaxed, |last| last.checked_add(1)).ok())
            .map_or(0, |last| last + 1)
    }
}
