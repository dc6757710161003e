//! Which memory LLVM's intrinsics read and write: its own, and those that stand for one CPU's instructions.

use super::access::{Found, Lane, Size};
use crate::llvm::{Call, Function, Module, Value};
use crate::runtime::Direction::{self, Read, Write};

/// An access for each lane of `data`. A gather or scatter has `indices` and their scale, and no more lanes than those.
fn lanes<'m>(
    module: Module<'m>,
    (direction, pointer): (Direction, Value<'m>),
    [mask, data]: [Value<'m>; 2],
    spread: Option<[Value<'m>; 2]>,
) -> Option<Found<'m>> {
    let ((element, mut count), (_, masked)) = (data.ty().lanes()?, mask.ty().lanes()?);
    let spread = match spread {
        Some([indices, scale]) => {
            count = count.min(indices.ty().lanes()?.1);
            Some((indices, scale.number()?))
        }
        None => None,
    };
    let lane = |index| Size::Lane(Lane { mask, index, bytes: module.size_of(element), spread });
    Some((0..count.min(masked)).map(|index| (direction, pointer, lane(index))).collect())
}

pub fn of<'m>(module: Module<'m>, call: Call<'m>, callee: Function<'m>) -> Option<Found<'m>> {
    let (name, result) = (String::from_utf8(callee.value().name()).ok()?, call.instruction().value());
    let fixed = |values: &[Value<'m>]| Size::Fixed(values.iter().map(|value| module.size_of(value.ty())).sum());
    let packed = |mask, data: Value<'m>| Some(Size::Packed { mask, bytes: module.size_of(data.ty().lanes()?.0) });
    let is_whole = |name: &str| ["2", "3", "4", "1x2", "1x3", "1x4"].contains(&&name[2..]);
    match (&name.split('.').skip(1).collect::<Vec<_>>()[..], &call.arguments()[..]) {
        (["memcpy" | "memmove", ..], &[to, from, bytes, ..]) => {
            Some(vec![(Read, from, Size::bytes(bytes)), (Write, to, Size::bytes(bytes))])
        }
        (["memset", ..], &[to, _, bytes, ..]) => Some(vec![(Write, to, Size::bytes(bytes))]),
        (["masked", "load" | "gather", ..], &[from, _, mask, _]) => lanes(module, (Read, from), [mask, result], None),
        (["masked", "store" | "scatter", ..], &[data, to, _, mask]) => lanes(module, (Write, to), [mask, data], None),
        (["masked", "expandload", ..], &[from, mask, _]) => Some(vec![(Read, from, packed(mask, result)?)]),
        (["masked", "compressstore", ..], &[data, to, mask]) => Some(vec![(Write, to, packed(mask, data)?)]),

        (["x86", _, "maskload", ..], &[from, mask]) => lanes(module, (Read, from), [mask, result], None),
        (["x86", _, "maskstore", ..], &[to, mask, data]) | (["x86", "sse2", "maskmov", ..], &[data, mask, to]) => {
            lanes(module, (Write, to), [mask, data], None)
        }
        (["x86", _, "ldu", ..], &[from]) => Some(vec![(Read, from, fixed(&[result]))]),
        (["x86", "avx2", gather, ..] | ["x86", "avx512", "mask", gather, ..], &[_, from, indices, mask, scale])
            if gather.starts_with("gather") =>
        {
            lanes(module, (Read, from), [mask, result], Some([indices, scale]))
        }
        (["x86", "avx512", "mask", scatter, ..], &[to, mask, indices, data, scale])
            if scatter.starts_with("scatter") =>
        {
            lanes(module, (Write, to), [mask, data], Some([indices, scale]))
        }

        (["aarch64", "neon", load, ..], &[from]) if load.starts_with("ld") && is_whole(load) => {
            Some(vec![(Read, from, fixed(&[result]))])
        }
        (["aarch64", "neon", store, ..], &[ref data @ .., to]) if store.starts_with("st") && is_whole(store) => {
            Some(vec![(Write, to, fixed(data))])
        }
        _ => None,
    }
}
