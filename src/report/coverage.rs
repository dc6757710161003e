//! What the processes under `s2alloc check` tell it of how much they have examined, and what it answers.
//!
//! It is an array of words in a file that all of them map, at the places below.

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use s2alloc_inspect::identity;
use s2alloc_inspect::wait::{self, MILLISECOND};

use crate::sys::Link;

/// The start of the folder's name, which shows that this is the right file.
pub const TOKEN: usize = 0;
/// Not zero if a debugger is to stop at each fault.
pub const BREAKS: usize = 1;
/// The programs whose heap is s2alloc's.
pub const EXAMINED: usize = 2;
/// The blocks that have been guarded.
pub const GUARDED: usize = 3;
/// The other blocks.
pub const UNGUARDED: usize = 4;
/// Not zero if the system has refused a process its watchpoints.
pub const WATCHPOINTS_REFUSED: usize = 5;
/// The processes that owed a search for leaks when [`OWING`] was full, less those of them that have made it.
pub const UNLISTED: usize = 6;
/// [`SLOTS`] answers. That to the record at a place is at that place modulo their number: twice the place, plus one if the
/// fault counts.
pub const ANSWERS: usize = 8;
/// [`SLOTS`] IDs of processes that owe a search for leaks, or zeros.
pub const OWING: usize = ANSWERS + SLOTS;
/// The command line of each of those, in [`COMMAND_WORDS`] words.
pub const COMMANDS: usize = OWING + SLOTS;
/// The length of each table.
pub const SLOTS: usize = 512;
/// A longer command line is cut.
pub const COMMAND_WORDS: usize = 16;
/// The length of the file.
pub const WORDS: usize = COMMANDS + SLOTS * COMMAND_WORDS;

/// A process counts so many unguarded blocks singly, and later ones so many at a time.
const BATCH: u64 = 256;
/// The most milliseconds to wait for an answer. Reading a large program's debug information takes many.
const PATIENCE: usize = 30_000;

static SHARED: Link<[AtomicU64; WORDS]> = Link::new();

/// Maps the file, and answers whether it is the one with this `token`.
pub(super) fn open(path: &CStr, token: u64) -> bool {
    let words = s2alloc_inspect::outlet::share(path).and_then(|words| words.first_chunk());
    SHARED.set(words.filter(|words: &&[AtomicU64; WORDS]| words[TOKEN].load(Relaxed) == token));
    SHARED.get().is_some()
}

fn add(place: usize, amount: u64) {
    SHARED.get().inspect(|words| _ = words[place].fetch_add(amount, Relaxed));
}

/// Counts this program as examined.
pub fn count_program() {
    add(EXAMINED, 1);
}

/// Counts a new block.
#[inline]
pub fn count_block(is_guarded: bool) {
    static OWN: AtomicU64 = AtomicU64::new(0);
    if SHARED.get().is_none() {
        return;
    }
    if is_guarded {
        return add(GUARDED, 1);
    }
    match OWN.fetch_add(1, Relaxed) + 1 {
        ..=BATCH => add(UNGUARDED, 1),
        count if count % BATCH == 0 => add(UNGUARDED, BATCH),
        _ => {}
    }
}

/// Notes that this process gets no watchpoints.
pub fn refuse_watchpoints() {
    add(WATCHPOINTS_REFUSED, 1);
}

fn own_slot(words: &[AtomicU64; WORDS]) -> Option<usize> {
    (0..SLOTS).find(|slot| words[OWING + slot].load(Relaxed) == identity::process() as u64)
}

/// Lists this process as one that has yet to search for leaks. After an `exec` it is listed already.
pub fn owe_search() {
    let Some(words) = SHARED.get() else { return };
    let claim =
        |slot: &usize| words[OWING + slot].compare_exchange(0, identity::process() as u64, SeqCst, Relaxed).is_ok();
    let Some(slot) = own_slot(words).or_else(|| (0..SLOTS).find(claim)) else { return add(UNLISTED, 1) };
    let mut bytes = identity::command_line().iter().copied();
    for word in &words[COMMANDS + slot * COMMAND_WORDS..][..COMMAND_WORDS] {
        word.store(u64::from_le_bytes(core::array::from_fn(|_| bytes.next().unwrap_or(0))), Relaxed);
    }
}

/// Takes this process off that list.
pub fn note_search() {
    let Some(words) = SHARED.get() else { return };
    match own_slot(words) {
        Some(slot) => words[OWING + slot].store(0, SeqCst),
        None => _ = words[UNLISTED].fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)),
    }
}

/// Takes this process off that list because its new program is left out, and tells no more.
pub(super) fn leave() {
    SHARED.get().inspect(|words| _ = own_slot(words).map(|slot| words[OWING + slot].store(0, SeqCst)));
    SHARED.set(None);
}

/// Whether a debugger is to stop at each fault.
pub fn breaks() -> bool {
    SHARED.get().is_some_and(|words| words[BREAKS].load(Relaxed) != 0)
}

/// Waits until the record at `place` has been judged and printed, and answers whether its fault counts. Without an answer
/// it does.
pub(super) fn await_answer(place: usize) -> bool {
    let Some(words) = SHARED.get() else { return true };
    for _ in 0..PATIENCE {
        let answer = words[ANSWERS + place % SLOTS].load(SeqCst) as usize;
        if answer / 2 >= place {
            return answer != 2 * place;
        }
        wait::sleep(MILLISECOND);
    }
    true
}
