//! Which instructions may free a block, or learn that another thread has.

use std::collections::HashSet;

use crate::llvm::{Block, Function, Instruction, Module, Opcode};
use crate::{graph, libc};

/// The functions of a module that may do so, and then return.
pub struct Freeing<'m>(HashSet<Function<'m>>);

impl<'m> Freeing<'m> {
    pub fn of(module: Module<'m>) -> Self {
        let returning: HashSet<_> = module.functions().flat_map(returning).collect();
        let none = Self(HashSet::new());
        let frees_itself = |function: &Function<'m>| {
            let blocks = function.blocks().filter(|block| returning.contains(block));
            blocks.flat_map(Block::instructions).any(|instruction| none.may_free(instruction))
        };
        let callers = |function: Function<'m>| {
            let calls = function.callers().map(|call| call.instruction());
            calls.filter(|call| returning.contains(&call.block())).map(Instruction::function)
        };
        Self(graph::reachable(module.functions().filter(frees_itself), callers))
    }

    pub fn may_free(&self, instruction: Instruction<'m>) -> bool {
        let Some(call) = instruction.as_call() else { return instruction.is_ordered() };
        if call.is_intrinsic() || !call.effects().writes() || (call.promises("nofree") && call.promises("nosync")) {
            return false;
        }
        match call.callee() {
            // An `invoke` also goes on after its callee has thrown.
            Some(callee) if callee.is_known() && instruction.opcode() == Opcode::LLVMCall => self.0.contains(&callee),
            Some(callee) => !libc::is_self_contained(callee),
            None => true,
        }
    }
}

/// The blocks from which a function may return. A naked one does so unseen.
fn returning(function: Function<'_>) -> HashSet<Block<'_>> {
    let blocks: Vec<_> = function.blocks().collect();
    let predecessors = graph::predecessors(&blocks);
    let is_naked = function.attributes().has("naked");
    let ends = blocks.into_iter().filter(|block| is_naked || block.terminator().opcode() == Opcode::LLVMRet);
    graph::reachable(ends, |block| predecessors.get(&block).into_iter().flatten().copied())
}
