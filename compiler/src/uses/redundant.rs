//! Leaves out the checks that could not fail.
//!
//! An access needs no check if its pointer's root is not in the heap,
//! or was checked on every path to it with nothing since that may free.
//! Paths are followed into the functions whose callers are all known.

use std::collections::{HashMap, HashSet};

use super::access::{self, Access, Size};
use super::freeing::Freeing;
use super::roots::{Roots, root};
use crate::llvm::{Block, Call, Function, Instruction, Module, Opcode, Value};
use crate::{graph, libc};

/// How many roots to carry from block to block. This bounds the time and memory that a huge function takes.
const MOST_ROOTS: usize = 256;

/// The roots that are known to be live.
type Live<'m> = HashSet<Value<'m>>;

/// What bears on that.
enum Event<'m> {
    Access(Access<'m>),
    /// A root that is one of two others.
    Select(Value<'m>, [Value<'m>; 2]),
    /// A call whose callee may rely on what is live.
    Enters(Call<'m>),
    MayFree,
    /// A block that has just been allocated.
    New(Value<'m>),
}

/// For each call that has been looked at, which of its arguments are safe.
type SafeArguments<'m> = HashMap<Instruction<'m>, Vec<bool>>;

/// The accesses of each function that have to be checked, in order within each block.
pub fn needed<'m>(module: Module<'m>, functions: &[Function<'m>]) -> Vec<(Function<'m>, Vec<Access<'m>>)> {
    let (freeing, mut arguments) = (Freeing::of(module), SafeArguments::new());
    let checked: HashSet<_> = functions.iter().copied().collect();
    let callees = |function: Function<'m>| function.calls().filter_map(Call::callee);
    let callers_first = graph::in_flow_order(functions.iter().copied(), callees);
    let each = |function| (function, Flow::new(function, &arguments).solve(module, &freeing, &mut arguments));
    callers_first.into_iter().filter(|function| checked.contains(function)).map(each).collect()
}

/// What is known within one function.
struct Flow<'m> {
    /// Those that can run, in flow order.
    blocks: Vec<Block<'m>>,
    predecessors: HashMap<Block<'m>, Vec<Block<'m>>>,
    roots: Roots<'m>,
    on_entry: Live<'m>,
    /// A block that is not here yet counts as knowing everything.
    at_end: HashMap<Block<'m>, Live<'m>>,
}

impl<'m> Flow<'m> {
    fn new(function: Function<'m>, arguments: &SafeArguments<'m>) -> Self {
        let blocks = graph::in_flow_order(function.blocks().take(1), Block::successors);
        let parameters = |test: &dyn Fn(usize) -> bool| {
            function.parameters().enumerate().filter(|&(index, _)| test(index)).map(|(_, each)| each).collect()
        };
        let callers = function.only_callers();
        let is_safe = |call: &Call<'m>, index| {
            arguments.get(&call.instruction()).is_some_and(|safe: &Vec<bool>| safe.get(index) == Some(&true))
        };
        Self {
            predecessors: graph::predecessors(&blocks),
            blocks,
            roots: Roots::of(function),
            on_entry: parameters(&|index| {
                callers.as_ref().is_some_and(|calls| calls.iter().all(|call| is_safe(call, index)))
            }),
            at_end: HashMap::new(),
        }
    }

    fn solve(
        mut self,
        module: Module<'m>,
        freeing: &Freeing<'m>,
        arguments: &mut SafeArguments<'m>,
    ) -> Vec<Access<'m>> {
        let events: Vec<_> = self.blocks.iter().map(|&block| self.events(module, freeing, block)).collect();
        // Each round can only forget, and the last one's findings stand.
        loop {
            let (mut needed, mut is_settled) = (Vec::new(), true);
            for (&block, events) in self.blocks.iter().zip(&events) {
                let mut live = self.at_start(block);
                events.iter().for_each(|event| self.step(event, &mut live, &mut needed, arguments));
                if live.len() > MOST_ROOTS {
                    live = Live::new();
                }
                if let Some(before) = self.at_end.get(&block) {
                    live.retain(|root| before.contains(root));
                }
                let count = live.len();
                is_settled &= self.at_end.insert(block, live).is_some_and(|before| before.len() == count);
            }
            if is_settled {
                return needed;
            }
        }
    }

    fn events(&self, module: Module<'m>, freeing: &Freeing<'m>, block: Block<'m>) -> Vec<Event<'m>> {
        let mut events = Vec::new();
        for instruction in block.instructions() {
            let accesses = access::of(module, instruction).into_iter();
            events.extend(accesses.filter(|access| self.roots.may_be_heap(access.pointer)).map(Event::Access));
            let (value, call) = (instruction.value(), instruction.as_call());
            if instruction.opcode() == Opcode::LLVMSelect && value.ty().is_pointer() {
                let operands = value.operands();
                events.push(Event::Select(value, [operands[1], operands[2]]));
            }
            events.extend(call.filter(|call| call.callee().is_some_and(Function::is_local)).map(Event::Enters));
            events.extend(freeing.may_free(instruction).then_some(Event::MayFree));
            events.extend(call.and_then(Call::callee).is_some_and(libc::is_allocator).then_some(Event::New(value)));
        }
        events
    }

    fn is_safe(&self, pointer: Value<'m>, live: &Live<'m>) -> bool {
        live.contains(&root(pointer)) || !self.roots.may_be_heap(pointer)
    }

    fn at_start(&self, block: Block<'m>) -> Live<'m> {
        let Some(predecessors) = self.predecessors.get(&block) else { return self.on_entry.clone() };
        let mut ends = predecessors.iter().filter_map(|from| self.at_end.get(from));
        let mut live = ends.next().cloned().unwrap_or_default();
        ends.for_each(|end| live.retain(|root| end.contains(root)));
        let phis = block.instructions().take_while(|each| each.opcode() == Opcode::LLVMPHI);
        for phi in phis.filter(|phi| phi.value().ty().is_pointer()) {
            if phi.incoming().all(|(value, from)| self.at_end.get(&from).is_none_or(|end| self.is_safe(value, end))) {
                live.insert(phi.value());
            } else {
                live.remove(&phi.value());
            }
        }
        live
    }

    fn step(
        &self,
        event: &Event<'m>,
        live: &mut Live<'m>,
        needed: &mut Vec<Access<'m>>,
        arguments: &mut SafeArguments<'m>,
    ) {
        match *event {
            Event::Access(access) if live.contains(&root(access.pointer)) => {}
            Event::Access(access) => {
                needed.push(access);
                if let Size::Fixed(_) = access.size {
                    live.insert(root(access.pointer));
                }
            }
            Event::Select(value, choices) => {
                if choices.iter().all(|&choice| self.is_safe(choice, live)) {
                    live.insert(value);
                }
            }
            Event::Enters(call) => {
                let safe = call.arguments().into_iter().map(|argument| self.is_safe(argument, live));
                arguments.insert(call.instruction(), safe.collect());
            }
            Event::MayFree => live.clear(),
            Event::New(block) => {
                live.insert(block);
            }
        }
    }
}
