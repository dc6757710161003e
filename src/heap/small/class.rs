//! Size classes, and the numbers that the options give each one.
//!
//! Slots grow by 16 bytes up to 256. From there a class is an exponent and the top bits of the
//! size, as in SlimGuard.

use crate::defence::free_check::{Form, Marking};
use crate::defence::offset;
use crate::options::{Key, Options, Profile};
use crate::sys::{ALIGNMENT, LONGEST_SLOT, meta};

/// The largest block that gets a slot.
pub const LARGEST_SMALL: usize = 64 << 10;
/// The length of a table by class: a power of two, so that a mask keeps an index in bounds.
pub const CLASSES: usize = 128;

/// Classes for each doubling. Sixteen waste less of each slot, but lose as much to twice the windows.
const STEPS: usize = 8;
const LINEAR_END: usize = 256;
const LINEAR: usize = LINEAR_END / ALIGNMENT;
/// A window is widened until a block has this many outcomes of slot and offset: 7 bits.
const OUTCOMES: usize = 128;
/// The patrol may take this many picks, of up to this many bytes in all, to go round a narrower window.
const ROUND: (usize, usize) = (256, 16 << 10);
/// However large its slots, a class that has a quarantine holds back this many.
const FEWEST_HELD_BACK: usize = 4;
/// Slots move between a thread and an arena in batches of at most this many, and of at most this many bytes.
/// More would let a freed slot go unchecked for longer, and fewer would cost more visits to the arena.
pub const BATCH: usize = 192;
const BATCH_BYTES: usize = 16 << 10;
/// A thread has no bin for a larger slot: a lock costs little beside its wipe and its check.
pub const LARGEST_IN_BIN: usize = 8 << 10;
/// The length of a thread's table of bins.
pub const BINS: usize = 64;
/// A bin's index is stored times the size of a bin, which spares the hot path a shift.
pub const BIN_SCALE: usize = 128;

// The last bin stands for all larger classes and for private shelves, so it must never be opened.
const _: () = assert!(Class(BINS as u8 - 1).slot_size() > LARGEST_IN_BIN);

/// All slots of one size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Class(u8);

impl Class {
    /// A class that has no slots, and so no bin in any cache.
    pub const NONE: Self = Self(CLASSES as u8 - 1);

    /// The class with this index.
    #[inline(always)]
    pub fn new(index: usize) -> Self {
        Self(index as u8)
    }

    /// The place in a table by class.
    #[inline(always)]
    pub const fn index(self) -> usize {
        self.0 as usize % CLASSES
    }

    /// The place in a table of bins. The last is for all classes from there on, and is always closed.
    pub fn bin(self) -> usize {
        self.index().min(BINS - 1)
    }

    /// Every class.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::NONE.index()).map(Self::new)
    }

    /// The bytes in a slot.
    pub const fn slot_size(self) -> usize {
        match self.index().checked_sub(LINEAR) {
            None => (self.index() + 1) * ALIGNMENT,
            Some(above) => ((LINEAR_END / STEPS) << (above / STEPS)) * (STEPS + 1 + above % STEPS),
        }
    }
}

/// What `malloc` and `free` do in a class. The hot path is compiled with each of the constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checks {
    /// What a freed slot holds.
    pub form: Form,
    /// Whether records change by compare-and-swap.
    pub atomic: bool,
    /// Whether slots are picked from a window.
    pub shuffles: bool,
}

impl Checks {
    /// Those of the `fast` profile.
    pub const FAST: Self = Self { form: Form::ZERO, atomic: false, shuffles: false };
    /// Those of the `default` profile.
    pub const DEFAULT: Self = Self { shuffles: true, ..Self::FAST };
    /// Those of the `strict` profile.
    pub const STRICT: Self =
        Self { form: Form { wiped: true, marking: Marking::Random }, atomic: true, shuffles: true };

    fn new(options: &Options, wiped: bool) -> Self {
        let strict = options.profile() == Profile::Strict;
        let marking = match (wiped, options.get(Key::WipeLimit)) {
            (true, _) if !strict => Marking::None,
            (false, 0) => Marking::First,
            _ => Marking::Random,
        };
        Self { form: Form { wiped, marking }, atomic: strict, shuffles: options.get(Key::Entropy) != 0 }
    }
}

