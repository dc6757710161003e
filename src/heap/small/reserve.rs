//! One class's stack of free slots in one cache, and the window under its top.
//!
//! `free` pushes. `malloc` hands out a slot that was picked one call earlier, so the block just
//! freed is never the next one, and the pick has had time to reach the CPU's cache. Refills enter
//! at the bottom and spills leave from there, so the slots freed last stay on top.

use super::class::{Checks, Plan};
use super::quarantine::Quarantine;
use super::sub_bag::{Candidate, Slot};
use crate::defence::random::Random;
use crate::sys::{Stack, Staged, Top};

/// Allocations between new seeds for the cache's generator, at most.
const RESEED: u64 = 1 << 14;

/// See the module. It fills one cache line.
#[repr(C, align(64))]
pub struct Window {
    stack: Stack<Candidate>,
    /// Tells this window from the class's others. Zero if neighbours are not checked.
    pub holder: u16,
    step: u32,
    next: Candidate,
    /// The patrol's place in the window, as a fraction in the low half. It overflows when a new seed is due.
    patrol: u64,
    quarantine: Option<&'static mut Quarantine>,
}

const _: () = assert!(size_of::<Option<Window>>() == 64);

/// A window that is ready for one allocation.
pub struct Turn<'a> {
    top: Top<'a, Candidate>,
    next: &'a mut Candidate,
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
    pub fn slot(&self) -> Candidate {
        *self.next
    }

    /// The candidate to patrol. The patrol walks the whole window, one step for each turn.
    #[inline(always)]
    pub fn patrolled(&self) -> Candidate {
        self.top.get(self.advanced as u32)
    }

    /// The candidate that a run of allocations will patrol a few turns from now.
    #[inline(always)]
    pub fn patrolled_soon(&self) -> Candidate {
        // The top sinks by one at each turn, just as the patrol does below it.
        self.top.get((self.advanced as u32).wrapping_add(self.step.wrapping_mul(4)))
    }

    /// The quarantine.
    #[inline(always)]
    pub fn quarantine(&mut self) -> Option<&mut Quarantine> {
        self.quarantine.as_deref_mut()
    }

    /// Ends the turn by picking the next slot.
    #[inline(always)]
    pub fn pick(self, random: u32) -> Candidate {
        *self.patrol = self.advanced;
        *self.next = self.top.take(random);

        *self.next
    }
}

/// A place that is held for a slot while it is being freed.
pub struct Vacancy<'a> {
    staged: Staged<'a, Candidate>,
    /// The holder and the quarantine, if the place is in a window.
    window: Option<(&'a u16, &'a mut Option<&'static mut Quarantine>)>,
}

impl<'a> Vacancy<'a> {
    /// A place for `slot` on a plain stack, unless that is full.
    #[inline(always)]
    pub fn on(stack: &'a mut Stack<Candidate>, slot: Candidate) -> Option<Self> {
        Some(Self { staged: stack.stage(slot)?, window: None })
    }

    /// Takes the slot in, marking it and holding it back as `checks` ask.
    #[inline(always)]
    pub fn fill(mut self, checks: Checks) {
        if let Some((holder, quarantine)) = self.window {
            let slot = self.staged.value().cell();
            if checks.neighbours != 0 {
                slot.set_holder(*holder);
            }
            if let Some(quarantine) = quarantine.as_deref_mut().filter(|_| checks.quarantine) {
                let Some(oldest) = quarantine.admit(slot) else { return };
                *self.staged.value() = oldest.locate();
            }
        }
        self.staged.push();
    }
}

impl Window {
    /// An empty window whose first pick is `next`, until [`Self::redraw`].
    pub fn new(plan: &Plan, holder: u16, next: Slot) -> Option<Self> {
        let quarantine = if plan.quarantine == 0 { None } else { Some(Quarantine::new(plan.quarantine as usize)?) };
        let stack = Stack::new(plan.window, 2 * u32::from(plan.batch), next.locate())?;
        let step = u32::MAX / stack.width() as u32;
        let mut window = Self { stack, next: next.locate(), patrol: 0, step, holder, quarantine };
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
        self.next.cell()
    }

    /// The slots in a refill or a spill.
    fn batch(&self) -> usize {
        self.stack.more() / 2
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

    /// A place for `slot` once it has been retired, unless a spill must come first.
    #[inline(always)]
    pub fn vacancy(&mut self, slot: Candidate) -> Option<Vacancy<'_>> {
        Some(Vacancy { staged: self.stack.stage(slot)?, window: Some((&self.holder, &mut self.quarantine)) })
    }

    /// Has `supply` fill a batch from its end downwards and say how many slots it gave, and puts those
    /// at the bottom. Answers whether the window is now wide enough.
    #[inline]
    pub fn refill(&mut self, supply: impl FnOnce(&mut [Candidate]) -> usize) -> bool {
        // A new window gets only what it needs, since it may never be used again.
        let full = self.stack.width() + if self.stack.values().is_empty() { 0 } else { self.batch() - 1 };
        self.stack.rearrange(|slots, len| {
            let wanted = full.saturating_sub(len);
            slots.copy_within(..len, wanted);
            let given = supply(&mut slots[..wanted]);
            if given < wanted {
                slots.copy_within(wanted - given..wanted + len, 0);
            }
            if self.holder != 0 {
                slots[..given].iter().for_each(|slot| slot.cell().set_holder(self.holder));
            }
            len + given
        });
        self.stack.top().is_some()
    }

