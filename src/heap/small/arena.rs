//! An arena: a locked shard of the heap. It lends the slots of its sub-bags, takes them back, and keeps count of their pages.

use core::ops::Range;
use core::sync::atomic::fence;

use super::class::{CLASSES, Class, Plan};
use super::damage;
use super::patrol::HomeWalk;
use super::quarantine::Quarantine;
use super::shelf::Shelf;
use super::sub_bag::{Batch, Bitmap, FreeSlot, Header, Run, SubBag, assign, bytes_in};
use super::tally::add;
use super::window::Window;
use crate::defence::secrets::Generator;
use crate::heap::common::Common;
use crate::heap::list::List;
use crate::heap::space::{policy, sparse};
use crate::report::Call;
use crate::sys::atomic::{AtomicUsize, Relaxed, Release};
use crate::sys::bits::{lowest, mask, runs, within};
use crate::sys::{ArenaToken, Arrivals, Lock, cold_path, meta, page_size, reload};

/// What an arena has for the blocks of one class that anyone may get.
pub struct ClassState {
    /// The sub-bags.
    pub shelf: &'static Shelf,
    /// The slots that its threads have freed last.
    pub quarantine: Quarantine,
    /// The window of those of its threads that have none of their own.
    pub window: Window,
    /// Where the patrol is among the slots that are at home.
    pub home_walk: HomeWalk,
}

impl ClassState {
    /// An empty one.
    #[cold]
    pub fn new(arena: usize, class: Class, plan: &Plan) -> Option<&'static mut Self> {
        let (shelf, quarantine) = (Shelf::new(arena, class, false)?, Quarantine::new(plan.quarantine as usize)?);
        let window = Window::new(plan.window)?;
        meta::place(Self { shelf, quarantine, window, home_walk: HomeWalk::default() })
    }
}

/// What an arena's lock guards.
pub struct ArenaState {
    /// The right to the slots that are at home in its sub-bags.
    pub token: ArenaToken,
    /// It draws the picks from the arena's windows.
    pub generator: Generator,
    /// One for each class that has been used.
    pub classes: &'static mut [Option<&'static mut ClassState>; CLASSES],
}

/// Places for the runs of one refill.
pub struct RunBuffer<'a> {
    runs: &'a mut [Run],
    /// The places that have runs: the first so many.
    used: usize,
    /// The slots in those.
    count: usize,
    wanted: usize,
}

impl<'a> RunBuffer<'a> {
    /// One that is to get up to `wanted` slots, in places that are empty.
    #[inline(always)]
    pub fn new(runs: &'a mut [Run], wanted: usize) -> Self {
        Self { runs, used: 0, count: 0, wanted }
    }

    /// The slots that it has.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether it has no place left, or all the slots that were wanted.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.used == self.runs.len() || self.count == self.wanted
    }

    /// The runs that it has.
    #[inline(always)]
    pub fn runs(&mut self) -> &mut [Run] {
        &mut self.runs[..self.used]
    }

    #[inline(always)]
    fn push(&mut self, run: Run) {
        self.count += run.len();
        self.runs[self.used] = run;
        self.used += 1;
    }
}

/// The list and the counts change under the lock. The counts are read without it.
#[repr(align(128))]
pub struct Arena {
    /// The lock.
    pub state: Lock<ArenaState>,
    /// The sub-bags that have idle slots, and some that had.
    idle_list: List<SubBag, 1>,
    /// The bytes of slots that came home since their pages were last released.
    pub idle: AtomicUsize,
    /// The bytes of slots that are away from home: live, or in bins, windows and quarantines.
    pub out: AtomicUsize,
    /// The slots that are at home and free.
    pub free: AtomicUsize,
    /// The bytes of pages that may be in memory.
    pub resident: AtomicUsize,
    /// Idle bytes that may stay beyond the caps, because released pages have been wanted again.
    pub allowance: AtomicUsize,
    /// The live threads whose caches use it.
    pub threads: AtomicUsize,
}

