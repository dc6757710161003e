//! A whole set of options, and its setters.

use core::fmt::Display;

use super::keys::{About, KEYS, Key};
use super::profile::{PROFILES, Profile};
use super::value::{Literal, Shown, is_no_path};

/// What follows a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// The process gets SIGABRT.
    Abort,
    /// The heap is repaired and the program goes on.
    Log,
}

/// The form of reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// Text for people.
    Plain,
    /// One JSON object a line.
    Json,
}

/// How guard pages are made. Each method stands in for the other where that cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GuardMethod {
    /// As [`Self::Mprotect`]; but with `sweep` or `guard_spacing` only while the heap is small, since each mapping lengthens
    /// a pause and a `fork`.
    Auto,
    /// By `mprotect`, while the budget of mappings lasts. Debuggers and `mlockall` then reach the whole heap.
    Mprotect,
    /// By `MADV_GUARD_INSTALL` (Linux 6.13), which is faster and costs no mappings.
    Markers,
}

/// The allocator's settings: a profile, and any keys that differ from it.
///
/// Each method sets the key of the same name in `S2ALLOC_OPTIONS`. A value out of range panics,
/// which in a `static` is a compile error.
///
/// ```
/// use s2alloc::{OnError, Options, Profile, S2Alloc};
///
/// #[global_allocator]
/// static ALLOC: S2Alloc = S2Alloc::with(Options::new(Profile::Strict).on_error(OnError::Log));
/// # fn main() {}
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Options {
    pub(super) profile: Profile,
    /// The keys that were set outright. They hold whichever profile is chosen, before or after.
    pub(super) chosen: [Option<usize>; KEYS.len()],
    pub(super) log: Literal,
    pub(super) only: Literal,
    pub(super) except: Literal,
    ignore_env: bool,
    /// Whether these are the C library's, which serves code from `s2alloc cc`.
    pub(crate) is_for_library: bool,
    /// Whether `uses` gives each pointer an ID in its top byte.
    pub(crate) tags_pointers: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self::new(Profile::Default)
    }
}

impl core::fmt::Debug for Options {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        out.write_str(PROFILES[self.profile as usize].0)?;
        KEYS.iter().try_for_each(|about| write!(out, ",{}={}", about.name, value_of(about, self)))
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($type:ty) => $key:ident;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub const fn $name(self, value: $type) -> Self {
            self.set(Key::$key, value as usize)
        }
    )*};
}

impl Options {
    /// A profile's values.
    #[must_use]
    pub const fn new(profile: Profile) -> Self {
        let (log, only, except) = (Literal::STDERR, Literal::EMPTY, Literal::EMPTY);
        Self {
            profile,
            chosen: [None; KEYS.len()],
            log,
            only,
            except,
            ignore_env: false,
            is_for_library: false,
            tags_pointers: false,
        }
    }

    setters! {
        /// Bits of slot choice, up to 12.
        entropy(u32) => Entropy;
        /// Bytes of slots in the window; `usize::MAX` for no bound.
        window(usize) => Window;
        /// Percent of a slot kept for the random offset, up to 50.
        offset_reserve(u32) => OffsetReserve;
        /// The largest slot that is wiped and checked whole; `usize::MAX` for all.
        wipe_limit(usize) => WipeLimit;
        /// Free slots on each side that are checked with each allocation, a batch at a time, up to 16.
        neighbours(u32) => Neighbours;
        /// Bytes of freed slots that a class holds back, up to 64 MiB.
        quarantine(usize) => Quarantine;
        /// The largest block that moves into slots once its size is churned, up to 512 KiB.
        slot_limit(usize) => SlotLimit;
        /// Percent of sub-bags with a guard page.
        guard_rate(u32) => GuardRate;
        /// The most bytes of small blocks between guard pages; `usize::MAX` for the usual 1 MiB.
        guard_spacing(usize) => GuardSpacing;
        /// How guard pages are made.
        guard_method(GuardMethod) => GuardMethod;
        /// Percent of slots that are never handed out, up to 90.
        spare(u32) => Spare;
        /// Whether C++'s sized `delete` must give the right size.
        sized_delete(bool) => SizedDelete;
        /// What follows a report.
        on_error(OnError) => OnError;
        /// Whether reports show the stacks that allocated and freed the block.
        trace(bool) => Trace;
        /// The most frames in a stack, up to 256.
        stack_depth(u32) => StackDepth;
        /// Whether the whole heap is checked at exit.
        verify(bool) => Verify;
        /// Whether statistics are printed at exit.
        stats(bool) => Stats;
        /// The most bytes of slots and large blocks in use; `usize::MAX` or 0 for no limit.
        limit(usize) => Limit;
        /// Whether freed memory is kept from reuse while something points to it.
        sweep(bool) => Sweep;
        /// Whether a slot is reused only by the context that allocated it.
        contexts(bool) => Contexts;
        /// The form of reports.
        log_format(LogFormat) => LogFormat;
        /// Whether reports leave out heap addresses and all about the contents of blocks, or else show both. Unless this is
        /// called they show addresses, and only whether changed bytes are zeros.
        redact(bool) => Redact;
        /// About one block in so many gets pages of its own, against a guard; 0 for none.
        sample(u32) => Sample;
        /// The mean bytes between the allocations that are sampled for `s2alloc profile`, up to 1 GiB; 0 for none.
        heap_profile(usize) => HeapProfile;
        /// Whether the blocks that nothing points to are reported at exit.
        leaks(bool) => Leaks;
        /// Whether any crash is reported with its stack.
        crashes(bool) => Crashes;
    }

