//! A sub-bag: a run of slots of one class, with their records and bitmaps.
//!
//! Any thread may read a record. All else belongs to whoever holds the lock of the arena whose
//! shelf the sub-bag is on, or the pool's if it is on none; it is atomic only so as to be shared.

use core::ops::Range;

use super::class::Class;
use super::context::Owner;
use super::list::{Links, List};
use super::record::Record;
use crate::report::{Block, StackId};
use crate::sys::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Relaxed};
use crate::sys::{Array, Cell, Grid, Link, Located, Pages, meta, page_size};

/// See the module.
pub type SubBag = Grid<Header>;
/// One slot of a sub-bag.
pub type Slot = Cell<Header>;
/// A slot as a window holds it: twice as large, but quicker to reach.
pub type Candidate = Located<Header>;

/// The most pages in a sub-bag, so that a set of them is one word.
pub const PAGES: usize = 64;

/// The sub-bags of one class that have free slots for the same takers.
pub struct Shelf {
    /// Those sub-bags.
    pub sub_bags: List,
    /// The arena whose lock guards them.
    pub arena: usize,
    /// Their class.
    pub class: Class,
    /// Who may take from them.
    pub access: Access,
    /// In a nursery, the sub-bag that runs are being cut from.
    pub newest: Link<SubBag>,
    /// The bytes of pages that have been made resident for it.
    pub grown: AtomicUsize,
}

/// Who may take a shelf's slots. Only an open shelf's sub-bags ever leave it.
#[derive(Clone, Copy)]
pub enum Access {
    /// Any cache, for blocks without a context.
    Open,
    /// The pens that have been given runs of them.
    Nursery,
    /// One pen.
    Pen(Owner),
}

impl Shelf {
    /// An empty shelf.
    pub fn new(arena: usize, class: Class, access: Access) -> Self {
        Self { sub_bags: List::default(), arena, class, access, newest: Link::new(), grown: AtomicUsize::new(0) }
    }

    /// Whether it is [`Access::Open`].
    pub fn is_open(&self) -> bool {
        matches!(self.access, Access::Open)
    }

    /// The pen that it belongs to.
    #[inline(always)]
    pub fn owner(&self) -> Option<&Owner> {
        match &self.access {
            Access::Pen(owner) => Some(owner),
            Access::Open | Access::Nursery => None,
        }
    }
}

/// A number that only the holder of a lock changes.
#[derive(Default)]
pub struct Count(AtomicU16);

impl Count {
    /// The number.
    #[inline(always)]
    pub fn get(&self) -> usize {
        usize::from(self.0.load(Relaxed))
    }

    /// Changes the number.
    #[inline(always)]
    pub fn set(&self, value: usize) {
        self.0.store(value as u16, Relaxed);
    }
}

/// A sub-bag's bitmaps, which have a bit for each slot.
#[derive(Clone, Copy)]
pub enum Plane {
    /// The arena holds the slot, and may hand it out.
    Free,
    /// The slot is never handed out: it is spare, or touches a guard page.
    Dead,
    /// The arena holds the slot until a sweep finds no pointer to it. Only with `sweep=on`.
    Waiting,
    /// It was waiting when the sweep under way began. Only with `sweep=on`.
    Judged,
    /// That sweep has found no pointer to it so far. Only with `sweep=on`.
    Condemned,
}

/// What a sub-bag knows besides its geometry. The fields that `free` and a spill read come first.
#[derive(Default)]
#[repr(C)]
pub struct Header {
    /// The class whose window takes its freed slots: its own, or none if they belong to contexts or must wait for a sweep.
    pub window: AtomicU8,
    /// Whether it is in its arena's idle list, and has had slots back since it was last looked at there.
    pub queue: AtomicU8,
    /// The slots in [`Plane::Free`].
    pub free: Count,
    /// The slots not in [`Plane::Dead`].
    pub usable: Count,
    /// The slots that came back since pages were last released, and have not left again.
    pub idle: Count,
    /// Its shelf, which it is listed on while it has free slots.
    pub shelf: Link<Shelf>,
    bits: &'static [AtomicU64],
    /// The pages that may be in memory.
    pub resident: AtomicU64,
    /// The pages that are guards.
    pub guards: AtomicU64,
    /// The pages that have been released, and not used since.
    pub released: AtomicU64,
    /// The mappings that those guards cost.
    pub mappings: Count,
    /// Not zero while it has never been on a shelf.
    pub new: Count,
    /// Not zero while it is being reclaimed.
    pub doomed: Count,
    /// In a nursery, the slots that have been cut into runs.
    pub cut: Count,
    class: AtomicU8,
    /// Its places in lists.
    pub links: [Links; 2],
    /// The sub-bag that was made before this one.
    pub older: Option<&'static SubBag>,
    /// Each slot's object ID.
    pub ids: Array<AtomicU16>,
    /// Which window holds each free slot, if neighbours are checked.
    pub holders: Array<AtomicU16>,
    /// In a nursery, the shelf of the pen that each slot belongs to.
    pub owners: Array<Link<Shelf>>,
    /// Each slot's stacks of allocation and freeing, with `trace=on`.
    pub traces: Array<[AtomicU32; 2]>,
}

