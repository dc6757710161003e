//! What is known of a fault besides its stacks. All that the command decides goes by these, and never by a report's wording.

use std::ops::Add;

use s2alloc::internal::Kind;

pub const LEAK: &str = Kind::Leak.name();
pub const INDIRECT_LEAK: &str = Kind::IndirectLeak.name();
pub const CRASH: &str = Kind::Crash.name();
pub const MISMATCHED_FREE: &str = Kind::MismatchedFree.name();

/// The name of every kind of fault.
pub fn kinds() -> [&'static str; Kind::ALL.len()] {
    Kind::ALL.map(Kind::name)
}

/// How much was leaked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaked {
    pub bytes: u64,
    pub blocks: u64,
}

impl Add for Leaked {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), blocks: self.blocks.saturating_add(other.blocks) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// One of [`kinds`], unless a later release wrote the log.
    pub kind: String,
    /// The block's address, or without a block, the pointer's.
    pub address: Option<String>,
    /// The block's size.
    pub size: Option<u64>,
    /// The bytes that were accessed or changed.
    pub len: Option<u64>,
    pub is_write: bool,
    /// Whether changed bytes were found after the fact, by whichever call came by.
    pub is_damage: bool,
    /// The function of libc's whose argument was bad.
    pub function: Option<String>,
    /// For a mismatched free, the families that allocated and released, such as `new[]` and `free`.
    pub families: Option<[String; 2]>,
    pub leaked: Option<Leaked>,
    /// For a leak, the process's number for its stack, and that for the stack of the direct leak that leads to it.
    pub leak_stacks: Option<[u32; 2]>,
    /// The number of a crash's signal.
    pub signal: Option<i32>,
    pub is_stack_overflow: bool,
}

impl Facts {
    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.name()
    }

    pub fn is_leak(&self) -> bool {
        [LEAK, INDIRECT_LEAK].contains(&self.kind.as_str())
    }

    /// Whether the stack that noticed is that of the mistake.
    pub fn is_caught_in_the_act(&self) -> bool {
        !self.is_damage && !self.is_leak()
    }
}
