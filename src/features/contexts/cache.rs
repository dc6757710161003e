//! One thread's contexts.

use core::ptr;

use super::slots::ContextSlots;
use super::source::{Land, Owner, Source};
use super::table::{Context, Table};
use crate::features::side_table::coordinates;
use crate::heap::Heap;
use crate::heap::cache::thread::Cache;
use crate::heap::lookup::Location;
use crate::heap::request::Request;
use crate::heap::small::bin::Bin;
use crate::heap::small::blocks::SmallBlocks;
use crate::heap::small::class::Class;
use crate::heap::small::damage;
use crate::heap::small::sub_bag::{FreeSlot, Slot};
use crate::heap::space::policy;
use crate::report::Call;
use crate::sys::meta;

/// A context's number in the table: it is new, has been seen once, or is the member at this much less.
const SEEN: u64 = 1;
const FIRST_MEMBER: u64 = 2;

/// One context in one class.
struct Member {
    slots: Option<&'static mut ContextSlots>,
    source: &'static mut Source,
}

/// It stays beside one [`Cache`] for good, and does not move once it has been used.
pub struct ContextCache {
    land: &'static Land,
    /// The context that the thread has entered by name.
    pub name: Option<u64>,
    table: Table,
    members: &'static mut [Option<Member>],
    count: usize,
    /// The bytes of slots that have taken the slow path since the last look for idle contexts.
    traffic: usize,
}

impl ContextCache {
    /// No contexts yet.
    pub(super) fn new(land: &'static Land) -> Self {
        Self { land, name: None, table: Table::default(), members: &mut [], count: 0, traffic: 0 }
    }

    #[inline(always)]
    fn slots_at(&mut self, index: usize) -> Option<&mut ContextSlots> {
        self.members.get_mut(index)?.as_mut()?.slots.as_deref_mut()
    }

    /// The free slots of the context that `slot` belongs to, if that is one of these.
    #[inline(always)]
    fn slots_for(&mut self, slot: Slot) -> Option<&mut ContextSlots> {
        let owner =
            self.land.owner_of(Location::Slot(slot)).filter(|owner| owner.cache == ptr::from_ref(self).addr())?;
        self.slots_at(owner.index)
    }

    /// The bin of `context` for `class`, if it has one; and that class.
    #[inline(always)]
    pub fn bin_for(&mut self, context: Context, class: Class) -> Option<(Class, &mut Bin)> {
        let slots = self.slots_at(self.table.find(context, class)?.wrapping_sub(FIRST_MEMBER) as usize)?;
        Some((class, &mut slots.bin))
    }

    /// The bin that takes `slot` back, if that is one of these contexts'.
    #[inline(always)]
    pub fn bin_of(&mut self, slot: Slot) -> Option<&mut Bin> {
        Some(&mut self.slots_for(slot)?.bin)
    }

    /// Allocates a block for `context`.
    pub(super) fn allocate(
        &mut self,
        heap: &Heap,
        cache: &mut Cache,
        context: Context,
        request: Request,
        call: Call,
    ) -> Option<usize> {
        let (small, land, class) = (&heap.small, self.land, heap.common.classes.of(request.padded()));
        let member = self.member(cache.arena, context, class.unwrap_or(Class::NONE))?;
        let Some(class) = class else {
            let owner = member?.source.owner;
            let address = heap.large.allocate(request, owner.group(), call)?;
            heap.locate(address).and_then(|location| land.grant(coordinates(location).0, owner));
            return Some(address);
        };
        let slot = match member {
            None => damage::first_sound(heap.common, || land.take_once(small, cache.arena, class), call)?,
            Some(Member { slots, source }) => {
                let slots = match slots {
                    Some(slots) => slots,
                    none => none.insert(ContextSlots::new(cache, source)?),
                };
                slots.is_active = true;
                damage::first_sound(heap.common, || slots.next(cache, land, source, call), call)?
            }
        };
        self.note_traffic(small, class, call);
        cache.renew_rng(1);
        cache.allocate_in_slot(class, slot, request)
    }

    /// The context's member for `class`; or none inside, if this is a site's first small block.
    fn member(&mut self, arena: usize, context: Context, class: Class) -> Option<Option<&mut Member>> {
        let name = match context {
            Context::Named(name) => Some(name),
            Context::Site { .. } | Context::Path { .. } => None,
        };
        let number = self.table.enter(context, class)?;
        if let Some(index) = number.checked_sub(FIRST_MEMBER) {
            return Some(self.members[index as usize].as_mut());
        }
        if core::mem::replace(number, SEEN) != SEEN && name.is_none() && class != Class::NONE {
            return Some(None);
        }
        let index = self.count;
        if index == self.members.len() {
            self.members = meta::fill(2 * index + 16, |at| self.members.get_mut(at)?.take())?;
        }
        let owner = meta::place(Owner { cache: ptr::from_ref(self).addr(), index, name })?;
        let source = meta::place(Source::new(owner, arena, class))?;
        *self.table.enter(context, class)? = index as u64 + FIRST_MEMBER;
        self.count += 1;
        Some(Some(self.members[index].insert(Member { slots: None, source })))
    }

    /// Takes in a retired slot, unless it belongs to none of these contexts.
    pub fn keep(&mut self, small: &SmallBlocks, slot: FreeSlot, call: Call) -> Result<(), FreeSlot> {
        let Some(slots) = self.slots_for(slot.slot()) else { return Err(slot) };
        let class = slot.slot().array().class;
        slots.is_active = true;
        slots.keep(small, slot, call);
        self.note_traffic(small, class, call);
        Ok(())
    }

    /// Counts a slot of `class`. Now and then, the contexts that have had no traffic give their pages back.
    fn note_traffic(&mut self, small: &SmallBlocks, class: Class, call: Call) {
        self.traffic += class.slot_size();
        if self.traffic > policy::IDLE_AFTER.max(self.count << 10) {
            self.traffic = 0;
            for slots in self.each() {
                if !core::mem::take(&mut slots.is_active) {
                    slots.release_pages(small.common, call);
                }
            }
        }
    }

    fn each(&mut self) -> impl Iterator<Item = &mut ContextSlots> {
        self.members.iter_mut().flatten().filter_map(|member| member.slots.as_deref_mut())
    }

    /// See [`Cache::flush`].
    pub fn flush(&mut self, small: &SmallBlocks, call: Call) {
        self.each().for_each(|slots| slots.flush(small, call));
    }

    /// Sends every slot home.
    pub fn empty(&mut self, small: &SmallBlocks, call: Call) {
        self.each().for_each(|slots| slots.empty(small, call));
    }

    /// Lends `visit` every free slot that is held here.
    pub fn for_each_slot(&self, mut visit: impl FnMut(&FreeSlot)) {
        for slots in self.members.iter().flatten().flat_map(|member| &member.slots) {
            slots.for_each_slot(&mut visit);
        }
    }
}
