//! The pool's address space: regions that are mapped as it grows, and cut from one end.
//!
//! A region is divided into stretches of under 1 MiB, or of `guard_spacing`, each ended by a guard that is in place before
//! any of the stretch is used. Those guards go with the cut that reaches them, so every page that
//! has been cut belongs to a sub-bag.

use super::guards::{GuardKind, Guards, Priority};
use crate::defence::random::Random;
use crate::heap::small::sub_bag::PAGES;
use crate::sys::{Mapping, page_size};

/// The farthest that a runaway access gets.
const REACH: usize = 1 << 20;
/// A region is a quarter of the pool so far, within these bounds: few mappings, and no huge reservation.
const REGION: (usize, usize) = (384 << 10, 64 << 20);

/// Pages for a sub-bag.
pub struct Cut {
    /// The pages.
    pub mapping: Mapping,
    /// The set of those that are guards.
    pub guards: u64,
    /// The mappings that the guards cost.
    pub mappings: usize,
}

impl Cut {
    /// Notes a guard on one of the pages.
    pub fn add(&mut self, page: usize, guard: GuardKind) {
        self.guards |= u64::from(guard != GuardKind::None) << page;
        self.mappings += guard.mappings();
    }
}

/// Where cutting has got to.
#[derive(Default)]
pub struct Frontier {
    /// What is left of the newest region.
    rest: Option<Mapping>,
    /// The pages left in the stretch, its guard included.
    stretch: usize,
    /// The guards on the first page of `rest` and on the last of the stretch.
    ends: (GuardKind, GuardKind),
    /// The bytes in all regions.
    pub mapped: usize,
}

impl Frontier {
    /// Cuts about `wanted` pages: more to make up for a guard, or fewer at the end of a stretch. A new
    /// stretch has at most `spacing` bytes, unless the cut needs more.
    pub fn cut(&mut self, wanted: usize, spacing: usize, guards: &Guards, random: &mut Random) -> Option<Cut> {
        let page = page_size();
        let rest = match self.rest.take() {
            Some(rest) => rest,
            None => self.map_region(wanted, guards)?,
        };
        let wanted = (wanted + usize::from(self.ends.0 != GuardKind::None)).min(PAGES - 1);
        if self.stretch == 0 {
            let (longest, left) = ((REACH.min(spacing) / page).max(4), rest.range().len() / page);
            // What would be left of a short stretch may be too little for the next slot.
            let is_own = spacing < REACH && 2 * wanted >= longest;
            let (longest, spread) = if is_own { (wanted + 1, 1) } else { (longest, longest.div_ceil(8)) };
            let drawn = longest - random.below(spread);
            self.stretch = if left <= longest { left } else { drawn.min(left - 2) };
            self.ends.1 = guards
                .install(rest.pages().part((self.stretch - 1) * page..self.stretch * page), Priority::StretchGuard);
        }
        let count = if wanted + 1 >= self.stretch { self.stretch } else { wanted };
        let (mapping, rest) = rest.split(count * page);
        let mut cut = Cut { mapping, guards: 0, mappings: 0 };
        cut.add(0, core::mem::take(&mut self.ends.0));
        self.stretch -= count;
        if self.stretch == 0 {
            cut.add(count - 1, core::mem::take(&mut self.ends.1));
        }
        self.rest = rest;
        Some(cut)
    }

    fn map_region(&mut self, pages: usize, guards: &Guards) -> Option<Mapping> {
        let least = (pages + 2) * page_size();
        let wanted = (self.mapped / 4).clamp(REGION.0, REGION.1).max(least);
        let region = [wanted, REACH.clamp(least, wanted), least].into_iter().find_map(Mapping::new)?;
        region.pages().refuse_huge_pages();
        self.mapped += region.range().len();
        self.ends.0 = guards.install(region.pages().part(0..page_size()), Priority::StretchGuard);
        Some(region)
    }

    /// Unmaps what is left of the region beyond the present stretch.
    pub fn unmap_unused(&mut self) {
        let before = self.uncut().len();
        self.rest = self.rest.take().filter(|_| self.stretch != 0).map(|rest| rest.split(self.stretch * page_size()).0);
        self.mapped -= before - self.uncut().len();
    }

    /// The addresses that are mapped but not yet cut.
    pub fn uncut(&self) -> core::ops::Range<usize> {
        self.rest.as_ref().map_or(0..0, Mapping::range)
    }
}