impl Arena {
    /// An arena that has nothing yet.
    pub fn new(common: &Common) -> Option<Self> {
        let (token, generator) = (ArenaToken::default(), Generator::new(&common.secrets));
        let state = Lock::new(ArenaState { token, generator, classes: meta::zeroed()? });
        let [idle, out, free, resident, allowance, threads] = [0; 6].map(AtomicUsize::new);
        Some(Self { state, idle_list: List::default(), idle, out, free, resident, allowance, threads })
    }

    /// Moves free slots of one of its sub-bags into `buffer`, until that is full: the ones among `slots`, lowest first.
    #[inline(always)]
    pub fn lend(
        &self,
        common: &Common,
        token: &mut ArenaToken,
        sub_bag: &'static SubBag,
        slots: Range<usize>,
        buffer: &mut RunBuffer,
    ) {
        debug_assert!(sub_bag.belongs_to(token));
        let (before, mut first, mut end) = (buffer.count, usize::MAX, 0);
        let is_whole = slots.start == 0 && slots.end >= sub_bag.capacity();
        for (word, free) in sub_bag.free_words().take(slots.end.div_ceil(64)).skip(slots.start / 64) {
            let free = if is_whole { free } else { free & within(word, &slots) };
            if free == 0 {
                continue;
            }
            if buffer.is_full() {
                break;
            }
            let bits = lowest(free, buffer.wanted - buffer.count);
            buffer.push(Run::take(sub_bag, token, word, bits));
            first = first.min(word * 64 + bits.trailing_zeros() as usize);
            end = word * 64 + 64 - bits.leading_zeros() as usize;
        }
        let (count @ 1.., Some(shelf)) = (buffer.count - before, sub_bag.shelf.get()) else { return };
        // The slots that leave count as idle ones, as far as it has idle slots that are not parked.
        let idle = sub_bag.idle();
        let idle_taken = count.min(idle.saturating_sub(sub_bag.parked.get()));
        sub_bag.free.set(sub_bag.free.get() - count);
        sub_bag.cold.set(sub_bag.cold.get() - (count - idle_taken));
        // It has been in use, which puts off the release of its pages.
        sub_bag.last_seen_home.set(SubBag::DIRTY);
        add(&self.idle, -((idle_taken * sub_bag.stride()) as isize));
        add(&self.out, (count * sub_bag.stride()) as isize);
        add(&self.free, -(count as isize));
        if sub_bag.free.get() == 0 {
            shelf.set_aside(sub_bag);
            sub_bag.origin.set(0);
        }
        let pages = sub_bag.pages_of(first..end);
        if pages & !sub_bag.resident.load(Relaxed) & !sub_bag.guards.load(Relaxed) != 0 {
            common.note_fresh(self.fault_in(token, shelf, sub_bag, pages, buffer.wanted));
        }
        schedule_review(sub_bag);
    }

    /// Notes that `pages` are about to be used by a taker that `wanted` so many slots, and answers with the bytes that
    /// were not resident.
    #[inline(never)]
    fn fault_in(
        &self,
        token: &ArenaToken,
        shelf: &Shelf,
        sub_bag: &'static SubBag,
        mut pages: u64,
        wanted: usize,
    ) -> usize {
        let prefault = policy::prefault(sub_bag.stride(), wanted, shelf.grown.load(Relaxed), sub_bag.range().len());
        if prefault.ahead != 0 {
            let next = pages.ilog2() as usize + 1;
            let first = if sub_bag.range().len() <= prefault.ahead { 0 } else { next };
            pages |= mask(first..next + prefault.ahead / page_size()) & sub_bag.pages_of(0..sub_bag.count());
            // Should the growth end here, a release must find these pages.
            self.enqueue(sub_bag);
        }
        let fresh = pages & !sub_bag.resident.load(Relaxed) & !sub_bag.guards.load(Relaxed);
        let again = fresh & sub_bag.released.load(Relaxed);
        let bytes = bytes_in(fresh);
        // Any growth makes up for pages that the shelf released, since those may have gone to the pool with their sub-bags.
        let regained = bytes.min(shelf.released.load(Relaxed));
        add(&shelf.released, -(regained as isize));
        let allowance = policy::allowance(self.allowance.load(Relaxed), regained, bytes - regained);
        self.allowance.store(allowance, Relaxed);
        add(&shelf.grown, bytes as isize);
        add(&self.resident, bytes as isize);
        assign(&sub_bag.resident, fresh, true);
        assign(&sub_bag.released, fresh, false);
        if !prefault.all && sub_bag.stride() >= sparse::SHORTEST {
            sub_bag.unread.fetch_or(fresh & !again, Relaxed);
        }
        // A released slot is read before it is written, which would fault each page in twice.
        for run in runs(if prefault.all { fresh } else { again }) {
            sub_bag.populate(token, run, prefault.for_writing);
        }
        bytes
    }

