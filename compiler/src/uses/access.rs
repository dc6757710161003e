//! Which memory an instruction reads and writes.

use crate::libc::{self, Extent};
use crate::llvm::{Call, Function, Instruction, Module, Opcode, Value};
use crate::runtime::Direction::{self, Read, Write};

/// How many bytes an access touches. Only a fixed size is sure not to be 0.
#[derive(Clone, Copy)]
pub enum Size<'m> {
    Fixed(u64),
    Bytes(Value<'m>),
    Product(Value<'m>, Value<'m>),
    OneUnlessZero(Value<'m>),
    /// One lane of a vector, if the mask has it on. The pointer is to the first lane, or is a vector itself.
    Lane {
        mask: Value<'m>,
        index: u32,
        bytes: u64,
    },
}

/// One read or write. An instruction may make several.
#[derive(Clone, Copy)]
pub struct Access<'m> {
    pub instruction: Instruction<'m>,
    pub direction: Direction,
    pub pointer: Value<'m>,
    pub size: Size<'m>,
}

type Found<'m> = Vec<(Direction, Value<'m>, Size<'m>)>;

/// The accesses that an instruction makes, in order.
pub fn of<'m>(module: Module<'m>, instruction: Instruction<'m>) -> Vec<Access<'m>> {
    let operand = |index: usize| instruction.value().operands()[index];
    let size = |value: Value<'m>| Size::Fixed(module.size_of(value.ty()));
    let found = match instruction.opcode() {
        Opcode::LLVMLoad => vec![(Read, operand(0), size(instruction.value()))],
        Opcode::LLVMStore => vec![(Write, operand(1), size(operand(0)))],
        Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg => vec![(Write, operand(0), size(operand(1)))],
        _ => instruction.as_call().map(|call| of_call(module, call)).unwrap_or_default(),
    };
    let is_real = |&(_, pointer, size): &(Direction, Value, Size)| {
        let ty = pointer.ty().lanes().map_or(pointer.ty(), |(element, _)| element);
        ty.is_pointer() && !matches!(size, Size::Fixed(0))
    };
    let access = |(direction, pointer, size)| Access { instruction, direction, pointer, size };
    found.into_iter().filter(is_real).map(access).collect()
}

fn of_call<'m>(module: Module<'m>, call: Call<'m>) -> Found<'m> {
    let arguments = call.arguments();
    let mut found = match call.callee() {
        Some(callee) if callee.is_intrinsic() => return of_intrinsic(module, call, callee, &arguments),
        Some(callee) => of_library(callee, &arguments).unwrap_or_default(),
        None => Vec::new(),
    };
    for (index, &argument) in arguments.iter().enumerate() {
        found.extend(call.copied_type(index).map(|ty| (Read, argument, Size::Fixed(module.size_of(ty)))));
    }
    found
}

fn of_intrinsic<'m>(module: Module<'m>, call: Call<'m>, callee: Function<'m>, arguments: &[Value<'m>]) -> Found<'m> {
    let masked = |direction, pointer, mask, data: Value<'m>| {
        let Some((element, count)) = data.ty().lanes() else { return Vec::new() };
        let bytes = module.size_of(element);
        (0..count).map(|index| (direction, pointer, Size::Lane { mask, index, bytes })).collect()
    };
    let name = callee.value().name();
    let parts: Vec<_> = name.split(|&byte| byte == b'.').skip(1).collect();
    match (&parts[..], arguments) {
        ([b"memcpy" | b"memmove", ..], &[to, from, bytes, ..]) => {
            vec![(Read, from, Size::bytes(bytes)), (Write, to, Size::bytes(bytes))]
        }
        ([b"memset", ..], &[to, _, bytes, ..]) => vec![(Write, to, Size::bytes(bytes))],
        ([b"masked", b"load" | b"gather", ..], &[from, _, mask, _]) => {
            masked(Read, from, mask, call.instruction().value())
        }
        ([b"masked", b"store" | b"scatter", ..], &[data, to, _, mask]) => masked(Write, to, mask, data),
        _ => Vec::new(),
    }
}

/// None if the arguments do not fit, as when a program has a function of its own by that name.
fn of_library<'m>(callee: Function<'m>, arguments: &[Value<'m>]) -> Option<Found<'m>> {
    let pointer = |index: usize| arguments.get(index).copied().filter(|value| value.ty().is_pointer());
    let integer = |index: usize| arguments.get(index).copied().filter(|value| value.ty().is_integer());
    let mut found = Vec::new();
    for &(index, direction, extent) in libc::operands(callee) {
        let size = match extent {
            Extent::First | Extent::Format => Size::Fixed(1),
            Extent::UpTo(limit) => Size::OneUnlessZero(integer(limit)?),
            Extent::Bytes(bytes) => Size::bytes(integer(bytes)?),
            Extent::Items(size, count) => Size::Product(integer(size)?, integer(count)?),
        };
        found.push((direction, pointer(index)?, size));
        if let (Extent::Format, Some(format)) = (extent, pointer(index)?.text()) {
            let strings = libc::strings_in_format(&format).into_iter().filter_map(|nth| pointer(index + 1 + nth));
            found.extend(strings.map(|string| (Read, string, Size::Fixed(1))));
        }
    }
    Some(found)
}

impl<'m> Size<'m> {
    fn bytes(count: Value<'m>) -> Self {
        count.number().map_or(Self::Bytes(count), Self::Fixed)
    }
}
