//! The pool: the source of sub-bags for every arena, in a random layout.
//!
//! Cutting sub-bags in the order they are asked for would let a program's rhythm show in the
//! layout. So when a growing class needs one, classes are drawn at random from the recent requests
//! and cut in turn until that class comes up. The others wait as spares, which cost only addresses.

use super::Heap;
use super::class::{CLASSES, Class};
use super::guards::Need;
use super::list::List;
use super::record::Record;
use super::region::Frontier;
use super::sub_bag::{self, PAGES, SubBag};
use crate::defence::random::Random;
use crate::options::Key;
use crate::sys::atomic::Relaxed;
use crate::sys::{Pages, meta, page_size};

/// The slots in a sub-bag, unless they would take more than [`SUB_BAG_BYTES`] or less than a page.
const SLOTS: usize = 256;
const SUB_BAG_BYTES: usize = 248 << 10;
/// A class that has asked for more than this many, which one window can take, is growing.
const FIRST: u8 = 2;
const RECENT: usize = 16;
/// A class has at most this many sub-bags cut ahead of need.
const AHEAD: u8 = 48;
/// All classes together have at most this many bytes cut ahead, plus an eighth of the pool.
const AHEAD_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Stock {
    /// Empty sub-bags that have no resident page.
    spares: List,
    /// How many of them have never been used.
    ahead: u8,
    /// The sub-bags that it has asked for, up to [`FIRST`].
    asked: u8,
}

/// See the module.
pub struct Pool {
    pub(super) frontier: Frontier,
    pub(super) random: Random,
    stocks: &'static mut [Stock],
    /// Sub-bags without memory, by the logarithm of their capacity.
    unseated: [List; 16],
    recent: [Class; RECENT],
    requests: usize,
    ahead_bytes: usize,
}

impl Pool {
    /// A pool that has mapped nothing yet.
    pub fn new(random: Random) -> Option<Self> {
        Some(Self {
            frontier: Frontier::default(),
            random,
            stocks: meta::fill(CLASSES, |_| Stock::default())?,
            unseated: Default::default(),
            recent: [Class::NONE; RECENT],
            requests: 0,
            ahead_bytes: 0,
        })
    }

    /// An empty sub-bag of `class`. It may have held blocks before, unless `unused` is asked for.
    pub fn take(&mut self, heap: &Heap, class: Class, unused: bool) -> Option<&'static SubBag> {
        let asked = &mut self.stocks[class.index()].asked;
        if *asked < FIRST {
            *asked += 1;
        } else {
            self.recent[self.requests % RECENT] = class;
            self.requests += 1;
        }
        loop {
            let first = self.stocks[class.index()].spares.first();
            if let Some(spare) = first.filter(|spare| !unused || spare.new.get() != 0) {
                self.withdraw(spare);
                return Some(spare);
            }
            let next = self.draw_class(class);
            if self.cut(heap, next).is_none() && (next == class || self.cut(heap, class).is_none()) {
                return None;
            }
        }
    }

    /// The class of the next sub-bag, while `wanted` is waited for.
    fn draw_class(&mut self, wanted: Class) -> Class {
        let recent = &self.recent[..self.requests.min(RECENT)];
        if !recent.contains(&wanted) || self.ahead_bytes > AHEAD_BYTES + self.frontier.mapped / 8 {
            return wanted;
        }
        loop {
            let drawn = recent[self.random.below(recent.len())];
            if drawn == wanted || self.stocks[drawn.index()].ahead < AHEAD {
                return drawn;
            }
        }
    }

    /// Cuts one more spare. At the end of a stretch it may be too short to have a slot.
    fn cut(&mut self, heap: &Heap, class: Class) -> Option<()> {
        let (page, slot_size) = (page_size(), class.slot_size());
        let guarded = self.random.chance(heap.options.get(Key::GuardRate));
        let slots = (SUB_BAG_BYTES / slot_size).clamp(1, SLOTS);
        let pages =
            (slots * slot_size).div_ceil(page) + usize::from(guarded && (slots == 1 || slots * slot_size <= page));
        let sub_bag = self.unseated(heap, (pages * page / slot_size).next_power_of_two())?;
        let mut cut = self.frontier.cut(pages.min(PAGES), &heap.guards, &mut self.random)?;
        self.unseated[sub_bag.capacity().ilog2() as usize].remove(sub_bag);

        // A guard anywhere but after a lone slot would leave none.
        let count = cut.pages.len() / page;
        let place = if slots == 1 { count - 1 } else { self.random.below(count) };
        if guarded && cut.guards & 1 << place == 0 {
            cut.add(place, heap.guards.install(cut.pages.part(place * page..(place + 1) * page), Need::RandomGuard));
        }
        let spare = heap.options.get(Key::Spare);
        let addresses = cut.pages.start()..cut.pages.start() + cut.pages.len();
        let mapped = heap.sub_bags.set(addresses, Some(sub_bag));
        // A sub-bag that cannot be found from its addresses gets no usable slot, and waits to be reclaimed.
        let is_spare = || mapped.is_none() || self.random.chance(spare);
        sub_bag.open(cut.pages, class, cut.guards, (spare != 0 || mapped.is_none()).then_some(is_spare));
        sub_bag.mappings.set(cut.mappings);
        sub_bag.new.set(1);
        self.keep(sub_bag);
        mapped
    }

    /// A sub-bag without memory, which is left in its list.
    fn unseated(&mut self, heap: &Heap, capacity: usize) -> Option<&'static SubBag> {
        let list = self.unseated.get(capacity.ilog2() as usize)?;
        if list.first().is_none() {
            let made = sub_bag::new(capacity, heap.has_sweep, heap.newest.get())?;
            if heap.options.is_on(Key::Neighbours) {
                made.holders.make(capacity)?;
            }
            heap.newest.set(Some(made));
            list.push_front(made);
        }
        list.first()
    }

    /// Takes in an empty sub-bag that is on no shelf. New ones go in front of used ones.
    pub fn keep(&mut self, sub_bag: &'static SubBag) {
        let stock = &mut self.stocks[sub_bag.class().index()];
        match (sub_bag.usable.get(), sub_bag.new.get()) {
            (0, _) => {}
            (_, 0) => stock.spares.push_back(sub_bag),
            _ => {
                stock.spares.push_front(sub_bag);
                stock.ahead += 1;
                self.ahead_bytes += sub_bag.count() * sub_bag.stride();
            }
        }
    }

    /// Undoes [`Self::keep`].
    pub fn withdraw(&mut self, sub_bag: &'static SubBag) {
        let stock = &mut self.stocks[sub_bag.class().index()];
        stock.spares.remove(sub_bag);
        if sub_bag.usable.get() != 0 && sub_bag.new.get() != 0 {
            stock.ahead -= 1;
            self.ahead_bytes -= sub_bag.count() * sub_bag.stride();
        }
    }

    /// Takes a withdrawn sub-bag's memory away, and keeps its metadata for another.
    pub fn unseat(&mut self, heap: &Heap, sub_bag: &'static SubBag) -> Option<Pages<'static>> {
        sub_bag.cells().for_each(|slot| Record::UNUSED.store(slot.word()));
        let pages = sub_bag.unseat(&heap.reclaim)?;
        let _ = heap.sub_bags.set(pages.start()..pages.start() + pages.len(), None);
        let guards = sub_bag.guards.load(Relaxed).count_ones() as usize;
        heap.guards.forget_many(guards, sub_bag.mappings.get());
        self.frontier.mapped -= pages.len();
        self.unseated[sub_bag.capacity().ilog2() as usize].push_front(sub_bag);
        Some(pages)
    }
}
