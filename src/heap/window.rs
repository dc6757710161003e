//! One class's stack of free slots in one cache, and the window under its top.
//!
//! `free` pushes. `malloc` hands out a slot that was picked one call earlier, so the block just
//! freed is never the next one, and the pick has had time to reach the CPU's cache. Refills enter
//! at the bottom and spills leave from there, so the slots freed last stay on top.

use super::class::Plan;
use super::sub_bag::Slot;
use crate::defence::random::{Random, below};
use crate::sys::{Ring, meta};

/// Allocations between new seeds for the cache's generator, at most.
const RESEED: u32 = 1 << 14;
/// A slot in quarantine is patrolled once when this many have been freed after it: by then most
/// stale writes have come, and it is still in the CPU's cache.
const PATROL_AGE: u32 = 24;
/// Spreads the patrol's even steps over a quarantine of any length.
const SCATTER: u32 = 0x9e37_79b9;

/// Freed slots that are held back, oldest out first.
struct Quarantine {
    slots: Ring<Slot>,
    len: u32,
    most: u32,
    top: u32,
    /// The slots on top that have not been patrolled.
    unpatrolled: u32,
}

/// See the module. Its indices grow from `bottom` to `top`, and wrap only in the ring.
#[repr(align(64))]
pub struct Window {
    slots: Ring<Slot>,
    next: Slot,
    top: u32,
    /// The value of `top` at which the window is one slot short.
    floor: u32,
    /// The value of `top` at which the stack is full.
    ceiling: u32,
    /// The patrol's place in the window, as a fraction in the low 16 bits. It overflows when a new seed is due.
    patrol: u32,
    step: u32,
    width: u16,
    /// Tells this window from the class's others. Zero if neighbours are not checked.
    pub holder: u16,
    /// The slots in a refill or a spill.
    pub batch: u16,
    quarantine: Option<&'static mut Quarantine>,
}

impl Window {
    /// An empty window whose first pick is `next`, until [`Self::redraw`].
    pub fn new(plan: &Plan, holder: u16, next: Slot) -> Option<Self> {
        let quarantine = match plan.quarantine {
            0 => None,
            most => {
                Some(meta::place(Quarantine { slots: Ring::new(most, next)?, len: 0, most, top: 0, unpatrolled: 0 })?)
            }
        };
        let (width, batch) = (plan.window, plan.batch);
        let slots = Ring::new(u32::from(width + 2 * batch), next)?;
        let step = (1 << 16) / u32::from(width);
        let mut window =
            Self { slots, next, top: 0, floor: 0, ceiling: 0, patrol: 0, step, width, holder, batch, quarantine };
        window.set_len(0);
        window.reseeded();
        Some(window)
    }

    fn len(&self) -> u32 {
        self.top + u32::from(self.width) - 1 - self.floor
    }

    /// Moves the bottom, and brings the indices back to where they cannot overflow.
    fn set_len(&mut self, len: u32) {
        self.top = self.top % self.slots.capacity() + self.slots.capacity();
        self.floor = self.top - len + u32::from(self.width) - 1;
        self.ceiling = self.top - len + u32::from(self.width + 2 * self.batch);
    }

    /// The slot that will be handed out next.
    #[inline(always)]
    pub fn next(&self) -> Slot {
        self.next
    }

    /// Whether there are too few slots to pick the one after that.
    #[inline(always)]
    pub fn is_short(&self) -> bool {
        self.top <= self.floor
    }

