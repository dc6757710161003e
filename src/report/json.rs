//! Messages as JSON, one object a line. Fields may be added without a change of version.

use core::fmt::{self, Display, Write};

use super::fault::{Detail, Fault};
use super::frames::{Edition, NamedFrame, Occasion, Stacks};
use super::origin::Origin;
use super::text::Text;

const VERSION: u32 = 1;
/// What a frame takes besides its path, and what must be left for the end of the object.
const SPARE: usize = 512;

/// Escapes what passes through it, for the inside of a string.
struct Quoting<'a, 'b>(&'a mut fmt::Formatter<'b>);

impl Write for Quoting<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|letter| match letter {
            '"' | '\\' => write!(self.0, "\\{letter}"),
            _ if letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}') => {
                write!(self.0, "\\u{:04x}", u32::from(letter))
            }
            _ => self.0.write_char(letter),
        })
    }
}

/// A string, or null.
pub struct Quoted<T>(pub Option<T>);

impl<T: Display> Display for Quoted<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(text) = &self.0 else { return out.write_str("null") };
        out.write_char('"')?;
        write!(Quoting(out), "{text}")?;
        out.write_char('"')
    }
}

/// Bytes, with the replacement character for what is not UTF-8.
struct Lossy<'a>(&'a [u8]);

impl Display for Lossy<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let replaced = |invalid: &[u8]| if invalid.is_empty() { "" } else { "\u{fffd}" };
        self.0.utf8_chunks().try_for_each(|chunk| write!(out, "{}{}", chunk.valid(), replaced(chunk.invalid())))
    }
}

/// Opens an object, with the fields that every one has, and those of a fault's `tally`: its signature and its count.
pub fn begin(out: &mut dyn Write, origin: Origin, tally: Option<(u64, u64)>) -> fmt::Result {
    let (Origin { process, thread, time, .. }, program) = (origin, Quoted(Some(Lossy(origin.program))));
    write!(out, r#"{{"version":{VERSION},"program":{program},"process":{process},"thread":{thread},"time":"{time}""#)?;
    tally.map_or(Ok(()), |(signature, count)| write!(out, r#","signature":"{signature:016x}","count":{count}"#))
}

/// Writes the field for the thread's name.
pub fn thread_name(out: &mut dyn Write, name: Option<&[u8]>) -> fmt::Result {
    write!(out, r#","thread_name":{}"#, Quoted(name.map(Lossy)))
}

/// Writes the rest of a line that is not a report.
pub fn note(out: &mut dyn Write, note: &[u8]) -> fmt::Result {
    write!(out, r#","note":{}}}"#, Quoted(Some(Lossy(note))))
}

/// Writes the rest of a report. Frames that would not fit are left out, so that the object stays whole.
pub fn report<const N: usize>(
    out: &mut Text<N>,
    (fault, message): (&Fault, &[u8]),
    process: usize,
    stacks: &impl Stacks,
    redact: bool,
) -> fmt::Result {
    write!(out, r#","kind":"{}","message":{},"address":"#, fault.kind.name(), Quoted(Some(Lossy(message))))?;
    match fault.shown_address().filter(|_| !redact) {
        Some(address) => write!(out, r#""{address:#x}""#)?,
        None => out.write_str("null")?,
    }
    out.write_str(r#","size":"#)?;
    match fault.block {
        Some(block) => write!(out, "{}", block.size)?,
        None => out.write_str("null")?,
    }
    write!(out, r#","processes":[{process}]"#)?;
    if let Detail::Lost { blocks, bytes, .. } = fault.detail {
        write!(out, r#","blocks":{blocks},"bytes":{bytes}"#)?;
    }
    let mut cut = Occasion::ALL.map(|occasion| stacks.is_cut(occasion));
    for occasion in Occasion::ALL {
        write!(out, r#","{}":["#, occasion.name())?;
        for (depth, NamedFrame { path, edition, offset, .. }) in stacks.frames(occasion).enumerate() {
            let id = if let Edition::BuildId(id) = edition { id.len() } else { 0 };
            if out.bytes().len() + 6 * path.len() + 2 * id + SPARE > N {
                cut[occasion as usize] = true;
                break;
            }
            let (module, id) = (Quoted(Some(Lossy(path))), Quoted((id != 0).then_some(edition)));
            out.write_str(if depth == 0 { "" } else { "," })?;
            write!(
                out,
                r#"{{"function":null,"file":null,"line":null,"module":{module},"offset":{offset},"build_id":{id}}}"#
            )?;
        }
        out.write_char(']')?;
    }
    out.write_str(r#","cut":["#)?;
    for (index, occasion) in Occasion::ALL.into_iter().filter(|&occasion| cut[occasion as usize]).enumerate() {
        write!(out, r#"{}"{}""#, if index == 0 { "" } else { "," }, occasion.name())?;
    }
    out.write_str("]}")
}
