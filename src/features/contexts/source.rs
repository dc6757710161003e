//! Where a context's slots come from, and how a slot leads back to its context.
//!
//! Its first slots are short strips in a nursery, whose sub-bags many contexts share, so one that is little used costs
//! little. Later ones are whole sub-bags on a shelf of its own. Either way a slot that goes home is looked for there
//! only by this context.

use core::ops::Range;
use core::ptr;

use crate::features::side_table::{SideTable, coordinates, follow_or_make};
use crate::heap::lookup::Location;
use crate::heap::small::arena::RunBuffer;
use crate::heap::small::blocks::{MOST_ARENAS, SmallBlocks};
use crate::heap::small::class::{CLASSES, Class};
use crate::heap::small::refill::{take_runs, with_best_isa};
use crate::heap::small::shelf::Shelf;
use crate::heap::small::sub_bag::{FreeSlot, Run, SubBag};
use crate::sys::{Link, Lock, meta};

/// A context has up to this many strips in a class, each twice as long as the last.
const STRIPS: usize = 5;
const FIRST_STRIP: usize = 4;

/// One context in one class, as any thread may know it.
pub struct Owner {
    /// The address of the cache that has it.
    pub cache: usize,
    /// Its place in that cache.
    pub index: usize,
    /// Its name, if it has one.
    pub name: Option<u64>,
}

impl Owner {
    /// The group of its large blocks.
    pub fn group(&'static self) -> usize {
        ptr::from_ref(self).addr()
    }
}

/// Who has the slots of one sub-bag, or one large block.
#[derive(Default)]
struct Deeds {
    whole: Link<Owner>,
    by_slot: Link<&'static [Link<Owner>]>,
}

/// The sub-bags from which strips of one class are cut.
pub struct Nursery {
    shelf: &'static Shelf,
    /// The newest, and how many of its slots have been cut.
    open: Option<(&'static SubBag, usize)>,
}

/// Who has what, and the nurseries.
#[derive(Default)]
pub struct Land {
    deeds: SideTable<Deeds>,
    /// By arena and class. It is locked before any arena.
    pub nurseries: Lock<&'static mut [Option<&'static mut Nursery>]>,
}

impl Land {
    /// The context that `location` belongs to, if it does to any.
    #[inline(always)]
    pub fn owner_of(&self, location: Location) -> Option<&'static Owner> {
        let (number, index, _) = coordinates(location);
        let deeds = self.deeds.get(number)?;
        let owner = deeds.whole.get().or_else(|| deeds.by_slot.get()?.get(index)?.get())?;
        // A large block's record serves others once its addresses are gone.
        (!matches!(location, Location::Large(large) if large.group() != owner.group())).then_some(owner)
    }

    /// Gives `owner` the sub-bag or large block that has this `number`.
    pub fn grant(&self, number: usize, owner: &'static Owner) -> Option<()> {
        self.deeds_of(number).map(|deeds| deeds.whole.set(Some(owner)))
    }

    fn deeds_of(&self, number: usize) -> Option<&'static Deeds> {
        self.deeds.get_or_make(number, || Some(Deeds::default()))
    }

    fn deeds_by_slot(&self, sub_bag: &SubBag) -> Option<&'static [Link<Owner>]> {
        let link = &self.deeds_of(sub_bag.number)?.by_slot;
        follow_or_make(link, || Some(meta::zeroed_slice(sub_bag.capacity())?)).copied()
    }

    /// Up to `count` slots that have never been used.
    fn cut(
        &self,
        small: &SmallBlocks,
        arena: usize,
        class: Class,
        count: usize,
    ) -> Option<(&'static SubBag, Range<usize>)> {
        let mut nurseries = self.nurseries.lock();
        if nurseries.is_empty() {
            *nurseries = meta::zeroed_slice(MOST_ARENAS * CLASSES)?;
        }
        let nursery = match &mut nurseries[arena * CLASSES + class.index()] {
            Some(nursery) => nursery,
            none => none.insert(meta::place(Nursery { shelf: Shelf::new(arena, class, true)?, open: None })?),
        };
        let open = nursery.open.filter(|(sub_bag, cut)| *cut < sub_bag.count());
        let (sub_bag, start) = open.or_else(|| stock(small, nursery.shelf).zip(Some(0)))?;
        let end = sub_bag.count().min(start + count);
        nursery.open = Some((sub_bag, end));
        Some((sub_bag, start..end))
    }

    /// A slot from the first-seen pool: one in a nursery that no context has, and that is therefore never reused.
    pub fn take_once(&self, small: &SmallBlocks, arena: usize, class: Class) -> Option<FreeSlot> {
        let mut taken = [Run::default()];
        while taken[0].is_empty() {
            let (sub_bag, slots) = self.cut(small, arena, class, 1)?;
            let token = &mut small.arenas[arena].state.lock().token;
            small.arenas[arena].lend(small.common, token, sub_bag, slots, &mut RunBuffer::new(&mut taken, 1));
        }
        taken[0].pop()
    }
}

