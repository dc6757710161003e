//! A fault in words.

use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::fault::{Change, Detail, Entry, Fault, Kind};

/// An access below this address is through a null pointer.
const NULL_REACH: usize = 64 << 10;

static LIBC_HAS_ITS_OWN: AtomicBool = AtomicBool::new(false);

/// Makes the report of a foreign pointer name `RTLD_DEEPBIND` as a cause.
pub fn suspect_deepbind() {
    LIBC_HAS_ITS_OWN.store(true, Relaxed);
}

struct Counted(usize, &'static str);

impl fmt::Display for Counted {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

/// What a report leaves out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Redaction {
    Nothing,
    /// The values of changed bytes, but for whether they are zeros.
    Bytes,
    /// All about the heap's contents, and its addresses.
    All,
}

/// Writes what was found and by which call.
pub fn finding(out: &mut dyn Write, fault: &Fault, entry: Entry, redaction: Redaction) -> fmt::Result {
    let redact = redaction == Redaction::All;
    write!(out, "{}: ", fault.kind.name())?;
    match (fault.block, fault.detail) {
        (_, Detail::Signal { number, has_address, is_on_stack }) => {
            out.write_str(signal_name(number))?;
            let address = has_address.then_some(fault.address);
            if let Some(address) = address.filter(|&address| !redact || address < NULL_REACH) {
                write!(out, " at address {address:#x}")?;
            }
            match address {
                Some(..NULL_REACH) => out.write_str(", a null pointer")?,
                _ if is_on_stack => out.write_str(", a stack overflow")?,
                _ => {}
            }
        }
        (Some(block), _) => {
            if redact { out.write_str("block") } else { write!(out, "block {:#x}", block.address) }?;
            write!(out, " of {} bytes: ", block.size)?;
            in_block(out, fault, fault.address.wrapping_sub(block.address) as isize)?;
        }
        (None, _) => {
            if redact { out.write_str("the address ") } else { write!(out, "{:#x} ", fault.address) }?;
            in_no_block(out, fault)?;
        }
    }
    match fault.detail {
        Detail::Changed(change) if redaction == Redaction::Nothing => values(out, change)?,
        Detail::Changed(change) if redaction == Redaction::Bytes => {
            let are_zeros = change.values.iter().flatten().all(|&byte| byte == 0);
            out.write_str(if are_zeros { ", to zeros" } else { ", not to zeros" })?;
        }
        Detail::Touched { is_write: Some(is_write), .. } => {
            out.write_str(if is_write { ", by a write" } else { ", by a read" })?
        }
        _ => {}
    }
    write!(out, "; noticed by {}", fault.noticed_by(entry))
}

fn signal_name(number: i32) -> &'static str {
    match number {
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGILL => "SIGILL",
        libc::SIGTRAP => "SIGTRAP",
        _ => "SIGABRT",
    }
}

fn in_block(out: &mut dyn Write, fault: &Fault, offset: isize) -> fmt::Result {
    match (fault.kind, fault.detail) {
        (_, Detail::Changed(change)) => write!(out, "{} changed at offset {offset}", Counted(change.count, "byte")),
        (_, Detail::ClaimedSize(size)) => write!(out, "the caller gave its size as {size}"),
        (_, Detail::ClaimedAlignment(alignment)) => write!(out, "the caller gave its alignment as {alignment}"),
        (_, Detail::Read(bytes)) => write!(out, "read of {} at offset {offset}", Counted(bytes, "byte")),
        (_, Detail::Write(bytes)) => write!(out, "write of {} at offset {offset}", Counted(bytes, "byte")),
        (_, Detail::Overlap(bytes)) => {
            write!(out, "the copy to offset {offset} shares {} with its source", Counted(bytes, "byte"))
        }
        (_, Detail::Families(from, by)) => {
            write!(out, "it came from {}, and was released by {}", from.names()[0], by.names()[1])
        }
        (kind, Detail::Lost { blocks, bytes, .. }) => {
            out.write_str(if kind == Kind::Leak { "nothing points to it" } else { "only leaked blocks point to it" })?;
            write!(out, "; {} in {} from this stack", Counted(bytes, "byte"), Counted(blocks, "block"))
        }
        (_, Detail::Touched { is_freed: true, .. }) => {
            write!(out, "offset {offset} was touched after the block was freed")
        }
        (Kind::BadAccess, _) => write!(out, "offset {offset} was touched, which is in a guard page"),
        (Kind::InvalidFree, _) => write!(out, "the pointer is at offset {offset}, not at its start"),
        (Kind::DoubleFree, _) => out.write_str("it had already been freed"),
        (Kind::StalePointer, _) => out.write_str("the block that the pointer was tagged for has been freed"),
        (Kind::OverRead, _) if offset < 0 => out.write_str("the bytes just before its start were read"),
        (Kind::OverRead, _) => out.write_str("the bytes just after its end were read"),
        _ => write!(out, "at offset {offset}"),
    }
}

fn in_no_block(out: &mut dyn Write, fault: &Fault) -> fmt::Result {
    match (fault.kind, fault.detail) {
        (_, Detail::Changed(change)) => write!(out, "is in a free slot: {} changed", Counted(change.count, "byte")),
        (kind, Detail::Read(bytes) | Detail::Write(bytes)) => {
            let place =
                if kind == Kind::UseAfterFree { "memory that has been freed and reused" } else { "a free slot" };
            let access = if fault.detail == Detail::Read(bytes) { "read" } else { "write" };
            write!(out, "is in {place}: {access} of {}", Counted(bytes, "byte"))
        }
        (_, Detail::Overlap(bytes)) => {
            write!(out, "is the destination of a copy that shares {} with its source", Counted(bytes, "byte"))
        }
        (Kind::DoubleFree | Kind::StalePointer, _) => out.write_str("is in freed memory"),
        (Kind::BadAccess, _) => out.write_str("is in a guard page"),
        _ if LIBC_HAS_ITS_OWN.load(Relaxed) => out.write_str(
            "is in no block of this heap (a library loaded with RTLD_DEEPBIND gets libc's own malloc here, \
             because the system refused to make libc's symbols writable)",
        ),
        _ => out.write_str("is in no block of this heap"),
    }
}

/// The new values, with `..` for a byte that did not change.
fn values(out: &mut dyn Write, change: Change) -> fmt::Result {
    let Some(last) = change.values.iter().rposition(Option::is_some) else { return Ok(()) };
    out.write_str(", to")?;
    for value in &change.values[..=last] {
        match value {
            Some(byte) => write!(out, " {byte:02x}")?,
            None => out.write_str(" ..")?,
        }
    }
    if change.count > change.values.iter().flatten().count() { out.write_str(" and more") } else { Ok(()) }
}
