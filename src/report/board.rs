//! The memory that `s2alloc check` shares with every process under it.
//!
//! It is mapped at the start, so a report to it needs no descriptor, path, right or system call. It is an array of
//! words: [`USED`], [`CLOSED`], and then records. A record is a word with its process in the high half and its length
//! in bytes in the low one, a word with its count, and its text. The count is zero until the text is whole.

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::sys::process;

/// The words that records have claimed, including those for which there was no room.
pub const USED: usize = 0;
/// Not zero once `check` has stopped reading.
pub const CLOSED: usize = 1;
/// Where the records start.
pub const RECORDS: usize = 2;

/// This process's view of the board.
pub struct Board {
    words: &'static [AtomicU64],
    /// Asked for in advance, since a sandbox may forbid that later.
    process: usize,
}

impl Board {
    pub fn open(path: &CStr) -> Option<Self> {
        let words = s2alloc_inspect::outlet::share(path).filter(|words| words.len() >= RECORDS)?;
        Some(Self { words, process: process::process_id() })
    }

    /// Gives later records to the child of a fork.
    pub fn enter_child(&mut self) {
        self.process = process::process_id();
    }

    /// Adds a record, and tells where its count is. Fails if there is no room, or if `check` may not see it.
    pub fn post(&self, text: &[u8], count: u64) -> Option<usize> {
        let len = 2 + text.len().div_ceil(8);
        let start = RECORDS.checked_add(self.words[USED].fetch_add(len as u64, SeqCst) as usize)?;
        let [head, total, body @ ..] = self.words.get(start..)?.get(..len)? else { return None };
        head.store((self.process << 32 | text.len()) as u64, SeqCst);
        for (word, bytes) in body.iter().zip(text.chunks(8)) {
            word.store(bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), Relaxed);
        }
        total.store(count, SeqCst);
        self.is_open().then_some(start + 1)
    }

    /// Adds one to a record's count, and answers whether `check` will see that.
    pub fn repeat(&self, place: usize) -> bool {
        self.words.get(place).map(|count| count.fetch_add(1, SeqCst)).is_some() && self.is_open()
    }

    fn is_open(&self) -> bool {
        self.words[CLOSED].load(SeqCst) == 0
    }
}
