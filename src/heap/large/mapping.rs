//! A large block's memory: one mapping, laid out as `[guard][usable pages][guard][room to grow]`.

use core::ops::Range;

use crate::defence::free_check::wipe_touched;
use crate::heap::space::guards::{GuardKind, Guards, Priority};
use crate::heap::space::policy::{alignment_for, huge_page};
use crate::sys::{Baseline, Disowned, Lent, Mapping, Pages, Readable, Reservation, Span, View, page_size};

/// A mapping is at least this long, so that a granule of the index starts within it.
pub const SHORTEST: usize = 64 << 10;
/// A free block longer than this is covered by protection rather than by markers.
const WIDE: usize = 4 << 20;

/// What the kernel has been told about transparent huge pages.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum HugePages {
    /// Nothing.
    #[default]
    AsSystem,
    Asked,
    Refused,
    /// An earlier owner may have asked for them.
    Unknown,
}

/// All that is known of a mapping besides its addresses.
#[derive(Default)]
struct State {
    is_movable: bool,
    is_slot: bool,
    /// Whether its room to grow must stay mapped: it is packed, or pointers into that room may have to be parked.
    is_pinned: bool,
    /// The offset of the second guard.
    usable_end: usize,
    /// Where an earlier block's bytes may end.
    stale_end: usize,
    front: GuardKind,
    back: GuardKind,
    /// The guard over the usable pages while they are free.
    cover: GuardKind,
    huge_pages: HugePages,
}

/// A mapping and its guards. It is a `BlockMapping<Lent>` while the program has a block in it.
pub struct BlockMapping<M = Mapping> {
    memory: M,
    state: State,
}

/// The length of a mapping with room for `usable` bytes.
pub fn len_for(usable: usize) -> Option<usize> {
    usable.checked_add(2 * page_size())?.max(SHORTEST).checked_next_multiple_of(page_size())
}

impl BlockMapping<Lent> {
    /// Takes the memory back from the program, if `disowned` is for its block.
    pub fn take_back(self, disowned: &mut Disowned) -> Result<BlockMapping, Self> {
        let Self { memory, state } = self;
        match memory.take_back(disowned) {
            Ok(memory) => Ok(BlockMapping { memory, state }),
            Err(memory) => Err(Self { memory, state }),
        }
    }

    /// Unmaps any room to grow that may go. See [`Lent::truncate`].
    pub fn unmap_room(&mut self, announce: impl FnOnce(Range<usize>)) {
        self.memory.truncate(announce);
    }

    /// The bytes between the guards, to read beside the program.
    pub fn view(&self) -> Option<View<'_>> {
        self.memory.view(page_size()..self.state.usable_end)
    }
}

impl BlockMapping {
    /// A mapping of `len` bytes whose usable pages meet `align`. It has none until [`Self::set_usable`].
    ///
    /// A movable one is counted against the budget of mappings, and so may move or be unmapped. Any other is packed: it
    /// leaves no hole beside its neighbours, so the kernel merges them and they cost no mappings.
    pub fn new(len: usize, align: usize, is_movable: bool) -> Option<Self> {
        let map = |align| Mapping::with_second_page_aligned(len, align, !is_movable);
        let preferred = align.max(alignment_for(len));
        let memory = map(preferred).or_else(|| (preferred > align.max(page_size())).then(|| map(align))?)?;
        let state = State { is_movable, is_pinned: !is_movable, usable_end: page_size(), ..State::default() };
        Some(Self { memory, state })
    }

    /// Lends the program the block at `address`.
    pub fn lend(self, address: usize) -> BlockMapping<Lent> {
        let needed = self.needed();
        BlockMapping { memory: Lent::new(self.memory, address, needed), state: self.state }
    }

    /// Whether it may move or be unmapped. See [`Self::new`].
    pub fn is_movable(&self) -> bool {
        self.state.is_movable
    }

    /// Whether it is a large slot, which keeps its guards and its pages from one block to the next.
    pub fn is_slot(&self) -> bool {
        self.state.is_slot
    }

    /// Makes it a large slot, or ends that.
    pub fn set_slot(&mut self, is_slot: bool) {
        self.state.is_slot = is_slot;
    }

    /// Keeps its room to grow mapped for as long as its block lives.
    pub fn pin(&mut self) {
        self.state.is_pinned = true;
    }

