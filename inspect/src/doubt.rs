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
