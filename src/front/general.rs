//! The general path: a heap with its features and its threads, which serves any call under any options.
//!
//! This is the one place where features meet the core. It is a plain value, so tests can make their own.

use super::thread::ThreadState;
use crate::features::contexts::{Context, ContextCache, Contexts};
use crate::features::hooks::BlockHooks;
use crate::features::ids::untag;
use crate::features::sweep::ParkedMemory;
use crate::features::verify;
use crate::heap::cache::registry::Registry;
use crate::heap::cache::thread::Cache;
use crate::heap::common::{Reporter, Reuse};
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::space::policy::Pressure;
use crate::heap::{Heap, Retired};
use crate::options::{Key, Options};
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::{CellOwner, Disowned, MacKey, ThreadCell, meta};

/// Finished threads' caches beyond this many are emptied.
const WARM_CACHES: usize = 4;

/// The calling thread's state, if it has one.
pub type ThisThread<'a> = Option<&'a mut ThreadState>;

/// Locks are taken in this order: the threads, the contexts, the watchpoints, the heap's own.
pub struct Allocator {
    /// The core.
    pub heap: &'static Heap,
    /// The threads that have caches.
    pub threads: Registry<ThreadState>,
    /// For the features that look at each block.
    pub hooks: BlockHooks,
    /// For `contexts=on`, and names.
    pub contexts: Contexts,
    /// For `sweep=on`.
    pub parked: Option<ParkedMemory>,
}

impl Allocator {
    /// Makes one, which lasts as long as the process.
    pub fn new(options: &Options, key: &'static MacKey, reporter: Reporter) -> Option<&'static Self> {
        let reuse = if options.is_on(Key::Sweep) { Reuse::WhenUnparked } else { Reuse::Delayed };
        let heap = Heap::new(options, reuse, key, reporter)?;
        let (threads, contexts) = Default::default();
        let (hooks, parked) = (BlockHooks::new(heap), ParkedMemory::of(heap));
        Some(meta::place(Self { heap, threads, hooks, contexts, parked })?)
    }

    /// The options in force.
    #[inline(always)]
    pub fn options(&self) -> &'static Options {
        self.heap.common.options
    }

    /// Allocates a block, and answers with its address.
    pub fn allocate(
        &'static self,
        mut own: ThisThread,
        context: Option<Context>,
        request: Request,
        call: Call,
    ) -> Option<usize> {
        let heap = self.heap;
        isize::try_from(request.size).ok()?;
        let attempt = |own: ThisThread| match context {
            None => heap.allocate(own.map(|own| &mut own.cache), request, call),
            Some(context) => {
                self.contexts.allocate(heap, own.map(|own| (&mut own.cache, &mut own.contexts)), context, request, call)
            }
        };
        let wanted = request.size.saturating_add(request.align);
        let due = self.hooks.due(own.as_mut().map(|own| &mut own.hooks), request, context, call);
        let address = self.hooks.allocate(due, request, call, || {
            attempt(own.as_deref_mut())
                .or_else(|| self.reclaim_addresses(own.as_deref_mut(), wanted, call).then(|| attempt(own))?)
        });
        heap.release_for_growth(call);
        address
    }

    /// Frees a block, whose pointer may be tagged.
    pub fn free(&self, mut own: ThisThread, disowned: Disowned, claim: Claim, call: Call) {
        let retire = |disowned: &mut _| self.heap.retire(own.as_deref().map(|own| &own.cache), disowned, claim, call);
        let Some(mut retired) = self.hooks.retire(disowned, call, retire) else { return };
        if let Retired::Small(slot) = retired {
            let contexts = own.as_mut().map(|own| &mut own.contexts);
            let Err(refused) = self.contexts.keep(self.heap, contexts, slot, call) else { return };
            retired = Retired::Small(refused);
        }
        self.heap.recycle(own.map(|own| &mut own.cache), retired, call);
    }

    /// Resizes a block, whose pointer may be tagged, if that takes no copying.
    pub fn resize(&self, mut own: ThisThread, disowned: Disowned, claim: Claim, size: usize, call: Call) -> Resized {
        let reclaim_addresses = |bytes| self.reclaim_addresses(own.as_deref_mut(), bytes, call);
        let resize = |disowned: &mut _| self.heap.resize(disowned, claim, size, call, reclaim_addresses);
        let resized = self.hooks.resize(disowned, claim, size, call, resize);
        if let Some(Resized::To(address)) = resized {
            self.hooks.profile_anew(own.map(|own| &mut own.hooks), address, size, call);
        }
        self.heap.release_for_growth(call);
        resized.unwrap_or(Resized::Refused)
    }

    /// The size of the live block at `pointer`, which may be tagged.
    pub fn size_of(&self, pointer: usize) -> Option<usize> {
        self.heap.small.quick_size_of(pointer).or_else(|| Some(self.hooks.live_at(untag(pointer))?.1.size))
    }

