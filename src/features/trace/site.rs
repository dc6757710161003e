//! Addresses in code that stacks pass through. Each is looked up in the unwind tables only once.

use s2alloc_inspect::image::{self, Image};
use s2alloc_inspect::{LiveCode, UnwindRule, observing_function, with_frame};
use s2alloc_linux::process::auxiliary;

use super::budget::ByteBudget;
use super::module::{Module, Modules};
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Link, meta, mix};

const BUCKETS: usize = 1 << 15;
/// Those for reports alone, which as a rule fit in metadata that is mapped already.
const LATE_BUCKETS: usize = 1 << 7;

/// See [`Role::Entrance`].
static ENTRANCES: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; _];

/// Notes the functions that Rust's calls come in by, and those that C's jump to from the hot path.
pub fn note_entrances(functions: impl IntoIterator<Item = usize>) {
    ENTRANCES.iter().zip(functions).for_each(|(place, function)| place.store(function, Relaxed));
}

/// Runs the program's hook for reports in a frame that a walk can tell.
#[inline(never)]
pub fn in_hook(work: &mut dyn FnMut()) {
    work();
    // The call must not become a jump, nor this function be merged with another.
    core::hint::black_box(&ENTRANCES);
}

/// What a frame means to a walk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It is shown.
    Plain,
    /// It is shown, and may be part of the process's start: see [`super::capture`].
    Starting,
    /// It is shown, and is the program's entry point.
    Entry,
    /// It is in `libs2alloc.so`, and is left out.
    Allocator,
    /// It is in a function by which a call enters the allocator, where that is part of the program. The stack starts after it.
    Entrance,
    /// It is [`in_hook`]. The frames within it are the program's, though the allocator's come after them.
    Hook,
    /// It is our handler of SIGSEGV, so the stack starts where the signal came.
    Observer,
    /// A signal handler returns to it.
    SignalReturn,
}

/// One address in a module's code. It fills one cache line.
#[repr(align(64))]
pub struct Site {
    pub module: &'static Module,
    /// The address, and how to find the caller from there.
    pub rule: UnwindRule,
    pub role: Role,
    /// A copy of the module's own flag, which spares a load for each frame.
    is_permanent: bool,
    next: Option<&'static Site>,
    /// The first two ordinary and permanent sites that were seen above it. Following these lets the CPU
    /// run ahead of the stack's own words, which then only confirm the way.
    callers: [Link<Site>; 2],
}

const _: () = assert!(size_of::<Site>() == 64);

impl Site {
    #[inline(always)]
    pub fn pc(&self) -> usize {
        self.rule.address()
    }

    /// The address in the module's file.
    pub fn offset(&self) -> usize {
        self.pc().wrapping_sub(self.module.bias)
    }

    fn new(module: &'static Module, rule: UnwindRule, role: Role) -> Self {
        Self { module, rule, role, is_permanent: module.is_permanent, next: None, callers: Default::default() }
    }

    /// The site of `code` in the bucket that starts with `first`.
    #[inline(always)]
    fn among(first: Option<&'static Site>, code: LiveCode, callee: Option<&Site>) -> Option<&'static Site> {
        core::iter::successors(first, |site| site.next).find(|site| {
            let is_checked = || callee.is_some_and(|callee| core::ptr::eq(callee.module, site.module));
            site.pc() == code.address() && (site.is_permanent || is_checked() || site.module.still_holds(code))
        })
    }

    /// The site at `pc`, if it is one of this one's usual callers.
    #[inline(always)]
    pub fn usual_caller(&self, pc: usize) -> Option<&'static Site> {
        self.callers.iter().find_map(|caller| caller.get().filter(|caller| caller.pc() == pc))
    }

    /// Makes `caller` a usual one if there is room. Links never change, so threads share them cheaply.
    #[inline(always)]
    pub fn meet(&self, caller: &'static Site) {
        if let Some(link) = self.callers.iter().find(|link| link.get().is_none())
            && caller.is_permanent
            && matches!(caller.role, Role::Plain | Role::Entry | Role::Allocator)
        {
            link.set(Some(caller));
        }
    }
}

/// A hash table of sites, which only grows. No address has two in one module, since stacks are told
/// apart by their sites.
pub struct Sites {
    buckets: &'static [Link<Site>],
    pub modules: Modules,
    budget: ByteBudget,
    knows_allocator: bool,
}

