//! The hot path: `malloc` and `free` on one thread's slots of one class. Neither takes a lock.
//!
//! ```text
//! malloc  front::malloc -> Cache::try_allocate -> Bin::allocate
//!         if the bin is empty: Cache::allocate -> refill::refill
//! free    front::free -> Cache::try_free -> Cache::find, which checks the record and the canary
//!                                        -> Bin::free
//!         if the bin is full: Cache::free -> Bin::put, after refill::flush
//! ```
//!
//! | Word | Meaning |
//! | --- | --- |
//! | slot, class | The fixed-size cell that holds a block; and all slots of one size |
//! | place, canary | A block's offset and size within its slot; and the keyed bytes just after it, which show an overflow |
//! | record | A slot's state and its block's place, in one word outside the heap |
//! | sub-bag | A slab, or `array()`: slots of one class in a row, with their records and a bitmap of those that are free |
//! | arena, pool | A locked shard of the heap, which has sub-bags; and the address space that they are cut from |
//! | refill, flush | A bin's visit to its arena: to get runs, or to hand in a [`Batch`] of freed slots, which is a slice |
//! | at home | Said of a free slot whose bit is set there. Otherwise a [`FreeSlot`] or a [`Run`] holds it |
//! | run | Free slots from one word of that bitmap |
//! | window | The free slots among which `malloc` picks at random |
//! | open | Said of a slot or run whose addresses have been looked up; and of a bin or window that is in use |
//! | retire | To change a block's record to freed, which comes before its wipe |
//! | plan | A class's numbers and [`Checks`] |
//! | form | What `free` leaves in a slot: zeros, a keyed *mark*, or both |
//! | patrol | The check of free slots that are not being handed out |
//! | idle, cold | A slot that comes home is idle until its pages have had their chance to be released. Then, or if unused, it is cold |
//! | parked, watched, sampled, context | These serve options, and mean nothing without them: see `docs/design.md` |
//!
//! In `default`, a freed slot is all zero, slots are shuffled, and records change by plain stores. `fast` does not shuffle.
//!
//! An attempt does the whole job or changes nothing, and never reports. The slow path then finds out why, with `damage.rs`.
//! Attempts are inlined with constant [`Checks`], which leaves each profile only its own branches. `reload`, `opaque` and
//! `cold_path` are hints to the compiler, and do nothing.

use super::class::{BIN_SCALE, Checks};
use super::sub_bag::{Batch, FreeSlot, LiveSlot, OpenRun, OpenSlot, PlacedSlot, Run};
use super::tally::Tally;
use super::window::Window;
use crate::defence::canary::Canary;
use crate::defence::free_check::{Contents, Form};
use crate::defence::offset;
use crate::defence::random::BlockRng;
use crate::defence::secrets::ThreadSecrets;
use crate::heap::request::Request;
use crate::heap::space::policy::{ALWAYS_READ, READ_IF_MARKED};
use crate::sys::{ALIGNMENT, Isa, MacKey, Place, Readable, Record, cold_path, meta, opaque, prefetch, reload};

/// The most runs in one refill.
const MOST_RUNS: usize = 16;
/// `free` prefetches the slots that lie so many before and after its own: past a default window, with time for them to arrive.
const FREE_AHEAD: u32 = 94;
/// Where slots go out in order, `malloc` prefetches the short slot that lies so many after its own. The CPU's own prefetcher
/// is misled, since one instruction reads the slots of all classes.
const SHORT_AHEAD: usize = 8;
/// The bytes that are prefetched of a marked slot once it is picked.
const PICK_AHEAD: usize = 256;

/// One thread's free slots of one class. It fills two cache lines.
#[repr(C, align(64))]
pub struct Bin {
    /// The free slots that come next.
    run: OpenRun,
    /// It is closed in `fast`. It is also closed while the thread may not hold so much, and refills then bring picks from the arena's.
    pub window: Window,
    /// Where slots are shuffled, the next one. Picking it a call early keeps that work out of the caller's way.
    picked: Option<FreeSlot>,
    tally: Tally,
    /// The slots that have been freed since the last flush lie from `freed.len() - depth` up to `next_freed`.
    freed: &'static mut Batch,
    next_freed: usize,
    /// The runs that follow, from `next_run` up to the first that is empty.
    runs: &'static mut [Run],
    next_run: u32,
    /// The slots in a refill, and in a flush.
    depth: u32,
}

const _: () = assert!(size_of::<Bin>() == BIN_SCALE);

