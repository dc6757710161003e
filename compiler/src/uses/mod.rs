//! ViK's pass: before each access that may be to the heap, a look at the shadow and, rarely, a call of the library.

mod access;
mod bounds;
mod freeing;
mod intrinsics;
mod redundant;
mod roots;

use std::iter;

use access::Access;
use bounds::Bounds;

use crate::exempt;
use crate::llvm::{Attributes, Builder, Function, Module};
use crate::runtime::{self, Machine, Shadow};

/// Keeps LLVM from loading what the source might not, and from inlining between functions with it and without.
const NO_SPECULATION: &str = "sanitize_address";

/// Runs before the optimiser, which would otherwise move accesses to where they are wrongly checked.
pub fn prepare<'m>(module: Module<'m>, functions: &[Function<'m>]) {
    for &function in functions {
        if exempt::from_uses(function) {
            keep_apart(module, function);
        } else {
            function.attributes().add(NO_SPECULATION);
        }
        for call in function.calls() {
            distrust_references(call.attributes(), call.arguments().len());
        }
    }
    for function in module.functions().filter(|function| !function.is_intrinsic()) {
        distrust_references(function.attributes(), function.parameters().count());
    }
}

/// LLVM takes a C++ reference to stay readable for good, even past a `delete`.
fn distrust_references(attributes: Attributes<'_>, parameters: usize) {
    for place in (0..parameters).map(|index| attributes.of_parameter(index)).chain([attributes.of_result()]) {
        place.remove("dereferenceable");
        place.remove("dereferenceable_or_null");
    }
}

/// Keeps an exempt function's accesses out of its callers.
fn keep_apart<'m>(module: Module<'m>, function: Function<'m>) {
    if function.attributes().has("alwaysinline") && function.is_only_for_inlining() {
        function.make_local();
    }
    function.callers().for_each(|call| call.attributes().remove("alwaysinline"));
    function.attributes().remove("alwaysinline");
    function.attributes().add("noinline");
    // Or its callers might be made to load what its arguments point to.
    if function.is_local() {
        module.keep(function.value());
    }
}

/// The checks that one function needs.
pub struct Plan<'m> {
    function: Function<'m>,
    accesses: Vec<Access<'m>>,
}

pub fn plan<'m>(module: Module<'m>, functions: &[Function<'m>]) -> Vec<Plan<'m>> {
    let checked: Vec<_> = functions.iter().copied().filter(|&function| !exempt::from_uses(function)).collect();
    redundant::needed(module, &checked).into_iter().map(|(function, accesses)| Plan { function, accesses }).collect()
}

impl<'m> Plan<'m> {
    pub fn apply(&self, module: Module<'m>, machine: Machine) {
        self.function.attributes().remove(NO_SPECULATION);
        let Some(bounds) = Bounds::prepare(module, self.function) else { return };
        let entry = Builder::at_entry(module, self.function);
        let shadow = Shadow::load(module, &entry);
        bounds.apply(module, entry, &shadow);
        // From the end, since splitting a block takes time for all that comes after the split.
        for accesses in self.accesses.chunk_by(|one, other| one.instruction == other.instruction).rev() {
            accesses.iter().for_each(|access| check(module, machine, &shadow, access));
        }
    }
}

fn check<'m>(module: Module<'m>, machine: Machine, shadow: &Shadow<'m>, access: &Access<'m>) {
    let builder = Builder::before(module, access.instruction);
    let pointer = access.address(module, &builder);
    // A field's structure starts in the same block, and that address is in a register already.
    let start = iter::successors(Some(pointer), |pointer| pointer.field_of()).last().unwrap_or(pointer);
    let is_suspect = shadow.suspects(&builder, machine, start);
    let builder = builder.rarely_if(is_suspect);
    builder.call(runtime::judge(module, access.direction), &[pointer, access.bytes(module, &builder)]);
}