    /// Makes room for batches of `batch` slots, if it has less and there is memory.
    #[inline]
    pub fn deepen(&mut self, batch: u16) {
        if self.batch() < batch.into()
            && let Some(mut deeper) = Stack::new(self.stack.width() as u16, 2 * u32::from(batch), self.next)
        {
            let held = self.stack.values();
            deeper.rearrange(|slots, _| {
                slots[..held.len()].copy_from_slice(held);
                held.len()
            });
            self.stack = deeper;
        }
    }

    /// Whether a spill must come before the next slot is taken in.
    pub fn is_full(&self) -> bool {
        self.stack.is_full()
    }

    /// Up to `count` of the slots that came in last.
    pub fn latest(&self, count: usize) -> &[Candidate] {
        let slots = self.stack.values();
        &slots[slots.len().saturating_sub(count)..]
    }

    /// Hands `take` a batch from the bottom.
    #[inline]
    pub fn spill(&mut self, take: impl FnOnce(&[Candidate])) {
        self.give_up(self.batch().min(self.stack.values().len()), take);
    }

    /// Moves the slots that are `unwanted` to the bottom, and answers with their number. The others keep their order.
    pub fn sink(&mut self, unwanted: impl Fn(Slot) -> bool) -> usize {
        let mut first_kept = self.stack.values().len();
        self.stack.rearrange(|slots, len| {
            for index in (0..len).rev() {
                if !unwanted(slots[index].cell()) {
                    first_kept -= 1;
                    slots.swap(index, first_kept);
                }
            }
            len
        });
        first_kept
    }

    /// Lets `trade` put other slots in the place of any of the `count` at the bottom.
    pub fn trade(&mut self, count: usize, trade: impl FnOnce(&mut [Candidate])) {
        self.stack.rearrange(|slots, len| {
            slots[..count].iter().for_each(|slot| slot.cell().set_holder(0));
            trade(&mut slots[..count]);
            slots[..count].iter().for_each(|slot| slot.cell().set_holder(self.holder));
            len
        });
    }

    fn give_up(&mut self, count: usize, take: impl FnOnce(&[Candidate])) {
        self.stack.rearrange(|slots, len| {
            if self.holder != 0 {
                slots[..count].iter().for_each(|slot| slot.cell().set_holder(0));
            }
            take(&slots[..count]);
            slots.copy_within(count..len, 0);
            len - count
        });
    }

    /// Hands `take` every slot but the next one.
    pub fn drain(&mut self, mut take: impl FnMut(&[Candidate])) {
        self.give_up(self.stack.values().len(), &mut take);
        if let Some(quarantine) = &mut self.quarantine {
            for slot in quarantine.slots() {
                slot.set_holder(0);
                take(&[slot.locate()]);
            }
            quarantine.clear();
        }
    }

    /// Makes `next` the first pick of a drained window, whose own has been disposed of.
    pub fn restart(&mut self, next: Slot) {
        next.set_holder(self.holder);
        self.next = next.locate();
    }

    /// Every slot that is held here.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let held_back = self.quarantine.iter().flat_map(|quarantine| quarantine.slots());
        self.stack.values().iter().chain([&self.next]).map(|slot| slot.cell()).chain(held_back)
    }

    /// Which of the next slot and `suspect`, if either, does not have the `len` bytes that it had when it came
    /// here. That takes a racing double free, whose other half has let the sub-bag go.
    #[cold]
    pub fn outdated(&self, suspect: Slot, len: usize) -> Option<Slot> {
        let is_outdated = |held: &Candidate| {
            let (then, now) = (held.span(), held.cell().span());
            then.start() != now.start() || then.len() != len || now.len() != len
        };
        let places = self.stack.values().iter().filter(|held| held.cell() == suspect);
        let held = [&self.next].into_iter().chain(places).find(|held| is_outdated(held));
        held.map(|held| held.cell()).or((suspect.span().len() != len).then_some(suspect))
    }

    /// Puts `substitute` in one place where `lost` is, which a racing double free has made live elsewhere.
    #[cold]
    pub fn replace(&mut self, lost: Slot, substitute: Slot) {
        lost.set_holder(0);
        substitute.set_holder(self.holder);
        if self.next.cell() == lost {
            self.next = substitute.locate();
        } else if let Some(index) = self.stack.values().iter().position(|slot| slot.cell() == lost) {
            self.stack.rearrange(|slots, len| {
                slots[index] = substitute.locate();
                len
            });
        } else if let Some(quarantine) = &mut self.quarantine {
            quarantine.replace(lost, substitute);
        }
    }
}