/// Makes a sub-bag with records for `capacity` slots, and no memory yet.
pub fn new(capacity: usize, swept: bool, older: Option<&'static SubBag>) -> Option<&'static SubBag> {
    let planes = 1 + if swept { Plane::Condemned } else { Plane::Dead } as usize;
    let bits = meta::zeroed_slice(capacity.div_ceil(64) * planes)?;
    Grid::new(capacity, Header { bits, older, ..Header::default() })
}

/// The places of the bits that are set.
#[inline(always)]
pub fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// The bits in `range`, of those in a word.
#[inline]
pub fn mask(range: Range<usize>) -> u64 {
    let below = |end: usize| if end >= 64 { u64::MAX } else { (1 << end) - 1 };
    below(range.end) & !below(range.start)
}

/// The bits for `slots` in one word of a bitmap.
#[inline]
fn within(word: usize, slots: &Range<usize>) -> u64 {
    mask(slots.start.saturating_sub(word * 64)..slots.end.saturating_sub(word * 64))
}

/// The runs of bits that are set.
pub fn runs(mut bits: u64) -> impl Iterator<Item = Range<usize>> {
    core::iter::from_fn(move || {
        let start = ones(bits).next()?;
        let run = start..start + (bits >> start).trailing_ones() as usize;
        bits &= !mask(run.clone());
        Some(run)
    })
}

/// Sets or clears bits in a word that the caller's lock guards.
#[inline(always)]
pub fn assign(word: &AtomicU64, bits: u64, on: bool) {
    let old = word.load(Relaxed);
    word.store(if on { old | bits } else { old & !bits }, Relaxed);
}

impl SubBag {
    /// The class of its slots.
    #[inline(always)]
    pub fn class(&self) -> Class {
        Class::new(self.class.load(Relaxed).into())
    }

    /// One bitmap; empty if the sub-bag was made without it.
    #[inline(always)]
    pub fn plane(&self, plane: Plane) -> &'static [AtomicU64] {
        let words = self.capacity().div_ceil(64);
        self.bits.get(plane as usize * words..(plane as usize + 1) * words).unwrap_or(&[])
    }

    /// The word of a bitmap that has `slot`'s bit.
    #[inline(always)]
    pub fn word_of(&self, plane: Plane, slot: Slot) -> Option<&'static AtomicU64> {
        self.bits.get(plane as usize * self.capacity().div_ceil(64) + slot.index() / 64)
    }

    /// The slots in a bitmap.
    pub fn slots_in(&'static self, plane: Plane) -> impl Iterator<Item = Slot> {
        let words = self.plane(plane).iter().enumerate();
        words
            .flat_map(|(word, bits)| ones(bits.load(Relaxed)).map(move |bit| word * 64 + bit))
            .filter_map(|index| self.cell(index))
    }

    /// Gives the sub-bag memory that is zero, in which `guards` are guard pages. Its slots start out
    /// free, but for those that touch a guard and those that `is_spare`.
    pub fn open(
        &'static self,
        pages: Pages<'static>,
        class: Class,
        guards: u64,
        mut is_spare: Option<impl FnMut() -> bool>,
    ) {
        self.class.store(class.index() as u8, Relaxed);
        self.window.store(class.index() as u8, Relaxed);
        self.seat(pages, class.slot_size());
        self.guards.store(guards, Relaxed);
        self.resident.store(0, Relaxed);
        self.released.store(0, Relaxed);
        let mut usable = 0;
        for (word, (free, dead)) in self.plane(Plane::Free).iter().zip(self.plane(Plane::Dead)).enumerate() {
            let off_guard = |bits: u64, page| bits & !within(word, &self.slots_on(page..page + 1));
            let mut bits = ones(guards).fold(within(word, &(0..self.count())), off_guard);
            if let Some(is_spare) = &mut is_spare {
                bits = ones(bits).filter(|_| !is_spare()).fold(0, |kept, bit| kept | 1 << bit);
            }
            free.store(bits, Relaxed);
            dead.store(!bits, Relaxed);
            usable += bits.count_ones() as usize;
        }
        self.usable.set(usable);
        self.free.set(usable);
    }

    /// Hands `take` the first `wanted` free ones among `slots`, clearing their bits. Answers with their
    /// number and the pages that they lie on.
    #[inline(always)]
    pub fn take_free(
        &'static self,
        slots: Range<usize>,
        wanted: usize,
        mut take: impl FnMut(Candidate),
    ) -> (usize, u64) {
        let (mut left, mut pages, cell) = (wanted, 0, self.cell_finder());
        for (word, bits) in self.plane(Plane::Free).iter().enumerate() {
            let all = bits.load(Relaxed);
            if all == 0 || left == 0 {
                continue;
            }
            let offered = all & within(word, &slots);
            let mut kept = offered;
            while kept != 0 && left != 0 {
                cell(word * 64 + kept.trailing_zeros() as usize).into_iter().for_each(&mut take);
                (kept, left) = (kept & (kept - 1), left - 1);
            }
            if let Some(last) = (offered ^ kept).checked_ilog2() {
                bits.store(all ^ offered ^ kept, Relaxed);
                pages |= self.pages_of(word * 64 + offered.trailing_zeros() as usize..word * 64 + last as usize + 1);
            }
        }
        (wanted - left, pages)
    }

    /// The indices of the slots that overlap these pages.
    pub fn slots_on(&self, pages: Range<usize>) -> Range<usize> {
        self.index_of(pages.start * page_size())..(self.index_of(pages.end * page_size() - 1) + 1).min(self.count())
    }

    /// The set of pages that these slots overlap.
    pub fn pages_of(&self, slots: Range<usize>) -> u64 {
        let shift = page_size().trailing_zeros();
        mask((slots.start * self.stride()) >> shift..((slots.end * self.stride() - 1) >> shift) + 1)
    }

    /// A run of its pages.
    pub fn run(&self, pages: Range<usize>) -> Option<Pages<'static>> {
        self.pages()?.part(pages.start * page_size()..pages.end * page_size())
    }

    /// Whether every slot in `slots` is dead or held by the arena.
    pub fn is_vacant(&self, slots: Range<usize>) -> bool {
        (slots.start / 64..slots.end.div_ceil(64)).all(|word| {
            let bits = |plane| self.plane(plane).get(word).map_or(0, |bits: &AtomicU64| bits.load(Relaxed));
            within(word, &slots) & !(bits(Plane::Free) | bits(Plane::Dead) | bits(Plane::Waiting)) == 0
        })
    }

    /// Whether every slot that can be handed out is free.
    pub fn is_empty(&self) -> bool {
        self.free.get() == self.usable.get()
    }
}

