//! Size classes, and the numbers that the options give each one.
//!
//! Slots grow by 16 bytes up to 256. From there a class is an exponent and the top bits of the
//! size, as in SlimGuard.

use crate::defence::free_check::{Form, Marking};
use crate::defence::offset::{self, ALIGNMENT};
use crate::options::{Key, Options, Profile};
use crate::sys::meta;

/// The largest block that gets a slot.
pub const LARGEST_SMALL: usize = 64 << 10;
/// A record has no room for an offset in a larger slot.
const LARGEST_SLOT: usize = 2 * LARGEST_SMALL;
/// The length of a table by class: a power of two, so that a mask keeps an index in bounds.
pub const CLASSES: usize = 128;

/// Classes for each doubling. Sixteen waste less of each slot, but lose as much to twice the windows.
const STEPS: usize = 8;
const LINEAR_END: usize = 256;
const LINEAR: usize = LINEAR_END / ALIGNMENT;
/// A window is widened until a block has this many outcomes of slot and offset: 7 bits.
const OUTCOMES: usize = 128;
const NARROWEST_WINDOW: usize = 8;
/// Slots move between a cache and an arena in batches of about this many bytes.
const BATCH_BYTES: usize = 16 << 10;
/// The most slots in a batch.
pub const BATCH: usize = 128;

/// All slots of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class(u8);

impl Class {
    /// A class that has no slots, and so no window in any cache.
    pub const NONE: Self = Self(CLASSES as u8 - 1);

    /// The class with this index.
    #[inline(always)]
    pub fn new(index: usize) -> Self {
        Self(index as u8)
    }

    /// The place in a table by class.
    #[inline(always)]
    pub fn index(self) -> usize {
        usize::from(self.0) % CLASSES
    }

    /// Every class.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::NONE.index()).map(Self::new)
    }

    /// The bytes in a slot.
    pub fn slot_size(self) -> usize {
        match self.index().checked_sub(LINEAR) {
            None => (self.index() + 1) * ALIGNMENT,
            Some(above) => ((LINEAR_END / STEPS) << (above / STEPS)) * (STEPS + 1 + above % STEPS),
        }
    }
}

/// What a class's slots get beyond the canary and the random offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checks {
    /// What a freed slot holds.
    pub form: Form,
    /// Whether each allocation checks another candidate.
    pub patrol: bool,
    /// Free slots on each side that each allocation checks.
    pub neighbours: u8,
    /// Whether freed slots are held back for a while.
    pub quarantine: bool,
    /// Whether records change by compare-and-swap.
    pub atomic: bool,
}

impl Checks {
    /// Those of the `default` profile.
    pub const DEFAULT: Self = Self { form: Form::ZERO, patrol: true, neighbours: 0, quarantine: false, atomic: false };
    /// Those of the `fast` profile.
    pub const FAST: Self =
        Self { form: Form { wiped: false, marking: Marking::First }, patrol: false, ..Self::DEFAULT };

    /// Those of the `strict` profile.
    pub const STRICT: Self = Self {
        form: Form { wiped: true, marking: Marking::Random },
        patrol: true,
        neighbours: 2,
        quarantine: true,
        atomic: true,
    };

    fn new(options: &Options, slot_size: usize) -> Self {
        let (strict, sweep) = (options.profile() == Profile::Strict, options.is_on(Key::Sweep));
        let wiped = slot_size <= options.get(Key::WipeLimit) || sweep;
        let marking = match (wiped, options.get(Key::WipeLimit)) {
            (true, _) if !strict => Marking::None,
            (false, 0) => Marking::First,
            _ => Marking::Random,
        };
        Self {
            form: Form { wiped, marking },
            patrol: options.is_on(Key::WipeLimit),
            neighbours: options.get(Key::Neighbours) as u8,
            quarantine: options.is_on(Key::Quarantine) && !sweep,
            atomic: strict,
        }
    }
}

/// One class's numbers.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The candidates among which a slot is picked.
    pub window: u16,
    /// The slots in a refill or a spill.
    pub batch: u16,
    /// The freed slots that are held back.
    pub quarantine: u32,
    /// See [`Checks`].
    pub checks: Checks,
}

impl Plan {
    fn new(options: &Options, slot_size: usize, largest: usize) -> Self {
        let widened = OUTCOMES.div_ceil(offset::positions(slot_size, largest, ALIGNMENT));
        let window = (options.get(Key::Window) / slot_size).max(NARROWEST_WINDOW).max(widened);
        let checks = Checks::new(options, slot_size);
        Self {
            window: window.min(1 << options.get(Key::Entropy)) as u16,
            batch: (BATCH_BYTES / slot_size).clamp(2, BATCH) as u16,
            quarantine: if checks.quarantine { (options.get(Key::Quarantine) / slot_size).max(1) as u32 } else { 0 },
            checks,
        }
    }
}

const UNITS: usize = LARGEST_SMALL / ALIGNMENT + 1;

/// The options as tables, so that the hot path does not branch on them.
pub struct Classes {
    by_size: &'static [u8; UNITS],
    plans: &'static [Plan; CLASSES],
}

impl Classes {
    /// Builds the tables.
    pub fn new(options: &Options) -> Option<Self> {
        let by_size: &mut [u8; UNITS] = meta::zeroed()?;
        let reserve = options.get(Key::OffsetReserve);
        let mut filled = 0;
        let plans = meta::fill(CLASSES, |index| {
            let slot_size = Class::new(index).slot_size();
            let largest =
                if slot_size >= LARGEST_SLOT { Some(LARGEST_SMALL) } else { offset::largest_in(slot_size, reserve) };
            let units = largest.map_or(0, |size| size / ALIGNMENT + 1).min(UNITS);
            by_size[filled..units].fill(index as u8);
            filled = units;
            Plan::new(options, slot_size, (units * ALIGNMENT).saturating_sub(1))
        })?;
        Some(Self { by_size, plans: (&*plans).try_into().ok()? })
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
