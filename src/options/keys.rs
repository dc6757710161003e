//! The one table of keys, which feeds the parser, the command's help and the docs.

use core::fmt::Display;

use super::value::ValueKind;

const K: usize = 1024;
const ALL: usize = usize::MAX;

/// A row of the table.
pub struct About {
    pub(super) key: Key,
    /// The key as it is spelled.
    pub name: &'static str,
    pub(super) kind: ValueKind,
    /// Its value in `fast`, `default`, `strict` and `paper`.
    pub(super) by_profile: [usize; 4],
    /// What it does.
    pub meaning: &'static str,
}

impl About {
    /// The values that the key takes, in words.
    pub fn takes(&self) -> impl Display + use<> {
        self.kind
    }
}

impl Key {
    /// The key as it is spelled.
    pub fn name(self) -> &'static str {
        KEYS[self as usize].name
    }
}

macro_rules! keys {
    ($($key:ident $name:literal $kind:expr, $by_profile:expr, $meaning:literal;)*) => {
        /// A key, as an index into [`KEYS`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Key {
            $(#[doc = $meaning] $key,)*
        }

        /// Every key.
        pub const KEYS: [About; [$($name),*].len()] = [
            $(About { key: Key::$key, name: $name, kind: $kind, by_profile: $by_profile, meaning: $meaning },)*
        ];
    };
}

keys! {
    Entropy "entropy" ValueKind::Count(12), [0, 8, 8, 8],
        "Bits of slot choice: a block is picked among at most 2^n free slots; with 0 they go out in order";
    Window "window" ValueKind::Size(ALL, "all"), [K, K, 256 * K, ALL],
        "Bytes of free slots among which a block is picked";
    OffsetReserve "offset_reserve" ValueKind::Percent(50), [0, 11, 25, 25],
        "Percent of a slot kept for the random offset; with 0 only its natural slack is used";
    WipeLimit "wipe_limit" ValueKind::Size(ALL, "all"), [ALL, ALL, ALL, 4 * K],
        "Largest slot that is wiped when freed and checked whole before reuse";
    Neighbours "neighbours" ValueKind::Count(16), [0, 0, 2, 2],
        "Free slots on each side that are checked with each allocation, a batch at a time";
    Quarantine "quarantine" ValueKind::Size(64 * K * K, ""), [8 * K, 8 * K, 128 * K, 0],
        "Bytes of freed slots that an arena holds back in each class, oldest out first";
    SlotLimit "slot_limit" ValueKind::Size(512 * K, ""), [512 * K, 512 * K, 64 * K, 64 * K],
        "Largest block that moves into slots once its size is churned; with 64k or less, every larger block faults once freed";
    GuardRate "guard_rate" ValueKind::Percent(100), [10, 10, 50, 10],
        "Percent of sub-bags with a guard page; a long one has that chance for each 256 slots";
    GuardSpacing "guard_spacing" ValueKind::Size(ALL, "none"), [ALL, ALL, 64 * K, ALL],
        "Most bytes of small blocks between guard pages, or one slot if that is more; it is never over 1m";
    GuardMethod "guard_method" ValueKind::Choice(&["auto", "mprotect", "markers"]), [0; 4],
        "How guards are made first: mprotect lets debuggers and mlockall reach the heap; markers cost less; auto \
        is mprotect, but with sweep or guard_spacing only for a small heap";
    Spare "spare" ValueKind::Percent(90), [0; 4],
        "Percent of slots that are never handed out";
    SizedDelete "sized_delete" ValueKind::Switch, [0, 0, 1, 0],
        "C++ sized delete must give the block's size; free_sized and Rust's Layout always must";
    OnError "on_error" ValueKind::Choice(&["abort", "log"]), [0; 4],
        "What follows a report: SIGABRT, or going on with a repaired heap";
    Log "log" ValueKind::Destination, [0; 4],
        "Where reports go; in a path, %p is the process ID";
    LogFormat "log_format" ValueKind::Choice(&["plain", "json"]), [0; 4],
        "Whether reports are plain text, or one JSON object a line";
    Redact "redact" ValueKind::SwitchOr("bytes"), [2; 4],
        "What reports leave out: with bytes, the values of changed bytes, but for whether they are zeros; with on, heap addresses too";
    Trace "trace" ValueKind::Switch, [0; 4],
        "Reports show the stacks that allocated and freed; faults on guards are explained";
    StackDepth "stack_depth" ValueKind::Count(256), [64; 4],
        "The most frames in a stack";
    Verify "verify" ValueKind::Switch, [0; 4],
        "Check every canary and free slot at exit";
    Stats "stats" ValueKind::Switch, [0; 4],
        "Print the options and a table by class at exit";
    Limit "limit" ValueKind::Size(ALL, "none"), [ALL; 4],
        "Most bytes of slots and large blocks in use; past it, allocation fails";
    Sweep "sweep" ValueKind::Switch, [0; 4],
        "Never reuse memory that is still pointed to";
    Contexts "contexts" ValueKind::Switch, [0; 4],
        "Reuse a slot only for the thread and call path that allocated it";
    Sample "sample" ValueKind::Number(1 << 30), [0, 0, 5000, 0],
        "About one block in so many gets pages of its own, so that a bad access to it is reported at the instruction";
    Copies "copies" ValueKind::Choice(&["off", "slot", "exact"]), [0, 0, 2, 0],
        "Stop a memcpy, memset or string copy that leaves its slot, or with exact its block, or meets a freed one";
    Buffers "buffers" ValueKind::Switch, [0; 4],
        "Check the buffers of libc's I/O functions and of memcmp and its kin; with copies=exact, report copies that overlap";
    HeapProfile "heap_profile" ValueKind::Interval, [0; 4],
        "Sample allocations with their stacks, for s2alloc profile: one in so many bytes; on is 512k, and 1 is every block";
    Uses "uses" ValueKind::Switch, [0; 4],
        "Tell code from s2alloc cc which memory is freed; a program with such code turns it on";
    Bounds "bounds" ValueKind::Switch, [0; 4],
        "Code from s2alloc cc checks each read and write against the bounds of its heap block";
    GuardBudget "guard_budget" ValueKind::Number(ALL), [0; 4],
        "Pages for guarded blocks, which are then chosen by call site and not by sample; implies trace";
    Watchpoints "watchpoints" ValueKind::Switch, [0; 4],
        "With guard_budget, the CPU watches the bytes just outside the latest guarded blocks";
    Mismatch "mismatch" ValueKind::Switch, [0; 4],
        "A block from new, new[] or malloc must be released by its own kind";
    Leaks "leaks" ValueKind::Switch, [0; 4],
        "Report at exit the blocks that nothing points to; implies trace";
    Crashes "crashes" ValueKind::Switch, [0; 4],
        "Report any crash with its stack";
    Only "only" ValueKind::Names, [0; 4],
        "The programs that this list of options is for; any other ignores it";
    Except "except" ValueKind::Names, [0; 4],
        "Programs that ignore this list of options";
}