    /// Whether a spill must come before the next push.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.top >= self.ceiling
    }

    /// Whether the generator should get a new seed before the next pick.
    #[inline(always)]
    pub fn wants_seed(&self) -> bool {
        self.patrol.checked_add(self.step).is_none()
    }

    /// Notes that it has.
    pub fn reseeded(&mut self) {
        self.patrol = (self.patrol % (1 << 16)).wrapping_sub((self.step * RESEED) & !0xffff);
    }

    /// The candidate to patrol. The patrol walks the whole window, one step for each pick.
    #[inline(always)]
    pub fn patrolled(&self) -> Slot {
        self.slots[self.top - 1 - ((u32::from(self.patrol as u16) * u32::from(self.width)) >> 16)]
    }

    /// Picks the next slot in place of the present one. The top fills the hole.
    #[inline(always)]
    pub fn pick(&mut self, random: u32) {
        self.top -= 1;
        let top = self.slots[self.top];
        self.next = core::mem::replace(&mut self.slots[self.top - below(random, self.width.into()) as u32], top);
        self.next.prefetch();
        self.patrol = self.patrol.wrapping_add(self.step);
    }

    /// Puts the next slot back and picks again, passing over the top, which may just have been freed.
    pub fn redraw(&mut self, random: &mut Random) {
        let others = self.len().saturating_sub(1).min(self.width.into());
        let depth = random.below(others as usize + 1) as u32;
        if depth != 0 {
            core::mem::swap(&mut self.next, &mut self.slots[self.top - 1 - depth]);
        }
    }

    /// Puts a freed slot on top.
    #[inline(always)]
    pub fn push(&mut self, slot: Slot) {
        self.slots[self.top] = slot;
        self.top += 1;
    }

    /// Puts a freed slot in quarantine, and the one that this forces out on top.
    #[inline(always)]
    pub fn hold_back(&mut self, slot: Slot) {
        let Some(held) = &mut self.quarantine else { return self.push(slot) };
        let oldest = (held.len == held.most).then(|| held.slots[held.top.wrapping_sub(held.len)]);
        held.slots[held.top] = slot;
        held.top = held.top.wrapping_add(1);
        held.len = (held.len + 1).min(held.most);
        held.unpatrolled = (held.unpatrolled + 1).min(held.len);
        if let Some(oldest) = oldest {
            self.push(oldest);
        }
    }

    /// The slot in quarantine to patrol: the oldest that is due, or else any.
    #[inline(always)]
    pub fn patrolled_in_quarantine(&self) -> Option<Slot> {
        let held = self.quarantine.as_ref().filter(|held| held.len != 0)?;
        let any = 1 + below(self.patrol.wrapping_mul(SCATTER), held.len as usize) as u32;
        Some(held.slots[held.top.wrapping_sub(if held.unpatrolled > PATROL_AGE { held.unpatrolled } else { any })])
    }

    /// Notes that it was sound.
    #[inline(always)]
    pub fn advance_in_quarantine(&mut self) {
        if let Some(held) = &mut self.quarantine {
            held.unpatrolled -= u32::from(held.unpatrolled > PATROL_AGE);
        }
    }

    /// Has `supply` add slots at the bottom, up to the number that it is given.
    #[inline]
    pub fn refill(&mut self, supply: impl FnOnce(usize, &mut Bottom)) {
        let len = self.len();
        let wanted = u32::from(self.width + self.batch).saturating_sub(len + 1);
        let mut bottom = Bottom { slots: &mut self.slots, index: self.top - len, holder: self.holder };
        supply(wanted as usize, &mut bottom);
        let len = self.top.wrapping_sub(bottom.index);
        self.set_len(len);
    }

    /// Takes up to `count` slots from the bottom.
    #[inline]
    pub fn spill(&mut self, count: usize) -> impl Iterator<Item = Slot> {
        let (len, count) = (self.len(), count.min(self.len() as usize) as u32);
        self.set_len(len - count);
        let (slots, bottom, held) = (&self.slots, self.top - len, self.holder != 0);
        (bottom..bottom + count).map(|index| slots[index]).inspect(move |slot| {
            if held {
                slot.set_holder(0);
            }
        })
    }

    fn in_quarantine(&self) -> impl Iterator<Item = Slot> {
        self.quarantine.iter().flat_map(|held| (1..=held.len).map(|age| held.slots[held.top.wrapping_sub(age)]))
    }

    /// Every slot that is held here.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (self.top - self.len()..self.top).map(|index| self.slots[index]).chain([self.next]).chain(self.in_quarantine())
    }

    /// Puts `substitute` in one place where `lost` is, which a racing double free has made live elsewhere.
    #[cold]
    pub fn replace(&mut self, lost: Slot, substitute: Slot) {
        lost.set_holder(0);
        substitute.set_holder(self.holder);
        if self.next == lost {
            self.next = substitute;
        } else if let Some(index) = (self.top - self.len()..self.top).find(|&index| self.slots[index] == lost) {
            self.slots[index] = substitute;
        } else if let Some(held) = &mut self.quarantine
            && let Some(age) = (1..=held.len).find(|&age| held.slots[held.top.wrapping_sub(age)] == lost)
        {
            held.slots[held.top.wrapping_sub(age)] = substitute;
        }
    }

    /// Forgets every slot, and makes `next` the first pick, as if the window were new.
    pub fn restart(&mut self, next: Slot) {
        self.next = next;
        self.set_len(0);
        if let Some(held) = &mut self.quarantine {
            (held.len, held.unpatrolled) = (0, 0);
        }
    }
}

/// The bottom of a stack, during a refill.
pub struct Bottom<'a> {
    slots: &'a mut Ring<Slot>,
    index: u32,
    holder: u16,
}

impl Bottom<'_> {
    /// Adds a slot.
    #[inline(always)]
    pub fn push(&mut self, slot: Slot) {
        self.index = self.index.wrapping_sub(1);
        self.slots[self.index] = slot;
        if self.holder != 0 {
            slot.set_holder(self.holder);
        }
    }
}
