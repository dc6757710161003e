//! Leaves out the checks that could not fail.
//!
//! A pointer's *root* is what is left of it without its offsets, so pointers with one root are to one block. An access
//! needs no check if its root is not in the heap, or was checked on every path to it with nothing since that may free.

use std::collections::{HashMap, HashSet};

use super::access::{self, Access, Size};
use crate::libc;
use crate::llvm::{Block, Function, Instruction, Module, Opcode, Value};

/// How many phis and selects to look through for where a pointer comes from.
const MOST_CHOICES: usize = 32;
/// How many roots to carry from block to block. This bounds the time and memory that a huge function takes.
const MOST_ROOTS: usize = 256;

/// The roots that are known to be live.
type Live<'m> = HashSet<Value<'m>>;

/// What bears on that.
enum Event<'m> {
    Access(Access<'m>),
    /// A root that is one of two others.
    Select(Value<'m>, [Value<'m>; 2]),
    MayFree,
}

/// The accesses of a function that have to be checked, in order within each block.
pub fn needed<'m>(module: Module<'m>, function: Function<'m>) -> Vec<Access<'m>> {
    let copies = function.parameters().enumerate();
    let copies = copies.filter(|&(index, _)| function.attributes().of_parameter(index).has("byval"));
    let mut flow = Flow { copies: copies.map(|(_, copy)| copy).collect(), ..Flow::default() };
    let blocks = in_flow_order(function);
    let events: Vec<_> = blocks.iter().map(|&block| flow.events(module, block)).collect();
    for &block in &blocks {
        block.successors().for_each(|next| flow.predecessors.entry(next).or_default().push(block));
    }
    // A block that has not been reached yet counts as knowing everything, and each round can only forget.
    loop {
        let (mut needed, mut is_settled) = (Vec::new(), true);
        for (&block, events) in blocks.iter().zip(&events) {
            let mut live = flow.at_start(block);
            events.iter().for_each(|event| flow.step(event, &mut live, &mut needed));
            if live.len() > MOST_ROOTS {
                live = Live::new();
            }
            if let Some(before) = flow.at_end.get(&block) {
                live.retain(|root| before.contains(root));
            }
            let count = live.len();
            is_settled &= flow.at_end.insert(block, live).is_some_and(|before| before.len() == count);
        }
        if is_settled {
            return needed;
        }
    }
}

#[derive(Default)]
struct Flow<'m> {
    /// The parameters that point to the caller's copy of a value.
    copies: HashSet<Value<'m>>,
    predecessors: HashMap<Block<'m>, Vec<Block<'m>>>,
    at_end: HashMap<Block<'m>, Live<'m>>,
}

impl<'m> Flow<'m> {
    fn events(&self, module: Module<'m>, block: Block<'m>) -> Vec<Event<'m>> {
        let mut events = Vec::new();
        for instruction in block.instructions() {
            let accesses = access::of(module, instruction).into_iter();
            events.extend(accesses.filter(|access| self.may_be_heap(access.pointer)).map(Event::Access));
            let value = instruction.value();
            if instruction.opcode() == Opcode::LLVMSelect && value.ty().is_pointer() {
                let operands = value.operands();
                events.push(Event::Select(value, [operands[1], operands[2]]));
            } else if may_free(instruction) {
                events.push(Event::MayFree);
            }
        }
        events
    }

    fn may_be_heap(&self, pointer: Value<'m>) -> bool {
        let (mut seen, mut queue) = (Vec::new(), vec![pointer]);
        while let Some(root) = queue.pop().map(root) {
            if root.is_global() || self.copies.contains(&root) || seen.contains(&root) {
                continue;
            }
            let Some(instruction) = Instruction::of(root).filter(|_| seen.len() < MOST_CHOICES) else { return true };
            match instruction.opcode() {
                Opcode::LLVMAlloca => continue,
                Opcode::LLVMPHI => queue.extend(root.operands()),
                Opcode::LLVMSelect => queue.extend(&root.operands()[1..]),
                // The address of a thread's variable.
                _ if is_thread_local(instruction) => continue,
                _ => return true,
            }
            seen.push(root);
        }
        false
    }

    fn is_safe(&self, pointer: Value<'m>, live: &Live<'m>) -> bool {
        live.contains(&root(pointer)) || !self.may_be_heap(pointer)
    }

    fn at_start(&self, block: Block<'m>) -> Live<'m> {
        let mut ends = self.predecessors.get(&block).into_iter().flatten().filter_map(|from| self.at_end.get(from));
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

    fn step(&self, event: &Event<'m>, live: &mut Live<'m>, needed: &mut Vec<Access<'m>>) {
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
            Event::MayFree => live.clear(),
        }
    }
}

fn root(mut pointer: Value<'_>) -> Value<'_> {
    // An offset from null is a whole address.
    while let Some(base) = pointer.offset_from().filter(|base| !base.is_constant() || is_in_global(*base)) {
        pointer = base;
    }
    pointer
}

fn is_in_global(constant: Value<'_>) -> bool {
    constant.is_global() || constant.offset_from().is_some_and(is_in_global)
}

fn is_thread_local(instruction: Instruction<'_>) -> bool {
    let callee = instruction.as_call().and_then(|call| call.callee());
    callee.is_some_and(|callee| callee.value().name().starts_with(b"llvm.threadlocal.address"))
}

/// Whether it may free a block, or learn that another thread has.
fn may_free(instruction: Instruction<'_>) -> bool {
    let Some(call) = instruction.as_call() else { return instruction.is_ordered() };
    let is_harmless = call.is_intrinsic()
        || !call.effects().writes()
        || (call.promises("nofree") && call.promises("nosync"))
        || call.callee().is_some_and(libc::is_self_contained);
    !is_harmless
}

/// The blocks that can run, each after its predecessors but for those that close a loop.
fn in_flow_order(function: Function<'_>) -> Vec<Block<'_>> {
    let entry = function.blocks().next().expect("the function has a body");
    let (mut order, mut seen) = (Vec::new(), HashSet::from([entry]));
    let mut path = vec![(entry, entry.successors())];
    while let Some((block, successors)) = path.last_mut() {
        if let Some(next) = successors.find(|&next| seen.insert(next)) {
            path.push((next, next.successors()));
        } else {
            order.push(*block);
            path.pop();
        }
    }
    order.reverse();
    order
}
