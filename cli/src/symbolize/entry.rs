//! One thing that a log says of a fault, in either format.

use super::body::Body;

/// How often the process had seen the fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Seen {
    /// Too few times for the report to say.
    #[default]
    Few,
    SoFar(u64),
    /// The total at its exit. Such an entry has no stacks, and its message only the kind and the call.
    InAll(u64),
}

/// Who wrote an entry, and when. Version 0.1.0 did not say, and a sandbox may hide any of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Writer {
    pub program: Option<String>,
    pub process: Option<u32>,
    pub time: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Its time, or that of the entry before it; and its number.
    pub order: (Option<String>, u64),
    pub writer: Writer,
    pub message: String,
    pub seen: Seen,
    pub body: Body,
    pub promise: Promise,
}

/// What a report's first line says must follow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Promise {
    /// Or the first line is itself cut off.
    #[default]
    Signature,
    Stacks,
    Nothing,
}

impl Entry {
    /// Whether too little is left to tell which fault it is.
    pub fn is_cut(&self) -> bool {
        self.body.signature.is_none()
            && match self.promise {
                Promise::Signature => true,
                Promise::Stacks => self.body.stacks.noticed.is_empty(),
                Promise::Nothing => false,
            }
    }
}
