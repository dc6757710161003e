//! The pool: the source of sub-bags for every arena, in a random layout.
//!
//! Cutting sub-bags in the order they are asked for would let a program's rhythm show in the
//! layout. So when a growing class needs one, classes are drawn at random from the recent requests
//! and cut in turn until that class comes up. The others wait as spares, which cost only addresses.

use super::bounds::Bounds;
use super::guards::Priority;
use super::policy::SpareAddresses;
use super::region::Frontier;
use crate::defence::secrets::Generator;
use crate::heap::common::Common;
use crate::heap::list::List;
use crate::heap::small::class::{CLASSES, Class};
use crate::heap::small::shelf::Shelf;
use crate::heap::small::sub_bag::{self, PAGES, SubBag};
use crate::options::Key;
use crate::sys::atomic::Relaxed;
use crate::sys::bits::ones;
use crate::sys::{AddressMap, ArenaToken, Link, Mapping, RecordSpace, Shortcut, meta, page_size};

/// The slots in a sub-bag, unless they would take more than [`SUB_BAG_BYTES`] or less than a page.
const SLOTS: usize = 256;
const SUB_BAG_BYTES: usize = 248 << 10;
/// A class that has asked for more than this many, which one window can take, is growing.
const FIRST: u8 = 2;
/// Until then a sub-bag has this many bytes or a window's worth, so that a small program maps little.
const FIRST_BYTES: usize = 32 << 10;
/// Once a class has asked for more than this many, each is up to [`LONG`] times as long. A large heap then has fewer headers for
/// `free` to miss in the CPU's cache, and its pages come and go in fewer system calls.
const MANY: u8 = 16;
const LONG: usize = 4;
const RECENT: usize = 16;
/// A class has at most this many sub-bags cut ahead of need.
const AHEAD: u8 = 48;
/// All classes together have at most this many bytes cut ahead, plus an eighth of the pool.
const AHEAD_BYTES: usize = 1 << 20;

/// Every sub-bag that the pool has made. It is read without a lock.
pub struct Directory {
    /// The sub-bag that may hold an address.
    pub by_address: AddressMap<SubBag, 12>,
    /// A quicker way to it, for `free`.
    pub shortcut: Shortcut<SubBag, 12>,
    /// No sub-bag has ever lain outside these.
    pub bounds: Bounds,
    /// The last one made, which leads to the others.
    pub newest: Link<SubBag>,
}

impl Directory {
    /// An empty one.
    pub fn new() -> Option<&'static Self> {
        let (by_address, shortcut) = (AddressMap::new()?, Shortcut::new()?);
        Some(meta::place(Self { by_address, shortcut, bounds: Bounds::default(), newest: Link::new() })?)
    }

    /// The sub-bag whose memory holds `address`.
    pub fn at(&self, address: usize) -> Option<&'static SubBag> {
        self.by_address.get(address).filter(|sub_bag| sub_bag.range().contains(&address))
    }

    /// Has the shortcut lead to `address`.
    pub fn note(&self, address: usize) {
        self.shortcut.note(&self.by_address, address);
    }

    /// Every sub-bag, newest first.
    pub fn ever_made(&self) -> impl Iterator<Item = &'static SubBag> + use<> {
        core::iter::successors(self.newest.get(), |sub_bag| sub_bag.older)
    }

    /// Every sub-bag that has memory.
    pub fn every(&self) -> impl Iterator<Item = &'static SubBag> + use<> {
        self.ever_made().filter(|sub_bag| !sub_bag.range().is_empty())
    }
}

#[derive(Default)]
struct Stock {
    /// Empty sub-bags that have no resident page.
    spares: List<SubBag>,
    /// Sub-bags without memory.
    lifted: List<SubBag>,
    /// How many spares have never been used.
    ahead: u8,
    /// The sub-bags that it has asked for, up to one more than [`FIRST`].
    asked: u8,
}

/// The address space of small blocks, and the sub-bags that are on no shelf.
pub struct Pool {
    common: &'static Common,
    pub(super) directory: &'static Directory,
    /// The right to those sub-bags' slots.
    pub token: ArenaToken,
    /// Where cutting has got to.
    pub frontier: Frontier,
    /// The bytes of spares.
    pub(super) spare: SpareAddresses,
    /// Whether a sub-bag has lost its memory since metadata was last released.
    pub(super) has_lifted: bool,
    records: RecordSpace,
    generator: Generator,
    stocks: &'static mut [Stock],
    recent: [Class; RECENT],
    requests: usize,
    ahead_bytes: usize,
    /// How many sub-bags have lost their memory.
    #[cfg(any(test, feature = "shadow"))]
    pub liftings: usize,
}

