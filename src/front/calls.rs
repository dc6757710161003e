//! Allocating, freeing and checking: an attempt in the thread's own cache, and then the slow way.

use super::{abort_if_doomed, aside, call, checks_of, heap, serve_allocation, start};
use crate::api::LOCAL;
use crate::heap::{Cache, Claim, Heap, Request, untag};
use crate::options::{Options, Profile};
use crate::report::{Entry, Kind};
use crate::sys::{Attempt, Job, Lane, Tuned, process};

/// Who is allocating.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    /// The options to start the heap with, if this is the first call.
    pub options: &'a Options,
    /// The address that the call returns to.
    pub site: usize,
    /// The stack pointer there.
    pub stack: usize,
    /// The context that it has named for this call.
    pub name: Option<u64>,
}

impl Caller<'_> {
    /// For a thread that is in a lane, and so has a heap and no use for call sites.
    pub(super) const UNKNOWN: Self = Self { options: &Options::new(Profile::Default), site: 0, stack: 0, name: None };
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

impl<S: Shape> Attempt<Cache> for Allocate<S> {
    type Output = usize;

    #[inline(always)]
    fn attempt(self, isa: Tuned, lane: Lane, cache: &mut Cache) -> Option<usize> {
        cache.try_allocate(isa, checks_of(lane), self.0.request())
    }
}

impl<S: Shape> Job<Cache> for Allocate<S> {
    #[inline(never)]
    fn fall_back(self) -> usize {
        allocate_slowly(self.0.request())
    }
}

/// An allocation with `contexts=on`.
#[derive(Clone, Copy)]
struct AllocateAt<S> {
    shape: S,
    site: usize,
    stack: usize,
}

impl<S: Shape> Attempt<Cache> for AllocateAt<S> {
    type Output = usize;

    #[inline(always)]
    fn attempt(self, isa: Tuned, lane: Lane, cache: &mut Cache) -> Option<usize> {
        let context = aside::site_context(process::thread_id(), self.site, self.stack);
        cache.try_allocate_in(isa, checks_of(lane), context, self.shape.request())
    }
}

impl<S: Shape> Job<Cache> for AllocateAt<S> {
    #[inline(never)]
    fn fall_back(self) -> usize {
        let caller = Caller { site: self.site, stack: self.stack, ..Caller::UNKNOWN };
        heap()
            .and_then(|heap| aside::allocate_slowly(heap, &self.shape.request(), &caller, Entry::Malloc.into()))
            .unwrap_or_else(out_of_memory)
    }
}

/// Allocates a block. On failure `errno` is `ENOMEM`.
#[inline(always)]
pub fn allocate<S: Shape>(shape: S, caller: Caller) -> usize {
    #[inline(never)]
    fn without_lane<S: Shape>(shape: S, site: usize, stack: usize, options: &Options) -> usize {
        aside::allocate(shape, &Caller { options, site, stack, name: None }).unwrap_or_else(out_of_memory)
    }
    #[inline(never)]
    fn by_site<S: Shape>(shape: S, site: usize, stack: usize, options: &Options) -> usize {
        LOCAL.run_fourth(AllocateAt { shape, site, stack }, || without_lane(shape, site, stack, options))
    }
    LOCAL.run(Allocate(shape), || by_site(shape, caller.site, caller.stack, caller.options))
}

/// Allocates a block in a named context.
#[inline(never)]
pub fn allocate_named<S: Shape>(shape: S, name: u64, options: &Options) -> usize {
    aside::allocate(shape, &Caller { options, name: Some(name), ..Caller::UNKNOWN }).unwrap_or_else(out_of_memory)
}

/// Allocates for a thread that is in a lane, and so has no use for contexts or stacks.
#[inline(never)]
fn allocate_slowly(request: Request) -> usize {
    heap()
        .and_then(|heap| serve_allocation(heap, &request, |cache| heap.allocate(cache, request, Entry::Malloc.into())))
        .unwrap_or_else(out_of_memory)
}

#[cold]
pub(super) fn out_of_memory() -> usize {
    process::set_errno(libc::ENOMEM);
    0
}

/// A pointer, and the size that the caller says it has, if `SIZED`.
#[derive(Clone, Copy)]
struct Free<const SIZED: bool>(usize, usize);

impl<const SIZED: bool> Attempt<Cache> for Free<SIZED> {
    type Output = ();

    #[inline(always)]
    fn attempt(self, isa: Tuned, lane: Lane, cache: &mut Cache) -> Option<()> {
        match lane {
            Lane::Fourth => cache.try_free::<true>(isa, checks_of(lane), self.0, SIZED.then_some(self.1)),
            _ => cache.try_free::<false>(isa, checks_of(lane), self.0, SIZED.then_some(self.1)),
        }
    }
}

impl<const SIZED: bool> Job<Cache> for Free<SIZED> {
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
        LOCAL.run(job, || LOCAL.run_fourth(job, || job.fall_back()));
    }
}

/// Frees a block that must have this size and alignment, unless `pointer` is null.
#[inline(always)]
pub fn free_sized(pointer: usize, size: usize, align: usize) {
    if pointer & align.saturating_sub(1) != 0 {
        free_slowly(pointer, Some(size), Some(align));
    } else if pointer != 0 {
        let job = Free::<true>(pointer, size);
        LOCAL.run(job, || LOCAL.run_fourth(job, || job.fall_back()));
    }
}

#[inline(never)]
fn free_slowly(pointer: usize, size: Option<usize>, align: Option<usize>) {
    if let Some(heap) = heap().or_else(|| start(&Options::default())) {
        aside::free(heap, pointer, Claim { size, align }, call(heap, Entry::Free));
    }
}

/// `pointer` with the ID of the live block that it points into, or else as it is.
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
    if address == pointer || Heap::is_hinted_current(pointer) { address } else { slowly(pointer) }
}
