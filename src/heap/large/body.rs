//! A large block's memory: one mapping, laid out as `[guard][usable pages][guard][room to grow]`.

use core::ops::Range;

use crate::defence::free_check::wipe_touched;
use crate::heap::space::guards::{GuardKind, Guards, Need};
use crate::sys::{Baseline, Disowned, Lent, Mapping, Pages, Readable, Reservation, Span, View, page_size};

/// A mapping is at least this long, so that a granule of the index starts within it.
pub const SHORTEST: usize = 64 << 10;
/// A free block longer than this is covered by protection rather than by markers.
const WIDE: usize = 4 << 20;

/// The mapping, and the state of its guards. It is a `Body<Lent>` while the program has a block in it.
pub struct Body<M = Mapping> {
    mapping: M,
    /// Whether it is counted against the budget of mappings, and so may move or be unmapped. Otherwise it is kept: it
    /// stays where it is and serves one block after another. The kernel merges such neighbours, so they cost no mappings.
    pub is_own: bool,
    /// Whether its room to grow must stay mapped: it is kept, or pointers into that room may have to be parked.
    pub is_pinned: bool,
    /// The offset of the second guard.
    fence: usize,
    /// Where an earlier block's bytes may end.
    stale: usize,
    front: GuardKind,
    back: GuardKind,
    /// The guard over the usable pages while they are free.
    cover: GuardKind,
}

/// The length of a mapping with room for `usable` bytes.
pub fn len_for(usable: usize) -> Option<usize> {
    usable.checked_add(2 * page_size())?.max(SHORTEST).checked_next_multiple_of(page_size())
}

impl<M> Body<M> {
    fn swap<N>(self, new: N) -> (Body<N>, M) {
        let Self { mapping, is_own, is_pinned, fence, stale, front, back, cover } = self;
        (Body { mapping: new, is_own, is_pinned, fence, stale, front, back, cover }, mapping)
    }
}

impl Body<Lent> {
    /// Takes the memory back from the program, if `disowned` is for its block.
    pub fn take_back(self, disowned: &mut Disowned) -> Result<Body, Self> {
        let (rest, lent) = self.swap(());
        match lent.take_back(disowned) {
            Ok(mapping) => Ok(rest.swap(mapping).0),
            Err(lent) => Err(rest.swap(lent).0),
        }
    }

    /// Unmaps any room to grow that may go. See [`Lent::truncate`].
    pub fn shed_room(&mut self, announce: impl FnOnce(Range<usize>)) {
        self.mapping.truncate(announce);
    }

    /// The bytes between the guards, to read beside the program.
    pub fn view(&self) -> Option<View<'_>> {
        self.mapping.view(page_size()..self.fence)
    }
}

impl Body {
    /// Lends the program the block at `address`.
    pub fn lend(self, address: usize) -> Body<Lent> {
        let (needed, (rest, mapping)) = (self.needed(), self.swap(()));
        rest.swap(Lent::new(mapping, address, needed)).0
    }

    /// The bytes that must stay mapped.
    fn needed(&self) -> usize {
        if self.is_pinned { usize::MAX } else { (self.fence + page_size()).max(SHORTEST) }
    }

    /// The addresses.
    pub fn range(&self) -> Range<usize> {
        self.mapping.range()
    }

    /// Maps `len` bytes whose usable pages meet `align`. It has no usable pages until [`Self::fence_at`].
    pub fn new(len: usize, align: usize, is_own: bool) -> Option<Self> {
        let mapping = Mapping::with_second_page_aligned(len, align)?;
        let (front, back, cover) = Default::default();
        Some(Self { mapping, is_own, is_pinned: !is_own, fence: page_size(), stale: 0, front, back, cover })
    }

