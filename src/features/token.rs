//! Looking at a sub-bag from outside, wherever it is.

use crate::heap::small::blocks::SmallBlocks;
use crate::heap::small::sub_bag::SubBag;
use crate::sys::ArenaToken;

/// Lends `work` the token of `sub_bag`, if it has memory. Unless `wait`, this fails where it would have to.
pub fn with_token<R>(
    small: &SmallBlocks,
    sub_bag: &SubBag,
    wait: bool,
    work: impl FnOnce(&ArenaToken) -> R,
) -> Option<R> {
    loop {
        if let Some(shelf) = sub_bag.shelf.get() {
            let lock = &small.arenas[shelf.arena].state;
            let state = if wait { lock.lock() } else { lock.try_lock()? };
            if sub_bag.belongs_to(&state.token) {
                return Some(work(&state.token));
            }
        } else {
            let pool = if wait { small.pool.lock() } else { small.pool.try_lock()? };
            if sub_bag.shelf.get().is_none() {
                return sub_bag.belongs_to(&pool.token).then(|| work(&pool.token));
            }
        }
    }
}
