//! Allocating, freeing and resizing: an attempt in the thread's own cache, and then the slow way.

use super::{abort_if_doomed, call, checks_of, heap, serve, start};
use crate::global::LOCAL;
use crate::heap::{Cache, Claim, Heap, Request, Resized, untag};
use crate::options::Options;
use crate::report::{Entry, Kind};
use crate::sys::{Job, Lane, Tuned, process};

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

#[derive(Clone, Copy)]
struct Allocate<S>(S);

impl<S: Shape> Job<Cache> for Allocate<S> {
    type Output = usize;

    #[inline(always)]
    fn attempt(self, isa: Tuned, lane: Lane, cache: &mut Cache) -> Option<usize> {
        cache.try_allocate(isa, checks_of(lane), self.0.request())
    }

    #[inline(never)]
    fn fall_back(self) -> usize {
        allocate_slowly(heap(), self.0.request())
    }
}

/// Allocates a block. On failure `errno` is `ENOMEM`.
#[inline(always)]
pub fn allocate<S: Shape>(shape: S, caller: Caller) -> usize {
    #[inline(never)]
    fn without_lane<S: Shape>(shape: S, _site: usize, _stack: usize, options: &Options) -> usize {
        allocate_slowly(start(options), shape.request())
    }
    LOCAL.run(Allocate(shape), || without_lane(shape, caller.site, caller.stack, caller.options))
}

#[inline(never)]
fn allocate_slowly(heap: Option<&'static Heap>, request: Request) -> usize {
    let address = heap.and_then(|heap| serve(heap, Entry::Malloc, |cache, call| heap.allocate(cache, request, call)));
    address.unwrap_or_else(out_of_memory)
}

#[cold]
fn out_of_memory() -> usize {
    process::set_errno(libc::ENOMEM);
    0
}

/// A pointer, and the size that the caller says it has, if `SIZED`.
#[derive(Clone, Copy)]
struct Free<const SIZED: bool>(usize, usize);

impl<const SIZED: bool> Job<Cache> for Free<SIZED> {
    type Output = ();

    #[inline(always)]
    fn attempt(self, isa: Tuned, lane: Lane, cache: &mut Cache) -> Option<()> {
        cache.try_free(isa, checks_of(lane), self.0, SIZED.then_some(self.1))
    }

    #[inline(always)]
    fn fall_back(self) {
        free_slowly(self.0, SIZED.then_some(self.1), None);
    }
}

/// Frees a block, unless `pointer` is null.
#[inline(always)]
pub fn free(pointer: usize) {
    if pointer != 0 {
        let job = Free::<false>(pointer, 0);
        LOCAL.run(job, || job.fall_back());
    }
}

/// Frees a block that must have this size and alignment, unless `pointer` is null.
#[inline(always)]
pub fn free_sized(pointer: usize, size: usize, align: usize) {
    if pointer & align.saturating_sub(1) != 0 {
        free_slowly(pointer, Some(size), Some(align));
    } else if pointer != 0 {
        let job = Free::<true>(pointer, size);
        LOCAL.run(job, || job.fall_back());
    }
}

#[inline(never)]
fn free_slowly(pointer: usize, size: Option<usize>, align: Option<usize>) {
    if let Some(heap) = heap().or_else(|| start(&Options::default())) {
        serve(heap, Entry::Free, |cache, call| heap.free(cache, pointer, Claim { size, align }, call));
    }
}

/// A pointer and its new size.
#[derive(Clone, Copy)]
struct Resize(usize, usize);

impl Job<Cache> for Resize {
    type Output = Option<Resized>;

    #[inline(always)]
    fn attempt(self, isa: Tuned, lane: Lane, cache: &mut Cache) -> Option<Self::Output> {
        Some(cache.try_resize(isa, checks_of(lane), self.0, None, self.1))
    }

    fn fall_back(self) -> Self::Output {
        None
    }
}

/// [`Resize`], for a block whose size the caller claims to know.
#[derive(Clone, Copy)]
struct ResizeSized(Resize, usize);

impl Job<Cache> for ResizeSized {
    type Output = Option<Resized>;

    #[inline(always)]
    fn attempt(self, isa: Tuned, lane: Lane, cache: &mut Cache) -> Option<Self::Output> {
        Some(cache.try_resize(isa, checks_of(lane), self.0.0, Some(self.1), self.0.1))
    }

    fn fall_back(self) -> Self::Output {
        None
    }
}

/// Resizes a block, calling `copy(from, to, bytes)` if it must. On failure the block is intact.
#[inline(always)]
pub fn reallocate(
    pointer: usize,
    claim: Claim,
    size: usize,
    caller: Caller,
    copy: impl FnOnce(usize, usize, usize),
) -> usize {
    let job = Resize(pointer, size);
    let attempt = match claim.size {
        Some(old_size) => LOCAL.run(ResizeSized(job, old_size), || None),
        None => LOCAL.run(job, || None),
    };
    let is_tagged = pointer != untag(pointer);
    let address = match attempt.unwrap_or_else(|| resize_slowly(pointer, claim, size, caller.options)) {
        Resized::To(address) => address,
        Resized::Refused => return out_of_memory(),
        Resized::MustMove(old_size) => {
            let address = match claim.align {
                Some(align @ 17..) => allocate(Aligned { size, align }, caller),
                _ => allocate(Replacing { size, old_size }, caller),
            };
            if address == 0 {
                return 0;
            }
            copy(untag(pointer), address, old_size.min(size));
            free(pointer);
            address
        }
    };
    if is_tagged { tag(address) } else { address }
}

#[inline(never)]
fn resize_slowly(pointer: usize, claim: Claim, size: usize, options: &Options) -> Resized {
    let resize =
        |heap: &'static Heap| serve(heap, Entry::Realloc, |cache, call| heap.resize(cache, pointer, claim, size, call));
    start(options).map_or(Resized::Refused, resize)
}

/// `pointer` with its block's ID, as [`Heap::tag`] gives it.
pub fn tag(pointer: usize) -> usize {
    heap().map_or(pointer, |heap| heap.tag(pointer))
}

/// The address in `pointer`. One whose tag is not its block's is reported, and if the program goes on, gives 0.
#[inline(always)]
pub fn check(pointer: usize) -> usize {
    #[inline(never)]
    fn slowly(pointer: usize) -> usize {
        let Some(heap) = heap() else { return untag(pointer) };
        let address = heap.admit(pointer, Kind::StalePointer, || call(heap, Entry::Check));
        abort_if_doomed();
        address.unwrap_or(0)
    }
    let address = untag(pointer);
    if address == pointer || heap().is_some_and(|heap| heap.is_current_in_slot(pointer)) {
        address
    } else {
        slowly(pointer)
    }
}
