//! Which blocks can be reached. All of it but [`Marks::new`] and [`Marks::lost`] runs while the threads are stopped, on a
//! thread that libc does not know, and so only reads records and updates atomics.

use core::ops::Range;

use s2alloc_inspect::{RootFilter, StoppedMemory, WordVisitor};

use crate::features::ids::untag;
use crate::features::side_table::PerBlock;
use crate::heap::Heap;
use crate::heap::lookup::Location;
use crate::report::Block;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{ALIGNMENT, meta};

/// What is known of a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Nothing; or it was allocated after the search.
    Unseen,
    /// The program can reach it.
    Reached,
    /// Nothing points to it; or of a ring that nothing points to, it was found first.
    Direct,
    /// Only lost blocks point to it.
    Indirect,
}

/// A word for each block: its state, and the address of the next one that has yet to be read.
pub struct Marks {
    heap: &'static Heap,
    words: PerBlock<AtomicUsize>,
    unread: AtomicUsize,
}

impl Marks {
    /// Makes a word for every slot and large record that there is.
    pub fn new(heap: &'static Heap) -> Option<Self> {
        let marks = Self { heap, words: PerBlock::default(), unread: AtomicUsize::new(0) };
        let firsts = heap.small.directory.every().filter_map(|sub_bag| sub_bag.slot(0)).map(Location::Slot);
        firsts
            .chain(heap.large.index.every().map(Location::Large))
            .try_for_each(|at| marks.words.make_at(at).map(drop))?;
        Some(marks)
    }

    fn blocks(&self) -> impl Iterator<Item = (Location, Block, State)> {
        let slots = self.heap.small.directory.every().flat_map(|sub_bag| sub_bag.slots()).map(Location::Slot);
        let all = slots.chain(self.heap.large.index.every().map(Location::Large));
        all.filter_map(|location| Some((location, location.live_block()?, self.state(location)?)))
    }

    fn state(&self, location: Location) -> Option<State> {
        let states = [State::Unseen, State::Reached, State::Direct, State::Indirect];
        states.get(self.words.at(location)?.load(Relaxed) % ALIGNMENT).copied()
    }

    /// The blocks that the search found lost.
    pub fn lost(&self) -> impl Iterator<Item = (Location, Block, State)> {
        self.blocks().filter(|(.., state)| matches!(state, State::Direct | State::Indirect))
    }

    /// Gives a block a state, and lists it to be read if it had none.
    fn set(&self, location: Location, block: Block, state: State) {
        if let Some(word) = self.words.at(location) {
            let is_new = word.load(Relaxed) == State::Unseen as usize;
            word.store(if is_new { self.unread.swap(block.address, Relaxed) } else { 0 } + state as usize, Relaxed);
        }
    }

    /// Gives `state` to the unseen blocks that `words` point to, and to any that is lost directly, but for the one at `leader`.
    /// A pointer to any part of a block's slot counts.
    fn mark(&self, words: &[usize], state: State, leader: usize) {
        for location in words.iter().filter_map(|&word| self.heap.locate(untag(word))) {
            if let Some(block) = location.live_block().filter(|block| block.address != leader)
                && matches!(self.state(location), Some(State::Unseen | State::Direct))
            {
                self.set(location, block, state);
            }
        }
    }

    /// Notes words that the program has.
    pub fn reach(&self, words: &[usize]) {
        self.mark(words, State::Reached, 0);
    }

    /// Reads the listed blocks, and those that they lead to.
    fn follow(&self, memory: &mut StoppedMemory, state: State, leader: usize) {
        while let Some(location) = self.heap.locate(self.unread.load(Relaxed))
            && let Some((word, (block, _))) = self.words.at(location).zip(location.block())
        {
            self.unread.store(word.load(Relaxed) / ALIGNMENT * ALIGNMENT, Relaxed);
            memory.read(block.address..block.address + block.size, |words| self.mark(words, state, leader));
        }
    }

    /// Gives every block its state, once the roots have been seen.
    pub fn classify(&self, memory: &mut StoppedMemory) {
        self.follow(memory, State::Reached, 0);
        // A large block that cannot be found is in the middle of a `realloc`.
        let is_lost = |block: Block, state| state == State::Unseen && self.heap.locate(block.address).is_some();
        for (location, block, _) in self.blocks().filter(|&(_, block, state)| is_lost(block, state)) {
            self.set(location, block, State::Direct);
            self.follow(memory, State::Indirect, block.address);
        }
    }
}

impl RootFilter for Marks {
    fn exclusions(&self, exclude: &mut dyn FnMut(Range<usize>)) {
        meta::chunks().for_each(exclude);
    }

    fn skips(&self, bytes: Range<usize>) -> bool {
        self.heap.small.directory.at(bytes.start).is_some() || self.heap.large.index.find(bytes.start).is_some()
    }
}

impl WordVisitor for Marks {
    fn visit(&self, words: &[usize]) {
        self.reach(words);
    }

    fn is_cancelled(&self) -> bool {
        false
    }
}
