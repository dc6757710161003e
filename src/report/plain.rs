//! Messages as plain text. `s2alloc symbolize` reads what any release has written here.

use core::fmt::{self, Write};

use super::frames::{Edition, NamedFrame, Occasion, Stacks};
use super::origin::Origin;

/// Bytes as text that cannot end its line or steer a terminal, and from which they can be had again.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escape =
            |out: &mut fmt::Formatter, bytes: &[u8]| bytes.iter().try_for_each(|byte| write!(out, "\\x{byte:02x}"));
        for chunk in self.0.utf8_chunks() {
            for letter in chunk.valid().chars() {
                if letter.is_control() || matches!(letter, '\\' | '\u{2028}' | '\u{2029}') {
                    escape(out, letter.encode_utf8(&mut [0; 4]).as_bytes())?;
                } else {
                    out.write_char(letter)?;
                }
            }
            escape(out, chunk.invalid())?;
        }
        Ok(())
    }
}

/// Writes who is speaking, as a clause of a first line.
pub fn origin(out: &mut dyn Write, Origin { program, process, thread, time }: Origin) -> fmt::Result {
    write!(out, "; in {}, process {process}, thread {thread}, at {time}", Escaped(program))
}

/// Writes the stacks that are known, each on lines of its own. A line before each run of frames in one module tells its
/// build ID, or `for_check` whatever stands in for that.
pub fn stacks(out: &mut dyn Write, stacks: &impl Stacks, is_access: bool, for_check: bool) -> fmt::Result {
    let noticed = if is_access { "accessed" } else { "noticed" };
    let occasions = [Occasion::Allocated, Occasion::Freed, Occasion::Written, Occasion::Noticed];
    for (occasion, title) in occasions.into_iter().zip(["allocated", "freed", "written", noticed]) {
        let mut last = None;
        for (depth, NamedFrame { path, edition, offset, .. }) in stacks.frames(occasion).enumerate() {
            if depth == 0 {
                write!(out, "\n  {title} at:")?;
            }
            match edition {
                _ if last.replace(edition).is_some_and(|last| core::ptr::eq(last, edition)) => {}
                _ if for_check => write!(out, "\n    edition: {edition}")?,
                Edition::BuildId(_) => write!(out, "\n    build ID: {edition}")?,
                _ => out.write_str("\n    build ID: none")?,
            }
            write!(out, "\n    #{depth} {}+{offset:#x}", Escaped(path))?;
        }
    }
    Ok(())
}