    /// The whole mapping.
    pub fn pages(&self) -> Pages<'_> {
        self.mapping.pages()
    }

    fn usable_pages(&self) -> Option<Pages<'_>> {
        self.pages().part(page_size()..self.fence)
    }

    /// The bytes between the guards.
    pub fn usable(&self) -> Option<Span<'_>> {
        self.usable_pages().map(Pages::span)
    }

    /// Undoes any `mprotect` and markers of the program's, so that a freed block can be read. A mapping of our own
    /// loses its guards by the same calls, since it is about to move or go.
    pub fn unprotect(&mut self, guards: &Guards) {
        let Some(pages) = (if self.is_own { Some(self.pages()) } else { self.usable_pages() }) else { return };
        let (allowed, unmarked) = (pages.allow(), pages.unmark_guard());
        for guard in [&mut self.front, &mut self.back] {
            if self.is_own && if *guard == GuardKind::Marker { unmarked } else { allowed } {
                guards.forget(core::mem::take(guard));
            }
        }
    }

    fn open_back(&mut self, guards: &Guards) -> bool {
        guards.remove(self.mapping.pages().part(self.fence..self.fence + page_size()), &mut self.back)
    }

    /// Removes the guards that would stop the pages from moving as one mapping.
    fn open(&mut self, guards: &Guards) -> bool {
        self.open_back(guards)
            && (self.front != GuardKind::Protection
                || guards.remove(self.mapping.pages().part(0..page_size()), &mut self.front))
    }

    /// Puts the guards around `usable` bytes, which the mapping has room for. Bytes that become
    /// usable are zero. Fails, changing nothing, if the old guard cannot be removed.
    #[must_use]
    pub fn fence_at(&mut self, usable: usize, guards: &Guards) -> bool {
        let (page, old) = (page_size(), self.fence);
        let fence = page + usable.next_multiple_of(page);
        if fence != old && !self.open_back(guards) {
            return false;
        }
        let pages = self.mapping.pages();
        if let Some(stale) = pages.span().part(old..fence.min(self.stale)) {
            wipe_touched(Baseline, stale);
        }
        if self.front == GuardKind::None {
            self.front = guards.install(pages.part(0..page), Need::LargeGuard);
        }
        if self.back == GuardKind::None {
            self.back = guards.install(pages.part(fence..fence + page), Need::LargeGuard);
        }
        (self.fence, self.stale) = (fence, if fence < old { self.stale.max(old) } else { self.stale });
        true
    }

    /// Gives up the memory beyond the usable pages, and the addresses too unless they are pinned. `announce` is
    /// first told how many bytes will be left at most.
    pub fn shed(&mut self, announce: impl FnOnce(usize)) {
        announce(self.needed());
        self.truncate(self.needed());
        if self.pages().part(self.fence..usize::MAX).is_none_or(Pages::discard) {
            self.stale = self.stale.min(self.fence);
        }
    }

    /// Shortens the mapping to `len` bytes, which must leave it its guards.
    pub fn truncate(&mut self, len: usize) {
        self.mapping.truncate(len);
        self.stale = self.stale.min(len);
    }

    /// Lengthens the mapping, as [`Mapping::grow`] does. Call [`Self::fence_at`] next in any case.
    pub fn grow(&mut self, len: usize, guards: &Guards) -> Result<Option<Reservation>, ()> {
        if self.open(guards) { self.mapping.grow(len) } else { Err(()) }
    }

    /// Moves a freed block's pages to new addresses for the next block, and answers with the old ones.
    /// Fails if the last owner has left something on them that cannot be undone, such as `mlock`.
    pub fn recycle(&mut self, guards: &Guards) -> Option<Reservation> {
        // Discarding fails on locked memory. The move fails unless all the pages are like the first, which the
        // program never had, so none of its advice comes along.
        let clean = self.open(guards) && self.pages().part(0..page_size())?.discard();
        let old = clean.then(|| self.mapping.relocate())??;
        (self.stale, self.fence) = (self.stale.max(self.fence + page_size()), page_size());
        self.is_pinned = false;
        Some(old)
    }

    /// Zeroes what an earlier block left, so that it holds no pointers.
    pub fn scrub(&mut self, guards: &Guards) {
        let usable = self.stale.min(self.pages().len() - page_size()).saturating_sub(page_size());
        if self.fence_at(usable, guards) && self.open_back(guards) {
            (self.fence, self.stale) = (page_size(), 0);
        }
    }

    /// Makes a freed block inaccessible where it is, keeping the mapping.
    pub fn cover(&mut self, guards: &Guards) {
        let inside = self.pages().part(page_size()..usize::MAX);
        if !inside.is_some_and(Pages::discard) {
            self.stale = self.stale.max(self.fence);
            self.usable().into_iter().for_each(|usable| usable.clear(0..usable.len()));
        }
        let install = if self.fence > WIDE { Guards::install_wide } else { Guards::install };
        self.cover = install(guards, self.usable_pages(), Need::LargeGuard);
    }

    /// Undoes [`Self::cover`], leaving no usable pages.
    #[must_use]
    pub fn uncover(&mut self, guards: &Guards) -> bool {
        let opened = guards.remove(self.mapping.pages().part(page_size()..self.fence), &mut self.cover)
            && self.open_back(guards);
        if opened {
            // Where advice is refused, there is none to undo.
            let _ = self.pages().forget_advice();
            // If no guard could be had, the freed block may have been written to.
            let clean = self.pages().part(page_size()..usize::MAX).is_some_and(Pages::discard);
            (self.stale, self.fence) = (if clean { 0 } else { usize::MAX }, page_size());
        }
        opened
    }

    /// The bare mapping, with its guards accounted for as gone.
    pub fn into_mapping(self, guards: &Guards) -> Mapping {
        [self.front, self.back, self.cover].into_iter().for_each(|guard| guards.forget(guard));
        self.mapping
    }
}
