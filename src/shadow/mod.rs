//! A shadow model of the heap: the oracle that the property tests and the fuzzers share.
//!
//! A script of bytes drives a private allocator as several threads would, with caches and without, all on one
//! real thread. The model knows what each block should hold and which addresses may not be handed out, and
//! panics when the heap disagrees. The same script and options always make the same calls.

pub mod audit;
mod calls;
#[allow(unsafe_code)]
pub mod memory;
mod mistakes;
mod script;
mod steps;
mod thread;

use core::cell::RefCell;
use core::ops::Range;
use std::collections::BTreeMap;
use std::vec::Vec;

use crate::features::contexts::Context;
use crate::front::general::Allocator;
use crate::heap::Heap;
use crate::options::{Key, Options};
use crate::report::{Call, Entry, Fault, StackId};
use crate::sys::{MacKey, Tuned, hooks, process};
use script::Script;
pub use thread::Thread;

/// More than the heap keeps warm, so that some caches are emptied when they are handed over.
const THREADS: usize = 6;
/// Stands for every call: the heap only passes it on to reports.
pub const CALL: Call = Call { entry: Entry::Malloc, stack: StackId(0) };
const NO_FAILURES: &str = "fail=0,fail_from=0,fail_rate=0,fail_only=0";

std::thread_local! {
    static REPORTS: RefCell<Vec<Fault>> = const { RefCell::new(Vec::new()) };
}

/// An allocator whose key follows from `seed`, and whose reports go to [`take_reports`].
pub fn private_allocator(options: &Options, seed: u8) -> &'static Allocator {
    process::facts();
    let keep = |fault: &Fault, _| REPORTS.with_borrow_mut(|reports| reports.push(*fault));
    let key = MacKey::from_secret([seed; 16]).expect("memory for a key");
    // A block's place is then the profile's own doing, unless a test asks for samples.
    let mut options = *options;
    options.imply(crate::options::Key::Sample, 0);
    Allocator::new(&options, key, keep).expect("memory for a heap")
}

/// What private heaps have reported on this thread since the last call.
pub fn take_reports() -> Vec<Fault> {
    REPORTS.take()
}

/// What a script does besides correct calls.
#[derive(Clone, Copy, Default)]
pub struct Trial {
    /// It makes one mistake, which must be reported once and as the right kind.
    pub mistake: bool,
    /// It makes system calls fail, for the whole process.
    pub failures: bool,
}

impl Trial {
    /// Runs a script whose first bytes choose the options.
    pub fn run(self, bytes: &[u8]) {
        let mut script = Script::new(bytes);
        let options = script.options();
        if self.failures {
            hooks::configure(&script.kernel());
        }
        self.run_with(&options, script.rest());
    }

    /// Runs a script under `options`. The heap's memory is unmapped afterwards, but not its metadata.
    pub fn run_with(self, options: &Options, bytes: &[u8]) {
        let mut script = Script::new(bytes);
        take_reports();
        let allocator = private_allocator(options, script.byte());
        let mut model = Model::new(allocator, script.tuned(), self.failures);
        if self.mistake {
            let mut plan = Script::new(script.take(mistakes::PLAN_BYTES));
            for _ in 0..plan.byte() {
                if !script.rest().is_empty() {
                    model.step(&mut script);
                }
            }
            model.make_mistake(&mut plan);
        }
        while !script.rest().is_empty() {
            model.step(&mut script);
        }
        model.finish();
    }
}

/// A block that the program holds.
#[derive(Clone, Copy, Debug)]
struct Live {
    address: usize,
    size: usize,
    align: usize,
    /// The byte that it is filled with.
    fill: u8,
    /// Its ID, in place in the top bits; or zero.
    tag: usize,
    owner: Owner,
}

/// A block's context, if it has one, with the address of the cell that keeps it; zero for threads that have none.
type Owner = Option<(usize, Context)>;

impl Live {
    /// Its bytes and the one after them, so that no two blocks may even touch.
    fn extent(self) -> Range<usize> {
        self.address..self.address + self.size + 1
    }
}

/// A freed block that a sweep has yet to let go.
struct Waiting {
    /// A pointer into it that the program still has.
    pointer: Option<usize>,
    /// Whether it was freed before the sweep under way began.
    condemned: bool,
}

/// Ranges of addresses that do not overlap, each with a value.
struct Ranges<T>(BTreeMap<usize, (usize, T)>);

impl<T> Ranges<T> {
    fn new() -> Self {
        Self(BTreeMap::new())
    }

    fn insert(&mut self, range: Range<usize>, value: T) {
        self.0.insert(range.start, (range.end, value));
    }

    /// The ranges that overlap `range`.
    fn within(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, &T)> {
        let below = self.0.range(..range.end).rev().map(|(&start, (end, value))| (start..*end, value));
        below.take_while(move |(other, _)| other.end > range.start)
    }
}

struct Model {
    allocator: &'static Allocator,
    heap: &'static Heap,
    threads: [Thread; THREADS],
    /// The thread that makes the calls.
    current: usize,
    /// Whose blocks have lain where.
    owners: Ranges<Owner>,
    /// The sub-bags that the pool had unmapped when those were last brought up to date.
    liftings: usize,
    /// Oldest first.
    live: Vec<Live>,
    taken: Ranges<()>,
    waiting: Ranges<Waiting>,
    sweeping: bool,
    /// The block that the last call freed.
    just_freed: Option<usize>,
    /// A free slot that has been written to, until that is reported.
    damaged: Option<Range<usize>>,
    blocks_made: usize,
    may_inject: bool,
    /// Whether system calls may be failing now.
    failing: bool,
}

impl Model {
    fn new(allocator: &'static Allocator, tuned: Option<Tuned>, may_inject: bool) -> Self {
        let context = allocator.options().is_on(Key::Contexts).then_some(Context::Site { site: 0, depth: 0 });
        // Two start with a cache, so that short scripts too free across arenas.
        let start = |index| if index < 2 { Thread::with_cache(allocator) } else { Thread::without_cache(allocator) };
        Self {
            allocator,
            heap: allocator.heap,
            threads: core::array::from_fn(|index| Thread { context, tuned, ..start(index) }),
            current: 0,
            owners: Ranges::new(),
            liftings: 0,
            live: Vec::new(),
            taken: Ranges::new(),
            waiting: Ranges::new(),
            sweeping: false,
            just_freed: None,
            damaged: None,
            blocks_made: 0,
            may_inject,
            failing: false,
        }
    }

    fn thread(&mut self) -> &mut Thread {
        &mut self.threads[self.current]
    }
}
