//! The lines of a report that follow its first.
//!
//! Lines may be lost or belong to another report, so each is taken only in its turn: a stack is cut short rather than
//! given a wrong frame, and a frame never gets another module's build ID.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use s2alloc_symbols::Place;

use crate::faults::Stacks;
use crate::text::{is_hex, unescaped};

const TITLES: [&str; 5] = ["allocated at:", "freed at:", "written at:", "noticed at:", "accessed at:"];
/// The last stack, which has either of the last two titles.
const NOTICED: usize = 3;
const SIGNATURE: &str = "signature: ";
/// A log names each module's build before the stacks.
const BUILD: &str = "build ID ";
const THREAD: &str = "thread name: ";
const CUT: &str = "... the stack is cut here";
/// The most frames that are read of a stack. The allocator writes fewer.
pub const DEEPEST: usize = 300;
const SIGNATURE_DIGITS: usize = 16;

pub fn is_signature(text: &str) -> bool {
    text.len() == SIGNATURE_DIGITS && is_hex(text)
}

/// One such line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line<'a> {
    Signature(&'a str),
    /// An index into `TITLES`.
    Title(usize),
    Build {
        id: &'a str,
        module: &'a str,
    },
    Thread(&'a str),
    /// The end of a stack that had more frames.
    Cut,
    Frame {
        depth: usize,
        module: &'a str,
        offset: u64,
    },
}

impl<'a> Line<'a> {
    /// Whether `text` starts as such a line does.
    pub fn starts(text: &str) -> bool {
        TITLES.iter().chain(&[SIGNATURE, BUILD, THREAD, CUT]).any(|start| text.starts_with(start))
            || text.strip_prefix('#').is_some_and(|rest| rest.starts_with(|digit: char| digit.is_ascii_digit()))
    }

    /// The line that `text` ends with, and what comes before it.
    pub fn find(text: &'a str) -> Option<(&'a str, Self)> {
        let text = text.trim_end();
        let (before, value) = text.split_at(text.rfind(' ')? + 1);
        let title = |(index, title): (usize, &&str)| Some((text.strip_suffix(title)?, Self::Title(index)));
        let signature = before.strip_suffix(SIGNATURE).filter(|_| is_signature(value));
        (signature.map(|prefix| (prefix, Self::Signature(value))))
            .or_else(|| TITLES.iter().enumerate().find_map(title))
            .or_else(|| Some((text.strip_suffix(CUT)?, Self::Cut)))
            .or_else(|| Self::frame(text))
            .or_else(|| Self::build(text))
            .or_else(|| text.split_once(THREAD).map(|(prefix, name)| (prefix, Self::Thread(name))))
    }

    fn build(text: &'a str) -> Option<(&'a str, Self)> {
        let (prefix, rest) = text.split_once(BUILD)?;
        let (id, module) = rest.split_once(": ").filter(|(id, _)| is_hex(id))?;
        Some((prefix, Self::Build { id, module }))
    }

    /// Both a prefix and a path may hold what looks like a frame's number. The one before an absolute path is right.
    fn frame(text: &'a str) -> Option<(&'a str, Self)> {
        let (text, offset) = text.rsplit_once("+0x").filter(|(_, offset)| is_hex(offset))?;
        let offset = u64::from_str_radix(offset, 16).ok()?;
        let mut readings = text.match_indices('#').filter_map(|(at, _)| {
            let rest = &text[at + 1..];
            let (depth, module) = rest.split_at(rest.find(|digit: char| !digit.is_ascii_digit())?);
            Some((&text[..at], depth.parse().ok()?, module.strip_prefix(' ')?))
        });
        let absolute = readings.clone().find(|(_, _, module)| module.starts_with('/'));
        let (prefix, depth, module) = absolute.or_else(|| readings.next_back())?;
        Some((prefix, Self::Frame { depth, module, offset }))
    }
}

/// The lines of one report so far.
#[derive(Clone, Debug, Default)]
pub struct Body {
    pub signature: Option<String>,
    pub stacks: Stacks,
    pub thread: Option<String>,
    /// Build IDs, by module.
    builds: HashMap<String, String>,
    /// Which of the stacks is being read.
    current: Option<usize>,
    /// Whether a frame of this stack is missing.
    has_gap: bool,
}

impl Body {
    /// Takes a line in, or answers that it cannot be this report's.
    pub fn add(&mut self, line: Line) -> bool {
        match (line, self.current) {
            (Line::Signature(signature), None) if self.signature.is_none() => self.signature = Some(signature.into()),
            (Line::Build { id, module }, None) if !self.builds.contains_key(module) => {
                self.builds.insert(module.into(), id.into());
            }
            (Line::Title(title), current) if Some(title.min(NOTICED)) > current => {
                (self.current, self.has_gap) = (Some(title.min(NOTICED)), false);
                self.stacks.is_access = title > NOTICED;
            }
            (Line::Thread(name), _) if self.thread.is_none() => {
                self.thread = Some(String::from_utf8_lossy(&unescaped(name)).into());
            }
            (Line::Cut, Some(current)) | (Line::Frame { depth: DEEPEST.., .. }, Some(current)) => {
                self.stacks.cut[current] = true
            }
            (Line::Frame { depth, module, offset }, Some(current)) => {
                let stack = &mut *self.stacks.each_mut()[current];
                if depth < stack.len() {
                    return false;
                }
                self.has_gap |= depth > stack.len();
                if !self.has_gap {
                    let edition = self.builds.get(module).cloned();
                    stack.push(Place { module: OsString::from_vec(unescaped(module)).into(), edition, offset });
                }
            }
            _ => return false,
        }
        true
    }
}