impl Sites {
    /// Those of a process that is starting. Unless it `may_ask`, no later module takes a system call.
    pub fn new(may_ask: bool) -> Option<Self> {
        Self::of(Modules::at_start(may_ask), BUCKETS)
    }

    /// Those of a process that may be in a sandbox, and hold any lock.
    pub fn late() -> Option<Self> {
        Self::of(Modules::none(), LATE_BUCKETS)
    }

    /// Those of a process that is running, and will walk many stacks.
    pub fn running() -> Option<Self> {
        Self::of(Modules::none(), BUCKETS)
    }

    /// Every one so far.
    pub fn all(&self) -> impl Iterator<Item = &'static Site> {
        self.buckets.iter().flat_map(|bucket| core::iter::successors(bucket.get(), |site| site.next))
    }

    fn of(modules: Modules, buckets: usize) -> Option<Self> {
        let own = with_frame(|frame| frame.code().with_image(|image| modules.of(image)));
        let knows_allocator = own.is_some_and(|module| module.is_allocator);
        Some(Self {
            buckets: meta::zeroed_slice(buckets)?,
            modules,
            budget: ByteBudget::new(16 << 20),
            knows_allocator,
        })
    }

    /// The module that holds `address`. This takes the loader's lock.
    pub fn module_at(&self, address: usize) -> Option<&'static Module> {
        let mut found = None;
        image::each(&mut |image| image.holds(address).then(|| found = self.modules.of(image)).is_some());
        found
    }

    /// A site that only names `address`, and is in no walk.
    pub fn name(&self, address: usize) -> Option<&'static Site> {
        self.budget.spend(size_of::<Site>())?;
        Some(meta::place(Site::new(self.module_at(address)?, UnwindRule::dead_end(address), Role::Plain))?)
    }

    /// Whether the allocator's own frames can be told from the program's.
    pub fn knows_allocator(&self) -> bool {
        self.knows_allocator
    }

    #[inline(always)]
    fn bucket(&self, pc: usize) -> &Link<Site> {
        &self.buckets[(mix(0, pc) >> (u64::BITS - BUCKETS.ilog2())) as usize & (self.buckets.len() - 1)]
    }

    /// The site of `code`, if that is in a module. `callee` is the site before it in this walk.
    #[inline]
    pub fn get(&self, code: LiveCode, callee: Option<&Site>) -> Option<&'static Site> {
        Site::among(self.bucket(code.address()).get(), code, callee).or_else(|| self.add(code))
    }

    /// Makes the site of `code`, unless another thread is first. The loser of a race wastes its own.
    #[cold]
    #[inline(never)]
    fn add(&self, code: LiveCode) -> Option<&'static Site> {
        let bucket = self.bucket(code.address());
        loop {
            let first = bucket.get();
            if let Some(site) = Site::among(first, code, None) {
                return Some(site);
            }
            let site = code.with_image(|image| self.describe(image, code))?;
            self.budget.spend(size_of::<Site>())?;
            let site = meta::place(Site { next: first, ..site })?;
            if bucket.replace(first, Some(site)) {
                return Some(site);
            }
        }
    }

    fn describe(&self, image: &Image, code: LiveCode) -> Option<Site> {
        let module = self.modules.of(image)?;
        let (rule, start) = code.look_up(image);
        let role = if rule.is_signal_return() {
            Role::SignalReturn
        } else if start == Some(observing_function()) {
            Role::Observer
        } else if module.is_allocator {
            Role::Allocator
        } else if start == Some(in_hook as fn(_) as usize) {
            Role::Hook
        } else if ENTRANCES.iter().any(|entrance| Some(entrance.load(Relaxed)) == start) {
            Role::Entrance
        } else if image.is_loader() || start.is_some_and(finds_stack_bounds) {
            Role::Starting
        } else if start == Some(auxiliary(libc::AT_ENTRY)) {
            Role::Entry
        } else {
            Role::Plain
        };
        Some(Site::new(module, rule, role))
    }
}

/// Whether `function` is one that allocates or frees when Rust's runtime asks for the bounds of the stack.
fn finds_stack_bounds(function: usize) -> bool {
    [libc::pthread_getattr_np as *const (), libc::pthread_attr_destroy as *const ()]
        .map(<*const ()>::addr)
        .contains(&function)
}
