//! SeMalloc's pass: keeps a hash of the last 16 call sites in a word of the thread, which `malloc` reads.
//!
//! A function loads the word on entry, and before each call that may allocate stores `(entry << 4) + site`. Since every
//! call starts again from that value, exceptions and `longjmp` need nothing.

use std::collections::HashSet;

use crate::llvm::{Block, Builder, Call, Function, Instruction, Module, Opcode, Value};
use crate::{exempt, graph, libc, runtime};

/// How far each call shifts the older ones.
const BITS_PER_CALL: u64 = 4;

/// The stores that one function needs.
pub struct Plan<'m> {
    function: Function<'m>,
    /// Each call that may allocate, in order, with its number.
    sites: Vec<(Instruction<'m>, u64)>,
    /// The blocks that may start with the word changed.
    later: HashSet<Block<'m>>,
    /// Whether to put the word back on leaving. A plain caller does not rewrite it, so it would drift from call to call.
    restores: bool,
}

pub fn plan<'m>(module: Module<'m>, functions: &[Function<'m>]) -> Vec<Plan<'m>> {
    let allocating = allocating(module);
    let file = module.source_file();
    // Without its folder, so that a build is the same wherever it is made.
    let file = file.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let plan = |&function: &Function<'m>| {
        let calls = function.calls().filter(|&call| may_allocate(call, &allocating));
        let name = function.value().name();
        let sites: Vec<_> = calls.zip(0..).map(|(call, nth)| (call.instruction(), number(file, &name, nth))).collect();
        let later = graph::reachable(sites.iter().flat_map(|(call, _)| call.block().successors()), Block::successors);
        (!sites.is_empty()).then(|| Plan { function, sites, later, restores: may_have_plain_caller(function) })
    };
    functions.iter().filter(|&&function| !exempt::from_paths(function)).filter_map(plan).collect()
}

/// The functions of this module that may allocate, themselves or through others.
fn allocating(module: Module<'_>) -> HashSet<Function<'_>> {
    let allocates_itself = |function: &Function| function.calls().any(|call| may_allocate(call, &HashSet::new()));
    let starts = module.functions().filter(allocates_itself);
    graph::reachable(starts, |function| function.callers().map(|call| call.instruction().function()))
}

fn may_allocate<'m>(call: Call<'m>, allocating: &HashSet<Function<'m>>) -> bool {
    if call.is_intrinsic() || call.is_assembly() || !call.effects().writes_hidden() {
        return false;
    }
    match call.callee() {
        Some(callee) if callee.is_known() => allocating.contains(&callee),
        Some(callee) => !libc::never_allocates(callee),
        None => true,
    }
}

fn may_have_plain_caller(function: Function<'_>) -> bool {
    // After a tail call, it returns to a caller that is not known.
    let is_plain = |call: &Call| call.must_be_last() || exempt::from_paths(call.instruction().function());
    function.only_callers().is_none_or(|calls| calls.iter().any(is_plain))
}

/// A site's number: an FNV-1a hash, cut to fit in an instruction. It is never 0, which means that there is no path.
fn number(file: &[u8], function: &[u8], nth: u32) -> u64 {
    let bytes = [&nth.to_le_bytes(), file, b"\0", function].concat();
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325, step);
    ((hash ^ (hash >> 32)) & 0x7fff_ffff).max(1)
}

impl<'m> Plan<'m> {
    pub fn apply(&self, module: Module<'m>) {
        let word = runtime::path_word(module);
        // Accesses are volatile since, to LLVM, `malloc` reads no memory that the program can see.
        let load = |builder: Builder<'m>| builder.load_volatile(module.integer(64), word);
        let mut on_entry = None;
        let mut rest = &self.sites[..];
        for block in self.function.blocks() {
            let sites;
            (sites, rest) = rest.split_at(rest.iter().take_while(|(call, _)| call.block() == block).count());
            let is_later = self.later.contains(&block);
            let restores = self.restores && block.terminator().opcode() == Opcode::LLVMRet;
            let entry = match sites.first() {
                None if !(restores && is_later) => continue,
                // Many functions allocate only on their way to an error, and so pay only there.
                Some(&(first, _)) if !is_later && block.successors().next().is_none() => {
                    load(Builder::before(module, first))
                }
                _ => *on_entry.get_or_insert_with(|| load(Builder::at_entry(module, self.function))),
            };
            let last_call = block.instructions().filter(|each| each.as_call().is_some_and(Call::must_be_last)).last();
            for &(call, number) in sites.iter().filter(|&&(call, _)| Some(call) != last_call) {
                let builder = Builder::before(module, call);
                builder.store_volatile(extended(module, &builder, entry, number), word);
            }
            if restores || last_call.is_some() {
                Builder::before(module, last_call.unwrap_or(block.terminator())).store_volatile(entry, word);
            }
        }
    }
}

fn extended<'m>(module: Module<'m>, builder: &Builder<'m>, path: Value<'m>, site: u64) -> Value<'m> {
    let older = builder.binary(Opcode::LLVMShl, path, module.word(BITS_PER_CALL));
    builder.binary(Opcode::LLVMAdd, older, module.word(site))
}
