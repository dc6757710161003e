//! The clang plugin behind `s2alloc cc`. `docs/compiler.md` says what its two passes do.
//!
//! It runs twice on each file: before the optimiser, to keep that from undermining the checks, and after it, to
//! instrument what is left. It does not run at a link with LTO, so all that it adds must survive being optimised again.

mod exempt;
mod graph;
mod libc;
mod llvm;
mod paths;
mod runtime;
mod uses;

use llvm::{Function, Module};
use runtime::{Machine, Note};

/// Marks a function that has been through the plugin, as bitcode may be compiled again.
const DONE: &str = "s2alloc-instrumented";
/// What may no longer be true of an instrumented function.
const PROMISES: [&str; 4] = ["memory", "nosync", "speculatable", "willreturn"];

/// The passes that were asked for.
#[derive(Clone, Copy)]
struct Passes {
    paths: bool,
    uses: bool,
}

fn pending(module: Module<'_>) -> Vec<Function<'_>> {
    module.functions().filter(|function| function.has_body() && !function.attributes().has_mark(DONE)).collect()
}

fn prepare(module: Module<'_>, passes: Passes) {
    exempt::mark(module);
    if passes.uses {
        uses::prepare(module, &pending(module));
    }
}

/// Marks a function as instrumented, and takes back its promises.
fn finish(function: Function<'_>) {
    let calls = function.callers().map(|call| call.attributes());
    for attributes in calls.chain([function.attributes()]) {
        PROMISES.iter().for_each(|promise| attributes.remove(promise));
    }
    function.attributes().add_mark(DONE);
}

fn instrument(module: Module<'_>, passes: Passes) {
    let triple = module.triple();
    let Some(machine) = Machine::of(&triple) else {
        return module.fail(&format!("s2alloc instruments only 64-bit Linux on x86-64 or AArch64, and not {triple}"));
    };
    let functions = pending(module);
    // Both passes plan before either changes anything, so that neither sees what the other adds.
    let sites = if passes.paths { paths::plan(module, &functions) } else { Vec::new() };
    let checks = if passes.uses { uses::plan(module, &functions) } else { Vec::new() };
    sites.iter().for_each(|plan| plan.apply(module));
    checks.iter().for_each(|plan| plan.apply(module, machine));

    functions.into_iter().for_each(finish);
    for (is_on, note) in [(passes.paths, Note::Paths), (passes.uses, Note::Uses)] {
        if is_on {
            note.add_to(module);
        }
    }
}
