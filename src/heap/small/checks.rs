//! The hot path: allocating, freeing and resizing a small block within one cache, without a lock.
//!
//! Each function either does its whole job or changes nothing, and leaves the rest to `small.rs`.
//! They are inlined with constant [`Checks`], which leaves each profile only its own branches.

use super::class::{Checks, Class, LARGEST_SMALL};
use super::record::{Record, State};
use super::sub_bag::{Candidate, Slot, ones};
use super::window::{Turn, Window};
use super::{Heap, Request};
use crate::defence::canary::Canary;
use crate::defence::free_check::{Contents, Form};
use crate::defence::random::Random;
use crate::defence::{Place, offset};
use crate::sys::atomic::{AtomicU32, Relaxed};
use crate::sys::{Isa, MacKey, Span, prefetch};

/// Why an allocation could not go ahead.
#[derive(Clone, Copy)]
pub enum Stall {
    /// The window needs a refill or a new seed.
    Window,
    /// This free slot is not as it was left.
    Suspect(Slot),
}

/// A slot that an address led to.
#[derive(Clone, Copy)]
pub struct Found {
    /// The slot.
    pub slot: Slot,
    /// The same, for a window.
    pub candidate: Candidate,
    /// The class whose window takes it when it is freed; none if it belongs to a context or must wait for a sweep.
    pub class: Class,
    /// Its memory.
    pub span: Span<'static>,
    /// Where its record is.
    pub word: &'static AtomicU32,
    /// Its record when it was found.
    pub record: Record,
}

/// What a free slot should hold, given its record.
#[inline(always)]
pub fn contents(isa: impl Isa, key: &MacKey, form: Form, span: Span<'static>, record: Record) -> Contents<'static> {
    // Apart, each arm knows its form when it is compiled.
    if form != Form::ZERO && record.state() == State::Freed {
        Contents::of(isa, key, form, span, record.place())
    } else {
        Contents::of(isa, key, Form::ZERO, span, record.place())
    }
}

/// A slot that has never been used goes unread, since reading would fault its page in twice. But one
/// of up to this many bytes shares its page, and costs less to read than to ask about, unless
/// the window is `quiet` and most of its pages will never be touched.
const ALWAYS_READ: usize = 128;

#[inline(always)]
fn is_worth_reading(slot: Slot, span: Span, quiet: bool) -> bool {
    span.len() <= ALWAYS_READ && !quiet || slot.record() != Record::UNUSED
}

#[inline(always)]
fn check_whole(isa: impl Isa, key: &MacKey, form: Form, slot: Slot, span: Span<'static>) -> Result<(), Stall> {
    let record = slot.record();
    let sound = record == Record::UNUSED || contents(isa, key, form, span, record).is_intact(isa);
    if sound { Ok(()) } else { Err(Stall::Suspect(slot)) }
}

/// Checks the head of a slot that is as long as `like`.
#[inline(always)]
fn patrol(
    isa: impl Isa,
    key: &MacKey,
    form: Form,
    quiet: bool,
    other: Candidate,
    like: Candidate,
) -> Result<(), Stall> {
    let slot = other.cell();
    let record = if form == Form::ZERO { Record::UNUSED } else { slot.record() };
    let sound = other.span_like(like).is_some_and(
        #[inline(always)]
        |span| !is_worth_reading(slot, span, quiet) || contents(isa, key, form, span, record).head_is_intact(isa),
    );
    if sound { Ok(()) } else { Err(Stall::Suspect(slot)) }
}

/// Asks the CPU for what [`patrol`] reads.
#[inline(always)]
fn prefetch_head(form: Form, slot: Candidate) {
    if form == Form::ZERO { prefetch(slot.span().start()) } else { slot.prefetch(slot.span().len().min(128)) }
}

/// Checks the slot that is to be handed out, and patrols another. Answers with what the first holds.
#[inline(always)]
fn check_turn(
    isa: impl Isa,
    key: &MacKey,
    checks: Checks,
    quiet: bool,
    turn: &Turn,
    candidate: Candidate,
    record: Record,
) -> Result<Contents<'static>, Stall> {
    let (slot, span) = (candidate.cell(), candidate.span());
    let left = contents(isa, key, checks.form, span, record);
    if record.is_live() || !((span.len() > ALWAYS_READ || quiet) && record == Record::UNUSED || left.is_intact(isa)) {
        return Err(Stall::Suspect(slot));
    }
    if checks.patrol {
        patrol(isa, key, checks.form, quiet, turn.patrolled(), candidate)?;
    }
    Ok(left)
}

/// Checks the slots beside `slot` that this window holds. Any other may be changing hands.
#[inline(always)]
fn check_neighbours(isa: impl Isa, key: &MacKey, checks: Checks, holder: u16, slot: Slot) -> Result<(), Stall> {
    let (sub_bag, reach) = (slot.grid(), usize::from(checks.neighbours));
    let (holders, first) = (sub_bag.holders.get(), slot.index().wrapping_sub(reach));
    // Whether a neighbour is held is a coin toss, so that is gathered without a branch.
    let mut held = 0;
    for step in 0..2 * reach + 1 {
        held |= u64::from(holders.get(first.wrapping_add(step)).is_some_and(|by| by.load(Relaxed) == holder)) << step;
    }
    let find = sub_bag.cell_finder();
    for step in ones(held & !(1 << reach)) {
        if let Some(neighbour) = find(first.wrapping_add(step)) {
            check_whole(isa, key, checks.form, neighbour.cell(), neighbour.span())?;
        }
    }
    Ok(())
}

