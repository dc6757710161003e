//! Adding up the lost blocks that have one stack, and reporting each such group.

use super::Moment;
use super::marks::{Marks, State};
use super::meant::{self, MEANT, REPORTED};
use crate::features::faults::report_leak;
use crate::features::hooks::BlockHooks;
use crate::heap::lookup::Location;
use crate::report::{self, Detail, Fault, Kind, StackId};
use crate::sys::{meta, mix};

/// The groups that one pass over the heap adds up. Any others wait for the next.
const GROUPS: usize = 1 << 14;
/// A search for a group's place gives up after so many.
const PROBES: usize = 16;

/// A group's key, which is never zero, its blocks and its bytes. Once it has been reported it has no blocks, and in place of
/// its bytes, the status that its blocks get.
type Group = [u64; 3];

/// A hash table of groups.
pub struct Totals(&'static mut [Group]);

/// A group's stack, and that of the direct leak that leads to it.
type Stacks = (StackId, StackId);

impl Totals {
    pub fn new() -> Option<Self> {
        meta::zeroed_slice(GROUPS).map(Self)
    }

    fn group(&mut self, (stack, owner): Stacks) -> Option<&mut Group> {
        let key = !(u64::from(stack.0) << 32 | u64::from(owner.0));
        let first = (mix(0, key as usize) >> 32) as usize;
        let mut places = (first..first + PROBES).map(|place| place % GROUPS);
        let group = &mut self.0[places.find(|&place| [0, key].contains(&self.0[place][0]))?];
        group[0] = key;
        Some(group)
    }

    /// Sends a report for each group, direct leaks first, which names one of its blocks. Answers whether any leak counts.
    pub fn report(&mut self, hooks: &BlockHooks, marks: &Marks, moment: Moment) -> bool {
        for state in [State::Direct, State::Indirect] {
            while self.pass(hooks, marks, state, moment) {}
        }
        marks.lost().any(|(location, ..)| meant::status(hooks, location) != MEANT)
    }

    /// Answers whether some groups have found no place.
    fn pass(&mut self, hooks: &BlockHooks, marks: &Marks, state: State, moment: Moment) -> bool {
        let allocated = |location: Location| hooks.stacks.of(location)[0];
        // Only `s2alloc check` has a use for the owner, whose suppression covers the group.
        let has_owner = state == State::Indirect && report::goes_to_check(hooks.heap.common.options);
        let stacks = |location| {
            (allocated(location), has_owner.then(|| marks.owner(location)).flatten().map(allocated).unwrap_or_default())
        };
        let is_new = |location| ![MEANT, REPORTED].contains(&meant::status(hooks, location));
        let lost = || marks.lost().filter(|&(location, _, found)| found == state && is_new(location));

        let (mut any, mut any_left) = (false, false);
        for (location, block, _) in lost() {
            any = true;
            match self.group(stacks(location)) {
                Some([_, blocks, bytes]) => (*blocks, *bytes) = (*blocks + 1, *bytes + block.size as u64),
                None => any_left = true,
            }
        }
        if !any {
            return false;
        }
        for (location, block, _) in lost() {
            let (stack, owner) = stacks(location);
            let Some([_, blocks, bytes]) = self.group((stack, owner)) else { continue };
            if *blocks != 0 {
                let kind = if state == State::Direct { Kind::Leak } else { Kind::IndirectLeak };
                let detail = Detail::Lost { blocks: *blocks as usize, bytes: *bytes as usize, stack, owner };
                let counts =
                    report_leak(&Fault::new(kind, block.address, Some(block)).with(detail), moment == Moment::Asked);
                (*blocks, *bytes) = (0, if counts { REPORTED } else { MEANT }.0.into());
            }
            meant::set_status(hooks, location, StackId(*bytes as u32));
        }
        self.0.fill([0; 3]);
        any_left
    }
}
