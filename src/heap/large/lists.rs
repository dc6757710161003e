//! Finding large blocks, and what becomes of their addresses after they are freed.

use core::ops::Range;

use super::body::Body;
use super::record::{Home, Large, State};
use super::stash::Stash;
use crate::defence::random::Random;
use crate::heap::Heap;
use crate::heap::guards::COST;
use crate::heap::sub_bag::Shelf;
use crate::sys::atomic::{AtomicBool, AtomicUsize, Relaxed};
use crate::sys::{AddressMap, Link, Lock, meta, page_size, process};

type FineMap = AddressMap<Large, 16>;
type CoarseMap = AddressMap<Large, 26>;

/// A mapping is at least a granule long, so that one starts within it.
pub const SHORTEST: usize = FineMap::GRANULE;
/// The most blocks in quarantine.
const QUARANTINED: usize = 128;
/// The most address space in quarantine, and never more than a sixteenth of `ulimit -v`.
const QUARANTINED_BYTES: usize = 256 << 20;
const KEPT_LISTS: usize = 512;
/// The most kept mappings that are unmapped at a time, since each may leave a hole.
const HOLES: usize = 8192;

/// What the lock guards.
pub struct Lists {
    pub(in crate::heap) random: Random,
    pub(super) stash: Stash,
    /// Oldest first.
    quarantine: [Option<&'static Large>; QUARANTINED],
    quarantined: usize,
    quarantined_bytes: usize,
    unused: Link<Large>,
    /// Kept mappings that are free, by a hash of their length and context.
    kept: &'static [Link<Large>],
}

/// All large blocks.
pub struct LargeBlocks {
    /// An entry names the block that covers the granule's first byte. Entries are never cleared, only overwritten.
    fine: FineMap,
    /// The same for mappings so long that the fine map would cost too much.
    coarse: CoarseMap,
    /// Whether some block may be in neither.
    incomplete: AtomicBool,
    newest: Link<Large>,
    pub(super) live_bytes: AtomicUsize,
    /// The stash's bytes, for reading without the lock.
    stashed: AtomicUsize,
    pub(in crate::heap) lists: Lock<Lists>,
}

/// Counts of live large blocks.
#[derive(Default)]
pub struct Figures {
    /// How many there are.
    pub blocks: usize,
    /// The bytes asked for.
    pub bytes: usize,
    /// The bytes of their pages, and of the stash.
    pub resident: usize,
}

fn identity(owner: Option<&Shelf>) -> usize {
    owner.map_or(0, |shelf| core::ptr::from_ref(shelf).addr())
}

fn push(list: &Link<Large>, large: &'static Large) {
    large.next.set(list.get());
    list.set(Some(large));
}

/// Takes out the first record that `suits`.
fn take(list: &Link<Large>, suits: impl Fn(&Large) -> bool) -> Option<&'static Large> {
    let mut link = list;
    loop {
        let large = link.get()?;
        if suits(large) {
            link.set(large.next.get());
            return Some(large);
        }
        link = &large.next;
    }
}

impl Lists {
    fn kept(&self, len: usize, owner: Option<&Shelf>) -> &'static Link<Large> {
        &self.kept[((len ^ identity(owner).rotate_left(32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % KEPT_LISTS]
    }

    /// Takes one block at random from the older half of the quarantine.
    fn evict(&mut self) -> Option<&'static Large> {
        let index = self.random.below(self.quarantined / 2);
        let large = self.quarantine[index].take()?;
        self.quarantine[index..self.quarantined].rotate_left(1);
        self.quarantined -= 1;
        self.quarantined_bytes -= large.range().len();
        Some(large)
    }
}

impl LargeBlocks {
    /// No blocks yet.
    pub fn new(random: Random) -> Option<Self> {
        let lists = Lists {
            random,
            stash: Stash::new()?,
            quarantine: [None; QUARANTINED],
            quarantined: 0,
            quarantined_bytes: 0,
            unused: Link::new(),
            kept: meta::zeroed_slice(KEPT_LISTS)?,
        };
        let [live_bytes, stashed] = [0; 2].map(AtomicUsize::new);
        Some(Self {
            fine: AddressMap::new()?,
            coarse: AddressMap::new()?,
            incomplete: AtomicBool::new(false),
            newest: Link::new(),
            live_bytes,
            stashed,
            lists: Lock::new(lists),
        })
    }

