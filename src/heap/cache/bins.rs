//! A thread's cache: a window for each class that it uses, and the attempts that need nothing else.

use super::class::{BATCH, CLASSES, Checks, Class, Plan};
use super::context::Pens;
use super::hot;
use super::sub_bag::{Candidate, Slot};
use super::supply::{Open, Supply};
use super::window::{Vacancy, Window};
use super::{Heap, Request};
use crate::defence::random::Random;
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::{Isa, Stack, meta, prefetch};

/// Larger slots skip the outbox, so that it stays small in bytes too.
const OUTBOX_SLOT: usize = 2048;
/// The lobby makes its windows with room for batches of this many, since most never need more.
const QUIET_BATCH: u16 = 4;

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
    /// Freed slots that no window here may have: they wait for a sweep, or belong to a context.
    outbox: Option<Stack<Candidate>>,
    pub(super) pens: Pens,
    /// The named context that the thread is in.
    pub name: Option<u64>,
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
            outbox: None,
            pens: Pens::default(),
            name: None,
            next_idle: None,
        })
    }

    /// Allocates, if that takes nothing but the window. `checks` stand in for the class's own.
    #[inline(always)]
    pub fn try_allocate(&mut self, isa: impl Isa, checks: Option<Checks>, request: Request) -> Option<usize> {
        let heap = self.heap;
        let class = heap.classes.of(request.padded())?;
        let window = self.windows[class.index()].as_mut()?;
        hot::allocate(isa, heap.key, heap.checks(checks, class), false, window, &mut self.random, request).ok()
    }

    /// Frees a sound small block, if that takes nothing but a window; with `PENS`, a context's too.
    #[inline(always)]
    pub fn try_free<const PENS: bool>(
        &mut self,
        isa: impl Isa,
        checks: Option<Checks>,
        address: usize,
        claimed: Option<usize>,
    ) -> Option<()> {
        let heap = self.heap;
        // The block and its record are both likely to be far away, so they are fetched together.
        prefetch(address);
        prefetch(address.wrapping_add(64));
        let found = heap.find(address)?;
        let checks = checks.unwrap_or_else(|| heap.checks(None, found.slot.grid().class()));
        let window = match &mut self.windows[found.class.index()] {
            Some(window) => Some(window),
            None if found.class.index() != Class::NONE.index() => return None,
            None if PENS => self.window_for(found.slot),
            None => None,
        };
        let vacancy = match window {
            Some(window) => window.vacancy(found.candidate),
            None => Vacancy::on(self.outbox.as_mut().filter(|_| found.span.len() <= OUTBOX_SLOT)?, found.candidate),
        }?;
        let place = found.place(address, claimed)?;
        found.intact_canary(isa, heap.key, place)?;
        found.retire(isa, heap.key, checks, place).then(
            #[inline(always)]
            || vacancy.fill(checks),
        )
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
        let canary = found.intact_canary(isa, heap.key, place)?;
        found.resize(isa, heap.key, heap.checks(checks, found.class).atomic, (place, canary), size).then_some(())
    }

    /// The size of a sound small block without a named context that cannot become `size` bytes where it is.
    #[inline(always)]
    pub fn must_move(&self, isa: impl Isa, address: usize, claimed: Option<usize>, size: usize) -> Option<usize> {
        let found =
            self.heap.find(address).filter(|found| found.class != Class::NONE || found.slot.name().is_none())?;
        let place = found.place(address, claimed).filter(|&place| !found.can_hold(place, size))?;
        found.intact_canary(isa, self.heap.key, place).map(|_| place.size)
    }

    /// Allocates in `class`, doing whatever its window needs first.
    pub(super) fn allocate(&mut self, class: Class, request: Request, quiet: bool, call: Call) -> Option<usize> {
        let heap = self.heap;
        let mut supply = Open { shelf: heap.shelf(self.arena, class)?, quiet };
        self.ready_window(class, quiet, call)?;
        heap.allocate_from(self.windows[class.index()].as_mut()?, &mut supply, &mut self.random, class, request, call)
    }

    /// Sees that `class` has a window, with room for whole batches unless this cache is `quiet`.
    #[inline]
    fn ready_window(&mut self, class: Class, quiet: bool, call: Call) -> Option<&mut Window> {
        let plan = self.heap.classes.plan(class);
        let batch = if quiet { plan.batch.min(QUIET_BATCH) } else { plan.batch };
        if self.windows[class.index()].is_none() {
            self.start_window(class, &Plan { batch, ..*plan }, call)?;
        }
        let window = self.windows[class.index()].as_mut()?;
        window.deepen(batch);
        Some(window)
    }

    #[cold]
    fn start_window(&mut self, class: Class, plan: &Plan, call: Call) -> Option<()> {
        let heap = self.heap;
        let mut supply = Open { shelf: heap.shelf(self.arena, class)?, quiet: true };
        let first = supply.one(heap, call)?;
        let parked = self.parked.as_mut().and_then(|parked| parked[class.index()].take());
        let Some(mut window) = parked.or_else(|| Window::new(plan, heap.new_holder(class), first)) else {
            heap.return_slots(&[first.locate()], call);
            return None;
        };
        window.restart(first);
        window.refill(|batch| supply.fill(heap, batch, call));
        window.redraw(&mut self.random);
        self.windows[class.index()] = Some(window);
        Some(())
    }

    /// Takes a retired slot that has no context into its class's window.
    pub(super) fn keep(&mut self, slot: Slot, quiet: bool, call: Call) {
        let heap = self.heap;
        match self.ready_window(slot.grid().class(), quiet, call) {
            Some(window) => heap.keep_in(window, slot, call),
            None => heap.return_slots(&[slot.locate()], call),
        }
    }

    /// Sends on the slots in the outbox, and `another`.
    pub fn empty_outbox(&mut self, another: Option<Slot>, call: Call) {
        let (heap, another) = (self.heap, another.map(Slot::locate));
        heap.send(another.as_slice(), call);
        match &mut self.outbox {
            Some(outbox) => outbox.rearrange(|slots, len| {
                heap.send(&slots[..len], call);
                0
            }),
            None => self.outbox = another.and_then(|filler| Stack::new(BATCH as u16, 0, filler)),
        }
    }

    /// Returns its slots to the arenas: all but one for each context.
    pub(super) fn flush(&mut self, call: Call) {
        let heap = self.heap;
        let give_back = |slots: &[Candidate]| heap.return_slots(slots, call);
        self.pens.windows().for_each(|window| window.drain(give_back));
        self.parking();
        for (index, place) in self.windows.iter_mut().enumerate() {
            // Without memory to park it in, a window's stack is lost, but none of its slots.
            if let Some(mut window) = place.take() {
                window.drain(give_back);
                window.next().set_holder(0);
                give_back(&[window.next().locate()]);
                if let Some(parked) = &mut self.parked {
                    parked[index] = Some(window);
                }
            }
        }
        self.empty_outbox(None, call);
    }

    /// Every free slot that is held here.
    pub(super) fn slots(&mut self) -> impl Iterator<Item = Slot> {
        let windows = self.windows.iter_mut().flatten().chain(self.pens.windows());
        windows
            .flat_map(|window| window.slots())
            .chain(self.outbox.iter().flat_map(Stack::values).map(|slot| slot.cell()))
    }

    /// Takes a new seed, and draws again every pick that was made early.
    pub fn reseed(&mut self) {
        self.random = self.heap.generator();
        self.windows.iter_mut().flatten().chain(self.pens.windows()).for_each(|window| window.redraw(&mut self.random));
    }

    /// Swaps one class's windows, so that both caches keep the memory of one.
    pub(super) fn swap_windows(&mut self, other: &mut Self, class: Class) {
        core::mem::swap(&mut self.windows[class.index()], &mut other.windows[class.index()]);
        if (self.parked.is_some() || other.parked.is_some())
            && let (Some(mine), Some(theirs)) = (self.parking(), other.parking())
        {
            core::mem::swap(&mut mine[class.index()], &mut theirs[class.index()]);
        }
    }

    fn parking(&mut self) -> Option<&mut [Option<Window>]> {
        if self.parked.is_none() {
            self.parked = meta::fill(CLASSES, |_| None);
        }
        self.parked.as_deref_mut()
    }
}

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
    pub(super) fn new_holder(&self, class: Class) -> u16 {
        let needed = self.checks(None, class).neighbours != 0;
        let count = self.holders.get(class.index()).filter(|_| needed);
        count
            .and_then(|count| count.fetch_update(Relaxed, Relaxed, |last| last.checked_add(1)).ok())
            .map_or(0, |last| last + 1)
    }
}