impl Bin {
    /// Allocates a block, unless the bin is empty or the slot has been written to since it was freed.
    #[inline(always)]
    pub fn allocate(
        &mut self,
        isa: impl Isa,
        secrets: &mut ThreadSecrets,
        checks: Checks,
        request: Request,
    ) -> Option<usize> {
        let slot = if checks.shuffles {
            let picked = FreeSlot::peek(&mut self.picked)?;
            clear_for_use(isa, secrets.key, checks.form, picked.slot()).then_some(())?;
            picked.take()
        } else {
            self.ensure_run()?;
            let next = self.run.peek()?;
            if is_short_and_snug(next.slot(), request) {
                prefetch(next.slot().span().start() + SHORT_AHEAD * next.slot().span().len());
                // The block has one position, so this copy of the rest draws no offset.
                clear_for_use(isa, secrets.key, checks.form, next.slot()).then_some(())?;
                let slot = next.take().fit(Place::at_start(request.size))?;
                self.tally.count(1, request.size as isize);
                return Some(finish_block(isa, secrets.key, checks.form, slot, request));
            }
            cold_path();
            reload();
            prefetch_following(next.slot());
            clear_for_use(isa, secrets.key, checks.form, next.slot()).then_some(())?;
            next.take()
        };
        self.tally.count(1, request.size as isize);
        let slot = place_block(slot, secrets.rng.next_for_offset(), request)?;
        reload();
        let address = finish_block(isa, secrets.key, checks.form, slot, request);
        if checks.shuffles {
            reload();
            self.picked = self.pick(&secrets.rng);
            // The window of `strict` is so wide that a slot leaves the CPU's cache while it waits there.
            if checks.form != Form::ZERO
                && let Some(picked) = &self.picked
            {
                picked.prefetch(PICK_AHEAD);
            }
        }
        Some(address)
    }

    /// Frees a block that has been found sound, unless the bin is full or another thread is seen to free it first.
    #[inline(always)]
    pub fn free(&mut self, isa: impl Isa, key: &MacKey, checks: Checks, live: LiveSlot) -> Option<()> {
        let (span, block) = (live.block_span(), Place::at_start(live.place().size));
        if checks.shuffles {
            // A program that frees in the order of allocation, or against it, will soon be a window further on.
            let ahead = (live.array().stride() as u32).wrapping_mul(FREE_AHEAD) as usize;
            prefetch(span.start().wrapping_add(ahead));
            prefetch(span.start().wrapping_add(opaque(ahead.wrapping_neg())));
        }
        // The mark is worked out before the record changes, so that the compiler can reuse the canary's MAC for it.
        let mark = Contents::of(isa, key, checks.form, span, block).mark();
        // Counting now frees a register for what follows. A failure undoes it.
        self.tally.count(-1, -(block.size as isize));
        let index = self.next_freed;
        let Some(span) = self.freed.get_mut(index).and_then(|next| live.retire_into(checks.atomic, next)) else {
            cold_path();
            reload();
            self.tally.count(1, block.size as isize);
            return None;
        };
        self.next_freed = index + 1;
        Contents::with(span, checks.form, mark).write(isa, block);
        Some(())
    }

    /// Takes the next slot of the runs, and trades it for a random one of the window.
    #[inline(always)]
    fn pick(&mut self, rng: &BlockRng) -> Option<FreeSlot> {
        self.ensure_run()?;
        let newcomer = self.run.pop()?;
        // The shuffle defeats the CPU's own prefetcher, so the newcomer is fetched while it waits.
        prefetch(newcomer.span().start());
        prefetch(newcomer.span().start() + newcomer.span().len() - 1);
        self.window.trade(newcomer.close(), rng.for_slot())
    }

    /// Goes on to the next run, once this one is used up. Fails if there is none.
    #[inline(always)]
    fn next_run(&mut self) -> Option<()> {
        debug_assert!(self.run.left().is_empty());
        self.run.open(core::mem::take(self.runs.get_mut(self.next_run as usize).filter(|run| !run.is_empty())?));
        self.next_run += 1;
        Some(())
    }

    #[inline(always)]
    fn ensure_run(&mut self) -> Option<()> {
        if self.run.left().is_empty() {
            cold_path();
            self.next_run()?;
            reload();
        }
        Some(())
    }

    /// A closed bin, in which every attempt fails.
    pub fn new(tally: Tally) -> Self {
        let (run, window, freed, runs) = Default::default();
        Self { run, picked: None, freed, next_freed: 0, tally, window, runs, next_run: 0, depth: 0 }
    }

    /// Makes room for batches of up to `most` slots, unless the bin has it already.
    pub fn allocate_buffers(&mut self, most: usize) -> Option<()> {
        if self.runs.is_empty() {
            (self.runs, self.freed) = (meta::zeroed_slice(most.clamp(1, MOST_RUNS))?, meta::zeroed_slice(most)?);
            self.next_freed = most;
        }
        Some(())
    }

    /// The slots in a refill, and in a flush; none while the bin is closed.
    pub fn depth(&self) -> usize {
        self.depth as usize
    }

    /// Changes the depth, within the room that there is. The bin must have no freed slots.
    pub fn set_depth(&mut self, depth: usize) {
        debug_assert_eq!(self.next_freed, self.freed.len() - self.depth());
        (self.depth, self.next_freed) = (depth as u32, self.freed.len() - depth);
    }