    /// Where reports go: `"stderr"`, `"stdout"`, `"syslog"`, or a path of up to 255 bytes in which `%p` is the process ID.
    #[must_use]
    pub const fn log(mut self, destination: &str) -> Self {
        assert!(!is_no_path(destination.as_bytes()), "`log` takes stderr, stdout, syslog or a path such as ./name");
        self.log = Literal::new(destination.as_bytes()).expect("`log` takes 1 to 255 bytes, none of them NUL");
        self
    }

    /// Whether `S2ALLOC_OPTIONS` is ignored. Otherwise it overrides these options.
    #[must_use]
    pub const fn ignore_env(mut self, ignore: bool) -> Self {
        self.ignore_env = ignore;
        self
    }

    /// How many guards may take mappings before markers are preferred.
    pub(crate) fn guards_before_markers(&self) -> usize {
        match self.get(Key::GuardMethod) {
            method if method == GuardMethod::Markers as usize => 0,
            method if method == GuardMethod::Auto as usize && self.is_on(Key::Sweep) => 32,
            // A fork copies each mapping, and closely spaced guards make hundreds for each MiB.
            method if method == GuardMethod::Auto as usize && self.get(Key::GuardSpacing) < 1 << 20 => 128,
            _ => usize::MAX,
        }
    }

    const fn set(mut self, key: Key, value: usize) -> Self {
        assert!(value <= KEYS[key as usize].kind.most(), "an s2alloc option is out of range");
        self.chosen[key as usize] = Some(value);
        self
    }

    pub(crate) fn get(&self, key: Key) -> usize {
        // An unoptimised build would copy the table, which a small signal stack has no room for.
        let keys = const { &KEYS };
        self.chosen[key as usize].unwrap_or(keys[key as usize].by_profile[self.profile as usize])
    }

    pub(crate) fn is_on(&self, key: Key) -> bool {
        self.get(key) != 0
    }

    pub(crate) fn profile(&self) -> Profile {
        self.profile
    }

    /// Sets a key, unless it has been set outright.
    pub(crate) fn imply(&mut self, key: Key, value: usize) {
        self.chosen[key as usize].get_or_insert(value);
    }

    /// The value that a key has been set to, whatever the profile.
    pub(crate) fn outright(&self, key: Key) -> Option<usize> {
        self.chosen[key as usize]
    }

    pub(crate) fn turn_off(&mut self, key: Key) {
        self.chosen[key as usize] = Some(0);
    }

    /// The value of a key that takes text. That of `log` holds no NUL.
    pub(crate) fn text(&self, key: Key) -> &[u8] {
        match key {
            Key::Only => self.only.text(),
            Key::Except => self.except.text(),
            _ => self.log.text(),
        }
    }

    pub(crate) fn reads_environment(&self) -> bool {
        !self.ignore_env
    }
}

/// The options that the C library starts from.
pub const LIBRARY_OPTIONS: Options = Options { is_for_library: true, ..Options::new(Profile::Default) };

/// A key's value in `options`, spelled so that it parses back.
pub fn value_of<'a>(about: &About, options: &'a Options) -> impl Display + use<'a> {
    Shown { kind: about.kind, number: options.get(about.key), text: options.text(about.key) }
}

/// The name of the profile that `options` start from.
pub fn profile_name(options: &Options) -> &'static str {
    PROFILES[options.profile as usize].0
}
