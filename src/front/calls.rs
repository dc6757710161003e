//! `malloc` and `free`: an attempt in the thread's lane (see `lanes.rs`), and if that fails, the general path.
//!
//! [`local::run`] lends a job the thread's state for its `attempt`, and then calls its `finish`. The attempt
//! reaches the cache through `ThreadState`, in `thread.rs`. In `default`:
//!
//! | Call | The attempt, which does the whole job or changes nothing | Otherwise |
//! | --- | --- | --- |
//! | `malloc` | `Cache::try_allocate`, `Bin::allocate` | `Allocator::allocate`, `Heap::allocate` |
//! | `free` | `Cache::claim`, `Cache::try_free`, `Bin::free` | `Allocator::free`, `Heap::retire`, `Heap::recycle` |

use super::current::heap;
use super::general::Allocator;
use super::lanes::{ANY, COMPILED, DEFAULT_WITH_CONTEXTS, GENERAL, PLAIN, SAMPLED, STRICT};
use super::life::start;
use super::serve::{serve, serve_allocation};
use super::thread::ThreadState;
use crate::features::contexts::Origin;
use crate::features::faults::call;
use crate::features::{sweep, unload};
use crate::heap::request::{Claim, Request};
use crate::options::{Key, Options, Profile};
use crate::report::Entry;
use crate::sys::local::{self, Job};
use crate::sys::{Disowned, Tuned, process};

/// For a call that cannot be the first, or that is a mistake if it is.
const NO_OPTIONS: &Options = &Options::new(Profile::Default);

/// Runs a job in whichever of these lanes the thread is in, or else `$otherwise`.
macro_rules! in_lanes {
    ($lane:ident $(, $more:ident)*: $job:expr, $otherwise:expr) => {
        local::run::<$lane, _>($job, |job| in_lanes!($($more),*: job, $otherwise))
    };
    (: $job:expr, $otherwise:expr) => { $otherwise($job) };
}

/// Who is allocating.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    /// The options to start the heap with, if this is the first call.
    pub options: &'a Options,
    /// The address that the call returns to.
    pub site: usize,
    /// The stack pointer there.
    pub stack: usize,
}

impl Caller<'_> {
    /// For a thread whose lane has no use for call sites.
    pub const UNKNOWN: Self = Self { options: NO_OPTIONS, site: 0, stack: 0 };
}

/// A kind of request that fits in two registers, and so gets code of its own.
pub trait Shape: Copy {
    /// The request in full.
    fn request(self) -> Request;
}

