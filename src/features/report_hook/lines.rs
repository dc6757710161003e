//! With `RUST_BACKTRACE` set, a report is followed by its stacks with their functions and lines.

use std::format;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::string::ToString;
use std::vec::Vec;

use s2alloc_inspect::outlet::{stderr, write_all};
use s2alloc_inspect::{Deadline, identity};
use s2alloc_symbols::{Symbols, from_the_call, own_place, print, up_to_main};

use super::Waiting;
use crate::report::{Occasion, Stacks};
use crate::sys::atomic::{AtomicBool, Relaxed};
use crate::sys::process;

/// The seconds that reading the debug information may hold up the end of the process.
const PATIENCE: u64 = 60;

static IS_WANTED: AtomicBool = AtomicBool::new(false);

pub fn prepare() {
    process::with_variable("RUST_BACKTRACE", |value| IS_WANTED.store(value != b"0" && super::open(), Relaxed));
}

/// Prints them to standard error, as a panic does, for the first report of each fault.
pub fn print(waiting: &Waiting) {
    if IS_WANTED.load(Relaxed) && waiting.count == 1 {
        let _deadline = waiting.is_fatal.then(|| Deadline::after(PATIENCE));
        let _ = catch_unwind(AssertUnwindSafe(|| write_all(stderr(), print::text(&lines(waiting)).as_bytes())));
    }
}

fn lines(Waiting { fault, stacks, is_access, thread: noticer, .. }: &Waiting) -> Vec<std::string::String> {
    let (thread, mut symbols) = (std::thread::current(), Symbols::new(Vec::new()));
    let name = thread.name().filter(|_| *noticer == identity::thread());
    let name = name.map_or_else(|| noticer.to_string(), |name| format!("'{name}'"));
    let mut lines = std::vec![format!("s2alloc: the source lines of that {} in thread {name}:", fault.kind.name())];
    for occasion in Occasion::ALL {
        let places = stacks.frames(occasion).map(|it| own_place(it.path, it.edition.to_string(), it.offset as u64));
        let frames = symbols.stack(&places.collect::<Vec<_>>());
        let shown = up_to_main(&frames);
        if !shown.is_empty() {
            lines.push(format!("  {} at:", occasion.title(*is_access)));
            lines.extend(print::frames(from_the_call(shown), stacks.is_cut(occasion) && shown.len() == frames.len()));
        }
    }
    lines
}
