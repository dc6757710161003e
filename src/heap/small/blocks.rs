//! All small blocks: the arenas, the pool behind them, and what is done to all arenas at once.

use super::arena::{Arena, ArenaState};
use super::class::{Checks, Class};
use super::shelf::Shelf;
use super::sub_bag::{FreeSlot, LiveSlot, OpenSlot, Slot, SubBag};
use super::tally::Tallies;
use super::{bin, damage};
use crate::defence::free_check::{Contents, Form};
use crate::defence::secrets::Generator;
use crate::heap::common::Common;
use crate::heap::request::Request;
use crate::heap::space::policy::{self, IdleCaps};
use crate::heap::space::pool::{Directory, Pool};
use crate::heap::space::release::Release;
use crate::heap::space::sparse;
use crate::options::{Key, Options};
use crate::report::Call;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{ArenaToken, Baseline, Guard, Lock, meta, process};

/// Threads meet at an arena only once a batch, so this many serve a large machine too.
pub const MOST_ARENAS: usize = 16;
/// Slots of over [`LARGEST_IN_EVERY_ARENA`] use only this many arenas, since each keeps a window and a quarantine of them.
const FEWEST_ARENAS: usize = 4;
const LARGEST_IN_EVERY_ARENA: usize = 4 << 10;
/// A longer block may have pages that the program never touched.
const DENSE: usize = 8 << 10;

/// Threads that run at once in one arena pass cache lines to and fro, so each processor gets several arenas; unless each
/// would hold much in its quarantines and windows.
fn arena_count(options: &Options) -> usize {
    let processors = process::facts().processors;
    let is_light = options.get(Key::Quarantine).max(options.get(Key::Window)) <= 32 << 10;
    let each = if processors > 1 && is_light { 8 } else { 1 };
    (processors * each).clamp(FEWEST_ARENAS, MOST_ARENAS)
}

/// It is shared by all threads.
pub struct SmallBlocks {
    /// What the heap's parts share.
    pub common: &'static Common,
    /// Finds sub-bags.
    pub directory: &'static Directory,
    /// The arenas.
    pub arenas: &'static [Arena],
    /// The arenas that have had sub-bags are among the first so many.
    arenas_used: AtomicUsize,
    /// The live threads that have caches.
    threads: AtomicUsize,
    /// The bytes that threads' bins have room for, beyond what each may have without asking.
    pub bin_budget: AtomicUsize,
    /// The sub-bags that no arena has.
    pub pool: Lock<Pool>,
    /// The counts of live blocks.
    pub tallies: &'static Tallies,
}

impl SmallBlocks {
    /// No blocks yet.
    pub fn new(common: &'static Common) -> Option<Self> {
        let count = arena_count(common.options);
        let directory = Directory::new()?;
        Some(Self {
            common,
            directory,
            arenas: meta::try_fill(count, |_| Arena::new(common))?,
            arenas_used: AtomicUsize::new(1),
            threads: AtomicUsize::new(0),
            bin_budget: AtomicUsize::new(0),
            pool: Lock::new(Pool::new(common, directory)?),
            tallies: Tallies::new()?,
        })
    }

    /// The slot that holds `address`.
    #[inline(always)]
    pub fn find(&self, address: usize) -> Option<Slot> {
        self.directory.by_address.get(address)?.slot_at(address)
    }

    /// The size of the live block that starts at `address`, if the shortcut leads to it and it is not watched.
    #[inline(always)]
    pub fn quick_size_of(&self, address: usize) -> Option<usize> {
        let (record, offset) = self.directory.shortcut.get(address)?.record_at(address)?;
        record.size_if_live_at(offset)
    }

    /// The `known` checks, or else those of `class`.
    #[inline(always)]
    pub fn checks(&self, known: Option<Checks>, class: Class) -> Checks {
        known.unwrap_or_else(|| self.common.classes.plan(class).checks)
    }

    /// Counts a call in the thread's `own` tallies, or else in the shared ones.
    pub fn count(&self, own: Option<&Tallies>, class: Class, blocks: isize, bytes: isize) {
        match own {
            Some(own) => own.of(class).count(blocks, bytes),
            None => self.tallies.count_shared(class, blocks, bytes),
        }
    }

