//! Reports: turning a fault into words, and sending them.
//!
//! Nothing here allocates, takes the loader's lock or needs much stack.
#![forbid(unsafe_code)]

mod board;
pub mod check;
pub mod coverage;
mod fault;
mod frames;
mod json;
mod log;
mod origin;
mod plain;
mod record;
mod repeats;
mod sink;
mod text;
mod words;

use core::fmt::{self, Write};

use s2alloc_inspect::identity;

use board::Board;
use check::Posted;
pub use fault::{Block, Call, Change, Copier, Detail, Entry, Family, Fault, Kind, StackId};
pub use frames::{Edition, NamedFrame, Occasion, Stacks};
use origin::Origin;
pub use plain::Escaped;
use repeats::{Repeat, Repeats};
use sink::Sink;
pub use text::Text;
use words::Redaction;
pub use words::suspect_deepbind;

use crate::options::{Key, OnError, Options};
use crate::sys::{Lock, process};

/// Room for three stacks of long paths.
type Message = Text<{ 32 << 10 }>;
/// Room for the longest line that is not a report, which lists the options.
const NOTE_BYTES: usize = 1280;
/// A crash may come within a report, so it tries for the lock only this often.
const CRASH_TRIES: usize = 1 << 24;

struct Outbox {
    /// The last report. It stays here, so a core dump has it.
    message: Message,
    /// The same for `s2alloc check`.
    record: Message,
    repeats: Repeats,
    board: Option<Board>,
}

static OUTBOX: Lock<Outbox> =
    Lock::new(Outbox { message: Text::new(), record: Text::new(), repeats: Repeats::new(), board: None });

/// Whether there may be something to say at exit.
pub fn speaks_at_exit(options: &Options) -> bool {
    looks_at_exit(options) || options.get(Key::OnError) == OnError::Log as usize
}

fn looks_at_exit(options: &Options) -> bool {
    [Key::Stats, Key::Verify, Key::Leaks].into_iter().any(|key| options.is_on(key))
}

/// `s2alloc check` has a format of its own.
fn is_json(options: &Options) -> bool {
    options.is_on(Key::LogFormat) && !goes_to_check(options)
}

/// Whether `s2alloc check` gets the reports.
pub fn goes_to_check(options: &Options) -> bool {
    matches!(Sink::of(options), Sink::Check(_))
}

/// What `s2alloc check` gets goes to the developer, and so has the bytes too.
fn redaction(options: &Options) -> Redaction {
    match options.get(Key::Redact) {
        0 => Redaction::Nothing,
        1 => Redaction::All,
        _ if goes_to_check(options) => Redaction::Nothing,
        _ => Redaction::Bytes,
    }
}

/// Whether messages take more care, and so more system calls, than a last `write` to standard error.
pub fn takes_care(options: &Options) -> bool {
    speaks_at_exit(options) || is_json(options) || !matches!(Sink::of(options), Sink::Stderr)
}

/// Takes hold of what later messages will need, while the process can still reach it. By default that is nothing.
#[inline(never)]
pub fn start(options: &Options) {
    match Sink::of(options) {
        Sink::Stderr if speaks_at_exit(options) => log::keep_stderr(looks_at_exit(options)),
        Sink::Stderr | Sink::Stdout | Sink::Syslog => {}
        Sink::File(pattern) => _ = sink::with_path(pattern, log::keep_file),
        Sink::Check(folder) => OUTBOX.lock().board = folder.board(),
    }
}

/// Tells `s2alloc check`, if these options are its own, that this program is left out.
#[inline(never)]
pub fn leave_check(options: &Options) {
    if let Sink::Check(folder) = Sink::of(options) {
        folder.board();
        coverage::leave();
    }
}

/// What a report has said.
pub struct Sent<'a> {
    /// Its first line, up to the call that noticed.
    pub message: &'a [u8],
    /// The address, unless that is left out.
    pub address: Option<usize>,
    /// What tells this bug from others.
    pub signature: u64,
    /// How often it has come.
    pub count: u64,
    /// Whether the last stack is that of the access itself.
    pub is_access: bool,
}

