//! All small blocks: the arenas and the pool, and how batches of slots move between those and the threads.

use super::arena::{Arena, Holdings, Outlet, Store};
use super::class::{BATCH, Class};
use super::damage;
use super::sub_bag::{Batch, Free, Shelf, Slot, SubBag};
use super::tally::{Tallies, add};
use crate::defence::secrets::Generator;
use crate::heap::common::Common;
use crate::heap::space::policy::{self, IdleCaps};
use crate::heap::space::pool::{Directory, Pool};
use crate::heap::space::release::release;
use crate::report::Call;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Baseline, Guard, Isa, Keeper, Lock, Readable, Tuned, meta, process};

/// Threads meet at an arena only once a batch, so this many serve a large machine too.
pub const MOST_ARENAS: usize = 16;
/// Slots larger than a page use only this many arenas, since each keeps a reserve of them.
const FEWEST_ARENAS: usize = 4;
/// At one visit in this many, picks come from the sub-bags though ripe slots wait. That pushes others out of
/// the quarantine, so that a slot of another arena goes home, and threads do not share its record's line for good.
const TURNOVER: usize = 64;
/// Larger slots have few records to a line, and turning them over would only bring more pages into memory.
const TURNED_OVER: usize = 512;
/// At one visit in this many, the patrol checks about so many bytes of the slots that are at home.
const HOME_PATROL: (usize, usize) = (32, 2 << 10);

/// It is shared by all threads.
pub struct SmallBlocks {
    /// What the heap's parts share.
    pub common: &'static Common,
    /// Finds sub-bags.
    pub directory: &'static Directory,
    /// The arenas.
    pub arenas: &'static [Arena],
    /// The arenas that threads have used are the first so many.
    arenas_used: AtomicUsize,
    /// The sub-bags that no arena has.
    pub pool: Lock<Pool>,
    /// The counts of live blocks.
    pub tallies: &'static Tallies,
}

impl SmallBlocks {
    /// No blocks yet.
    pub fn new(common: &'static Common) -> Option<Self> {
        let count = process::facts().processors.clamp(FEWEST_ARENAS, MOST_ARENAS);
        let directory = Directory::new()?;
        Some(Self {
            common,
            directory,
            arenas: meta::try_fill(count, |_| Arena::new(common))?,
            arenas_used: AtomicUsize::new(1),
            pool: Lock::new(Pool::new(common, directory)?),
            tallies: Tallies::new()?,
        })
    }

    /// The slot that holds `address`.
    #[inline(always)]
    pub fn find(&self, address: usize) -> Option<Slot> {
        self.directory.by_address.get(address)?.slot_at(address)
    }

    /// Counts a call in the thread's `own` tallies, or else in the shared ones.
    pub fn count(&self, own: Option<&Tallies>, class: Class, blocks: isize, bytes: isize) {
        match own {
            Some(own) => own.of(class).count(blocks, bytes),
            None => self.tallies.count_shared(class, blocks, bytes),
        }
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
        self.arenas_used.fetch_max(arena + 1, Relaxed);
        arena
    }

    /// Undoes [`Self::join`].
    pub fn leave(&self, arena: usize) {
        self.arenas[arena].threads.fetch_sub(1, Relaxed);
    }

    /// The live threads that have caches.
    pub fn threads(&self) -> usize {
        self.arenas.iter().map(|arena| arena.threads.load(Relaxed)).sum()
    }

    /// A thread's visit to its arena: it hands in a full batch of `freed` slots, and gets picks for an empty one.
    /// Answers with their number, which falls short only if memory has run out.
    pub fn exchange(&self, arena: usize, class: Class, freed: &mut Batch, ready: &mut Batch, call: Call) -> usize {
        match Tuned::get() {
            Some(isa) => isa.run(
                #[inline(always)]
                || self.exchange_with(isa, arena, class, freed, ready, call),
            ),
            None => self.exchange_with(Baseline, arena, class, freed, ready, call),
        }
    }

