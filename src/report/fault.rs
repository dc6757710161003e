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
    /// A freed block was about to be used.
    UseAfterFree,
    /// Bytes outside a block were read.
    OverRead,
    /// A block was released by another family of functions than it came from.
    MismatchedFree,
    /// Nothing points to a block.
    Leak,
    /// Only leaked blocks point to a block.
    IndirectLeak,
    /// A signal is about to end the process.
    Crash,
    /// A copy's source and destination share bytes.
    Overlap,
}

impl Kind {
    /// Every kind, in the order of the enum.
    pub const ALL: [Self; 14] = [
        Self::Overflow,
        Self::DoubleFree,
        Self::InvalidFree,
        Self::WriteAfterFree,
        Self::WrongSize,
        Self::BadAccess,
        Self::StalePointer,
        Self::UseAfterFree,
        Self::OverRead,
        Self::MismatchedFree,
        Self::Leak,
        Self::IndirectLeak,
        Self::Crash,
        Self::Overlap,
    ];

    /// The kind in plain words.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Overflow => "overflow",
            Self::DoubleFree => "double free",
            Self::InvalidFree => "invalid free",
            Self::WriteAfterFree => "write after free",
            Self::WrongSize => "wrong size",
            Self::BadAccess => "bad access",
            Self::StalePointer => "stale pointer",
            Self::UseAfterFree => "use after free",
            Self::OverRead => "over-read",
            Self::MismatchedFree => "mismatched free",
            Self::Leak => "leak",
            Self::IndirectLeak => "indirect leak",
            Self::Crash => "crash",
            Self::Overlap => "overlap",
        }
    }
}

/// libc's functions that `copies` checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the function of that name")]
pub enum Copier {
    Memcpy,
    Mempcpy,
    Memmove,
    Memset,
    Strcpy,
    Stpcpy,
    Strncpy,
    Stpncpy,
    Strcat,
    Strncat,
}

/// Functions that allocate and release together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `malloc` and its kin.
    Malloc,
    /// `new` and `delete`.
    New,
    /// `new[]` and `delete[]`.
    Array,
}

impl Family {
    /// What allocates, and what releases.
    pub(super) fn names(self) -> [&'static str; 2] {
        [["malloc", "free"], ["new", "delete"], ["new[]", "delete[]"]][self as usize]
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
    /// A load or store that faulted, or was checked.
    Access,
    /// A copy that was checked.
    Copy(Copier),
    /// Another function of libc's that was checked, which the fault names.
    Function,
    /// A load or store that the CPU has recorded.
    Watchpoint,
    /// The search for leaks.
    Leaks,
    /// A crash.
    Signal,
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
            Self::Copy(copier) => [
                "memcpy", "mempcpy", "memmove", "memset", "strcpy", "stpcpy", "strncpy", "stpncpy", "strcat", "strncat",
            ][copier as usize],
            Self::Function => "a function of libc's",
            Self::Watchpoint => "a watchpoint",
            Self::Leaks => "the search for leaks",
            Self::Signal => "the signal",
        }
    }

    /// Whether its stack is that of the mistake itself.
    pub fn is_access(self) -> bool {
        matches!(self, Self::Access | Self::Copy(_) | Self::Function | Self::Watchpoint | Self::Signal)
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
    /// An access has faulted.
    Touched {
        /// Whether the block had been freed.
        is_freed: bool,
        /// Whether it was a write, if the CPU tells.
        is_write: Option<bool>,
    },
    /// So many bytes were to be read, from the fault's address on.
    Read(usize),
    /// So many were to be written.
    Write(usize),
    /// So many bytes of a copy's source are in its destination.
    Overlap(usize),
    /// The block came from the first, and was released by the second.
    Families(Family, Family),
    /// All the blocks that are lost in this way and come from its stack.
    Lost {
        /// How many there are.
        blocks: usize,
        /// The bytes in them.
        bytes: usize,
        /// That stack.
        stack: StackId,
        /// For an indirect leak under `s2alloc check`, the stack of the direct one that leads to them.
        owner: StackId,
    },
    /// The signal of a crash.
    Signal {
        /// Its number.
        number: i32,
        /// Whether the fault's address is one that was accessed.
        has_address: bool,
        /// Whether that is about where the stack pointer is.
        is_on_stack: bool,
    },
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
    /// With [`Entry::Function`], its name.
    pub function: Option<&'static str>,
}

impl Fault {
    /// A fault of which nothing else is known.
    pub fn new(kind: Kind, address: usize, block: Option<Block>) -> Self {
        Self { kind, address, block, detail: Detail::None, function: None }
    }

    /// The call that noticed it, as that follows "noticed by".
    pub(super) fn noticed_by(&self, entry: Entry) -> &'static str {
        self.function.unwrap_or(entry.name())
    }

    /// The block's address, or without a block, the one in question.
    pub(super) fn shown_address(&self) -> Option<usize> {
        let has_none = matches!(self.detail, Detail::Signal { has_address: false, .. });
        (!has_none).then(|| self.block.map_or(self.address, |block| block.address))
    }

    /// The fault with a detail.
    #[must_use]
    pub fn with(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }
}