/// Sends one report, and tells `then` if it was not a repeat that is left out. It takes none of the heap's locks, and may be called while they are held.
///
/// Answers whether the fault counts. Only `s2alloc check` says that one does not, and only to a caller that `asks`.
#[cold]
pub fn fault(
    options: &Options,
    fault: &Fault,
    entry: Entry,
    stacks: &impl Stacks,
    asks: bool,
    then: &mut dyn FnMut(Sent),
) -> bool {
    let outbox = match entry {
        Entry::Signal => (0..CRASH_TRIES).find_map(|_| OUTBOX.try_lock()),
        _ => Some(OUTBOX.lock()),
    };
    let posted = outbox.and_then(|mut outbox| send(&mut outbox, options, fault, entry, stacks, then));
    let Some((Posted::OnBoard(place), is_first)) = posted else { return true };
    // No frame of a leak is on the stack.
    let breaks = is_first && entry != Entry::Leaks && coverage::breaks();
    let counts = !(asks || breaks) || coverage::await_answer(place);
    if breaks && counts {
        s2alloc_inspect::stop_in_debugger();
    }
    counts
}

/// Answers with where `s2alloc check` has the fault, if it does, and whether that is new.
fn send(
    outbox: &mut Outbox,
    options: &Options,
    fault: &Fault,
    entry: Entry,
    stacks: &impl Stacks,
    then: &mut dyn FnMut(Sent),
) -> Option<(Posted, bool)> {
    let (sink, redact) = (Sink::of(options), redaction(options));
    let Outbox { message, record, repeats, board } = outbox;
    let signature = frames::signature(fault, entry, stacks, matches!(sink, Sink::Check(_)));
    // Each leak comes once, with its own totals.
    let mut tally = (entry != Entry::Leaks).then(|| repeats.count(signature, fault.kind, entry));
    let mut first = Text::<320>::new();
    let _ = words::finding(&mut first, fault, entry, redact);
    let address = fault.shown_address().filter(|_| redact != Redaction::All);
    let sent = |count| Sent { message: first.bytes(), address, signature, count, is_access: entry.is_access() };
    let begin = |message: &mut Message| {
        message.clear();
        sink.begin(message, true, is_json(options));
    };
    if let Sink::Check(folder) = sink {
        let tally = tally.as_mut().and_then(Option::as_mut);
        let (earlier, count) = tally.as_ref().map_or((None, 1), |tally| (tally.posted, tally.count));
        let posted = match earlier {
            Some(posted) => folder.repeat(board.as_ref(), posted, count).map(|()| posted),
            None => {
                begin(message);
                message.push(first.bytes());
                let _ = plain::stacks(message, stacks, entry.is_access());
                record.clear();
                let _ = record::write(record, (fault, entry), first.bytes(), stacks, redact != Redaction::All);
                folder.post(board.as_ref(), record, count)
            }
        };
        if let Some(posted) = posted {
            tally.into_iter().for_each(|tally| tally.posted = Some(posted));
            if earlier.is_none() {
                then(sent(count));
            }
            return Some((posted, earlier.is_none()));
        }
    }

    let tally = tally.map(|own| own.copied()).map(|own| own.unwrap_or(repeats.others));
    if tally.is_some_and(|tally| !tally.is_due()) {
        return None;
    }
    let origin = Origin::here();
    begin(message);
    let count = tally.filter(|tally| tally.signature == signature).map_or(1, |tally| tally.count);
    // The process may be about to end, in a sandbox that allows no call but `write`: holding signals back takes more.
    let is_last_word = matches!(sink, Sink::Stderr) && !speaks_at_exit(options) && entry != Entry::Verify;
    // The first thread has the program's name. For any other it takes a system call, which must not cost the report.
    let thread_name = || (origin.thread != origin.process).then(identity::thread_name).flatten();
    if is_json(options) {
        let _ = json::begin(message, origin, Some((signature, count)));
        let _ = json::thread_name(message, thread_name().as_deref());
        let _ = json::report(message, (fault, first.bytes()), origin.process, stacks, redact == Redaction::All);
    } else {
        message.push(first.bytes());
        let _ = plain::origin(message, origin);
        if let Some(tally) = tally.filter(Repeat::is_limited) {
            let _ = write!(message, "; seen {} times, so most repeats are left out", tally.count);
        }
        message
            .push(b"; to see source lines, run `s2alloc symbolize` on this log, or the program under `s2alloc check`");
        let _ = write!(message, "\n  signature: {signature:016x}");
        let _ = plain::builds(message, stacks);
        let _ = plain::stacks(message, stacks, entry.is_access());
        if let Some(name) = (!is_last_word).then(thread_name).flatten() {
            let _ = write!(message, "\n{}", plain::ThreadName(&name));
        }
    }
    message.end_with(b"\n");
    match sink {
        _ if is_last_word => process::write_error(message.bytes()),
        Sink::Check(_) => log::to_stderr(message.bytes()),
        _ => sink.send(message.bytes()),
    }
    if let Some(name) = (is_last_word && !is_json(options)).then(thread_name).flatten() {
        let mut line = Text::<96>::new();
        let _ = writeln!(line, "{}", plain::ThreadName(&name));
        process::write_error(line.bytes());
    }
    then(sent(count));
    None
}

