//! A cache's table of the contexts that it has seen, with folding to keep it bounded.

use crate::heap::small::class::Class;
use crate::sys::{meta, mix};

/// Who allocates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    /// A call site, reached at a depth of the stack.
    Site {
        /// The return address.
        site: usize,
        /// Any number that differs with the depth.
        depth: usize,
    },
    /// A call site, reached by a path through code from `s2alloc cc`.
    Path {
        /// The return address.
        site: usize,
        /// A hash of the last calls, whose low half depends only on the last eight.
        path: u64,
    },
    /// One that the program has named.
    Named(u64),
}

/// The depths and classes that one call site can tell apart. Any more fold into one context for
/// each class, as deep recursion does.
const PER_SITE: u64 = 2048;
/// The same for whole paths, and then for those and the paths that are cut to their last eight calls.
const PATHS_PER_SITE: [u64; 2] = [8192, 12288];
/// Past this many entries no site gets a new depth, and past twice that all new sites are one.
const MOST: usize = 1 << 15;
const SMALLEST: usize = 64;

/// Depths are below these, which stand in their place.
const FOLDED: u64 = (1 << 48) + 1;
const NAMED: u64 = (1 << 48) + 2;
const TALLY: u64 = (1 << 48) + 3;
/// Paths have one of these bits.
const WHOLE_PATH: u64 = 1 << 55;
const SHORT_PATH: u64 = 1 << 54;

/// A site or a name; and a depth with a class, which together are never zero.
type ContextKey = [u64; 2];
/// A key and its value.
type ContextRow = [u64; 3];

fn key(first: u64, depth: u64, class: Class) -> ContextKey {
    [first, depth << 8 | 0x80 | class.index() as u64]
}

fn exact(context: Context, class: Class) -> ContextKey {
    match context {
        Context::Site { site, depth } => key(site as u64, depth as u64 % (1 << 48), class),
        Context::Path { site, path } => key(site as u64, WHOLE_PATH | ((path ^ path >> 32) % WHOLE_PATH), class),
        Context::Named(name) => key(name, NAMED, class),
    }
}

fn shortened(site: usize, path: u64, class: Class) -> ContextKey {
    key(site as u64, SHORT_PATH | u64::from(path as u32), class)
}

/// Open addressing, at most half full. Each context and class has one number, at first zero.
#[derive(Default)]
pub struct Table {
    entries: &'static mut [ContextRow],
    len: usize,
}

impl Table {
    /// The place that holds `key`, or else the empty one where it belongs. Out of range if there is no table.
    #[inline(always)]
    fn place(&self, key: ContextKey) -> usize {
        let mut at = (mix(key[1], key[0] as usize) >> 36) as usize;
        loop {
            at &= self.entries.len().wrapping_sub(1);
            match self.entries.get(at) {
                Some(&[first, second, _]) if [first, second] != key && second != 0 => at += 1,
                _ => return at,
            }
        }
    }

    #[inline(always)]
    fn get(&self, key: ContextKey) -> Option<u64> {
        self.entries.get(self.place(key)).filter(|entry| entry[1] != 0).map(|entry| entry[2])
    }

    /// The number of a context that has been seen, or that it has been folded into.
    #[inline(always)]
    pub fn find(&self, context: Context, class: Class) -> Option<u64> {
        match (self.get(exact(context, class)), context) {
            (None, Context::Site { site, .. }) => self.get(key(site as u64, FOLDED, class)),
            (None, Context::Path { site, path }) => {
                self.get(shortened(site, path, class)).or_else(|| self.get(key(site as u64, FOLDED, class)))
            }
            (found, _) => found,
        }
    }

    /// The context's number, entering the context if it is new.
    pub fn enter(&mut self, context: Context, class: Class) -> Option<&mut u64> {
        let mut chosen = exact(context, class);
        if let (None, Context::Site { site, .. } | Context::Path { site, .. }) = (self.get(chosen), context) {
            let (short, [most, most_with_short]) = match context {
                Context::Path { path, .. } => (shortened(site, path, class), PATHS_PER_SITE),
                _ => (chosen, [PER_SITE; 2]),
            };
            if self.get(short).is_some() {
                return self.value(short);
            }
            let (len, tally) = (self.len, key(site as u64, TALLY, Class::NONE));
            let site = if len >= 2 * MOST && self.get(tally).is_none() { 0 } else { site as u64 };
            let count = self.value(key(site, TALLY, Class::NONE))?;
            if *count >= most_with_short || len >= MOST {
                chosen = key(site, FOLDED, class);
            } else {
                chosen = if *count < most { chosen } else { short };
                *count += 1;
            }
        }
        self.value(chosen)
    }

    fn value(&mut self, key: ContextKey) -> Option<&mut u64> {
        if self.get(key).is_none() {
            if 2 * self.len >= self.entries.len() {
                let larger = meta::zeroed_slice((2 * self.entries.len()).max(SMALLEST))?;
                for entry in core::mem::replace(&mut self.entries, larger).iter().filter(|entry| entry[1] != 0) {
                    self.entries[self.place([entry[0], entry[1]])] = *entry;
                }
            }
            self.entries[self.place(key)] = [key[0], key[1], 0];
            self.len += 1;
        }
        Some(&mut self.entries[self.place(key)][2])
    }
}
