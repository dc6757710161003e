//! A thread's cache: a bin for each class that moves in batches, within a budget of bytes over them all.

use super::bin::Bin;
use crate::defence::random::Dice;
use crate::defence::secrets::Generator;
use crate::heap::common::Common;
use crate::heap::request::{Request, Resized};
use crate::heap::small::blocks::SmallBlocks;
use crate::heap::small::class::{BATCHED, BATCHED_UNITS, Checks, Class};
use crate::heap::small::sub_bag::{Claimed, Free, SubBag};
use crate::heap::small::tally::Tallies;
use crate::heap::small::{checks, damage};
use crate::heap::space::policy;
use crate::report::Call;
use crate::sys::{ALIGNMENT, AddressMap, Disowned, Isa, MacKey, Readable, prefetch};

/// A class gets trays after this many visits to the arena, and one more place in each at every later visit.
const QUIET_VISITS: u8 = 8;
/// After this many visits at which a bin could not grow, the next in turn shrinks.
const PATIENCE: usize = 256;

/// It has copies of all that the hot path reads of the heap.
pub struct Cache {
    /// The heap's key.
    pub key: &'static MacKey,
    sub_bags: AddressMap<SubBag, 12>,
    /// They draw blocks' offsets, and are replaced whenever a bin is refilled.
    pub dice: Dice,
    /// It makes the dice.
    pub generator: Generator,
    bins: [Bin; BATCHED],
    /// The class for each size, in units of 16 bytes.
    classes: [u8; BATCHED_UNITS],
    /// What the heap's parts share.
    pub common: &'static Common,
    /// This thread's counts of blocks.
    pub tallies: &'static Tallies,
    /// The arena that it trades with.
    pub arena: usize,
    visits: [u8; BATCHED],
    /// The bytes of slots that the bins have room for.
    room: usize,
    /// The visits at which a bin could not grow.
    refusals: usize,
}

impl Cache {
    /// An empty cache, which has joined no arena.
    pub fn new(small: &SmallBlocks) -> Option<Self> {
        let (common, tallies) = (small.common, small.tallies.another()?);
        Some(Self {
            key: common.secrets.key,
            sub_bags: small.directory.by_address.clone(),
            dice: common.secrets.random().dice(),
            generator: Generator::new(&common.secrets),
            bins: core::array::from_fn(|class| Bin::new(tallies.of(Class::new(class)))),
            classes: core::array::from_fn(|units| {
                common.classes.of(units * ALIGNMENT).map_or(0, |class| class.bin() as u8)
            }),
            common,
            tallies,
            arena: 0,
            visits: [0; BATCHED],
            room: 0,
            refusals: 0,
        })
    }

    /// The `known` checks, or else those of `class`.
    #[inline(always)]
    pub fn checks(&self, known: Option<Checks>, class: Class) -> Checks {
        known.unwrap_or_else(|| self.common.classes.plan(class).checks)
    }

    /// Allocates, if that takes nothing but a bin.
    #[inline(always)]
    pub fn try_allocate(&mut self, isa: impl Isa, known: Option<Checks>, request: Request) -> Option<usize> {
        let class = usize::from(*self.classes.get(request.padded() / ALIGNMENT)?);
        let checks = self.checks(known, Class::new(class));
        self.bins[class % BATCHED].allocate(isa, self.key, checks, &mut self.dice, request)
    }