macro_rules! shapes {
    ($($(#[$doc:meta])* $name:ident($($field:ident),+) => $request:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: usize),+ }

        impl Shape for $name {
            #[inline(always)]
            fn request(self) -> Request {
                let Self { $($field),+ } = self;
                $request
            }
        }
    )*};
}

shapes! {
    /// As `malloc` asks.
    Plain(size) => Request::new(size);
    /// As `calloc` asks.
    Zeroed(size) => Request::new(size).zeroed(true);
    /// As `aligned_alloc` asks.
    Aligned(size, align) => Request::new(size).aligned(align);
    /// As `realloc` asks when it must copy.
    Replacing(size, old_size) => Request::new(size).replacing(old_size);
}

impl Shape for Request {
    #[inline(always)]
    fn request(self) -> Request {
        self
    }
}

/// Allocates a block. On failure `errno` is `ENOMEM`.
#[inline(always)]
pub fn allocate<S: Shape>(shape: S, caller: Caller) -> usize {
    #[inline(never)]
    fn in_other_lanes<S: Shape>(shape: S, site: usize, stack: usize, options: &Options) -> usize {
        let origin = Origin::Site { site, stack };
        let slowly = |_| allocate_slowly(&shape.request(), origin, options);
        let with_contexts =
            |_| in_lanes!(DEFAULT_WITH_CONTEXTS, COMPILED, GENERAL: AllocateFor { shape, origin }, slowly);
        in_lanes!(SAMPLED, STRICT: Allocate(shape), with_contexts)
    }
    local::run::<PLAIN, _>(Allocate(shape), |_| in_other_lanes(shape, caller.site, caller.stack, caller.options))
}

/// Allocates a block in a named context.
#[inline(never)]
pub fn allocate_named<S: Shape>(shape: S, name: u64, options: &Options) -> usize {
    local::run::<ANY, _>(AllocateFor { shape, origin: Origin::Named(name) }, |job| {
        allocate_slowly(&shape.request(), job.origin, options)
    })
}

/// An allocation in a lane that has no contexts.
struct Allocate<S>(S);

impl<S: Shape> Job for Allocate<S> {
    type Output = usize;
    type Found = usize;

    #[inline(always)]
    fn attempt<const LANE: usize>(&mut self, isa: Tuned, own: &mut ThreadState) -> Option<usize> {
        own.try_allocate(isa, LANE, None, self.0.request())
    }

    #[inline(always)]
    fn finish(self, found: Option<usize>) -> usize {
        #[inline(never)]
        fn slowly(shape: impl Shape) -> usize {
            allocate_slowly(&shape.request(), Origin::Site { site: 0, stack: 0 }, NO_OPTIONS)
        }
        found.unwrap_or_else(|| slowly(self.0))
    }
}

/// An allocation that may have a context.
struct AllocateFor<S> {
    shape: S,
    origin: Origin,
}

impl<S: Shape> Job for AllocateFor<S> {
    type Output = usize;
    type Found = usize;

    #[inline(always)]
    fn attempt<const LANE: usize>(&mut self, isa: Tuned, own: &mut ThreadState) -> Option<usize> {
        let context = match LANE {
            DEFAULT_WITH_CONTEXTS => self.origin.context(None, true, true, heap),
            _ => self.origin.context(own.contexts.name, own.cache.common.options.is_on(Key::Contexts), true, heap),
        };
        own.try_allocate(isa, LANE, context, self.shape.request())
    }

    #[inline(always)]
    fn finish(self, found: Option<usize>) -> usize {
        found.unwrap_or_else(|| allocate_slowly(&self.shape.request(), self.origin, NO_OPTIONS))
    }
}

#[inline(never)]
fn allocate_slowly(request: &Request, origin: Origin, options: &Options) -> usize {
    let Some(allocator) = start(options) else { return unload::allocate(request).unwrap_or_else(out_of_memory) };
    let (call, by_site) = (call(allocator.options(), Entry::Malloc), allocator.options().is_on(Key::Contexts));
    let address = serve_allocation(allocator, request.size, |own| {
        let context = origin.context(own.as_ref().and_then(|own| own.contexts.name), by_site, own.is_some(), heap);
        allocator.allocate(own, context, *request, call)
    });
    address.unwrap_or_else(out_of_memory)
}

/// Fails a call for want of memory.
#[cold]
pub fn out_of_memory() -> usize {
    process::set_errno(libc::ENOMEM);
    0
}

/// Frees a block, unless the pointer is null.
#[inline(always)]
pub fn free(disowned: Disowned) {
    FreeBlock::<false>(disowned, 0).run();
}

/// Frees a block that must have this size and alignment, unless the pointer is null.
#[inline(always)]
pub fn free_sized(disowned: Disowned, size: usize, align: usize) {
    if disowned.pointer() & align.saturating_sub(1) != 0 {
        free_slowly(disowned, Some(size), Some(align));
    } else {
        FreeBlock::<true>(disowned, size).run();
    }
}

/// A block, and the size that the caller says it has, if `SIZED`.
struct FreeBlock<const SIZED: bool>(Disowned, usize);

impl<const SIZED: bool> FreeBlock<SIZED> {
    #[inline(always)]
    fn run(self) {
        if self.0.pointer() != 0 {
            let slowly = |job: Self| job.finish(None);
            in_lanes!(PLAIN, SAMPLED, STRICT, DEFAULT_WITH_CONTEXTS, COMPILED, GENERAL: self, slowly);
        }
    }
}

impl<const SIZED: bool> Job for FreeBlock<SIZED> {
    type Output = ();
    type Found = ();

    #[inline(always)]
    fn attempt<const LANE: usize>(&mut self, isa: Tuned, own: &mut ThreadState) -> Option<()> {
        own.try_free(isa, LANE, &mut self.0, SIZED.then_some(self.1))
    }

    #[inline(always)]
    fn finish(self, freed: Option<()>) {
        freed.unwrap_or_else(|| free_slowly(self.0, SIZED.then_some(self.1), None));
    }
}

#[inline(never)]
fn free_slowly(disowned: Disowned, size: Option<usize>, align: Option<usize>) {
    #[inline(never)]
    fn apart(disowned: Disowned, claim: Claim) -> Option<&'static Allocator> {
        let allocator = start(NO_OPTIONS)?;
        let call = call(allocator.options(), Entry::Free);
        serve(allocator, |own| allocator.free(own, disowned, claim, call));
        Some(allocator)
    }
    if apart(disowned, Claim { size, align }).is_some_and(|allocator| allocator.parked.is_some()) {
        sweep::wipe_frames();
    }
}