    /// Visits `own` and every other cache whose thread is not in the allocator now.
    fn visit_caches(&self, own: ThisThread, mut visit: impl FnMut(&mut Cache, &mut ContextCache)) {
        own.into_iter().for_each(|own| visit(&mut own.cache, &mut own.contexts));
        self.threads.visit_idle(|idle| visit(&mut idle.cache, &mut idle.contexts));
        self.contexts.visit_shared(visit);
    }

    fn empty(&self, cache: &mut Cache, contexts: &mut ContextCache, call: Call) {
        contexts.empty(&self.heap.small, call);
        cache.empty(call);
    }

    /// Gives back all free memory, and answers whether there was any.
    pub fn trim(&self, own: ThisThread, call: Call) -> bool {
        self.shrink(own, Pressure::Trim, call)
    }

    fn shrink(&self, own: ThisThread, pressure: Pressure, call: Call) -> bool {
        self.visit_caches(own, |cache, contexts| self.empty(cache, contexts, call));
        self.heap.trim(pressure, call)
    }

    /// Unmaps what is free, so that its addresses can serve another size. Answers whether a request for `wanted`
    /// bytes is worth making again.
    #[cold]
    pub fn reclaim_addresses(&self, own: ThisThread, wanted: usize, call: Call) -> bool {
        // A hopeless request must not cost the quarantine, or let addresses change their class.
        if self.heap.is_hopeless(wanted) {
            return false;
        }
        self.hooks.reclaim_addresses();
        self.shrink(own, Pressure::Refused, call);
        true
    }

    /// See [`crate::verify`].
    pub fn verify(&self, own: ThisThread, call: Call) -> usize {
        let mut faults = 0;
        self.visit_caches(own, |cache, contexts| {
            let mut check = |slot: &_| faults += verify::free_slot(self.heap.common, slot, call);
            cache.for_each_slot(&mut check);
            contexts.for_each_slot(check);
        });
        faults + verify::heap(self.heap, call)
    }

    fn flush(&self, cache: &mut Cache, contexts: &mut ContextCache, call: Call) {
        cache.flush(call);
        contexts.flush(&self.heap.small, call);
    }

    /// Flushes the bins of `own` and of every other thread that is not in the allocator now, so that no freed slot waits
    /// where a sweep cannot see it.
    pub fn flush_all(&self, own: ThisThread, call: Call) {
        self.visit_caches(own, |cache, contexts| self.flush(cache, contexts, call));
    }

    /// A cell for a thread, whose cache uses the least busy arena.
    pub fn admit_thread(&'static self) -> Option<CellOwner<ThreadState>> {
        let small = &self.heap.small;
        let (contexts, hooks) = (self.contexts.new_cache(), self.hooks.for_lane());
        let make = || Some(ThreadState::new(Cache::new(small)?, contexts, hooks));
        self.threads.admit(make, |thread| thread.cache.arena = small.join(thread.cache.arena))
    }

    /// Takes back a finished thread's cell.
    pub fn dismiss_thread(&self, owner: CellOwner<ThreadState>, call: Call) {
        self.threads.vacate(owner, |thread, vacancies| {
            thread.contexts.name = None;
            self.flush(&mut thread.cache, &mut thread.contexts, call);
            if vacancies >= WARM_CACHES {
                self.empty(&mut thread.cache, &mut thread.contexts, call);
            }
            self.heap.small.leave(thread.cache.arena);
        });
    }

    /// Keeps other threads out of everything shared, before a fork. This one may still allocate.
    pub fn freeze(&self) {
        self.threads.freeze();
        self.contexts.freeze();
        self.hooks.watches.freeze();
        self.heap.freeze();
    }

    /// Ends [`Self::freeze`].
    pub fn thaw(&self, in_child: bool) {
        self.heap.thaw(in_child);
        self.hooks.watches.thaw(in_child);
        self.contexts.thaw();
        self.threads.thaw();
    }

    /// Makes a thawed child of a fork go its own way: it abandons other threads' caches, and the picks that its
    /// parent has made in advance.
    pub fn part_from_parent(&self, cell: Option<&'static ThreadCell<ThreadState>>, own: ThisThread, call: Call) {
        self.threads.keep_only(cell);
        if let Some(own) = own {
            own.cache.arena = self.heap.small.join(own.cache.arena);
            self.empty(&mut own.cache, &mut own.contexts, call);
        }
        self.threads.visit_vacant(|thread| self.empty(&mut thread.cache, &mut thread.contexts, call));
        self.contexts.visit_shared(|cache, contexts| self.empty(cache, contexts, call));
        // Only the abandoned caches still have a part of it.
        self.heap.small.bin_budget.store(0, Relaxed);
    }
}
