//! Where a pointer comes from. Its *root* is what is left of it without its offsets, so pointers with one root are to one block.

use std::collections::HashSet;
use std::iter;

use crate::llvm::{Function, Instruction, Opcode, Value};

/// How many phis and selects to look through for where a pointer comes from.
const MOST_CHOICES: usize = 32;
/// How many offsets to look through. In code that cannot run, a pointer may be an offset from itself.
const MOST_OFFSETS: usize = 256;
/// What is known of one function's roots.
pub struct Roots<'m> {
    /// The parameters that point to the caller's copy of a value.
    copies: HashSet<Value<'m>>,
}

impl<'m> Roots<'m> {
    pub fn of(function: Function<'m>) -> Self {
        let is_copy = |&(index, _): &(usize, Value<'m>)| function.attributes().of_parameter(index).has("byval");
        Self { copies: function.parameters().enumerate().filter(is_copy).map(|(_, each)| each).collect() }
    }

    pub fn may_be_heap(&self, pointer: Value<'m>) -> bool {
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
}

pub fn root<'m>(pointer: Value<'m>) -> Value<'m> {
    // An offset from null is a whole address.
    let base = |of: &Value<'m>| of.offset_from().filter(|&base| !base.is_constant() || is_in_global(base));
    iter::successors(Some(pointer), base).take(MOST_OFFSETS).last().unwrap_or(pointer)
}

fn is_in_global(constant: Value<'_>) -> bool {
    constant.is_global() || constant.offset_from().is_some_and(is_in_global)
}

fn is_thread_local(instruction: Instruction<'_>) -> bool {
    let callee = instruction.as_call().and_then(|call| call.callee());
    callee.is_some_and(|callee| callee.value().name().starts_with(b"llvm.threadlocal.address"))
}
