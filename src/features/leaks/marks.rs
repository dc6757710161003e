//! Which blocks can be reached. All of it but [`Marks::begin`] and what reads the result runs while the threads are stopped, on a
//! thread that libc does not know, and so only reads records and updates atomics.

use core::ops::Range;

use s2alloc_inspect::{RootFilter, StoppedMemory, WordVisitor};

use super::meant::{self, MEANT};
use crate::features::hooks::BlockHooks;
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

/// Two words for each block: its state, with the address of the next one that has yet to be read; and if it is lost, the
/// address of the block from which it was found.
pub struct Marks {
    heap: &'static Heap,
    hooks: &'static BlockHooks,
    words: PerBlock<[AtomicUsize; 2]>,
    unread: AtomicUsize,
}

impl Marks {
    /// No words yet.
    pub fn new(hooks: &'static BlockHooks) -> Self {
        Self { heap: hooks.heap, hooks, words: PerBlock::default(), unread: AtomicUsize::new(0) }
    }

    /// Forgets any earlier search, and makes words for every slot and large record that there is.
    pub fn begin(&self) -> Option<()> {
        self.unread.store(0, Relaxed);
        for word in self.locations().filter_map(|location| self.word(location)).filter(|word| word.load(Relaxed) != 0) {
            word.store(0, Relaxed);
        }
        let firsts = self.heap.small.directory.every().filter_map(|sub_bag| sub_bag.slot(0)).map(Location::Slot);
        firsts
            .chain(self.heap.large.index.every().map(Location::Large))
            .try_for_each(|at| self.words.make_at(at).map(drop))
    }

    fn word(&self, location: Location) -> Option<&AtomicUsize> {
        Some(&self.words.at(location)?[0])
    }

    fn locations(&self) -> impl Iterator<Item = Location> {
        let slots = self.heap.small.directory.every().flat_map(|sub_bag| sub_bag.slots()).map(Location::Slot);
        slots.chain(self.heap.large.index.every().map(Location::Large))
    }

    /// The direct leak that leads to a lost block.
    pub fn owner(&self, mut location: Location) -> Option<Location> {
        // Each step leads to a block that was taken for a direct leak later than the last. Those passed are cut out, so
        // that a long list takes linear time.
        let mut passed = location;
        while self.state(location)? == State::Indirect {
            location = self.heap.locate(self.words.at(location)?[1].load(Relaxed))?;
        }
        let owner = location.block()?.0.address;
        while self.state(passed)? == State::Indirect {
            passed = self.heap.locate(self.words.at(passed)?[1].swap(owner, Relaxed))?;
        }
        Some(location)
    }

    fn blocks(&self) -> impl Iterator<Item = (Location, Block, State)> {
        self.locations().filter_map(|location| Some((location, location.live_block()?, self.state(location)?)))
    }

    fn state(&self, location: Location) -> Option<State> {
        let states = [State::Unseen, State::Reached, State::Direct, State::Indirect];
        states.get(self.word(location)?.load(Relaxed) % ALIGNMENT).copied()
    }

    /// The blocks that the search found lost.
    pub fn lost(&self) -> impl Iterator<Item = (Location, Block, State)> {
        self.blocks().filter(|(.., state)| matches!(state, State::Direct | State::Indirect))
    }

    /// Gives a block a state, and lists it to be read if it had none.
    fn set(&self, location: Location, block: Block, state: State, leader: usize) {
        if let Some([word, found_from]) = self.words.at(location) {
            found_from.store(leader, Relaxed);
            let is_new = word.load(Relaxed) == State::Unseen as usize;
            word.store(if is_new { self.unread.swap(block.address, Relaxed) } else { 0 } + state as usize, Relaxed);
        }
    }

    /// Gives `state` to the unseen blocks that `words` point to, and to any that is lost directly, but for the one at `leader`.
    /// A pointer to any part of a block's slot counts.
    fn mark(&self, words: &[usize], state: State, leader: usize) {
        for location in words.iter().filter_map(|&word| self.heap.locate(untag(word))) {
            // A slot whose block is being resized counts as free for a moment. Any other free one has been wiped.
            let is_read_anyway = state == State::Reached && matches!(location, Location::Slot(_));
            let block = location.block().filter(|&(_, is_live)| is_live || is_read_anyway).map(|(block, _)| block);
            if let Some(block) = block.filter(|block| block.address != leader)
                && matches!(self.state(location), Some(State::Unseen | State::Direct))
            {
                self.set(location, block, state, leader);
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
            && let Some((word, (block, _))) = self.word(location).zip(location.block())
        {
            self.unread.store(word.load(Relaxed) / ALIGNMENT * ALIGNMENT, Relaxed);
            memory.read(block.address..block.address + block.size, |words| self.mark(words, state, leader));
        }
    }

    /// Gives every block its state, once the roots have been seen.
    pub fn classify(&self, memory: &mut StoppedMemory) {
        let meant = self.blocks().filter(|&(location, ..)| meant::status(self.hooks, location) == MEANT);
        meant.for_each(|(_, block, _)| self.reach(&[block.address]));
        self.follow(memory, State::Reached, 0);
        // A large block that cannot be found is in the middle of a `realloc`.
        let is_lost = |block: Block, state| state == State::Unseen && self.heap.locate(block.address).is_some();
        for (location, block, _) in self.blocks().filter(|&(_, block, state)| is_lost(block, state)) {
            self.set(location, block, State::Direct, 0);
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
