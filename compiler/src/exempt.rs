//! The functions that the passes leave alone.

use crate::graph;
use crate::llvm::{Function, Module};

/// The programmer's annotation, and the mark that stands for it.
const UNCHECKED: &str = "s2alloc_unchecked";
const UNTOUCHED: &str = "disable_sanitizer_instrumentation";

/// Gives an attribute to each function that is exempt for another reason.
pub fn mark(module: Module<'_>) {
    // These, and what they call, may run before there is a thread pointer.
    let early = graph::reachable(module.resolvers(), |function| function.calls().filter_map(|call| call.callee()));
    early.into_iter().filter(|function| function.has_body()).for_each(|function| function.attributes().add(UNTOUCHED));

    let table = module.global(c"llvm.global.annotations").and_then(|global| global.operands().pop());
    for row in table.map(|table| table.operands()).unwrap_or_default() {
        if let [subject, text, ..] = row.operands()[..]
            && let Some(function) = Function::of(subject)
            && text.text().is_some_and(|text| text == UNCHECKED.as_bytes())
        {
            function.attributes().add_mark(UNCHECKED);
        }
    }
}

pub fn from_paths(function: Function<'_>) -> bool {
    function.attributes().has(UNTOUCHED) || function.attributes().has("naked")
}

pub fn from_uses(function: Function<'_>) -> bool {
    from_paths(function) || function.attributes().has_mark(UNCHECKED)
}
