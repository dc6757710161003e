//! Why a scan fails.

/// Why a scan cannot be sure that it has seen every pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The scanning thread could not be set up.
    NoThread,
    /// `/proc` is missing, or belongs to another PID namespace.
    NoProc,
    /// A thread did not stop.
    Unstoppable,
    /// Memory that may hold pointers could not be read.
    Unreadable,
    /// The visitor asked for it to end.
    Cancelled,
}

impl Doubt {
    /// The cause in words.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoThread => "cannot start a thread",
            Self::NoProc => "cannot read /proc",
            Self::Unstoppable => "cannot stop a thread",
            Self::Unreadable => "cannot read all memory",
            Self::Cancelled => "was cancelled",
        }
    }
}