    /// Notes that a set of resident `pages` of one of its sub-bags have been released.
    pub fn note_released(&self, sub_bag: &SubBag, pages: u64) {
        let bytes = bytes_in(pages) as isize;
        assign(&sub_bag.resident, pages, false);
        assign(&sub_bag.released, pages, true);
        add(&self.resident, -bytes);
        if let Some(shelf) = sub_bag.shelf.get() {
            add(&shelf.released, bytes);
        }
    }

    /// Takes home those slots of `batch` whose sub-bags are here, as free or as parked. They are of one class.
    /// Answers whether any are left.
    #[inline(always)]
    pub fn take_back(
        &self,
        common: &Common,
        token: &mut ArenaToken,
        batch: &mut Batch,
        park: bool,
        call: Call,
    ) -> bool {
        let Some(sub_bag) = batch.iter().flatten().next().map(|first| first.slot().array()) else {
            return false;
        };
        let (mut total, mut any_left, mut rest) = (batch.len() as isize, false, batch);
        let mut one_by_one = {
            #[inline(always)]
            |place: &mut Option<FreeSlot>, token: &mut ArenaToken| match FreeSlot::send_home(place, token) {
                Some(arrivals) => self.receive(arrivals, park),
                None => {
                    cold_path();
                    reload();
                    total -= 1;
                    any_left |= refuse(common, token, place, call);
                }
            }
        };
        // Slots that were freed in order share words of the bitmap, and go home a word at a time.
        if !common.classes.plan(sub_bag.class).checks.shuffles && seems_in_order(rest) {
            while let Some(arrivals) = FreeSlot::send_run_home(rest, token) {
                rest = &mut rest[arrivals.count..];
                self.receive(arrivals, park);
            }
        }
        let (fours, last) = rest.as_chunks_mut::<4>();
        for [first, second, third, fourth] in fours {
            one_by_one(first, token);
            one_by_one(second, token);
            one_by_one(third, token);
            one_by_one(fourth, token);
        }
        for place in last {
            one_by_one(place, token);
        }
        let stride = sub_bag.stride();
        add(&self.idle, total * stride as isize);
        add(&self.out, -total * stride as isize);
        add(&self.free, if park { 0 } else { total });
        any_left
    }

    /// Counts slots whose bits have just been set.
    #[inline(always)]
    fn receive(&self, Arrivals { array: sub_bag, word, bits, count }: Arrivals<Header>, park: bool) {
        if park {
            // The bit is read without the lock, and then the sub-bag's addresses.
            fence(Release);
            assign(&sub_bag.bitmap(Bitmap::Parked)[word], bits, true);
            sub_bag.parked.add(count);
            self.enqueue(sub_bag);
        } else if sub_bag.free.add(count) {
            // The count has reached the alarm that `schedule_review` set.
            cold_path();
            self.review(sub_bag);
        }
    }

    /// Puts a sub-bag that has got free slots in the lists where it now belongs.
    #[inline(never)]
    pub fn review(&self, sub_bag: &'static SubBag) {
        self.enqueue(sub_bag);
        if !sub_bag.is_ready.load(Relaxed)
            && sub_bag.free.get() >= Shelf::threshold(sub_bag)
            && let Some(shelf) = sub_bag.shelf.get()
        {
            // Slots that came home last are the likeliest to be in the CPU's cache.
            shelf.use_first(sub_bag);
        }
        // An empty sub-bag that has lost most of its pages counts as idle whole, or a few warm slots would pin much address space.
        if sub_bag.is_empty()
            && sub_bag.released.load(Relaxed).count_ones() > sub_bag.resident.load(Relaxed).count_ones()
        {
            self.set_idle(sub_bag, sub_bag.home());
        }
        schedule_review(sub_bag);
    }