    #[inline(always)]
    fn exchange_with(
        &self,
        isa: impl Isa,
        arena: usize,
        class: Class,
        freed: &mut Batch,
        ready: &mut Batch,
        call: Call,
    ) -> usize {
        let (common, plan) = (self.common, self.common.classes.plan(class));
        let index = if plan.batch < 2 { arena % FEWEST_ARENAS } else { arena };
        let arena = &self.arenas[index];
        let mut holdings = arena.holdings.lock();
        let Holdings { store, generator, outlets } = &mut *holdings;
        let outlet = &mut outlets[class.index()];
        if outlet.is_none() {
            *outlet = Outlet::new(common, index, class);
        }

        let leaving = match outlet {
            Some(outlet) if common.parked.is_none() => outlet.reserve.admit(freed),
            _ => freed,
        };
        let mut count = 0;
        if let Some(outlet) = outlet.as_mut().filter(|_| !ready.is_empty()) {
            outlet.visits += 1;
            let reuse = outlet.visits % TURNOVER != 0 || class.slot_size() > TURNED_OVER;
            let (shelf, is_busy) = (outlet.shelf, ready.len() >= usize::from(plan.batch / 8));
            let random = generator.reserve(&common.secrets, ready.len());
            count = outlet.reserve.draw(
                isa,
                common,
                random,
                (ready, reuse),
                call,
                #[inline(always)]
                |batch| self.take(store, shelf, batch, is_busy),
            );
            if outlet.visits % HOME_PATROL.0 == 0 {
                self.patrol_home(&store.keeper, outlet, call);
            }
        }
        if !leaving.is_empty() {
            let park = self.count_parked(leaving);
            let any_foreign = self.take_back(arena, store, leaving, park, call);
            drop(holdings);
            if any_foreign {
                self.send_home(leaving, park, call);
            }
        }
        count
    }

    /// One pick, for a thread that has no bin for the class.
    pub fn draw_one(&self, arena: usize, class: Class, call: Call) -> Option<Free> {
        let mut ready = [None];
        self.exchange(arena, class, &mut [], &mut ready, call);
        ready[0].take()
    }

    /// Checks the next few slots that are at home on a shelf and in memory. While ripe slots meet the demand,
    /// nothing else looks at those.
    #[cold]
    fn patrol_home(&self, keeper: &Keeper, outlet: &mut Outlet, call: Call) {
        let shelf = outlet.shelf;
        let resumed =
            outlet.patrolled.take().filter(|(sub_bag, _)| sub_bag.shelf.is(Some(shelf)) && sub_bag.free.get() != 0);
        let Some((sub_bag, first)) = resumed.or_else(|| Some((shelf.sub_bags.first()?, 0))) else { return };
        let end = sub_bag.count().min(first + HOME_PATROL.1.div_ceil(sub_bag.stride()));
        for index in
            (first..end).filter(|&index| sub_bag.pages_of(index..index + 1) & !sub_bag.resident.load(Relaxed) == 0)
        {
            sub_bag.with_held(keeper, index, |slot| damage::check_if_used(self.common, slot, call));
        }
        outlet.patrolled =
            if end < sub_bag.count() { Some((sub_bag, end)) } else { shelf.sub_bags.after(sub_bag).zip(Some(0)) };
    }

    /// Fills `batch` from `shelf`, whose arena has `store`, in address order within each sub-bag. Answers with
    /// the number of slots, which falls short only if memory has run out.
    #[inline(always)]
    pub fn take(&self, store: &mut Store, shelf: &'static Shelf, batch: &mut Batch, is_busy: bool) -> usize {
        let mut count = 0;
        while count < batch.len() {
            let Some(sub_bag) =
                shelf.sub_bags.first().or_else(|| (!shelf.is_private).then(|| self.stock(store, shelf))?)
            else {
                break;
            };
            for slots in [sub_bag.origin.get()..usize::MAX, 0..sub_bag.origin.get()] {
                if count < batch.len() && !slots.is_empty() {
                    count += self.arenas[shelf.arena].lend(
                        self.common,
                        store,
                        (shelf, sub_bag, slots),
                        &mut batch[count..],
                        is_busy,
                    );
                }
            }
        }
        count
    }

