//! A fault in words.

use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::fault::{Block, Call, Change, Detail, Entry, Fault, Kind, StackId};
use super::text::Text;

static LIBC_HAS_ITS_OWN: AtomicBool = AtomicBool::new(false);

/// Makes the report of a foreign pointer name `RTLD_DEEPBIND` as a cause.
pub fn suspect_deepbind() {
    LIBC_HAS_ITS_OWN.store(true, Relaxed);
}

/// An address in the file of a module.
pub struct NamedFrame {
    pub path: &'static [u8],
    pub edition: &'static Edition,
    pub offset: usize,
}

/// What tells a module's file from any other that has had its path. `s2alloc check` compares these as text.
#[derive(Clone, Copy)]
pub enum Edition<Id = &'static [u8]> {
    /// The linker's build ID.
    BuildId(Id),
    /// What stands in for that in a file that has none.
    Stamp {
        /// The file's size.
        size: u64,
        /// When it was last written, in seconds and nanoseconds.
        modified: (i64, i64),
    },
    /// The file was gone before it could be looked at.
    Unknown,
}

impl fmt::Display for Edition<&[u8]> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuildId(id) => id.iter().try_for_each(|byte| write!(out, "{byte:02x}")),
            Self::Stamp { size, modified: (seconds, nanoseconds) } => write!(out, "{size}@{seconds}.{nanoseconds:09}"),
            Self::Unknown => out.write_str("unknown"),
        }
    }
}

struct Bytes(usize);

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} byte{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}

/// Writes what was found and by which call: the first line, up to the next step.
pub fn finding(out: &mut dyn Write, fault: &Fault, entry: Entry) -> fmt::Result {
    write!(out, "{}: ", fault.kind.name())?;
    match fault.block {
        Some(block) => {
            write!(out, "block {:#x} of {} bytes: ", block.address, block.size)?;
            in_block(out, fault, fault.address.wrapping_sub(block.address) as isize)?;
        }
        None => {
            write!(out, "{:#x} ", fault.address)?;
            in_no_block(out, fault)?;
        }
    }
    write!(out, "; noticed by {}", entry.name())
}

fn in_block(out: &mut dyn Write, fault: &Fault, offset: isize) -> fmt::Result {
    match (fault.kind, fault.detail) {
        (_, Detail::Changed(change)) => {
            write!(out, "{} changed at offset {offset}", Bytes(change.count))?;
            values(out, change)
        }
        (_, Detail::ClaimedSize(size)) => write!(out, "the caller gave its size as {size}"),
        (_, Detail::ClaimedAlignment(alignment)) => write!(out, "the caller gave its alignment as {alignment}"),
        (Kind::BadAccess, Detail::Freed) => write!(out, "offset {offset} was touched after the block was freed"),
        (Kind::BadAccess, _) => write!(out, "offset {offset} was touched, which is in a guard page"),
        (Kind::InvalidFree, Detail::Freed) => write!(out, "the pointer is at offset {offset} of a freed block"),
        (Kind::InvalidFree, _) => write!(out, "the pointer is at offset {offset}, not at its start"),
        (Kind::DoubleFree, _) => out.write_str("it had already been freed"),
        (Kind::StalePointer, _) => out.write_str("the block that the pointer was tagged for has been freed"),
        (Kind::Overflow, _) => out.write_str("the bytes after its end changed"),
        (Kind::WriteAfterFree, _) => out.write_str("it changed after it was freed"),
        (Kind::WrongSize, _) => out.write_str("the caller gave another size"),
    }
}

fn in_no_block(out: &mut dyn Write, fault: &Fault) -> fmt::Result {
    match (fault.kind, fault.detail) {
        (_, Detail::Changed(change)) => {
            write!(out, "is in a free slot: {} changed", Bytes(change.count))?;
            values(out, change)
        }
        (Kind::DoubleFree | Kind::StalePointer, _) | (_, Detail::Freed) => out.write_str("is in freed memory"),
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

/// Writes the stacks that are known, each on lines of its own. With `editions`, a line before each run of frames in one
/// module tells its edition.
pub fn stacks<const N: usize, I: Iterator<Item = NamedFrame>>(
    out: &mut Text<N>,
    fault: &Fault,
    call: Call,
    frames: fn(StackId) -> I,
    editions: bool,
) -> fmt::Result {
    let Block { allocated, freed, .. } = fault.block.unwrap_or_default();
    let noticed = if call.entry == Entry::Access { "accessed" } else { "noticed" };
    [("allocated", allocated), ("freed", freed), (noticed, call.stack)]
        .into_iter()
        .try_for_each(|(title, id)| stack(out, title, frames(id), editions))
}

fn stack<const N: usize>(
    out: &mut Text<N>,
    title: &str,
    frames: impl Iterator<Item = NamedFrame>,
    editions: bool,
) -> fmt::Result {
    let mut last = None;
    for (depth, NamedFrame { path, edition, offset }) in frames.enumerate() {
        if depth == 0 {
            write!(out, "\n  {title} at:")?;
        }
        if editions && !last.replace(edition).is_some_and(|last| core::ptr::eq(last, edition)) {
            write!(out, "\n    edition: {edition}")?;
        }
        write!(out, "\n    #{depth} ")?;
        out.push(path);
        write!(out, "+{offset:#x}")?;
    }
    Ok(())
}
