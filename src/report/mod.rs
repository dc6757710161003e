//! Reports: turning a fault into words, and sending them.
#![forbid(unsafe_code)]

mod fault;
mod text;

use core::fmt::{self, Write};

pub use fault::{Block, Call, Change, Detail, Entry, Fault, Kind, StackId};
pub use text::Text;

use crate::options::Options;
use crate::sys::process;

/// Sends one report. It takes none of the heap's locks, and may be called while they are held.
pub fn fault(options: &Options, fault: &Fault, call: Call) {
    match fault.block {
        Some(Block { address, size, .. }) => note(
            options,
            format_args!("{}: block {address:#x} of {size} bytes: noticed by {:?}", fault.kind.name(), call.entry),
        ),
        None => note(options, format_args!("{}: {:#x} is in no block", fault.kind.name(), fault.address)),
    }
}

/// Sends a line that is not a report.
pub fn note(_: &Options, line: fmt::Arguments) {
    let mut text = Text::<512>::new();
    let _ = writeln!(text, "s2alloc: {line}");
    process::write_error(text.bytes());
}

/// Sends what is still to be said at exit.
pub fn finish(_: &Options) {}

/// Takes the locks of reports and stacks, before a fork.
pub fn freeze() {}

/// Undoes [`freeze`], after a fork.
pub fn thaw(_in_child: bool) {}