    /// Puts a sub-bag from the pool on a shelf.
    #[cold]
    pub fn stock(&self, store: &mut Store, shelf: &'static Shelf) -> Option<&'static SubBag> {
        let sub_bag = self.pool.lock().take(shelf, &mut store.keeper)?;
        shelf.sub_bags.push_front(sub_bag);
        add(&self.arenas[shelf.arena].free, sub_bag.free.get() as isize);
        Some(sub_bag)
    }

    /// Locks the arena whose shelf `sub_bag` is on, unless it is on none.
    pub fn lock_home(&self, sub_bag: &SubBag) -> Option<(&'static Shelf, Guard<'static, Holdings>)> {
        loop {
            let shelf = sub_bag.shelf.get()?;
            let holdings = self.arenas[shelf.arena].holdings.lock();
            if sub_bag.shelf.is(Some(shelf)) {
                return Some((shelf, holdings));
            }
        }
    }

    /// Returns slots that have just been freed to their sub-bags, with no quarantine. They are parked if the heap parks.
    pub fn return_freed(&self, freed: &mut Batch, call: Call) {
        self.send_home(freed, self.count_parked(freed), call);
    }

    /// Returns slots that may be reused at once to their sub-bags.
    pub fn return_spare(&self, spare: &mut Batch, call: Call) {
        self.send_home(spare, false, call);
    }

    /// Answers whether the heap parks, and if so counts `freed` as parked.
    fn count_parked(&self, freed: &Batch) -> bool {
        let bytes = || freed.iter().flatten().map(|slot| slot.span().len()).sum();
        self.common.parked.as_ref().map(|parked| parked.fetch_add(bytes(), Relaxed)).is_some()
    }

    fn send_home(&self, batch: &mut Batch, park: bool, call: Call) {
        for first in 0..batch.len() {
            let Some(slot) = batch[first].as_ref().map(Free::slot) else { continue };
            // A sub-bag stays on its shelf while any of its slots is out.
            let Some((shelf, mut holdings)) = self.lock_home(slot.array()) else {
                damage::freed_twice(self.common, slot, call);
                batch[first] = None;
                continue;
            };
            if !self.take_back(&self.arenas[shelf.arena], &mut holdings.store, &mut batch[first..], park, call) {
                return;
            }
        }
    }

    /// [`Arena::take_back`], after which pages are released if the arena has too many idle bytes.
    #[inline(always)]
    fn take_back(&self, arena: &Arena, store: &mut Store, batch: &mut Batch, park: bool, call: Call) -> bool {
        let any_left = arena.take_back(self.common, store, batch, park, call);
        if let Some(target) = policy::after_return(arena.idle.load(Relaxed), || self.idle_caps(arena)) {
            release(self.common, &self.pool, arena, store, target, call);
        }
        any_left
    }

    fn idle_caps(&self, arena: &Arena) -> IdleCaps {
        let (out, allowance) = (arena.out.load(Relaxed), arena.allowance.load(Relaxed));
        policy::idle_caps(out, allowance, self.arenas_used.load(Relaxed), self.common.parked.is_some())
    }

    /// Releases idle memory in exchange for `owed` bytes of fresh pages. No arena may be locked.
    pub fn make_room(&self, mut owed: usize, call: Call) {
        for arena in self.arenas.iter().take(self.arenas_used.load(Relaxed)) {
            if let Some(target) = policy::before_growth(arena.idle.load(Relaxed), owed, self.idle_caps(arena))
                && let Some(mut holdings) = arena.holdings.try_lock()
            {
                owed = owed.saturating_sub(release(self.common, &self.pool, arena, &mut holdings.store, target, call));
            }
        }
    }

    /// Empties every reserve and releases every page that is then wholly free. Answers with the bytes.
    pub fn trim(&self, call: Call) -> usize {
        let mut batch = [const { None }; BATCH];
        for arena in self.arenas {
            // A pick refills the window, so the number of rounds is fixed beforehand.
            let held =
                |outlet: &Option<&mut Outlet>| outlet.as_ref().map_or(0, |outlet| outlet.reserve.slots().count());
            let counts = arena.holdings.lock().outlets.each_ref().map(held);
            for (class, count) in counts.into_iter().enumerate() {
                for _ in 0..count.div_ceil(BATCH) {
                    arena.holdings.lock().outlets[class].as_mut().map(|outlet| outlet.reserve.drain(&mut batch));
                    self.return_spare(&mut batch, call);
                }
            }
        }
        let release_all = |arena: &Arena| {
            let mut holdings = arena.holdings.lock();
            arena.allowance.store(0, Relaxed);
            release(self.common, &self.pool, arena, &mut holdings.store, 0, call)
        };
        self.arenas.iter().map(release_all).sum()
    }

    /// The sum of one of the arenas' counts.
    pub fn total(&self, count: impl Fn(&Arena) -> &AtomicUsize) -> usize {
        self.arenas.iter().map(|arena| count(arena).load(Relaxed)).sum()
    }

    /// See [`Lock::freeze`].
    pub fn freeze(&self) {
        self.arenas.iter().for_each(|arena| arena.holdings.freeze());
        self.pool.freeze();
    }

    /// See [`Lock::thaw`]. A child has no threads until they [`Self::join`] again, and new seeds.
    pub fn thaw(&self, in_child: bool) {
        if in_child {
            self.pool.lock().reseed();
        }
        self.pool.thaw();
        for arena in self.arenas {
            if in_child {
                arena.threads.store(0, Relaxed);
                arena.holdings.lock().generator = Generator::new(&self.common.secrets);
            }
            arena.holdings.thaw();
        }
    }
}