    /// The block, live or in quarantine, whose mapping holds `address`. It takes no lock.
    pub fn find(&self, address: usize) -> Option<&'static Large> {
        let holds = |large: &&Large| large.holds(address);
        let fine = |address| self.fine.get(address).filter(holds);
        let coarse = |address| self.coarse.get(address).filter(holds);
        let next = |granule| address.wrapping_add(granule);
        let mapped = fine(next(FineMap::GRANULE)).or_else(|| fine(address));
        let mapped = mapped.or_else(|| coarse(next(CoarseMap::GRANULE))).or_else(|| coarse(address));
        mapped.or_else(|| self.incomplete.load(Relaxed).then(|| self.every().find(holds))?)
    }

    /// [`Self::register`] for a block that has already moved. Without memory for the map, it is found by searching.
    pub(super) fn register_anyway(&self, large: &'static Large, range: Range<usize>) {
        if self.register(large, range).is_none() {
            self.incomplete.store(true, Relaxed);
        }
    }

    /// Makes `large` the block that is found at these addresses. Fails if there is no memory for the map.
    pub(super) fn register(&self, large: &'static Large, range: Range<usize>) -> Option<()> {
        large.set_range(range.clone());
        if range.len() < CoarseMap::GRANULE {
            self.fine.set(range, Some(large))
        } else {
            self.coarse.set(range, Some(large))
        }
    }