impl Pool {
    /// A pool that has mapped nothing yet.
    pub fn new(common: &'static Common, directory: &'static Directory) -> Option<Self> {
        Some(Self {
            common,
            directory,
            token: ArenaToken::default(),
            frontier: Frontier::default(),
            spare: SpareAddresses::default(),
            has_lifted: false,
            records: RecordSpace::default(),
            generator: Generator::new(&common.secrets),
            stocks: meta::fill(CLASSES, |_| Stock::default())?,
            recent: [Class::NONE; RECENT],
            requests: 0,
            ahead_bytes: 0,
            #[cfg(any(test, feature = "shadow"))]
            liftings: 0,
        })
    }

    /// Takes a new seed.
    pub fn reseed(&mut self) {
        self.generator = Generator::new(&self.common.secrets);
    }

    /// Gives `token` an empty sub-bag for `shelf`. It may have held blocks before, unless the shelf is private.
    pub fn take(&mut self, shelf: &'static Shelf, token: &mut ArenaToken) -> Option<&'static SubBag> {
        // Each choice shows in the layout, and they are few, so no seed serves two requests.
        self.reseed();
        let class = shelf.class;
        let asked = &mut self.stocks[class.index()].asked;
        *asked = (*asked + 1).min(MANY + 1);
        if *asked > FIRST {
            self.recent[self.requests % RECENT] = class;
            self.requests += 1;
        }
        loop {
            let first = self.stocks[class.index()].spares.first();
            if let Some(spare) = first.filter(|spare| !shelf.is_private || spare.is_unused.load(Relaxed)) {
                self.withdraw(spare);
                // With no window to shuffle them, slots go out in address order from a random one.
                let is_in_order = self.common.classes.plan(class).window == 0;
                spare.origin.set(if is_in_order { self.generator.random.below(spare.count()) } else { 0 });
                spare.hand_over(&mut self.token, token);
                spare.shelve(shelf);
                return Some(spare);
            }
            let next = self.draw_class(class);
            if self.cut(next).is_none() && (next == class || self.cut(class).is_none()) {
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
            let drawn = recent[self.generator.random.below(recent.len())];
            if drawn == wanted || self.stocks[drawn.index()].ahead < AHEAD {
                return drawn;
            }
        }
    }

    /// Cuts one more spare. At the end of a stretch it may be too short to have a slot.
    fn cut(&mut self, class: Class) -> Option<()> {
        let (Common { options, guards, .. }, page, slot_size) = (self.common, page_size(), class.slot_size());
        let fitting = (SUB_BAG_BYTES.min(options.get(Key::GuardSpacing).saturating_sub(page)) / slot_size).max(1);
        let (asked, usual) = (self.stocks[class.index()].asked, fitting.min(SLOTS));
        let most = if asked > MANY { (fitting / usual).min(LONG) * usual } else { usual };
        // A guard would leave these no slot, so they get another page for it.
        let pages_for =
            |slots: usize| ((slots * slot_size).div_ceil(page), usize::from(slots == 1 || slots * slot_size <= page));
        let full = pages_for(most);
        let sub_bag = self.lifted(class, (full.0 + full.1) * page / slot_size)?;
        // Metadata that is being reused may have fewer records.
        let parts = (most.min(sub_bag.capacity()) / usual).max(1);
        let window = usize::from(self.common.classes.plan(class).window);
        let slots = if asked > FIRST { parts * usual } else { (FIRST_BYTES / slot_size).max(window + 1).min(usual) };
        let (pages, for_guard) = pages_for(slots);

        // Each part of a long sub-bag has the odds of a guard that a usual one has.
        let random = &mut self.generator.random;
        let guarded =
            (0..parts).fold(0, |set, part| set | u64::from(random.chance(options.get(Key::GuardRate))) << part);
        // Once guards are scarce, the rest must last for the longest stretches.
        let spacing = if guards.denied.load(Relaxed) == 0 { options.get(Key::GuardSpacing) } else { usize::MAX };
        let wanted = (pages + if guarded != 0 { for_guard } else { 0 }).min(PAGES);
        let mut cut = self.frontier.cut(wanted, spacing, guards, random)?;
        let addresses = cut.mapping.range();
        let pages = addresses.len() / page;
        for part in ones(guarded) {
            // A guard anywhere but after a lone slot would leave none.
            let place = if slots == 1 { pages - 1 } else { (part * pages + random.below(pages)) / parts };
            if cut.guards & 1 << place == 0 {
                let guard = cut.mapping.pages().part(place * page..(place + 1) * page);
                cut.add(place, guards.install(guard, Priority::RandomGuard));
            }
        }
        sub_bag.lay_over(&mut self.token, cut.mapping)?;
        self.stocks[class.index()].lifted.remove(sub_bag);
        let (spare, found) = (options.get(Key::Spare), self.directory.by_address.set(addresses.clone(), Some(sub_bag)));
        self.directory.bounds.include(&addresses);
        self.directory.note(addresses.start);
        self.directory.note(addresses.end - 1);
        // A sub-bag that cannot be found from its addresses gets no usable slot, and waits to be unmapped.
        let is_spare = || found.is_none() || random.chance(spare);
        sub_bag.open(cut.guards, (spare != 0 || found.is_none()).then_some(is_spare));
        sub_bag.mappings.set(cut.mappings);
        self.spare.is_shrinking = false;
        self.keep(sub_bag);
        found
    }

    /// A sub-bag without memory, which is left in its list.
    fn lifted(&mut self, class: Class, capacity: usize) -> Option<&'static SubBag> {
        let (common, list) = (self.common, &self.stocks[class.index()].lifted);
        if list.first().is_none() {
            let older = self.directory.newest.get();
            let made = sub_bag::new(
                &mut self.records,
                (class, common.classes.plan(class)),
                capacity,
                common.next_number(),
                older,
            )?;
            self.directory.newest.set(Some(made));
            list.push_front(made);
        }
        list.first()
    }

    /// Takes an empty sub-bag off its shelf, and from that shelf's `token`.
    pub fn take_back(&mut self, sub_bag: &'static SubBag, token: &mut ArenaToken) {
        sub_bag.hand_over(token, &mut self.token);
        sub_bag.shelf.set(None);
        self.keep(sub_bag);
    }

    /// Lists an empty sub-bag as a spare. New ones go in front of used ones.
    fn keep(&mut self, sub_bag: &'static SubBag) {
        self.spare.add(sub_bag.range().len() as isize);
        let stock = &mut self.stocks[sub_bag.class.index()];
        match (sub_bag.usable.get(), sub_bag.is_unused.load(Relaxed)) {
            (0, _) => {}
            (_, false) => stock.spares.push_back(sub_bag),
            _ => {
                stock.spares.push_front(sub_bag);
                stock.ahead += 1;
                self.ahead_bytes += sub_bag.count() * sub_bag.stride();
            }
        }
    }

    /// Undoes [`Self::keep`].
    fn withdraw(&mut self, sub_bag: &'static SubBag) {
        self.spare.add(-(sub_bag.range().len() as isize));
        let stock = &mut self.stocks[sub_bag.class.index()];
        stock.spares.remove(sub_bag);
        if sub_bag.usable.get() != 0 && sub_bag.is_unused.load(Relaxed) {
            stock.ahead -= 1;
            self.ahead_bytes -= sub_bag.count() * sub_bag.stride();
        }
    }

    /// Takes a spare's memory away, and keeps its metadata for another.
    pub(super) fn lift(&mut self, sub_bag: &'static SubBag) -> Option<Mapping> {
        self.withdraw(sub_bag);
        let mapping = sub_bag.lift(&mut self.token)?;
        #[cfg(any(test, feature = "shadow"))]
        (self.liftings += 1);
        self.has_lifted = true;
        let _ = self.directory.by_address.set(mapping.range(), None);
        self.common.guards.forget_many(sub_bag.guards.load(Relaxed).count_ones() as usize, sub_bag.mappings.get());
        self.frontier.mapped -= mapping.range().len();
        self.stocks[sub_bag.class.index()].lifted.push_front(sub_bag);
        Some(mapping)
    }
}