/// Writes a `line` and a block's stacks to standard error, whatever the options say. It waits for no lock.
pub fn describe(stacks: &impl Stacks, line: impl FnOnce(&mut dyn Write) -> fmt::Result) {
    let mut text = Text::<{ 16 << 10 }>::new();
    Sink::Stderr.begin(&mut text, false, false);
    let _ = line(&mut text).and_then(|()| plain::stacks(&mut text, stacks, false));
    text.end_with(b"\n");
    log::to_stderr(text.bytes());
}

/// Sends a line that is not a report. It waits for no lock.
pub fn note(options: &Options, line: fmt::Arguments) {
    note_of(options, line, None);
}

/// Writes a line to standard error as plain text, whatever the options say. It needs a quarter of [`note`]'s stack.
#[inline(never)]
pub fn print(line: fmt::Arguments) {
    let mut text = Text::<NOTE_BYTES>::new();
    Sink::Stderr.begin(&mut text, false, false);
    let _ = text.write_fmt(line);
    text.end_with(b"\n");
    log::to_stderr(text.bytes());
}

/// [`note`], which may be about the fault that has this `tally`.
#[inline(never)]
fn note_of(options: &Options, line: fmt::Arguments, tally: Option<&Repeat>) {
    let (sink, mut note, mut text) = (Sink::of(options), Text::<NOTE_BYTES>::new(), Text::<3584>::new());
    let _ = note.write_fmt(line);
    sink.begin(&mut text, false, is_json(options));
    if is_json(options) {
        let _ = json::begin(&mut text, Origin::here(), tally.map(|tally| (tally.signature, tally.count)));
        let _ = json::note(&mut text, note.bytes());
    } else {
        text.push(note.bytes());
        if let Some(tally) = tally {
            let _ = write!(text, "; signature {:016x}", tally.signature);
            let _ = plain::origin(&mut text, Origin::here());
        }
    }
    text.end_with(b"\n");
    sink.send(text.bytes());
}

/// Sends the final count of each fault of which repeats may have been left out.
pub fn finish(options: &Options) {
    if goes_to_check(options) {
        return;
    }
    let repeats = &mut OUTBOX.lock().repeats;
    for tally in repeats.tallies().iter().filter(|tally| tally.is_limited()) {
        let (kind, entry, count) = (tally.kind.name(), tally.entry.name(), tally.count);
        note_of(
            options,
            format_args!("in all, the {kind} first noticed by {entry} was seen {count} times"),
            Some(tally),
        );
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
