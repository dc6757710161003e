//! The memory whose words do not count: this crate's own, what the caller leaves out, and dead stack.

use core::ops::Range;

use s2alloc_linux::process::kernel_page;

use super::reader::MemoryReader;
use crate::os::workspace;
use crate::threads::position::ThreadPosition;
use crate::threads::stopper::MOST_THREADS;

/// A gap that does not fit is scanned, which can only keep more blocks.
const MOST: usize = MOST_THREADS + 4096;
const WORD: usize = size_of::<usize>();
/// libc's record of a thread is no larger than this.
const RECORD_WORDS: usize = 256;

/// Address ranges, in order.
pub struct Gaps {
    ranges: &'static mut [[usize; 2]],
    len: usize,
}

/// The start of the stack that libc gave a thread, if the thread is running on it.
///
/// No call that is safe here tells. But glibc and musl both put a thread's record at the top of its
/// stack, with the start and the length of the whole side by side in it.
fn own_stack(record: &[usize], position: ThreadPosition) -> Option<usize> {
    // On AArch64 the static TLS lies above the record.
    let headroom = if cfg!(target_arch = "x86_64") { 2 * kernel_page() } else { 256 << 10 };
    let fits = |start: usize, len: usize| {
        (start | len).is_multiple_of(kernel_page())
            && (1..position.stack).contains(&start)
            && position.stack < position.control_block
            && start.checked_add(len).is_some_and(|end| end.wrapping_sub(position.control_block) <= headroom)
    };
    record.windows(2).filter(|pair| fits(pair[0], pair[1])).map(|pair| pair[0]).max()
}

/// The part of a thread's own stack that lies under its frames. On any other stack, such as a
/// coroutine's, it has none that is known.
pub fn dead_stack(
    memory: &MemoryReader,
    first_stack: &Range<usize>,
    (position, is_first): (ThreadPosition, bool),
) -> Option<Range<usize>> {
    let start = if is_first && first_stack.contains(&position.stack) {
        first_stack.start
    } else {
        let below = if cfg!(target_arch = "x86_64") { 0 } else { RECORD_WORDS * WORD };
        own_stack(memory.read(position.control_block.checked_sub(below)?, &mut [0; RECORD_WORDS]), position)?
    };
    Some(start..position.stack / WORD * WORD)
}

impl Gaps {
    /// No gaps.
    pub fn new() -> Option<Self> {
        Some(Self { ranges: workspace::zeroed::<[_; MOST]>()?, len: 0 })
    }

    /// Makes them anew, of this crate's working memory and what `list` adds.
    pub fn set(&mut self, list: impl FnOnce(&mut dyn FnMut(Range<usize>))) {
        self.len = 0;
        let mut add = |gap: Range<usize>| {
            if let Some(entry) = self.ranges.get_mut(self.len) {
                *entry = [gap.start, gap.end];
                self.len += 1;
            }
        };
        workspace::pieces().for_each(&mut add);
        list(&mut add);
        self.ranges[..self.len].sort_unstable();
    }

    /// Whether they have never been found.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The parts of `range` that lie in no gap.
    pub fn outside(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let gaps = &self.ranges[..self.len];
        let first = gaps.partition_point(|gap| gap[0] <= range.start).saturating_sub(1);
        let within = gaps[first..].iter().copied().take_while(move |gap| gap[0] < range.end);
        let mut from = range.start;
        within.chain([[range.end; 2]]).filter_map(move |[start, end]| {
            let part = from..start;
            from = from.max(end);
            (!part.is_empty()).then_some(part)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn exactly_the_addresses_in_no_gap_are_left(steps in vec((0..9usize, 1..9usize), 0..8), start in 0..70usize, len in 0..70usize) {
            let mut at = 0;
            let ranges: Vec<_> = steps.iter().map(|(skip, len)| { at += skip + len; [at - len, at] }).collect();
            let expected: Vec<_> =
                (start..start + len).filter(|at| !ranges.iter().any(|gap| (gap[0]..gap[1]).contains(at))).collect();
            let gaps = Gaps { len: ranges.len(), ranges: ranges.leak() };
            prop_assert_eq!(gaps.outside(start..start + len).flatten().collect::<Vec<_>>(), expected);
        }
    }
}