/// Slots of a nursery's sub-bag that belong to one context.
struct Strip {
    sub_bag: &'static SubBag,
    slots: Range<usize>,
    older: Option<&'static Strip>,
}

/// One context's memory in one class.
pub struct Source {
    /// That context.
    pub owner: &'static Owner,
    /// That class.
    pub class: Class,
    arena: u8,
    strips: Option<&'static Strip>,
    shelf: Option<&'static Shelf>,
}

impl Source {
    /// One that has no memory yet.
    pub fn new(owner: &'static Owner, arena: usize, class: Class) -> Self {
        Self { owner, class, arena: arena as u8, strips: None, shelf: None }
    }

    /// The arena that has all of its sub-bags.
    pub fn arena(&self) -> usize {
        self.arena.into()
    }

    /// Puts slots in an empty buffer. It gets none only if memory has run out.
    pub fn fill(&mut self, small: &SmallBlocks, land: &Land, buffer: &mut RunBuffer) {
        self.take(small, buffer, false);
        while buffer.count() == 0 {
            let has_grown = self.grow(small, land).is_some();
            self.take(small, buffer, !has_grown);
            if !has_grown {
                return;
            }
        }
    }

    /// Takes from what it has. Only if it `is_short` of memory does it use sub-bags that have few free slots.
    fn take(&self, small: &SmallBlocks, buffer: &mut RunBuffer, is_short: bool) {
        let arena = &small.arenas[self.arena()];
        let token = &mut arena.state.lock().token;
        with_best_isa!(|_isa| {
            if let Some(shelf) = self.shelf {
                if is_short {
                    shelf.ready_all();
                }
                take_runs(small, token, shelf, buffer);
            }
            for strip in core::iter::successors(self.strips, |strip| strip.older) {
                arena.lend(small.common, token, strip.sub_bag, strip.slots.clone(), buffer);
            }
        });
    }

    /// Adds a strip, or after the last of those a sub-bag.
    #[cold]
    fn grow(&mut self, small: &SmallBlocks, land: &Land) -> Option<()> {
        let (arena, strips) = (self.arena.into(), core::iter::successors(self.strips, |strip| strip.older).count());
        if strips == STRIPS {
            self.shelf = self.shelf.or_else(|| Shelf::new(arena, self.class, true));
            // Without its deed a sub-bag would lose its name, so it is given up with the shelf that it is on.
            let granted = land.grant(stock(small, self.shelf?)?.number, self.owner);
            self.shelf = self.shelf.filter(|_| granted.is_some());
            return granted;
        }
        let (sub_bag, slots) = land.cut(small, arena, self.class, FIRST_STRIP << strips)?;
        let deeds = land.deeds_by_slot(sub_bag)?;
        deeds[slots.clone()].iter().for_each(|deed| deed.set(Some(self.owner)));
        self.strips = Some(meta::place(Strip { sub_bag, slots, older: self.strips })?);
        Some(())
    }
}

/// Puts another sub-bag on a private shelf.
fn stock(small: &SmallBlocks, shelf: &'static Shelf) -> Option<&'static SubBag> {
    small.stock(&mut small.arenas[shelf.arena].state.lock().token, shelf)
}