    /// The small block that starts at the pointer, if it is live, is not watched, has any size that is `claimed` and
    /// has not overflowed. Nothing in the heap's memory is trusted.
    #[inline(always)]
    pub fn claim<'a>(&self, isa: impl Isa, disowned: &'a mut Disowned, claimed: Option<usize>) -> Option<Claimed<'a>> {
        // The block and its record are both likely to be far away, so they are fetched together.
        prefetch(disowned.pointer());
        let live = self.sub_bags.get(disowned.pointer())?.claim(disowned, false)?;
        checks::is_sound(isa, self.key, &live, claimed).then_some(live)
    }

    /// Frees a sound block, if that takes nothing but a bin.
    #[inline(always)]
    pub fn try_free(&mut self, isa: impl Isa, known: Option<Checks>, live: Claimed) -> Option<()> {
        let sub_bag = live.array();
        let checks = self.checks(known, sub_bag.class);
        self.bins[sub_bag.bin()].free(isa, self.key, checks, live)
    }

    /// Grows a sound block where it is, or finds that it must be copied. A block that shrinks in place is left alone.
    #[inline(always)]
    pub fn try_resize(&self, isa: impl Isa, known: Option<Checks>, live: Claimed, size: usize) -> Option<Resized> {
        let (class, place) = (live.array().class, live.place());
        if !checks::can_hold(live.span().len(), place, size) {
            return Some(Resized::MustMove(place.size));
        }
        let gain = size.checked_sub(place.size)?;
        let address = checks::resize(isa, self.key, self.checks(known, class).atomic, live, size)?;
        self.tallies.of(class).count(0, gain as isize);
        Some(Resized::To(address))
    }

    /// Allocates in `class`, trading with the arena if need be.
    pub fn allocate(&mut self, small: &SmallBlocks, class: Class, request: Request, call: Call) -> Option<usize> {
        let slot = damage::first_sound(self.common, || self.next_slot(small, class, call), call)?;
        Some(self.hand_out(slot, request))
    }

    /// Puts a block in a slot that is clear for use.
    pub fn hand_out(&mut self, slot: Free, request: Request) -> usize {
        self.tallies.of(slot.slot().array().class).count(1, request.size as isize);
        let random = self.generator.reserve(&self.common.secrets, 1);
        checks::hand_out_slowly(self.common, slot, random.pair().0, request)
    }

    fn next_slot(&mut self, small: &SmallBlocks, class: Class, call: Call) -> Option<Free> {
        if let Some(slot) = self.bins[class.bin()].take() {
            return Some(slot);
        }
        match self.visit(small, class, true, call) {
            Some(bin) => bin.take(),
            None => small.draw_one(self.arena, class, call),
        }
    }

    /// Takes in a retired slot of `class`, trading with the arena if need be.
    pub fn keep(&mut self, small: &SmallBlocks, class: Class, slot: Free, call: Call) {
        let Err(mut slot) = self.bins[class.bin()].put(slot) else { return };
        if let Some(bin) = self.visit(small, class, false, call) {
            let Err(refused) = bin.put(slot) else { return };
            slot = refused;
        }
        small.exchange(self.arena, class, &mut [Some(slot)], &mut [], call);
    }

    /// Hands in the freed slots of a class, and if `refill` gets ready ones. Fails if the class has no trays to do so with.
    fn visit(&mut self, small: &SmallBlocks, class: Class, refill: bool, call: Call) -> Option<&mut Bin> {
        let is_shallow = self.bins.get(class.index())?.depth() < self.common.classes.plan(class).batch.into();
        let growth = usize::from(is_shallow && self.may_deepen(small, class, call));
        let depth = Some(self.bins[class.index()].depth() + growth).filter(|&depth| depth != 0)?;
        self.trade(small, class, depth, refill, call);
        Some(&mut self.bins[class.index()])
    }

    /// Whether a bin that is not yet as deep as its batches may grow by one.
    #[cold]
    fn may_deepen(&mut self, small: &SmallBlocks, class: Class, call: Call) -> bool {
        if self.visits[class.index()] < QUIET_VISITS {
            self.visits[class.index()] += 1;
            return false;
        }
        if self.room + 2 * class.slot_size() <= policy::room_in_bins(small.threads()) {
            return self.bins[class.index()].furnish(self.common.classes.plan(class).batch.into());
        }
        self.refusals += 1;
        // The bins that are still busy soon grow back.
        if self.refusals.is_multiple_of(PATIENCE) {
            let other = Class::new(self.refusals / PATIENCE % BATCHED);
            self.empty_bin(small, other, self.bins[other.index()].depth() / 2, call);
        }
        false
    }

    fn trade(&mut self, small: &SmallBlocks, class: Class, depth: usize, refill: bool, call: Call) {
        let bin = &mut self.bins[class.index()];
        if depth != bin.depth() {
            self.room = self.room + 2 * depth * class.slot_size() - 2 * bin.depth() * class.slot_size();
        }
        if refill {
            self.dice = self.generator.reserve(&self.common.secrets, depth).dice();
        }
        bin.exchange(depth, refill, |freed, ready| {
            if !(freed.is_empty() && ready.is_empty()) {
                small.exchange(self.arena, class, freed, ready, call);
            }
        });
    }

    fn empty_bin(&mut self, small: &SmallBlocks, class: Class, depth: usize, call: Call) {
        self.trade(small, class, depth, false, call);
        small.return_spare(self.bins[class.index()].ready(), call);
    }

    /// Hands in every freed slot, so that none waits where the patrol cannot see it.
    pub fn hand_in_freed(&mut self, small: &SmallBlocks, call: Call) {
        (0..BATCHED).for_each(|class| self.trade(small, Class::new(class), self.bins[class].depth(), false, call));
    }

    /// Gives up every slot, and takes a new seed. No later block's place then follows from anything drawn so far.
    pub fn flush(&mut self, small: &SmallBlocks, call: Call) {
        (0..BATCHED).for_each(|class| self.empty_bin(small, Class::new(class), self.bins[class].depth(), call));
        self.generator = Generator::new(&self.common.secrets);
    }

    /// Every free slot that is held here.
    pub fn slots(&self) -> impl Iterator<Item = &Free> {
        self.bins.iter().flat_map(Bin::slots)
    }
}
