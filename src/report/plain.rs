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

/// The last line of a report from any thread but the first.
pub struct ThreadName<'a>(pub &'a [u8]);

impl fmt::Display for ThreadName<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "  thread name: {}", Escaped(self.0))
    }
}

/// Writes who is speaking, as a clause of a first line.
pub fn origin(out: &mut dyn Write, Origin { program, process, thread, time }: Origin) -> fmt::Result {
    write!(out, "; in {}, process {process}, thread {thread}, at {time}", Escaped(program))
}

/// Writes a line for each module in the stacks that has a build ID. A path that two builds have had gets none.
pub fn builds(out: &mut dyn Write, stacks: &impl Stacks) -> fmt::Result {
    let frames = || Occasion::ALL.into_iter().flat_map(|occasion| stacks.frames(occasion)).enumerate();
    for (index, NamedFrame { path, edition, .. }) in frames() {
        let mut alike = frames().filter(|(_, other)| other.path == path);
        if matches!(edition, Edition::BuildId(_)) && alike.all(|(at, other)| at >= index && other.edition == edition) {
            write!(out, "\n  build ID {edition}: {}", Escaped(path))?;
        }
    }
    Ok(())
}

/// Writes the stacks that are known, each on lines of its own.
pub fn stacks(out: &mut dyn Write, stacks: &impl Stacks, is_access: bool) -> fmt::Result {
    for occasion in Occasion::ALL {
        let title = occasion.title(is_access);
        for (depth, NamedFrame { path, offset, .. }) in stacks.frames(occasion).enumerate() {
            if depth == 0 {
                write!(out, "\n  {title} at:")?;
            }
            write!(out, "\n    #{depth} {}+{offset:#x}", Escaped(path))?;
        }
        if stacks.is_cut(occasion) {
            out.write_str("\n    ... the stack is cut here")?;
        }
    }
    Ok(())
}
