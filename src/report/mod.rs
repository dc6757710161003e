//! Reports: turning a fault into words, and sending them.
//!
//! Nothing here allocates, takes the loader's lock or needs much stack.
#![forbid(unsafe_code)]

mod fault;
mod log;
mod repeats;
mod sink;
mod text;
mod words;

use core::fmt::{self, Write};

pub use fault::{Block, Call, Change, Detail, Entry, Fault, Kind, StackId};
use repeats::Repeats;
pub use sink::CHECK_SUFFIX;
use sink::Sink;
pub use text::Text;
use words::NamedFrame;

use crate::options::{Key, Options};
use crate::sys::Lock;

/// Room for three stacks of long paths.
type Message = Text<{ 16 << 10 }>;

struct Outbox {
    /// The last report. It stays here, so a core dump has it.
    message: Message,
    repeats: Repeats,
}

static OUTBOX: Lock<Outbox> = Lock::new(Outbox { message: Text::new(), repeats: Repeats::new() });

/// Sends one report. It takes none of the heap's locks, and may be called while they are held.
///
/// `frames` lists a stack's frames, innermost first.
#[cold]
pub fn fault<I: Iterator<Item = NamedFrame>>(options: &Options, fault: &Fault, call: Call, frames: fn(StackId) -> I) {
    let sink = Sink::of(options);
    let Outbox { message, repeats } = &mut *OUTBOX.lock();
    let tally = repeats.count(fault, call);
    let compose = |message: &mut Message, remark: fmt::Arguments| {
        message.clear();
        sink.begin(message, true);
        words::finding(message, fault, call.entry)?;
        message.write_fmt(remark)?;
        words::stacks(message, fault, call, frames)
    };
    if sink.is_for_check() {
        if let Some(tally) = tally.as_ref().filter(|tally| tally.end != 0) {
            return sink.amend(tally.end, count_line(tally.count).bytes());
        }
        let _ = compose(message, format_args!(""));
        message.end_with(count_line(1).bytes());
        let end = sink.send(message.bytes());
        return tally.into_iter().for_each(|tally| tally.end = end.unwrap_or(0));
    }

    let tally = tally.copied().unwrap_or(repeats.others);
    if tally.is_due() {
        let lines = if options.is_on(Key::Trace) { "source lines" } else { "where" };
        let step = format_args!("; to see {lines}, run the program under `s2alloc check`");
        let limited = format_args!("; seen {} times, so most repeats are left out{step}", tally.count);
        let _ = compose(message, if tally.is_limited() { limited } else { step });
        message.end_with(b"\n");
        sink.send(message.bytes());
    }
}

/// The last line of a report to `s2alloc check`. Its length never changes.
fn count_line(count: u64) -> Text<32> {
    let mut line = Text::new();
    let _ = writeln!(line, "\n  count: {count:20}");
    line
}

/// Sends a line that is not a report. It takes no lock.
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
    if Sink::of(options).is_for_check() {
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

/// Takes the lock of reports, before a fork.
pub fn freeze() {
    OUTBOX.freeze();
}

/// Undoes [`freeze`], after a fork. A child counts its own faults.
pub fn thaw(in_child: bool) {
    if in_child {
        OUTBOX.lock().repeats.clear();
    }
    OUTBOX.thaw();
}

#[cfg(test)]
mod tests;
