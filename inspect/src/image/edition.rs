//! Telling one build of a file from another.

use core::fmt;

/// What tells a module's file from any other that has had its path. `s2alloc check` compares these as text.
#[derive(Clone, Copy, PartialEq, Eq)]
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