/// Hands out the window's next slot, and answers with the block's address.
#[inline(always)]
pub fn allocate(
    isa: impl Isa,
    key: &MacKey,
    checks: Checks,
    quiet: bool,
    window: &mut Window,
    random: &mut Random,
    request: Request,
) -> Result<usize, Stall> {
    // Drawn first, while registers are plentiful. To waste a draw changes nothing that matters.
    let (for_pick, for_offset) = random.pair();
    let mut turn = window.turn().ok_or(Stall::Window)?;
    if checks.patrol {
        prefetch_head(checks.form, turn.patrolled_soon());
    }
    let candidate = turn.slot();
    let (slot, span, record) = (candidate.cell(), candidate.span(), candidate.cell().record());
    #[allow(clippy::if_same_then_else, reason = "compiled apart, the commonest lengths take no further branch")]
    let left = if checks.form == Form::ZERO && (32..=ALWAYS_READ).contains(&span.len()) {
        check_turn(isa, key, checks, quiet, &turn, candidate, record)?
    } else {
        check_turn(isa, key, checks, quiet, &turn, candidate, record)?
    };

    if checks.quarantine
        && let Some(quarantine) = turn.quarantine()
        && let Some(held) = quarantine.patrolled()
    {
        if let Some(soon) = quarantine.patrolled_soon() {
            prefetch_head(checks.form, soon.locate());
        }
        patrol(isa, key, checks.form, quiet, held.locate(), candidate)?;
        quarantine.advance();
    }
    if checks.neighbours != 0 && *turn.holder != 0 {
        check_neighbours(isa, key, checks, *turn.holder, slot)?;
        slot.set_holder(0);
    }

    let next = turn.pick(for_pick);
    next.prefetch(span.len());
    if checks.neighbours != 0 {
        // The starts and the middles of two slots on each side.
        for halves in [-4, -3, -2, -1, 1, 3, 4, 5, 6] {
            prefetch(next.span().start().wrapping_add_signed(halves * (span.len() / 2) as isize));
        }
    }
    left.erase_mark();
    // A slot that was wiped is zero already.
    Ok(hand_out(isa, key, slot, span, for_offset, request.zeroed(request.zeroed && !record.form(checks.form).wiped)))
}

/// Puts a block in a sound free slot, and answers with its address.
#[inline(always)]
pub fn hand_out(isa: impl Isa, key: &MacKey, slot: Slot, span: Span, random: u32, request: Request) -> usize {
    let place = Place { offset: offset::draw(random, span, request.room, request.align), size: request.size };
    if request.zeroed
        && let Some(block) = span.units(place.offset, place.size as u32)
    {
        block.wipe(isa);
    }
    Canary::of(isa, key, span, place).write_new();
    Record::new(State::Live, place).store(slot.word());
    span.start() + place.offset
}

impl Heap {
    /// The slot that holds `address`.
    #[inline(always)]
    pub(super) fn find(&self, address: usize) -> Option<Found> {
        let sub_bag = self.sub_bags.get(address)?;
        let (candidate, span, word) = sub_bag.cell_at(address)?;
        Some(Found {
            slot: candidate.cell(),
            candidate,
            class: Class::new(sub_bag.window.load(Relaxed).into()),
            span,
            word,
            record: Record::load(word),
        })
    }
}

impl Found {
    /// The place of the untagged live block at `address`, if there is one and it has any size `claimed`.
    #[inline(always)]
    pub fn place(self, address: usize, claimed: Option<usize>) -> Option<Place> {
        let offset = address - self.span.start();
        let size = self.record.size_if_live_at(offset).filter(|&size| claimed.is_none_or(|claimed| claimed == size))?;
        Some(Place { offset, size })
    }

    /// The canary of the block at `place`, unless the block has overflowed.
    #[inline(always)]
    pub fn intact_canary(self, isa: impl Isa, key: &MacKey, place: Place) -> Option<Canary<'static>> {
        let canary = Canary::of(isa, key, self.span, place);
        if canary.is_intact() { Some(canary) } else { None }
    }

    /// Turns the live block at `place` into a free slot. Fails if another thread is seen to be first.
    #[inline(always)]
    pub fn retire(self, isa: impl Isa, key: &MacKey, checks: Checks, place: Place) -> bool {
        // Made before the record's fence, the mark shares one MAC with the canary.
        let left = Contents::of(isa, key, checks.form, self.span, place);
        let first = self.record.withdraw(self.word, checks.atomic);
        if first {
            left.write(isa, place);
        }
        first
    }

    /// Whether the block at `place` can become `size` bytes where it is, without wasting most of its slot.
    #[inline(always)]
    pub fn can_hold(self, place: Place, size: usize) -> bool {
        size < self.span.len() - place.offset
            && size <= LARGEST_SMALL
            && (size >= place.size || 2 * size + 64 >= self.span.len())
    }

    /// Makes the block at `place` `size` bytes long. Fails if another thread is seen to free it first.
    #[inline(always)]
    pub fn resize(
        self,
        isa: impl Isa,
        key: &MacKey,
        atomic: bool,
        (place, canary): (Place, Canary),
        size: usize,
    ) -> bool {
        if !self.record.withdraw(self.word, atomic) {
            return false;
        }
        let resized = Place { size, ..place };
        canary.erase();
        if size < place.size {
            self.span.clear(resized.end()..place.end());
        }
        Canary::of(isa, key, self.span, resized).write();
        Record::new(self.record.state(), resized).store(self.word);
        true
    }
}