/// The freed slots of `slot_size` bytes that a quarantine holds back.
pub fn slots_held_back(options: &Options, slot_size: usize) -> usize {
    match options.get(Key::Quarantine) {
        0 => 1,
        bytes => (bytes / slot_size).max(FEWEST_HELD_BACK),
    }
}

/// One class's numbers.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The bytes in a slot.
    pub slot_size: u32,
    /// The candidates among which a slot is picked. With none, slots go out in the order in which they come.
    pub window: u16,
    /// The patrol checks one slot of the window for so many picks.
    pub pace: u16,
    /// The most slots in a batch; none if threads have no bins for the class.
    pub batch: u16,
    /// The freed slots that are held back. Unless they are parked, that is one at least, so that the block just
    /// freed is never the next.
    pub quarantine: u32,
    /// Free slots on each side of those in a refill that are checked with them.
    pub neighbours: u8,
    /// Whether freed slots are parked, in place of a quarantine.
    pub parks: bool,
    /// See [`Checks`].
    pub checks: Checks,
}

impl Plan {
    fn new(options: &Options, parks: bool, slot_size: usize, largest: usize) -> Self {
        let widened = OUTCOMES.div_ceil(offset::positions(slot_size, largest, ALIGNMENT));
        let window = (options.get(Key::Window) / slot_size).max(widened).max(2).min(1 << options.get(Key::Entropy));
        let quarantine = if parks { 0 } else { slots_held_back(options, slot_size) };
        Self {
            slot_size: slot_size as u32,
            window: if window == 1 { 0 } else { window as u16 },
            pace: ((ROUND.1 / slot_size).min(ROUND.0) / window).max(1) as u16,
            batch: if slot_size > LARGEST_IN_BIN { 0 } else { (BATCH_BYTES / slot_size).min(BATCH) as u16 },
            quarantine: quarantine as u32,
            neighbours: options.get(Key::Neighbours) as u8,
            parks,
            checks: Checks::new(options, parks || slot_size <= options.get(Key::WipeLimit)),
        }
    }
}

const UNITS: usize = LARGEST_SMALL / ALIGNMENT + 1;

/// The options as tables, so that the hot path does not branch on them.
pub struct Classes {
    by_size: &'static [u8; UNITS],
    /// The bin for each size that may have one, in units of 16 bytes; times [`BIN_SCALE`].
    pub bins_by_size: &'static [u16; LARGEST_IN_BIN / ALIGNMENT],
    plans: &'static [Plan; CLASSES],
}

impl Classes {
    /// Builds the tables, for a heap that `parks` freed slots or not.
    pub fn new(options: &Options, parks: bool) -> Option<Self> {
        let by_size: &mut [u8; UNITS] = meta::zeroed()?;
        let reserve = options.get(Key::OffsetReserve);
        let mut filled = 0;
        let plans = meta::fill(CLASSES, |index| {
            let slot_size = Class::new(index).slot_size();
            let largest =
                if slot_size >= LONGEST_SLOT { Some(LARGEST_SMALL) } else { offset::largest_in(slot_size, reserve) };
            let units = largest.map_or(0, |size| size / ALIGNMENT + 1).min(UNITS);
            by_size[filled..units].fill(index as u8);
            filled = units;
            Plan::new(options, parks, slot_size, (units * ALIGNMENT).saturating_sub(1))
        })?;
        let bins = meta::fill(LARGEST_IN_BIN / ALIGNMENT, |units| (Class(by_size[units]).bin() * BIN_SCALE) as u16)?;
        Some(Self { by_size, bins_by_size: (&*bins).try_into().ok()?, plans: (&*plans).try_into().ok()? })
    }

    /// The class for a block of `size` bytes, or none if it is large.
    #[inline(always)]
    pub fn of(&self, size: usize) -> Option<Class> {
        (size <= LARGEST_SMALL).then(|| Class(self.by_size[size / ALIGNMENT]))
    }

    /// A class's numbers.
    #[inline(always)]
    pub fn plan(&self, class: Class) -> &'static Plan {
        &self.plans[class.index()]
    }

    /// The checks that every class gets, if they are the same.
    pub fn common_checks(&self) -> Option<Checks> {
        let (first, last) = (self.plans[0].checks, self.plans[usize::from(self.by_size[UNITS - 1])].checks);
        (first == last).then_some(first)
    }
}
