//! A shadow model of the heap: the oracle that the property tests and the fuzzers share.
//!
//! A script of bytes drives a private heap through several caches and the lobby, on one thread. The
//! model knows what each block should hold and which addresses may not be handed out, and panics
//! when the heap disagrees. The same script and options always make the same calls.

mod attempts;
mod calls;
pub(super) mod memory;
mod mistakes;
mod script;
mod steps;

use core::cell::RefCell;
use core::ops::Range;
use std::collections::BTreeMap;
use std::vec::Vec;

use super::{Cache, Context, Heap};
use crate::options::Options;
use crate::report::{Call, Entry, Fault, StackId};
use crate::sys::{Tuned, hooks, process};
use script::Script;

/// More than the heap keeps warm, so that some caches are emptied when they are handed over.
const THREADS: usize = 6;
/// Stands for every call: the heap only passes it on to reports.
pub(super) const CALL: Call = Call { entry: Entry::Malloc, stack: StackId(0) };
const NO_FAILURES: &str = "fail=0,fail_from=0,fail_rate=0,fail_only=0";

std::thread_local! {
    static REPORTS: RefCell<Vec<Fault>> = const { RefCell::new(Vec::new()) };
}

/// A heap whose key follows from `seed`, and whose reports go to [`take_reports`].
pub(super) fn private_heap(options: &Options, seed: u8) -> &'static Heap {
    process::facts();
    let keep = |_: &Heap, fault: &Fault, _| REPORTS.with_borrow_mut(|reports| reports.push(*fault));
    let key = crate::sys::MacKey::from_secret([seed; 16]).expect("memory for a key");
    Heap::new(options, key, keep, crate::api::reclaim()).expect("memory for a heap")
}

/// What private heaps have reported on this thread since the last call.
pub(super) fn take_reports() -> Vec<Fault> {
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
        let heap = private_heap(options, script.byte());
        let mut model = Model::new(heap, script.tuned(), self.failures);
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

/// A block's context, if it has one, with the address of the cache that keeps it; the lobby's is zero.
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
    heap: &'static Heap,
    /// Without it, attempts run on the baseline instructions.
    tuned: Option<Tuned>,
    /// Each thread's cache. One that has none goes to the lobby.
    caches: [Option<&'static mut Cache>; THREADS],
    /// The thread that makes the calls.
    thread: usize,
    /// The context that it allocates in.
    context: Option<Context>,
    /// Whose blocks have lain where.
    owners: Ranges<Owner>,
    /// Oldest first.
    live: Vec<Live>,
    taken: Ranges<()>,
    waiting: Ranges<Waiting>,
    sweeping: bool,
    /// The block that the last call freed.
    just_freed: Option<usize>,
    /// A free slot that has been written to, until that is reported.
    damaged: Option<Range<usize>>,
    /// Every address that a large block has had.
    large: Vec<usize>,
    blocks_made: usize,
    may_inject: bool,
    /// Whether system calls may be failing now.
    failing: bool,
}

impl Model {
    fn new(heap: &'static Heap, tuned: Option<Tuned>, may_inject: bool) -> Self {
        Self {
            heap,
            tuned,
            caches: core::array::from_fn(|thread| (thread == 0).then(|| heap.lend_cache())?),
            thread: 0,
            context: heap.has_contexts.then_some(Context::Site { site: 0, depth: 0 }),
            owners: Ranges::new(),
            live: Vec::new(),
            taken: Ranges::new(),
            waiting: Ranges::new(),
            sweeping: false,
            just_freed: None,
            damaged: None,
            large: Vec::new(),
            blocks_made: 0,
            may_inject,
            failing: false,
        }
    }

    fn cache(&mut self) -> Option<&mut Cache> {
        self.caches[self.thread].as_deref_mut()
    }
}
