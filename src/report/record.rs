//! A report as `s2alloc check` reads it: one JSON object, whose fields say all that the command acts on.
//!
//! Text is escaped as in a plain log, so that any bytes come through.

use core::fmt::{self, Write};

use s2alloc_inspect::identity;

use super::fault::{Detail, Entry, Fault};
use super::frames::{NamedFrame, Occasion, Stacks};
use super::json::Quoted;
use super::plain::Escaped;
use super::text::Text;

/// What a frame takes besides its path, and what must be left for the end of the object.
const SPARE: usize = 512;

fn text(bytes: &[u8]) -> Quoted<Escaped<'_>> {
    Quoted(Some(Escaped(bytes)))
}

/// Writes the object. `message` is the first line of the report for people.
pub fn write<const N: usize>(
    out: &mut Text<N>,
    (fault, entry): (&Fault, Entry),
    message: &[u8],
    stacks: &impl Stacks,
    shows_addresses: bool,
) -> fmt::Result {
    write!(out, r#"{{"kind":"{}","message":{}"#, fault.kind.name(), text(message))?;
    write!(out, r#","command":{},"thread":{}"#, text(identity::command_line()), identity::thread())?;
    write!(out, r#","thread_name":{}"#, Quoted(identity::thread_name().as_deref().map(Escaped)))?;
    if let Some(address) = fault.shown_address().filter(|_| shows_addresses) {
        write!(out, r#","address":"{address:#x}""#)?;
    }
    if let Some(block) = fault.block {
        write!(out, r#","size":{},"offset":{}"#, block.size, fault.address.wrapping_sub(block.address) as isize)?;
    }
    if let Entry::Copy(_) | Entry::Function = entry {
        write!(out, r#","function":"{}""#, fault.noticed_by(entry))?;
    }
    write!(out, r#","is_access":{},"is_watched":{}"#, entry.is_access(), entry == Entry::Watchpoint)?;
    detail(out, fault.detail)?;
    for occasion in Occasion::ALL {
        stack(out, occasion, stacks)?;
    }
    out.write_char('}')
}

fn detail(out: &mut dyn Write, detail: Detail) -> fmt::Result {
    match detail {
        Detail::Changed(change) => write!(out, r#","is_damage":true,"is_write":true,"len":{}"#, change.count),
        Detail::Read(bytes) => write!(out, r#","len":{bytes}"#),
        Detail::Write(bytes) | Detail::Overlap(bytes) => write!(out, r#","is_write":true,"len":{bytes}"#),
        Detail::Touched { is_write, .. } => write!(out, r#","is_write":{}"#, is_write == Some(true)),
        Detail::Families(from, by) => write!(out, r#","families":["{}","{}"]"#, from.names()[0], by.names()[1]),
        Detail::Lost { blocks, bytes, stack, owner } => {
            write!(out, r#","blocks":{blocks},"bytes":{bytes},"stack":{},"owner":{}"#, stack.0, owner.0)
        }
        Detail::Signal { number, is_on_stack, .. } => {
            write!(out, r#","signal":{number},"is_stack_overflow":{is_on_stack}"#)
        }
        Detail::None | Detail::ClaimedSize(_) | Detail::ClaimedAlignment(_) => Ok(()),
    }
}

/// A frame is its offset, after a pair of a path and an edition wherever the module changes. A null ends a stack that is cut.
fn stack<const N: usize>(out: &mut Text<N>, occasion: Occasion, stacks: &impl Stacks) -> fmt::Result {
    write!(out, r#","{}":["#, occasion.name())?;
    let (mut last, mut is_cut, mut comma) = (None, stacks.is_cut(occasion), "");
    for NamedFrame { path, edition, offset, .. } in stacks.frames(occasion) {
        if out.bytes().len() + 5 * path.len() + SPARE > N {
            is_cut = true;
            break;
        }
        out.write_str(core::mem::replace(&mut comma, ","))?;
        if last.replace((path, edition)) != Some((path, edition)) {
            write!(out, r#"[{},"{edition}"],"#, text(path))?;
        }
        write!(out, "{offset}")?;
    }
    if is_cut {
        write!(out, "{comma}null")?;
    }
    out.write_char(']')
}