    #[inline(always)]
    fn enqueue(&self, sub_bag: &'static SubBag) {
        if !sub_bag.is_queued.load(Relaxed) {
            sub_bag.is_queued.store(true, Relaxed);
            sub_bag.last_seen_home.set(SubBag::DIRTY);
            self.idle_list.push_back(sub_bag);
        }
    }

    /// Takes out of the idle list the sub-bag that has been left alone longest, or near enough. Its slots then count as cold.
    pub fn pop_idle(&self) -> Option<&'static SubBag> {
        loop {
            let sub_bag = self.idle_list.pop_front()?;
            if sub_bag.last_seen_home.get() == sub_bag.home() {
                sub_bag.is_queued.store(false, Relaxed);
                self.set_idle(sub_bag, 0);
                schedule_review(sub_bag);
                return Some(sub_bag);
            }
            // It has been in use since the last look, and gets another turn.
            sub_bag.last_seen_home.set(sub_bag.home());
            self.idle_list.push_back(sub_bag);
        }
    }

    /// Puts a sub-bag that has free slots first on one of its shelves, and in its counts.
    pub fn take_in(&self, sub_bag: &'static SubBag, shelf: &'static Shelf) {
        sub_bag.shelve(shelf);
        shelf.use_first(sub_bag);
        if sub_bag.resident.load(Relaxed) != 0 {
            self.enqueue(sub_bag);
        }
        schedule_review(sub_bag);
        self.count(sub_bag, 1);
    }

    /// Takes a sub-bag out of its lists and its counts.
    pub fn give_up(&self, sub_bag: &'static SubBag) {
        self.idle_list.remove(sub_bag);
        sub_bag.is_queued.store(false, Relaxed);
        sub_bag.shelf.get().inspect(|shelf| shelf.remove(sub_bag));
        self.count(sub_bag, -1);
    }

    fn count(&self, sub_bag: &SubBag, sign: isize) {
        let resident = bytes_in(sub_bag.resident.load(Relaxed));
        add(&self.resident, sign * resident as isize);
        add(&self.idle, sign * (sub_bag.idle() * sub_bag.stride()) as isize);
        add(&self.out, sign * ((sub_bag.usable.get() - sub_bag.home()) * sub_bag.stride()) as isize);
        add(&self.free, sign * sub_bag.free.get() as isize);
    }

    /// Makes `count` the number of idle slots in `sub_bag`. Unless that is 0, it must then be reviewed.
    pub fn set_idle(&self, sub_bag: &SubBag, count: usize) {
        add(&self.idle, (count as isize - sub_bag.idle() as isize) * sub_bag.stride() as isize);
        sub_bag.cold.set(sub_bag.home() - count);
    }
}

/// Whether two of the first three slots of `batch` share a word of a bitmap.
#[inline(always)]
fn seems_in_order(batch: &Batch) -> bool {
    let [Some(first), Some(second), Some(third), ..] = batch else { return false };
    second.slot().shares_word(first.slot()) || second.slot().shares_word(third.slot())
}

/// Answers whether a slot that could not go home belongs to another arena. If not, its bit was set already: two frees
/// raced, and that is reported.
#[inline(always)]
fn refuse(common: &Common, token: &ArenaToken, place: &mut Option<FreeSlot>, call: Call) -> bool {
    if let Some(twice) = place.take_if(|free| free.slot().array().belongs_to(token)) {
        damage::freed_twice(common, twice.slot(), call);
    }
    place.is_some()
}

/// Finds the number of free slots at which [`Arena::review`] next has something to do.
#[inline(always)]
fn schedule_review(sub_bag: &SubBag) {
    sub_bag.free.set_alarm(match (sub_bag.is_queued.load(Relaxed), sub_bag.is_ready.load(Relaxed)) {
        (false, _) => 0,
        (true, false) => Shelf::threshold(sub_bag),
        (true, true) => sub_bag.usable.get(),
    });
}
