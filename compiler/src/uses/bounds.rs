//! `bounds=on`: every access that may be to the heap asks the library whether it lies within its block.
//!
//! The checks against stale uses are few, since one serves many accesses to a block. So that they stay few, a function gets
//! a twin with all the calls, and hands over to that at its entry if the key is on.

use super::access::{self, Access};
use super::roots::Roots;
use crate::llvm::{Builder, Function, Module, Opcode};
use crate::runtime::{self, Shadow};

/// The accesses that need a call, in order.
fn accesses<'m>(module: Module<'m>, function: Function<'m>) -> Vec<Access<'m>> {
    let roots = Roots::of(function);
    let all = function.instructions().flat_map(|instruction| access::of(module, instruction));
    all.filter(|access| roots.may_be_heap(access.pointer)).collect()
}

/// Whether a copy of the function would do the same, and can take over its arguments by a jump.
fn can_have_twin(function: Function<'_>) -> bool {
    let copies_argument =
        (0..function.parameters().count()).any(|index| function.attributes().of_parameter(index).has("byval"));
    // Assembly may define a symbol, and the linker may drop the blocks of a function that several files have.
    let is_unique =
        function.calls().any(|call| call.assembly().is_some_and(|text| text.contains(&b':') || text.contains(&b'.')))
            || function.instructions().any(|each| each.opcode() == Opcode::LLVMCallBr)
            || function.is_shared() && function.has_address_of_block();
    let is_unfinished = function.is_only_for_inlining() || function.attributes().has("presplitcoroutine");
    !(function.is_variadic() || copies_argument || is_unique || is_unfinished)
}

fn call<'m>(module: Module<'m>, builder: &Builder<'m>, access: &Access<'m>) {
    let is_load = access.instruction.opcode() == Opcode::LLVMLoad;
    let arguments = [access.address(module, builder), access.least_bytes(module, builder)];
    builder.call(runtime::within(module, access.direction, is_load), &arguments);
}

/// What a function needs for the key.
pub enum Bounds<'m> {
    Twin(Function<'m>),
    /// It tests the key at each of these.
    InPlace(Vec<Access<'m>>),
}

impl<'m> Bounds<'m> {
    /// Makes the twin, from a function that has no checks yet. One that never touches the heap needs nothing.
    pub fn prepare(module: Module<'m>, function: Function<'m>) -> Option<Self> {
        let own = Some(accesses(module, function)).filter(|own| !own.is_empty())?;
        if !can_have_twin(function) {
            return Some(Self::InPlace(own));
        }
        let twin = function.twin();
        crate::finish(twin);
        for access in accesses(module, twin) {
            call(module, &Builder::before(module, access.instruction), &access);
        }
        Some(Self::Twin(twin))
    }

    /// Changes the function itself. `entry` comes after `shadow` has been loaded.
    pub fn apply(self, module: Module<'m>, entry: Builder<'m>, shadow: &Shadow<'m>) {
        let is_on = shadow.wants_bounds(&entry);
        match self {
            Self::Twin(twin) => entry.rarely_hand_over(is_on, twin),
            Self::InPlace(accesses) => {
                for access in accesses.iter().rev() {
                    call(module, &Builder::before(module, access.instruction).rarely_if(is_on), access);
                }
            }
        }
    }
}
