//! Looking at a sub-bag from outside, wherever it is.

use crate::heap::small::blocks::SmallBlocks;
use crate::heap::small::sub_bag::SubBag;
use crate::sys::Keeper;

/// Lends `work` the keeper of `sub_bag`, if it has memory. Unless `wait`, this fails where it would have to.
pub fn with_keeper<R>(small: &SmallBlocks, sub_bag: &SubBag, wait: bool, work: impl FnOnce(&Keeper) -> R) -> Option<R> {
    loop {
        if let Some(shelf) = sub_bag.shelf.get() {
            let lock = &small.arenas[shelf.arena].holdings;
            let holdings = if wait { lock.lock() } else { lock.try_lock()? };
            if sub_bag.is_kept_by(&holdings.store.keeper) {
                return Some(work(&holdings.store.keeper));
            }
        } else {
            let pool = if wait { small.pool.lock() } else { small.pool.try_lock()? };
            if sub_bag.shelf.get().is_none() {
                return sub_bag.is_kept_by(&pool.keeper).then(|| work(&pool.keeper));
            }
        }
    }
}
