//! What the contexts of all threads share.

use super::cache::ContextCache;
use super::source::Land;
use super::table::Context;
use crate::heap::Heap;
use crate::heap::cache::thread::Cache;
use crate::heap::request::Request;
use crate::heap::small::sub_bag::{FreeRoute, FreeSlot};
use crate::report::Call;
use crate::sys::atomic::{AtomicBool, Relaxed};
use crate::sys::{Lock, meta};

/// One heap's contexts.
#[derive(Default)]
pub struct Contexts {
    land: Land,
    /// The contexts of threads that have no cache. It is locked before the nurseries.
    shared_cache: Lock<Option<&'static mut (Cache, ContextCache)>>,
    /// Whether any has had a name.
    has_names: AtomicBool,
}

impl Contexts {
    /// A place for one thread's contexts.
    pub fn new_cache(&'static self) -> ContextCache {
        ContextCache::new(&self.land)
    }

    /// Allocates a block for `context`, which is among the thread's `own` if it has any.
    pub fn allocate(
        &'static self,
        heap: &'static Heap,
        own: Option<(&mut Cache, &mut ContextCache)>,
        context: Context,
        request: Request,
        call: Call,
    ) -> Option<usize> {
        if matches!(context, Context::Named(_)) && !self.has_names.load(Relaxed) {
            self.has_names.store(true, Relaxed);
        }
        if let Some((cache, contexts)) = own {
            return contexts.allocate(heap, cache, context, request, call);
        }
        let mut shared = self.shared_cache.lock();
        let (cache, contexts) = match &mut *shared {
            Some(both) => both,
            none => none.insert(meta::place((Cache::new(&heap.small)?, self.new_cache()))?),
        };
        contexts.allocate(heap, cache, context, request, call)
    }

    /// Takes a retired slot into its context's quarantine, if that context is among the thread's `own`, or for a
    /// thread that has none, among the shared ones. Parking needs no quarantine.
    pub fn keep(
        &self,
        heap: &Heap,
        own: Option<&mut ContextCache>,
        slot: FreeSlot,
        call: Call,
    ) -> Result<(), FreeSlot> {
        match (own, slot.slot().array().route(), &heap.common.parked) {
            (Some(own), ..) => own.keep(&heap.small, slot, call),
            (None, FreeRoute::SubBag, None) => match self.shared_cache.lock().as_deref_mut() {
                Some((_, shared)) => shared.keep(&heap.small, slot, call),
                None => Err(slot),
            },
            _ => Err(slot),
        }
    }

    /// Visits the contexts of threads that have no cache.
    pub fn visit_shared(&self, visit: impl FnOnce(&mut Cache, &mut ContextCache)) {
        if let Some((cache, contexts)) = self.shared_cache.lock().as_deref_mut() {
            visit(cache, contexts);
        }
    }

    /// The name of the context that the block at `address` belongs to, if that has one.
    #[inline]
    pub fn name_of(&self, heap: &Heap, address: usize) -> Option<u64> {
        self.has_names.load(Relaxed).then(|| self.land.owner_of(heap.locate(address)?)?.name)?
    }

    /// See [`Lock::freeze`].
    pub fn freeze(&self) {
        self.shared_cache.freeze();
        self.land.nurseries.freeze();
    }

    /// See [`Lock::thaw`].
    pub fn thaw(&self) {
        self.land.nurseries.thaw();
        self.shared_cache.thaw();
    }
}