    /// The slot that [`Self::allocate`] would take, unchecked.
    pub fn take(&mut self, checks: Checks, rng: &mut BlockRng) -> Option<FreeSlot> {
        let slot = self.picked.take().or_else(|| self.pick(rng.step()))?;
        if checks.shuffles {
            self.picked = self.pick(rng.step());
        }
        Some(slot)
    }

    /// Takes in a retired slot, unless the bin is full.
    pub fn put(&mut self, slot: FreeSlot) -> Result<(), FreeSlot> {
        let Some(next) = self.freed.get_mut(self.next_freed) else { return Err(slot) };
        *next = Some(slot);
        self.next_freed += 1;
        Ok(())
    }

    /// The freed slots, oldest first. The caller must take them all.
    #[inline(always)]
    pub fn take_freed(&mut self) -> &mut Batch {
        let first = self.freed.len() - self.depth();
        &mut self.freed[first..core::mem::replace(&mut self.next_freed, first)]
    }

    /// The window, and the places for new runs, of a bin that has run out.
    #[inline(always)]
    pub fn begin_refill(&mut self) -> (&mut Window, &mut [Run]) {
        debug_assert!(self.run.left().is_empty() && self.runs.iter().all(Run::is_empty));
        self.next_run = 0;
        (&mut self.window, self.runs)
    }

    /// Has `take` empty batches of all the slots that are ready for use.
    pub fn drain_ready(&mut self, mut take: impl FnMut(&mut Batch)) {
        take(core::slice::from_mut(&mut self.picked));
        while !self.run.left().is_empty() {
            take(&mut core::array::from_fn::<_, 16, _>(|_| Some(self.run.pop()?.close())));
        }
        for run in self.runs.iter_mut() {
            while !run.is_empty() {
                take(&mut core::array::from_fn::<_, 16, _>(|_| run.pop()));
            }
        }
        self.window.drain(take);
    }

    /// Lends `visit` every slot that is held here.
    pub fn for_each_slot(&self, mut visit: impl FnMut(&FreeSlot)) {
        self.runs.iter().chain([self.run.left()]).for_each(|run| run.for_each(&mut visit));
        self.window.slots().chain(&self.picked).chain(self.freed.iter().flatten()).for_each(visit);
    }
}

/// Whether a slot is one of the commonest, and has no room for an offset before this block. Most are so in `fast`.
#[inline(always)]
fn is_short_and_snug(slot: &OpenSlot, request: Request) -> bool {
    let len = slot.span().len();
    is_short(len) && request.padded() == request.size && request.size < len && len - request.size <= ALIGNMENT
}

#[inline(always)]
fn is_short(slot_size: usize) -> bool {
    slot_size.wrapping_sub(32) <= ALWAYS_READ - 32
}

/// Asks for the first two cache lines and the last two of the slot that lies after `slot`.
#[inline(always)]
fn prefetch_following(slot: &OpenSlot) {
    let (start, len) = (slot.span().start() + slot.span().len(), slot.span().len());
    for address in [start + 32, start + 96, start + len - 65, start + len - 1] {
        prefetch(address);
    }
}

/// Whether all of a slot is as it was left. If so, any mark is erased. A slot that two racing frees have left both live and
/// free fails too, since the live block's canary is in it.
#[inline(always)]
pub fn clear_for_use(isa: impl Isa, key: &MacKey, form: Form, slot: &OpenSlot) -> bool {
    let span = slot.span();
    // Only a mark depends on the record.
    let left = Contents::left_by(isa, key, form, span, if form == Form::ZERO { Record::UNUSED } else { slot.record() });
    // The commonest sizes come first, so that they take one branch.
    let is_intact = if is_short(span.len()) {
        left.is_intact(isa)
    } else {
        cold_path();
        // A long slot that has never been used goes unread, since that would fault its pages in.
        let always_read = if form == Form::ZERO { ALWAYS_READ } else { READ_IF_MARKED };
        span.len() > always_read && slot.record() == Record::UNUSED || left.is_intact(isa)
    };
    if is_intact {
        left.erase_mark();
    }
    is_intact
}

/// Chooses a block's place at random, among all in the slot that fit it and meet its alignment.
#[inline(always)]
pub fn place_block(slot: OpenSlot, random: u32, request: Request) -> Option<PlacedSlot> {
    debug_assert!(request.padded() < slot.span().len());
    if request.padded() == request.size {
        return slot.fit_along(random, request.size);
    }
    let offset = offset::draw(random, slot.span(), request.room, request.align);
    slot.fit(Place { offset, size: request.size })
}

/// Writes the canary of a block in a slot that is clear for use, makes its record live, and answers with its address.
#[inline(always)]
pub fn finish_block(isa: impl Isa, key: &MacKey, form: Form, slot: PlacedSlot, request: Request) -> usize {
    // A slot that was wiped is zero already.
    if request.zeroed && !form.wiped {
        slot.block_span().clear(0..request.size);
    }
    Canary::of(isa, key, slot.block_span(), Place::at_start(request.size)).write_new();
    let is_watched = false;
    slot.hand_out(is_watched)
}
