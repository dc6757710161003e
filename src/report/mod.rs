//! Reports: turning a fault into words, and sending them.
//!
//! Nothing here allocates, takes the loader's lock or needs much stack.
#![forbid(unsafe_code)]

mod board;
pub mod check;
mod fault;
mod log;
mod repeats;
mod sink;
mod text;
mod words;

use core::fmt::{self, Write};

use board::Board;
pub use fault::{Block, Call, Change, Detail, Entry, Fault, Kind, StackId};
use repeats::Repeats;
use sink::Sink;
pub use text::Text;
pub use words::{Edition, NamedFrame, suspect_deepbind};

use crate::options::{Key, OnError, Options};
use crate::sys::{Lock, process};

/// Room for three stacks of long paths.
type Message = Text<{ 16 << 10 }>;

struct Outbox {
    /// The last report. It stays here, so a core dump has it.
    message: Message,
    repeats: Repeats,
    board: Option<Board>,
}

static OUTBOX: Lock<Outbox> = Lock::new(Outbox { message: Text::new(), repeats: Repeats::new(), board: None });

/// Whether there may be something to say at exit.
pub fn speaks_at_exit(options: &Options) -> bool {
    options.is_on(Key::Stats) || options.is_on(Key::Verify) || options.get(Key::OnError) == OnError::Log as usize
}

/// Whether messages take more care, and so more system calls, than a last `write` to standard error.
pub fn takes_care(options: &Options) -> bool {
    speaks_at_exit(options) || !matches!(Sink::of(options), Sink::Stderr)
}

/// Takes hold of what later messages will need, while the process can still reach it. By default that is nothing.
#[inline(never)]
pub fn start(options: &Options) {
    match Sink::of(options) {
        Sink::Stderr if speaks_at_exit(options) => {
            log::keep_stderr(options.is_on(Key::Stats) || options.is_on(Key::Verify))
        }
        Sink::Stderr | Sink::Syslog => {}
        Sink::File(pattern) => _ = sink::with_path(pattern, log::keep_file),
        Sink::Check(folder) => OUTBOX.lock().board = folder.board(),
    }
}

/// Sends one report. It takes none of the heap's locks, and may be called while they are held.
///
/// `frames` lists a stack's frames, innermost first.
#[cold]
pub fn fault<I: Iterator<Item = NamedFrame>>(options: &Options, fault: &Fault, call: Call, frames: fn(StackId) -> I) {
    let sink = Sink::of(options);
    let Outbox { message, repeats, board } = &mut *OUTBOX.lock();
    let mut tally = repeats.count(fault, call);
    let compose = |message: &mut Message, remark: fmt::Arguments, editions: bool| {
        message.clear();
        sink.begin(message, true);
        words::finding(message, fault, call.entry)?;
        message.write_fmt(remark)?;
        words::stacks(message, fault, call, frames, editions)
    };
    if let Sink::Check(folder) = sink {
        let (posted, count) = tally.as_ref().map_or((None, 1), |tally| (tally.posted, tally.count));
        let posted = match posted {
            Some(posted) => folder.repeat(board.as_ref(), posted, count).map(|()| posted),
            None => {
                let _ = compose(message, format_args!(""), true);
                folder.post(board.as_ref(), message, count)
            }
        };
        if posted.is_some() {
            return tally.iter_mut().for_each(|tally| tally.posted = posted);
        }
    }

    let tally = tally.copied().unwrap_or(repeats.others);
    if tally.is_due() {
        let lines = if options.is_on(Key::Trace) { "source lines" } else { "where" };
        let step = format_args!("; to see {lines}, run the program under `s2alloc check`");
        let limited = format_args!("; seen {} times, so most repeats are left out{step}", tally.count);
        let _ = compose(message, if tally.is_limited() { limited } else { step }, false);
        message.end_with(b"\n");
        match sink {
            // The process is about to end, and a sandbox may allow no call but `write`: holding signals back takes more.
            Sink::Stderr if !speaks_at_exit(options) && call.entry != Entry::Verify => {
                process::write_error(message.bytes());
            }
            Sink::Check(_) => log::to_stderr(message.bytes()),
            _ => sink.send(message.bytes()),
        }
    }
}

/// Sends a line that is not a report. It waits for no lock.
pub fn note(options: &Options, line: fmt::Arguments) {
    let sink = Sink::of(options);
    let mut text = Text::<1024>::new();
    sink.begin(&mut text, false);
    let _ = text.write_fmt(line);
    text.end_with(b"\n");
    sink.send(text.bytes());
}

/// Sends the final count of each fault whose last repeat was left out.
pub fn finish(options: &Options) {
    if matches!(Sink::of(options), Sink::Check(_)) {
        return;
    }
    let repeats = &mut OUTBOX.lock().repeats;
    for tally in repeats.tallies().iter().filter(|tally| !tally.is_due()) {
        let (kind, entry) = (tally.kind.name(), tally.entry.name());
        note(options, format_args!("in all, the {kind} first noticed by {entry} was seen {} times", tally.count));
    }
    if !repeats.others.is_due() {
        note(options, format_args!("in all, other faults were seen {} times", repeats.others.count));
    }
    repeats.clear();
}

/// Closes any descriptor that was kept, before this code is unloaded.
pub fn stop() {
    log::release();
}

/// Takes the lock of reports, before a fork.
pub fn freeze() {
    OUTBOX.freeze();
}

/// Undoes [`freeze`], after a fork. A child counts its own faults.
pub fn thaw(in_child: bool) {
    if in_child && let Some(Outbox { repeats, board, .. }) = OUTBOX.try_lock().as_deref_mut() {
        repeats.clear();
        board.iter_mut().for_each(Board::enter_child);
        log::enter_child();
    }
    OUTBOX.thaw();
}

#[cfg(test)]
mod tests;
