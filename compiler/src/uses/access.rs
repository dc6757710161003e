//! Which memory an instruction reads and writes.

use super::intrinsics;
use crate::libc::{self, Extent};
use crate::llvm::{Builder, Call, Function, Instruction, Module, Opcode, Value};
use crate::runtime::Direction::{self, Read, Write};

/// How many bytes an access touches. Only a fixed size is sure not to be 0.
#[derive(Clone, Copy)]
pub enum Size<'m> {
    Fixed(u64),
    Bytes(Value<'m>),
    Product(Value<'m>, Value<'m>),
    OneUnlessZero(Value<'m>),
    Lane(Lane<'m>),
    /// So many bytes for each lane that the mask has on.
    Packed {
        mask: Value<'m>,
        bytes: u64,
    },
}

/// One lane of a vector, if the top bit of the mask's lane is set. The pointer is to the first lane, or is a vector itself.
#[derive(Clone, Copy)]
pub struct Lane<'m> {
    pub mask: Value<'m>,
    pub index: u32,
    pub bytes: u64,
    /// For x86's gathers and scatters, the lanes' offsets from the pointer, and the bytes in a unit of those.
    pub spread: Option<(Value<'m>, u64)>,
}

/// One read or write. An instruction may make several.
#[derive(Clone, Copy)]
pub struct Access<'m> {
    pub instruction: Instruction<'m>,
    pub direction: Direction,
    pub pointer: Value<'m>,
    pub size: Size<'m>,
}

pub type Found<'m> = Vec<(Direction, Value<'m>, Size<'m>)>;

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
        Some(callee) if callee.is_intrinsic() => return intrinsics::of(module, call, callee).unwrap_or_default(),
        Some(callee) => of_library(callee, &arguments).unwrap_or_default(),
        None => Vec::new(),
    };
    for (index, &argument) in arguments.iter().enumerate() {
        found.extend(call.copied_type(index).map(|ty| (Read, argument, Size::Fixed(module.size_of(ty)))));
    }
    found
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
    pub fn bytes(count: Value<'m>) -> Self {
        count.number().map_or(Self::Bytes(count), Self::Fixed)
    }
}

impl<'m> Access<'m> {
    /// Adds the code for where it starts.
    pub fn address(&self, module: Module<'m>, builder: &Builder<'m>) -> Value<'m> {
        let Size::Lane(Lane { index, bytes, spread, .. }) = self.size else { return self.pointer };
        match spread {
            Some((offsets, unit)) => {
                let offset = builder.widen_signed(builder.lane(offsets, index));
                builder.offset(self.pointer, builder.binary(Opcode::LLVMMul, offset, module.word(unit)))
            }
            None if self.pointer.ty().is_pointer() => {
                builder.offset(self.pointer, module.word(u64::from(index) * bytes))
            }
            None => builder.lane(self.pointer, index),
        }
    }

    /// Adds the code for its length.
    pub fn bytes(&self, module: Module<'m>, builder: &Builder<'m>) -> Value<'m> {
        let wide = |integer| builder.resize(integer, 64);
        let is_on = |mask, index| wide(builder.top_bit(builder.lane(mask, index)));
        let times = |count, bytes| builder.binary(Opcode::LLVMMul, count, bytes);
        match self.size {
            Size::Fixed(bytes) => module.word(bytes),
            Size::Bytes(bytes) => wide(bytes),
            Size::Product(size, count) => times(wide(size), wide(count)),
            Size::OneUnlessZero(limit) => wide(builder.differ(wide(limit), module.word(0))),
            Size::Lane(Lane { mask, index, bytes, .. }) => times(is_on(mask, index), module.word(bytes)),
            Size::Packed { mask, bytes } => {
                let lanes = (0..mask.ty().lanes().map_or(0, |(_, count)| count)).map(|index| is_on(mask, index));
                times(
                    lanes.fold(module.word(0), |sum, lane| builder.binary(Opcode::LLVMAdd, sum, lane)),
                    module.word(bytes),
                )
            }
        }
    }

    /// The same for the length that its block must have. `fread` may ask for more than a file holds.
    pub fn least_bytes(&self, module: Module<'m>, builder: &Builder<'m>) -> Value<'m> {
        match (self.size, self.direction) {
            (Size::Product(..), Write) => {
                builder.resize(builder.differ(self.bytes(module, builder), module.word(0)), 64)
            }
            _ => self.bytes(module, builder),
        }
    }
}