    /// Every record, in use or not.
    pub(super) fn every(&self) -> impl Iterator<Item = &'static Large> + use<> {
        core::iter::successors(self.newest.get(), |large| large.older.get())
    }

    /// A record that holds nothing.
    pub(super) fn new_record(&self) -> Option<&'static Large> {
        let lists = self.lists.lock();
        take(&lists.unused, |_| true).or_else(|| {
            let made = &*meta::place(Large::default())?;
            made.older.set(self.newest.get());
            self.newest.set(Some(made));
            Some(made)
        })
    }

    /// A free kept mapping of `len` bytes that `owner` may have, whose usable pages meet `align`.
    pub(super) fn take_kept(&self, len: usize, align: usize, owner: Option<&Shelf>) -> Option<&'static Large> {
        let aligned = |large: &Large| (large.range().start + page_size()).is_multiple_of(align);
        let lists = self.lists.lock();
        take(lists.kept(len, owner), |large| {
            large.range().len() == len && identity(large.owner.get()) == identity(owner) && aligned(large)
        })
    }

    /// Lends `work` the stash.
    pub(super) fn with_stash<R>(&self, work: impl FnOnce(&mut Stash) -> R) -> R {
        let mut lists = self.lists.lock();
        let result = work(&mut lists.stash);
        self.stashed.store(lists.stash.bytes, Relaxed);
        result
    }

    /// Unmaps stashed pages for as long as `pick` names some, and answers with the bytes.
    pub(super) fn unstash(&self, heap: &Heap, mut pick: impl FnMut(&mut Stash, usize) -> Option<Body>) -> usize {
        let mut bytes = 0;
        while self.stashed.load(Relaxed) != 0
            && let Some(body) = self.with_stash(|stash| pick(stash, bytes))
        {
            bytes += body.into_mapping(&heap.guards).pages().len();
        }
        bytes
    }

    /// Gives up stashed pages in exchange for `fresh` bytes of others, and answers with the bytes.
    pub fn make_room(&self, heap: &Heap, fresh: usize) -> usize {
        self.unstash(heap, |stash, done| (done < fresh).then(|| stash.give_way(fresh - done))?)
    }

    /// Gives up all stashed pages, and answers with the bytes.
    pub fn empty_stash(&self, heap: &Heap) -> usize {
        self.unstash(heap, |stash, _| stash.give_way(usize::MAX))
    }

    /// Keeps a freed block's addresses from reuse for a while. Its home is not locked.
    pub(super) fn quarantine(&self, heap: &Heap, large: &'static Large) {
        if heap.has_sweep {
            heap.waiting.enter(large.range().len());
            return large.set_state(State::Waiting);
        }
        let most = QUARANTINED_BYTES.min(process::facts().address_limit / 16);
        if large.range().len() > most
            && let Home::Sealed(reservation) = &mut *large.home.lock()
        {
            // Stale pointers mostly point to a block's head.
            large.set_range(0..0);
            reservation.truncate((most / 2).max(SHORTEST));
            let _ = self.register(large, reservation.range());
        }
        loop {
            let mut lists = self.lists.lock();
            let (count, bytes) = (lists.quarantined, lists.quarantined_bytes + large.range().len());
            let Some(evicted) = (count == QUARANTINED || bytes > most).then(|| lists.evict()).flatten() else {
                lists.quarantine[count] = Some(large);
                (lists.quarantined, lists.quarantined_bytes) = (count + 1, bytes);
                return;
            };
            drop(lists);
            self.reuse(heap, evicted);
        }
    }

    /// Lets the addresses of a freed block serve again.
    pub(super) fn reuse(&self, heap: &Heap, large: &'static Large) {
        if matches!(*large.home.lock(), Home::Kept(_)) {
            return push(self.lists.lock().kept(large.range().len(), large.owner.get()), large);
        }
        self.discard(heap, large);
    }

    /// Unmaps whatever a record that is in no list holds, and keeps the record.
    pub(super) fn discard(&self, heap: &Heap, large: &'static Large) {
        large.set_range(0..0);
        let home = core::mem::take(&mut *large.home.lock());
        if matches!(home, Home::Own(_) | Home::Sealed(_)) {
            heap.guards.refund(COST);
        }
        if let Home::Own(body) | Home::Kept(body) = home {
            body.into_mapping(&heap.guards);
        }
        push(&self.lists.lock().unused, large);
    }

    /// Ends the quarantine and unmaps free kept mappings, since the system has refused address space.
    pub fn give_up_addresses(&self, heap: &Heap) {
        let evict = || self.lists.lock().evict();
        core::iter::from_fn(evict).for_each(|large| self.reuse(heap, large));
        let take_any = |index: usize| take(&self.lists.lock().kept[index], |large| large.owner.get().is_none());
        let free = (0..KEPT_LISTS).flat_map(|index| core::iter::from_fn(move || take_any(index)));
        free.take(HOLES).for_each(|large| self.discard(heap, large));
    }

    /// Condemns every block that waits for a sweep, as the answer is walked.
    pub fn condemn(&self) -> impl Iterator<Item = Range<usize>> {
        self.every().filter(|large| large.is(State::Waiting) || large.is(State::Condemned)).map(|large| {
            large.set_state(State::Condemned);
            large.range()
        })
    }

    /// Notes a pointer to `address`.
    pub fn pardon(&self, address: usize) {
        if let Some(large) = self.find(address).filter(|large| large.is(State::Condemned)) {
            large.set_state(State::Waiting);
        }
    }

    /// Reuses the blocks that are still condemned.
    pub fn settle(&self, heap: &Heap) {
        for large in self.every().filter(|large| large.is(State::Condemned)) {
            large.set_state(State::Freed);
            heap.waiting.leave(large.range().len());
            self.reuse(heap, large);
        }
    }

    /// The bytes in live blocks.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes.load(Relaxed)
    }

    /// The address space held.
    pub fn mapped(&self) -> usize {
        self.every().map(|large| large.range().len()).sum::<usize>() + self.stashed.load(Relaxed)
    }

    /// Counts the live blocks.
    pub fn figures(&self) -> Figures {
        let mut figures = Figures { resident: self.stashed.load(Relaxed), ..Figures::default() };
        for block in self.every().filter(|large| large.is_live()).map(Large::block) {
            let page = page_size();
            figures.blocks += 1;
            figures.bytes += block.size;
            figures.resident += (block.address % page + block.size + 1).next_multiple_of(page);
        }
        figures
    }
}
