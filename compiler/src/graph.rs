//! Walks over blocks and over functions.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use crate::llvm::Block;

/// All that can be reached from `starts`, each after what leads to it, except where that closes a circle.
pub fn in_flow_order<T: Copy + Eq + Hash, Next: Iterator<Item = T>>(
    starts: impl IntoIterator<Item = T>,
    next: impl Fn(T) -> Next,
) -> Vec<T> {
    let (mut order, mut seen, mut path) = (Vec::new(), HashSet::new(), Vec::new());
    for start in starts {
        path.extend(seen.insert(start).then(|| (start, next(start))));
        while let Some((node, rest)) = path.last_mut() {
            if let Some(new) = rest.find(|&each| seen.insert(each)) {
                path.push((new, next(new)));
            } else {
                order.push(*node);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

/// All that can be reached from `starts`, and those too.
pub fn reachable<T: Copy + Eq + Hash, Next: Iterator<Item = T>>(
    starts: impl IntoIterator<Item = T>,
    next: impl Fn(T) -> Next,
) -> HashSet<T> {
    in_flow_order(starts, next).into_iter().collect()
}

/// For each block that one of `blocks` leads to, those that do.
pub fn predecessors<'m>(blocks: &[Block<'m>]) -> HashMap<Block<'m>, Vec<Block<'m>>> {
    let mut found = HashMap::<_, Vec<_>>::new();
    for &block in blocks {
        block.successors().for_each(|next| found.entry(next).or_default().push(block));
    }
    found
}
