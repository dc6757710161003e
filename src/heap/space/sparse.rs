//! Wiping a long slot's first block, most of whose pages the program may never have touched.
//!
//! Reading those to see that they are zero would fault each one in, and so would the check before their release. So at the
//! first page that is zero, the rest are released unread. A later block in that slot finds them mapped by its check.

use crate::defence::canary;
use crate::defence::free_check::{first_zero_page, wipe_range};
use crate::heap::small::blocks::SmallBlocks;
use crate::heap::small::sub_bag::Slot;
use crate::sys::atomic::Relaxed;
use crate::sys::bits::mask;
use crate::sys::{Pages, Place, Readable, Span, page_size};

/// In a shorter slot the system call would cost as much as the faults that it saves.
pub const SHORTEST: usize = 16 << 10;

/// Wipes the block at `place` in `slot`, whose memory is `span`, if that can be done by releasing untouched pages. Answers
/// whether it was. No arena may be locked.
pub fn release_untouched(small: &SmallBlocks, slot: Slot, span: Span, place: Place) -> bool {
    let (sub_bag, page) = (slot.array(), page_size());
    let base = sub_bag.range().start;
    let set_of = |pages: Option<Pages>| {
        pages.map_or(0, |pages| mask((pages.start() - base) / page..(pages.start() + pages.len() - base) / page))
    };
    let whole_pages = |from: usize, to: usize| span.part(from.next_multiple_of(16)..to & !15).and_then(Pages::within);
    let own = set_of(Pages::within(span));
    if sub_bag.unread.load(Relaxed) & own == 0 {
        return false;
    }
    let unread = sub_bag.unread.fetch_and(!own, Relaxed) & own;
    let Some(inside) = whole_pages(place.offset, place.end()) else { return false };
    let untouched = first_zero_page(inside.span()).and_then(|zero| inside.part(zero + page..usize::MAX));
    let Some(untouched) = untouched.filter(|pages| small.common.retention.bytes() == 0 && pages.discard()) else {
        return false;
    };
    let from = untouched.start() - span.start();
    let end = place.end() + canary::LEN;
    wipe_range(span, place.offset..from);
    wipe_range(span, from + untouched.len()..end.min(span.len()));
    // The slack is not wiped, so whatever a stray write has left there is still found before the slot serves again.
    let slack = set_of(whole_pages(0, place.offset)) | set_of(whole_pages(end, span.len()));
    if let Some((shelf, _lock)) = small.lock_home(sub_bag) {
        let released = (set_of(Some(untouched)) | slack & unread) & sub_bag.resident.load(Relaxed);
        small.arenas[shelf.arena].note_released(sub_bag, released);
    }
    true
}