impl Slot {
    /// The slot's record.
    #[inline(always)]
    pub fn record(self) -> Record {
        Record::load(self.word())
    }

    /// The block that `record` describes, unless the slot has never had one.
    pub fn block(self, record: Record) -> Option<Block> {
        let stack = |which: usize| {
            StackId(self.grid().traces.get().get(self.index()).map_or(0, |ids| ids[which].load(Relaxed)))
        };
        let (place, freed) = (record.last_place(), if record.is_live() { StackId::default() } else { stack(1) });
        (record != Record::UNUSED).then(|| Block {
            address: self.span().start() + place.offset,
            size: place.size,
            allocated: stack(0),
            freed,
        })
    }

    /// Notes the stack that allocated the block, or the one that freed it.
    pub fn trace(self, freed: bool, stack: StackId) {
        if stack != StackId::default()
            && let Some(ids) = self.grid().traces.make(self.grid().capacity()).and_then(|all| all.get(self.index()))
        {
            ids[usize::from(freed)].store(stack.0, Relaxed);
        }
    }

    /// Notes which window holds the slot; 0 is none.
    #[inline(always)]
    pub fn set_holder(self, holder: u16) {
        if let Some(word) = self.grid().holders.get().get(self.index()) {
            word.store(holder, Relaxed);
        }
    }
}
