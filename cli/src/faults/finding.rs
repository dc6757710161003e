//! One distinct fault, and what makes two faults the same.

use std::collections::BTreeSet;

use serde::Serialize;

use super::message::{CRASH, Message};
use super::report::{Origin, Report};
use super::stacks::Stacks;
use crate::symbols::Frame;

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
    pub processes: BTreeSet<u32>,
    #[serde(flatten)]
    pub origin: Option<Origin>,
    #[serde(flatten)]
    pub stacks: Stacks<Frame>,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Identity {
    Stacks {
        kind: String,
        signal: Option<String>,
        stacks: [Vec<String>; 3],
    },
    /// Without stacks, there is only what the allocator went by.
    Likeness {
        kind: String,
        magnitude: Option<u32>,
        origin: Option<(Option<String>, BTreeSet<String>)>,
    },
}

/// The frames that tell one stack from another. Those of the system's libraries are the same for many callers.
fn compared(stack: &[Frame]) -> Vec<String> {
    let own = stack.iter().position(|frame| !frame.is_system() && !frame.is_standard()).unwrap_or(0);
    stack[own..].iter().take(COMPARED).map(Frame::identity).collect()
}

/// The frames that recur. Where among them a stack runs out is chance.
fn recursion(stack: &[Frame]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let again: BTreeSet<_> = stack.iter().map(Frame::identity).filter(|frame| !seen.insert(frame.clone())).collect();
    if again.is_empty() { compared(stack) } else { again.into_iter().collect() }
}

impl Finding {
    pub fn new(report: Report, stacks: Stacks<Frame>) -> Self {
        let message = Message(&report.message);
        Self {
            kind: message.kind().into(),
            count: report.count,
            address: message.address().map(String::from),
            size: message.size(),
            blocks: report.leaked.map(|leaked| leaked.blocks),
            bytes: report.leaked.map(|leaked| leaked.bytes),
            processes: report.processes,
            origin: report.origin,
            stacks,
            message: report.message,
        }
    }

    pub fn is_crash(&self) -> bool {
        self.kind == CRASH
    }

    pub fn identity(&self) -> Identity {
        let (kind, message) = (self.kind.clone(), Message(&self.message));
        let noticed = match message {
            _ if message.is_stack_overflow() => recursion(&self.stacks.noticed),
            _ if message.is_caught_in_the_act() => compared(&self.stacks.noticed),
            _ => Vec::new(),
        };
        let stacks = [compared(&self.stacks.allocated), compared(&self.stacks.freed), noticed];
        if stacks.iter().all(Vec::is_empty) {
            let origin = self.origin.clone().map(|origin| (origin.signature, origin.programs));
            return Identity::Likeness { kind, magnitude: self.size.map(u64::leading_zeros), origin };
        }
        Identity::Stacks { kind, signal: message.signal().map(String::from), stacks }
    }

    /// Counts in another report of the same fault.
    pub fn absorb(&mut self, other: Self) {
        let sum = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).reduce(u64::saturating_add);
        self.count = self.count.saturating_add(other.count);
        (self.blocks, self.bytes) = (sum(self.blocks, other.blocks), sum(self.bytes, other.bytes));
        if self.stacks.written.is_empty() {
            self.stacks.written = other.stacks.written;
        }
        self.processes.extend(other.processes);
        if let (Some(origin), Some(other)) = (&mut self.origin, other.origin) {
            origin.programs.extend(other.programs);
            origin.signature = origin.signature.take().or(other.signature);
            origin.signatures.extend(other.signatures);
        }
    }
}
