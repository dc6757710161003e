//! The stacks of threads that have ended, which glibc keeps for later ones. What is on them is left over.

use core::ops::Range;

use s2alloc_linux::process::kernel_page;

use super::maps::{Area, Backing};
use super::reader::MemoryReader;

const WORD: usize = size_of::<usize>();
/// glibc's record of a thread lies within so many words of the top of its stack.
const TOP_WORDS: usize = 1024;
/// In a record, no more bytes than this come before the bounds of the stack.
const BEFORE_BOUNDS: usize = 2 << 10;
/// No stack has a longer guard.
const LONGEST_GUARD: usize = 1 << 20;

/// A stack that glibc has mapped.
pub struct ThreadStack {
    /// The part that means nothing once its thread has ended.
    pub left_over: Range<usize>,
    /// The address of its table of thread-local blocks, if that part has it. It stays allocated for the next thread.
    pub table: usize,
}

/// The stack that `area` is, if any. Its record has the start and the length of the whole side by side, guard included.
pub fn thread_stack(memory: &MemoryReader, area: &Area) -> Option<ThreadStack> {
    let Range { start, end } = area.range;
    (area.backing == Backing::Anonymous && area.readable && end - start > TOP_WORDS * WORD).then_some(())?;
    let (top, mut buffer) = (end - TOP_WORDS * WORD, [0; TOP_WORDS]);
    let words = memory.read(top, &mut buffer);
    let is_whole = |pair: &[usize]| {
        (kernel_page()..=LONGEST_GUARD).contains(&start.wrapping_sub(pair[0])) && pair[0].wrapping_add(pair[1]) == end
    };
    let bounds = words.windows(2).position(is_whole)?;
    let below_record = ThreadStack { left_over: start..top + bounds * WORD - BEFORE_BOUNDS, table: 0 };
    // On x86-64 the record starts with its own address and the table's. Its ID is -1 once the thread has been joined, until
    // when its result is still wanted.
    const ID: usize = 0x2d0 / WORD;
    let record = (0..bounds).find(|&index| cfg!(target_arch = "x86_64") && words[index] == top + index * WORD);
    Some(match record.and_then(|record| Some((record, *words.get(record + ID)? as i32))) {
        Some((record, -1)) => ThreadStack { left_over: start..end, table: words[record + 1] },
        Some((record, _)) => ThreadStack { left_over: start..top + record * WORD, table: 0 },
        None => below_record,
    })
}