    /// Puts a block in a slot of `class` that is clear for use, outside any attempt. It is counted as [`Self::count`] does.
    pub fn allocate_in_slot(
        &self,
        own: Option<&Tallies>,
        class: Class,
        slot: OpenSlot,
        random: u32,
        request: Request,
    ) -> Option<usize> {
        self.count(own, class, 1, request.size as isize);
        let form = self.common.classes.plan(class).checks.form;
        Some(bin::finish_block(
            Baseline,
            self.common.secrets.key,
            form,
            bin::place_block(slot, random, request)?,
            request,
        ))
    }

    /// Ends a sound block of any length, and wipes or marks it. Fails, with a report, if another thread is seen to be first.
    pub fn retire(&self, own: Option<&Tallies>, live: LiveSlot, call: Call) -> Option<FreeSlot> {
        let (name, class, place) = (live.slot(), live.array().class, live.place());
        let checks = self.common.classes.plan(class).checks;
        let Some(slot) = live.retire(checks.atomic) else {
            damage::freed_twice(self.common, name, call);
            return None;
        };
        self.count(own, class, -1, -(place.size as isize));
        let left = Contents::of(Baseline, self.common.secrets.key, checks.form, slot.span(), place);
        if place.size <= DENSE {
            left.write(Baseline, place);
        } else if checks.form != Form::ZERO || !sparse::release_untouched(self, name, slot.span(), place) {
            left.write_sparsely(Baseline, place);
        }
        Some(slot.close())
    }

    /// The arena with the fewest threads, which is the `usual` one if that has no more. A thread that has no cache
    /// uses it too, so that what it frees lies where its own patrols will pass once it has one.
    pub fn least_busy(&self, usual: usize) -> usize {
        let load = |&arena: &usize| (self.arenas[arena].threads.load(Relaxed), arena != usual);
        (0..self.arenas.len()).min_by_key(load).unwrap_or(0)
    }

    /// Adds a thread to the least busy arena, and answers with its index.
    pub fn join(&self, usual: usize) -> usize {
        let arena = self.least_busy(usual);
        self.arenas[arena].threads.fetch_add(1, Relaxed);
        self.threads.fetch_add(1, Relaxed);
        arena
    }

    /// Undoes [`Self::join`].
    pub fn leave(&self, arena: usize) {
        self.arenas[arena].threads.fetch_sub(1, Relaxed);
        self.threads.fetch_sub(1, Relaxed);
    }

    /// The live threads that have caches.
    pub fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    /// The arena that serves `class` to the threads of `arena`.
    #[inline(always)]
    pub fn arena_for(&self, arena: usize, class: Class) -> usize {
        if self.common.classes.plan(class).slot_size as usize > LARGEST_IN_EVERY_ARENA {
            arena % FEWEST_ARENAS
        } else {
            arena
        }
    }

    /// Puts another sub-bag first on a shelf, whose arena has `token`.
    #[cold]
    pub fn stock(&self, token: &mut ArenaToken, shelf: &'static Shelf) -> Option<&'static SubBag> {
        self.arenas_used.fetch_max(shelf.arena + 1, Relaxed);
        let surplus = |other: &Arena, theirs: &Shelf| theirs.surplus(other.threads.load(Relaxed) == 0);
        if let Some(taken) = self.take_over(token, shelf, |other| &other.idle, surplus) {
            return Some(taken);
        }
        let from_pool = self.pool.lock().take(shelf, token);
        let Some(sub_bag) = from_pool else {
            return self.take_over(token, shelf, |other| &other.free, |_, theirs| theirs.ready_all());
        };
        self.arenas[shelf.arena].take_in(sub_bag, shelf);
        Some(sub_bag)
    }

    /// Moves to `shelf` a sub-bag that `choose` finds in another arena whose `count` is not zero. Where threads hand blocks
    /// on, one arena would otherwise grow while the slots that its threads free lie idle in another.
    fn take_over(
        &self,
        token: &mut ArenaToken,
        shelf: &'static Shelf,
        count: fn(&Arena) -> &AtomicUsize,
        choose: fn(&Arena, &Shelf) -> Option<&'static SubBag>,
    ) -> Option<&'static SubBag> {
        if shelf.is_private {
            return None;
        }
        let used = self.arenas.iter().enumerate().take(self.arenas_used.load(Relaxed));
        let mut others = used.filter(|(index, other)| *index != shelf.arena && count(other).load(Relaxed) != 0);
        others.find_map(|(_, other)| {
            // This thread holds an arena's lock already, so it must not wait for another.
            let mut state = other.state.try_lock()?;
            let sub_bag = choose(other, state.classes[shelf.class.index()].as_ref()?.shelf)?;
            other.give_up(sub_bag);
            sub_bag.hand_over(&mut state.token, token);
            self.arenas[shelf.arena].take_in(sub_bag, shelf);
            Some(sub_bag)
        })
    }