    /// The bytes that must stay mapped.
    fn needed(&self) -> usize {
        let is_all_needed = self.state.is_pinned || self.state.is_slot;
        if is_all_needed { usize::MAX } else { (self.state.usable_end + page_size()).max(SHORTEST) }
    }

    /// Its addresses.
    pub fn range(&self) -> Range<usize> {
        self.memory.range()
    }

    /// Its length, guards and room included.
    pub fn len(&self) -> usize {
        self.range().len()
    }

    /// The most bytes that can lie between its guards.
    pub fn capacity(&self) -> usize {
        self.len() - 2 * page_size()
    }

    fn part(&self, range: Range<usize>) -> Option<Pages<'_>> {
        self.memory.pages().part(range)
    }

    fn usable_pages(&self) -> Option<Pages<'_>> {
        self.part(page_size()..self.state.usable_end)
    }

    /// The bytes between the guards.
    pub fn usable(&self) -> Option<Span<'_>> {
        self.usable_pages().map(Pages::span)
    }

    /// Undoes any `mprotect` and markers of the program's, so that a freed block can be read. A movable mapping
    /// loses its guards by the same calls, since it is about to move or go.
    pub fn unprotect(&mut self, guards: &Guards) {
        let pages = if self.is_movable() { Some(self.memory.pages()) } else { self.usable_pages() };
        let Some(pages) = pages else { return };
        let (allowed, unmarked) = (pages.allow(), pages.unmark_guard());
        for guard in [&mut self.state.front, &mut self.state.back] {
            let is_gone = if *guard == GuardKind::Marker { unmarked } else { allowed };
            if self.state.is_movable && is_gone {
                guards.forget(core::mem::take(guard));
            }
        }
    }

    fn remove_back_guard(&mut self, guards: &Guards) -> bool {
        let end = self.state.usable_end;
        guards.remove(self.memory.pages().part(end..end + page_size()), &mut self.state.back)
    }

    /// Removes the guards that would stop the pages from moving as one mapping.
    fn remove_guards(&mut self, guards: &Guards) -> bool {
        self.remove_back_guard(guards)
            && (self.state.front != GuardKind::Protection
                || guards.remove(self.memory.pages().part(0..page_size()), &mut self.state.front))
    }

    /// Puts the guards around `usable` bytes, which the mapping has room for. Bytes that become
    /// usable are zero. Fails, changing nothing, if the old guard cannot be removed.
    #[must_use]
    pub fn set_usable(&mut self, usable: usize, guards: &Guards) -> bool {
        let (page, old_end) = (page_size(), self.state.usable_end);
        let end = page + usable.next_multiple_of(page);
        if end != old_end && !self.remove_back_guard(guards) {
            return false;
        }
        let (pages, state) = (self.memory.pages(), &mut self.state);
        if state.front == GuardKind::None {
            state.front = guards.install(pages.part(0..page), Priority::LargeGuard);
        }
        if state.back == GuardKind::None {
            state.back = guards.install(pages.part(end..end + page), Priority::LargeGuard);
        }
        // The wipe comes last: it pushes all else out of the CPU's caches, the kernel's data too.
        if let Some(stale) = pages.span().part(old_end..end.min(state.stale_end)) {
            wipe_touched(Baseline, stale);
        }
        if end < old_end {
            state.stale_end = state.stale_end.max(old_end);
        }
        state.usable_end = end;
        true
    }

    /// Asks for huge pages if they are `wanted`, and otherwise undoes any earlier request for them.
    pub fn choose_huge_pages(&mut self, wanted: bool) {
        if wanted && self.state.huge_pages != HugePages::Asked {
            self.memory.pages().ask_for_huge_pages();
            self.state.huge_pages = HugePages::Asked;
        } else if !wanted && matches!(self.state.huge_pages, HugePages::Asked | HugePages::Unknown) {
            self.refuse_huge_pages();
        }
    }

    fn refuse_huge_pages(&mut self) {
        self.memory.pages().refuse_huge_pages();
        self.state.huge_pages = HugePages::Refused;
    }

    /// Gives up the memory beyond the usable pages, and the addresses too unless they are pinned. `announce` is
    /// first told how many bytes will be left at most.
    pub fn release_room(&mut self, announce: impl FnOnce(usize)) {
        announce(self.needed());
        self.truncate(self.needed());
        self.release_from(self.state.usable_end);
    }

    /// Gives up the memory from `offset` on, unless it is locked.
    pub fn release_from(&mut self, offset: usize) {
        if self.part(offset..usize::MAX).is_none_or(Pages::discard) {
            self.state.stale_end = self.state.stale_end.min(offset);
        }
    }

    /// Shortens the mapping to `len` bytes, which must leave it its guards.
    pub fn truncate(&mut self, len: usize) {
        self.memory.truncate(len);
        self.state.stale_end = self.state.stale_end.min(len);
    }

    /// Lengthens the mapping, as [`Mapping::grow`] does. Call [`Self::set_usable`] next in any case.
    pub fn grow(&mut self, len: usize, guards: &Guards) -> Result<Option<Reservation>, ()> {
        self.choose_huge_pages(false);
        if self.remove_guards(guards) { self.memory.grow(len) } else { Err(()) }
    }

    /// Readies a freed block's pages to move: it loses its guards, and has no usable pages left. Answers whether the
    /// pages are locked, unless a guard could not be removed.
    pub fn prepare_move(&mut self, guards: &Guards) -> Option<bool> {
        self.remove_guards(guards).then_some(())?;
        self.state.stale_end = self.state.stale_end.max(self.state.usable_end + page_size());
        self.state.usable_end = page_size();
        self.state.is_pinned = false;
        // The program never had the first page, so only `mlockall` keeps that from being discarded.
        Some(!self.part(0..page_size())?.discard())
    }

    /// Moves the pages to new addresses, and answers with the old ones. The move fails unless all pages are like the
    /// first, so no lock or advice of the program's comes along.
    pub fn relocate(&mut self) -> Option<Reservation> {
        let align = alignment_for(self.len());
        self.memory.relocate(align).or_else(|| {
            // Advice about huge pages is common, as from NumPy, and other advice can make it uniform again.
            self.refuse_huge_pages();
            self.memory.relocate(align)
        })
    }

    /// [`Self::relocate`] for pages that `mlockall` has locked. See [`Mapping::relocate_locked`].
    pub fn relocate_locked(&mut self) -> Result<Option<Reservation>, ()> {
        self.doubt_huge_pages();
        if self.memory.pages().forget_advice() { self.memory.relocate_locked() } else { Err(()) }
    }

    fn doubt_huge_pages(&mut self) {
        if self.len() > huge_page() {
            self.state.huge_pages = HugePages::Unknown;
        }
    }

    /// Zeroes what an earlier block left, so that it holds no pointers.
    pub fn scrub(&mut self, guards: &Guards) {
        let usable = self.state.stale_end.min(self.len() - page_size()).saturating_sub(page_size());
        if self.set_usable(usable, guards) && self.remove_back_guard(guards) {
            (self.state.usable_end, self.state.stale_end) = (page_size(), 0);
        }
    }

    /// Makes a freed block inaccessible where it is, keeping the mapping.
    pub fn cover(&mut self, guards: &Guards) {
        if !self.part(page_size()..usize::MAX).is_some_and(Pages::discard) {
            self.state.stale_end = self.state.stale_end.max(self.state.usable_end);
            if let Some(usable) = self.usable() {
                usable.clear(0..usable.len());
            }
        }
        let install = if self.state.usable_end > WIDE { Guards::install_wide } else { Guards::install };
        self.state.cover = install(guards, self.usable_pages(), Priority::LargeGuard);
    }

    /// Undoes [`Self::cover`], leaving no usable pages.
    #[must_use]
    pub fn uncover(&mut self, guards: &Guards) -> bool {
        let covered = self.memory.pages().part(page_size()..self.state.usable_end);
        if !guards.remove(covered, &mut self.state.cover) || !self.remove_back_guard(guards) {
            return false;
        }
        // Where advice is refused, there is none to undo.
        let _ = self.memory.pages().forget_advice();
        self.doubt_huge_pages();
        // If no guard could be had, the freed block may have been written to.
        (self.state.usable_end, self.state.stale_end) = (page_size(), usize::MAX);
        self.release_from(page_size());
        true
    }

    /// The bare mapping, with its guards accounted for as gone.
    pub fn into_memory(self, guards: &Guards) -> Mapping {
        for guard in [self.state.front, self.state.back, self.state.cover] {
            guards.forget(guard);
        }
        self.memory
    }
}
