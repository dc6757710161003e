//! A fault as a value: what was found, in which block, and by which call.

/// The kinds of mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A block's canary has changed.
    Overflow,
    /// A freed block was freed or resized.
    DoubleFree,
    /// A pointer that is not the start of a block was freed or resized.
    InvalidFree,
    /// A free slot has changed.
    WriteAfterFree,
    /// A sized free gave another size or alignment than the block has.
    WrongSize,
    /// A guard page or a freed large block was touched.
    BadAccess,
    /// A tagged pointer's block has been freed.
    StalePointer,
}

impl Kind {
    /// Every kind, in the order of the enum.
    pub const ALL: [Self; 7] = [
        Self::Overflow,
        Self::DoubleFree,
        Self::InvalidFree,
        Self::WriteAfterFree,
        Self::WrongSize,
        Self::BadAccess,
        Self::StalePointer,
    ];

    /// The kind in plain words.
    pub fn name(self) -> &'static str {
        ["overflow", "double free", "invalid free", "write after free", "wrong size", "bad access", "stale pointer"]
            [self as usize]
    }
}

/// A stack that has been kept, by its number. Zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StackId(pub u32);

/// The ways into the allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Any allocation.
    Malloc,
    /// Any deallocation.
    Free,
    /// A resize.
    Realloc,
    /// `malloc_trim`.
    Trim,
    /// A check of the whole heap.
    Verify,
    /// A sweep.
    Sweep,
    /// Tagging a pointer, or checking a tagged one.
    Check,
    /// The end of a thread.
    ThreadExit,
    /// A load or store that faulted.
    Access,
}

impl Entry {
    /// The call, as it follows "noticed by".
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Malloc => "malloc",
            Self::Free => "free",
            Self::Realloc => "realloc",
            Self::Trim => "malloc_trim",
            Self::Verify => "verify",
            Self::Sweep => "a sweep",
            Self::Check => "a pointer check",
            Self::ThreadExit => "a thread's exit",
            Self::Access => "the access itself",
        }
    }
}

/// The call that is being served.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// What the program called.
    pub entry: Entry,
    /// From where, with `trace=on`.
    pub stack: StackId,
}

impl From<Entry> for Call {
    fn from(entry: Entry) -> Self {
        Self { entry, stack: StackId::default() }
    }
}

/// A block, live or freed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// The address that the program was given.
    pub address: usize,
    /// The bytes that it asked for.
    pub size: usize,
    /// Where it was allocated, with `trace=on`.
    pub allocated: StackId,
    /// Where it was freed, with `trace=on`.
    pub freed: StackId,
}

/// Bytes that differ from what the allocator left there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    /// How many were seen to differ.
    pub count: usize,
    /// The values now in the eight bytes from the first that differs. A byte that is as the
    /// allocator left it is `None`, so that no canary is ever shown.
    pub values: [Option<u8>; 8],
}

/// What else is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Nothing.
    None,
    /// These bytes changed, from the fault's address on.
    Changed(Change),
    /// The caller said that the block had this size.
    ClaimedSize(usize),
    /// The caller said that the block had this alignment.
    ClaimedAlignment(usize),
    /// The block had already been freed.
    Freed,
}

/// One mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What kind it is.
    pub kind: Kind,
    /// The pointer that was passed or touched, or the first byte that changed.
    pub address: usize,
    /// The block that it concerns, if there is or was one.
    pub block: Option<Block>,
    /// What else is known.
    pub detail: Detail,
}

impl Fault {
    /// A fault of which nothing else is known.
    pub fn new(kind: Kind, address: usize, block: Option<Block>) -> Self {
        Self { kind, address, block, detail: Detail::None }
    }

    /// The fault with a detail.
    #[must_use]
    pub fn with(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }
}