    /// Locks the arena whose shelf `sub_bag` is on, unless it is on none.
    pub fn lock_home(&self, sub_bag: &SubBag) -> Option<(&'static Shelf, Guard<'static, ArenaState>)> {
        loop {
            let shelf = sub_bag.shelf.get()?;
            let state = self.arenas[shelf.arena].state.lock();
            if sub_bag.shelf.is(Some(shelf)) {
                return Some((shelf, state));
            }
        }
    }

    /// Releases pages of the arena that has `token`, if it has too many idle bytes.
    #[inline]
    pub fn release_excess(&self, arena: usize, token: &mut ArenaToken, call: Call) {
        let arena = &self.arenas[arena];
        if let Some(target) = policy::after_return(arena.idle.load(Relaxed), || self.idle_caps(arena)) {
            self.release(arena, call).down_to(token, target);
        }
    }

    fn release<'a>(&'a self, arena: &'a Arena, call: Call) -> Release<'a> {
        Release { common: self.common, directory: self.directory, pool: &self.pool, arena, call }
    }

    fn idle_caps(&self, arena: &Arena) -> IdleCaps {
        let (out, allowance) = (arena.out.load(Relaxed), arena.allowance.load(Relaxed));
        policy::idle_caps(out, allowance, self.arenas_used.load(Relaxed), self.common.parked.is_some())
            .at_least(self.common.retention.bytes())
    }

    /// Releases idle memory in exchange for `owed` bytes of fresh pages. No arena may be locked.
    pub fn release_for_growth(&self, mut owed: usize, call: Call) {
        for arena in self.arenas.iter().take(self.arenas_used.load(Relaxed)) {
            if let Some(target) = policy::before_growth(arena.idle.load(Relaxed), owed, self.idle_caps(arena))
                && let Some(mut state) = arena.state.try_lock()
            {
                owed = owed.saturating_sub(self.release(arena, call).down_to(&mut state.token, target));
            }
        }
    }

    /// Releases every page whose slots are all at home. Answers with the bytes.
    pub fn release_all(&self, call: Call) -> usize {
        let release_all = |arena: &Arena| {
            let mut state = arena.state.lock();
            arena.allowance.store(0, Relaxed);
            self.release(arena, call).down_to(&mut state.token, 0)
        };
        self.arenas.iter().map(release_all).sum()
    }

    /// The sum of one of the arenas' counts.
    pub fn total(&self, count: impl Fn(&Arena) -> &AtomicUsize) -> usize {
        self.arenas.iter().map(|arena| count(arena).load(Relaxed)).sum()
    }

    /// See [`Lock::freeze`].
    pub fn freeze(&self) {
        self.arenas.iter().for_each(|arena| arena.state.freeze());
        self.pool.freeze();
    }

    /// See [`Lock::thaw`]. A child has no threads until they [`Self::join`] again, and new seeds.
    pub fn thaw(&self, in_child: bool) {
        if in_child {
            self.pool.lock().reseed();
            self.threads.store(0, Relaxed);
        }
        self.pool.thaw();
        for arena in self.arenas {
            if in_child {
                arena.threads.store(0, Relaxed);
                arena.state.lock().generator = Generator::new(&self.common.secrets);
            }
            arena.state.thaw();
        }
    }
}
