//! Caches for threads that come and go, and the lobby that quiet ones share.
//!
//! A thread's first calls, and its first in each class, go to the lobby: one cache behind a lock. So
//! a quiet thread costs nothing. A thread that starts a window of its own takes the lobby's along,
//! since a damaged slot left behind might wait there unchecked.

use super::Heap;
use super::cache::Cache;
use super::class::Class;
use crate::report::Call;
use crate::sys::atomic::Relaxed;

/// The calls after which a thread gets a cache.
pub const QUIET_CALLS: usize = 48;
/// The calls in one class after which a cache gets a window.
const QUIET_VISITS: u8 = 32;
/// Finished threads' caches beyond this many are emptied.
const WARM_CACHES: usize = 4;

/// The caches that no thread owns.
#[derive(Default)]
pub struct Shared {
    lobby: Option<&'static mut Cache>,
    /// Those of finished threads: some as they were left, the rest emptied.
    warm: Option<&'static mut Cache>,
    warm_count: usize,
    cold: Option<&'static mut Cache>,
}

fn push(list: &mut Option<&'static mut Cache>, cache: &'static mut Cache) {
    cache.next_idle = list.take();
    *list = Some(cache);
}

fn pop(list: &mut Option<&'static mut Cache>) -> Option<&'static mut Cache> {
    let cache = list.take()?;
    *list = cache.next_idle.take();
    Some(cache)
}

impl Heap {
    /// A cache for a thread, refilling from the least busy arena.
    pub fn lend_cache(&'static self) -> Option<&'static mut Cache> {
        let mut shared = self.shared.lock();
        shared.warm_count = shared.warm_count.saturating_sub(1);
        let cache = pop(&mut shared.warm).or_else(|| pop(&mut shared.cold)).or_else(|| Cache::new(self))?;
        let load = |arena: usize| (self.arenas[arena].threads.load(Relaxed), arena != cache.arena);
        cache.arena = (0..self.arenas.len()).min_by_key(|&arena| load(arena)).unwrap_or(0);
        self.arenas[cache.arena].threads.fetch_add(1, Relaxed);
        self.arenas_used.fetch_max(cache.arena + 1, Relaxed);
        if let Some(lobby) = &mut shared.lobby {
            for class in Class::all() {
                if cache.windows[class.index()].is_some() && lobby.windows[class.index()].is_some() {
                    cache.swap_windows(lobby, class);
                }
            }
        }
        drop(shared);
        cache.reseed();
        Some(cache)
    }

    /// Takes back a finished thread's cache.
    pub fn return_cache(&self, cache: &'static mut Cache, call: Call) {
        cache.empty_outbox(None, call);
        cache.name = None;
        self.arenas[cache.arena].threads.fetch_sub(1, Relaxed);
        let mut shared = self.shared.lock();
        if shared.warm_count < WARM_CACHES {
            shared.warm_count += 1;
            return push(&mut shared.warm, cache);
        }
        drop(shared);
        cache.flush(call);
        cache.visits.fill(0);
        push(&mut self.shared.lock().cold, cache);
    }

    /// Lends `work` the cache that serves `class` for this thread, and tells it whether that is the thread's own.
    #[inline]
    pub(super) fn with_cache<R>(
        &'static self,
        mut own: Option<&mut Cache>,
        class: Class,
        work: impl FnOnce(&mut Cache, bool) -> R,
    ) -> Option<R> {
        let mut shared = None;
        let (cache, is_own) = match &mut own {
            Some(own) if own.windows[class.index()].is_some() => (&mut **own, true),
            own => {
                let lobby = shared.insert(self.shared.lock()).lobby(self)?;
                match own {
                    Some(own) if own.visits[class.index()] >= QUIET_VISITS => {
                        own.swap_windows(lobby, class);
                        (&mut **own, true)
                    }
                    Some(own) => {
                        own.visits[class.index()] += 1;
                        (lobby, false)
                    }
                    None => (lobby, false),
                }
            }
        };
        Some(work(cache, is_own))
    }

    /// Lends `work` the cache that keeps this thread's contexts.
    pub(super) fn with_pens<R>(
        &'static self,
        own: Option<&mut Cache>,
        work: impl FnOnce(&mut Cache) -> Option<R>,
    ) -> Option<R> {
        match own {
            Some(own) => work(own),
            None => work(self.shared.lock().lobby(self)?),
        }
    }

    /// Visits `own` and every cache that no running thread has.
    pub(super) fn each_cache_at_hand(&self, own: Option<&mut Cache>, mut visit: impl FnMut(&mut Cache)) {
        if let Some(own) = own {
            visit(own);
        }
        let shared = &mut *self.shared.lock();
        for list in [&mut shared.lobby, &mut shared.warm] {
            let mut next = list.as_deref_mut();
            while let Some(cache) = next {
                visit(cache);
                next = cache.next_idle.as_deref_mut();
            }
        }
    }
}

impl Shared {
    pub(super) fn lobby(&mut self, heap: &'static Heap) -> Option<&mut Cache> {
        if self.lobby.is_none() {
            self.lobby = Cache::new(heap);
        }
        self.lobby.as_deref_mut()
    }
}
