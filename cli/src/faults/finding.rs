//! One distinct fault, and what makes two faults the same.

use std::collections::BTreeSet;

use s2alloc_symbols::{Frame, from_the_call, up_to_main};
use serde::Serialize;

use super::facts::{CRASH, Facts};
use super::report::{Origin, Report, Witnesses};
use super::stacks::Stacks;

/// Two stacks are the same if this many of their innermost frames are, as for valgrind. Recursion
/// would otherwise make one bug into many.
const COMPARED: usize = 4;

/// Its message, address and stacks are those of its first report.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: String,
    pub count: u64,
    pub message: String,
    /// The block's address, or without a block, the pointer's.
    pub address: Option<String>,
    pub size: Option<u64>,
    /// What a leak comes to, over all its reports.
    pub blocks: Option<u64>,
    pub bytes: Option<u64>,
    #[serde(flatten)]
    pub witnesses: Witnesses,
    #[serde(flatten)]
    pub origin: Option<Origin>,
    /// The frames that are shown.
    #[serde(flatten)]
    pub stacks: Stacks<Frame>,
    /// All frames, for suppressions.
    #[serde(skip)]
    pub whole: Stacks<Frame>,
    #[serde(skip)]
    pub facts: Facts,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Identity {
    Stacks {
        kind: String,
        signal: Option<i32>,
        stacks: [Vec<String>; 3],
    },
    /// Without stacks, there is only what the allocator went by.
    Likeness {
        kind: String,
        magnitude: Option<u32>,
        origin: Option<(Option<String>, BTreeSet<String>)>,
    },
}

/// A stack from its first frame that is not the system's, whose frames are the same for many callers.
fn own(stack: &[Frame]) -> &[Frame] {
    &stack[stack.iter().position(|frame| !frame.is_system() && !frame.is_standard()).unwrap_or(0)..]
}

/// The frames that tell one stack from another.
fn compared(stack: &[Frame]) -> Vec<String> {
    own(stack).iter().take(COMPARED).map(Frame::identity).collect()
}

/// Every frame, once. The code that should have freed a block may be any of its callers.
fn callers(stack: &[Frame]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    own(stack).iter().map(Frame::identity).filter(|frame| seen.insert(frame.clone())).collect()
}

/// The frames that recur. Where among them a stack runs out is chance.
fn recursion(stack: &[Frame]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let again: BTreeSet<_> = stack.iter().map(Frame::identity).filter(|frame| !seen.insert(frame.clone())).collect();
    if again.is_empty() { compared(stack) } else { again.into_iter().collect() }
}

impl Finding {
    /// `whole` has the names of the report's frames.
    pub fn new(report: Report, whole: Stacks<Frame>) -> Self {
        let Report { message, facts, count, witnesses, origin, .. } = report;
        let mut stacks = whole.map(|stack| from_the_call(up_to_main(stack)).to_vec());
        for (is_cut, stack) in stacks.cut.iter_mut().zip(whole.each()) {
            *is_cut &= up_to_main(stack).len() == stack.len();
        }
        Self {
            kind: facts.kind.clone(),
            count,
            message,
            address: facts.address.clone(),
            size: facts.size,
            blocks: facts.leaked.map(|leaked| leaked.blocks),
            bytes: facts.leaked.map(|leaked| leaked.bytes),
            witnesses,
            origin,
            stacks,
            whole,
            facts,
        }
    }

    pub fn is_crash(&self) -> bool {
        self.kind == CRASH
    }

    /// The frame of the program's own that says most of the fault.
    pub fn place(&self) -> Option<&Frame> {
        let Stacks { allocated, written, noticed, .. } = &self.stacks;
        let in_the_act = Some(noticed).filter(|_| self.facts.is_caught_in_the_act());
        [written].into_iter().chain(in_the_act).chain([allocated, noticed]).find_map(|stack| own(stack).first())
    }

    pub fn identity(&self) -> Identity {
        let (kind, Stacks { allocated, freed, noticed, .. }) = (self.kind.clone(), &self.stacks);
        let noticed = match &self.facts {
            facts if facts.is_stack_overflow => recursion(noticed),
            facts if facts.is_caught_in_the_act() => compared(noticed),
            _ => Vec::new(),
        };
        let allocated = if self.facts.is_leak() { callers(allocated) } else { compared(allocated) };
        let stacks = [allocated, compared(freed), noticed];
        if stacks.iter().all(Vec::is_empty) {
            let origin = self.origin.clone().map(|origin| (origin.signature, origin.programs));
            return Identity::Likeness { kind, magnitude: self.size.map(u64::leading_zeros), origin };
        }
        Identity::Stacks { kind, signal: self.facts.signal, stacks }
    }

    /// Counts in another report of the same fault.
    pub fn absorb(&mut self, other: Self) {
        let sum = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).reduce(u64::saturating_add);
        self.count = self.count.saturating_add(other.count);
        (self.blocks, self.bytes) = (sum(self.blocks, other.blocks), sum(self.bytes, other.bytes));
        if self.stacks.written.is_empty() {
            self.stacks.written = other.stacks.written;
        }
        self.witnesses.extend(other.witnesses);
        if let (Some(origin), Some(other)) = (&mut self.origin, other.origin) {
            origin.programs.extend(other.programs);
            origin.signature = origin.signature.take().or(other.signature);
            origin.signatures.extend(other.signatures);
            origin.count_is_lower_bound |= other.count_is_lower_bound;
        }
    }
}
