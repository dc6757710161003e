//! The heap across `fork`. The child abandons other threads' caches, keeps the key, so that its
//! canaries stay valid, and gets random streams of its own.

use super::Heap;
use super::cache::Cache;
use crate::sys::atomic::Relaxed;

impl Heap {
    /// Keeps other threads out of everything shared. This one may still allocate.
    pub fn freeze(&self) {
        self.survey.freeze();
        self.shared.freeze();
        self.arenas.iter().for_each(|arena| arena.holdings.freeze());
        self.pool.freeze();
        self.large.lists.freeze();
    }

    /// Ends [`Self::freeze`], in the parent or the child.
    pub fn thaw(&self, own: Option<&mut Cache>, in_child: bool) {
        self.stream.fork(self.key, in_child);
        if in_child {
            self.pool.lock().random = self.generator();
            self.large.lists.lock().random = self.generator();
            for (index, arena) in self.arenas.iter().enumerate() {
                arena.threads.store(own.as_ref().is_some_and(|own| own.arena == index).into(), Relaxed);
            }
            self.each_cache_at_hand(own, Cache::reseed);
        }
        self.large.lists.thaw();
        self.pool.thaw();
        self.arenas.iter().for_each(|arena| arena.holdings.thaw());
        self.shared.thaw();
        self.survey.thaw();
    }
}
