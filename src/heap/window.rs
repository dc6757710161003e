//! One class's stack of free slots in one cache, and the window under its top.
//!
//! `free` pushes. `malloc` hands out a slot that was picked one call earlier, so the block just
//! freed is never the next one, and the pick has had time to reach the CPU's cache. Refills enter
//! at the bottom and spills leave from there, so the slots freed last stay on top.

use super::class::Plan;
use super::quarantine::Quarantine;
use super::sub_bag::Slot;
use crate::defence::random::Random;
use crate::sys::{Stack, Top};

/// Allocations between new seeds for the cache's generator, at most.
const RESEED: u64 = 1 << 14;
/// Spreads the patrol's even steps over a quarantine of any length.
const SCATTER: u32 = 0x9e37_79b9;

/// See the module. It fills one cache line.
#[repr(align(64))]
pub struct Window {
    stack: Stack<Slot>,
    next: Slot,
    /// The patrol's place in the window, as a fraction in the low half. It overflows when a new seed is due.
    patrol: u64,
    step: u32,
    /// Tells this window from the class's others. Zero if neighbours are not checked.
    pub holder: u16,
    batch: u16,
    quarantine: Option<&'static mut Quarantine>,
}

/// A window that is ready for one allocation.
pub struct Turn<'a> {
    top: Top<'a, Slot>,
    next: &'a mut Slot,
    patrol: &'a mut u64,
    advanced: u64,
    step: u32,
    quarantine: &'a mut Option<&'static mut Quarantine>,
    /// See [`Window::holder`].
    pub holder: &'a u16,
}

impl Turn<'_> {
    /// The slot to hand out.
    #[inline(always)]
    pub fn slot(&self) -> Slot {
        *self.next
    }

    /// The candidate to patrol. The patrol walks the whole window, one step for each turn.
    #[inline(always)]
    pub fn patrolled(&self) -> Slot {
        self.top.get(self.advanced as u32)
    }

    /// The candidate that a run of allocations will patrol a few turns from now.
    #[inline(always)]
    pub fn patrolled_soon(&self) -> Slot {
        // The top sinks by one at each turn, just as the patrol does below it.
        self.top.get((self.advanced as u32).wrapping_add(self.step.wrapping_mul(4)))
    }

    /// The quarantine, and a fraction by which to patrol it.
    #[inline(always)]
    pub fn quarantine(&mut self) -> Option<(&mut Quarantine, u32)> {
        Some((self.quarantine.as_deref_mut()?, (self.advanced as u32).wrapping_mul(SCATTER)))
    }

    /// Ends the turn by picking the next slot.
    #[inline(always)]
    pub fn pick(self, random: u32) -> Slot {
        *self.patrol = self.advanced;
        *self.next = self.top.take(random);
        self.next.prefetch();
        *self.next
    }
}

impl Window {
    /// An empty window whose first pick is `next`, until [`Self::redraw`].
    pub fn new(plan: &Plan, holder: u16, next: Slot) -> Option<Self> {
        let quarantine = if plan.quarantine == 0 { None } else { Some(Quarantine::new(plan.quarantine as usize)?) };
        let stack = Stack::new(plan.window.into(), 2 * u32::from(plan.batch), next)?;
        let step = u32::MAX / stack.width() as u32;
        let mut window = Self { stack, next, patrol: 0, step, holder, batch: plan.batch, quarantine };
        window.reseeded();
        Some(window)
    }

    /// A turn, unless the window is short of slots or [wants a seed](Self::wants_seed).
    #[inline(always)]
    pub fn turn(&mut self) -> Option<Turn<'_>> {
        let advanced = self.patrol.checked_add(self.step.into())?;
        let Self { stack, next, patrol, step, quarantine, holder, .. } = self;
        Some(Turn { top: stack.top()?, next, patrol, advanced, step: *step, quarantine, holder })
    }

    /// Whether the generator should get a new seed before the next pick.
    pub fn wants_seed(&self) -> bool {
        self.patrol.checked_add(self.step.into()).is_none()
    }

    /// Notes that it has.
    pub fn reseeded(&mut self) {
        self.patrol = self.patrol.wrapping_sub(u64::from(self.step) * RESEED);
    }

    /// Makes the window want a seed after this many allocations.
    pub fn want_seed_after(&mut self, allocations: u64) {
        self.patrol = (u64::from(self.step) * allocations).wrapping_neg();
    }

    /// The slot that will be handed out next.
    pub fn next(&self) -> Slot {
        self.next
    }

    /// Puts the next slot back and picks again, passing over the top, which may just have been freed.
    pub fn redraw(&mut self, random: &mut Random) {
        let width = self.stack.width();
        self.stack.rearrange(|slots, len| {
            let depth = random.below(len.saturating_sub(1).min(width) + 1);
            if depth != 0 {
                core::mem::swap(&mut self.next, &mut slots[len - 1 - depth]);
            }
            len
        });
    }

    /// A way to take in one retired slot, unless a spill must come first. With `held_back` it goes
    /// through any quarantine, and with `marked` it is marked as held here.
    #[inline(always)]
    pub fn vacancy(&mut self, held_back: bool, marked: bool) -> Option<impl FnOnce(Slot)> {
        let Self { stack, quarantine, holder, .. } = self;
        let push = stack.vacancy()?;
        Some(
            #[inline(always)]
            move |slot: Slot| {
                if marked {
                    slot.set_holder(*holder);
                }
                match quarantine {
                    Some(quarantine) if held_back => quarantine.admit(slot).map_or((), push),
                    _ => push(slot),
                }
            },
        )
    }

    /// Has `supply` fill a batch from its end downwards and say how many slots it gave, and puts those
    /// at the bottom. Answers whether the window is now wide enough.
    #[inline]
    pub fn refill(&mut self, supply: impl FnOnce(&mut [Slot]) -> usize) -> bool {
        // A new window gets only what it needs, since it may never be used again.
        let full = self.stack.width() + if self.stack.values().is_empty() { 0 } else { usize::from(self.batch) - 1 };
        self.stack.rearrange(|slots, len| {
            let wanted = full.saturating_sub(len);
            slots.copy_within(..len, wanted);
            let given = supply(&mut slots[..wanted]);
            if given < wanted {
                slots.copy_within(wanted - given..wanted + len, 0);
            }
            if self.holder != 0 {
                slots[..given].iter().for_each(|slot| slot.set_holder(self.holder));
            }
            len + given
        });
        self.stack.top().is_some()
    }

    /// If the stack is full, hands `take` a batch from the bottom.
    #[inline]
    pub fn spill(&mut self, take: impl FnOnce(&[Slot])) {
        if self.stack.is_full() {
            self.give_up(self.batch.into(), take);
        }
    }

    fn give_up(&mut self, count: usize, take: impl FnOnce(&[Slot])) {
        self.stack.rearrange(|slots, len| {
            if self.holder != 0 {
                slots[..count].iter().for_each(|slot| slot.set_holder(0));
            }
            take(&slots[..count]);
            slots.copy_within(count..len, 0);
            len - count
        });
    }

    /// Hands `take` every slot but the next one.
    pub fn drain(&mut self, mut take: impl FnMut(&[Slot])) {
        self.give_up(self.stack.values().len(), &mut take);
        if let Some(quarantine) = &mut self.quarantine {
            for slot in quarantine.slots() {
                slot.set_holder(0);
                take(&[slot]);
            }
            quarantine.clear();
        }
    }

    /// Makes `next` the first pick of a drained window, whose own has been disposed of.
    pub fn restart(&mut self, next: Slot) {
        next.set_holder(self.holder);
        self.next = next;
    }

    /// Every slot that is held here.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let held_back = self.quarantine.iter().flat_map(|quarantine| quarantine.slots());
        self.stack.values().iter().copied().chain([self.next]).chain(held_back)
    }

    /// Puts `substitute` in one place where `lost` is, which a racing double free has made live elsewhere.
    #[cold]
    pub fn replace(&mut self, lost: Slot, substitute: Slot) {
        lost.set_holder(0);
        substitute.set_holder(self.holder);
        if self.next == lost {
            self.next = substitute;
        } else if let Some(index) = self.stack.values().iter().position(|&slot| slot == lost) {
            self.stack.rearrange(|slots, len| {
                slots[index] = substitute;
                len
            });
        } else if let Some(quarantine) = &mut self.quarantine {
            quarantine.replace(lost, substitute);
        }
    }
}
