//! Finds a function's entry in `.eh_frame`, through the sorted index in `.eh_frame_hdr`.

use super::bytes::Bytes;

/// The only encoding that linkers use for the index: 32 signed bits, from the index's start.
const INDEX_ENCODING: u8 = 0x3b;

/// What a function's entry (FDE) and the common entry behind it (CIE) say.
pub struct Function<'a> {
    /// Its first address.
    pub start: usize,
    /// The units in which the instructions count code and stack.
    pub code_unit: usize,
    pub data_unit: isize,
    /// The register number that stands for the return address.
    pub return_register: usize,
    /// The instructions that give the state at its start, and those that follow it from there.
    pub common: Bytes<'a>,
    pub own: Bytes<'a>,
}

/// The function that covers `pc`. `memory` gives an image's bytes from an address on.
pub fn find<'a>(memory: impl Fn(usize) -> Option<&'a [u8]>, index: usize, pc: usize) -> Option<Function<'a>> {
    let at = |address| Some(Bytes { rest: memory(address)?, address });
    let mut own = entry(at(search(at(index)?, pc)?)?)?;
    let mut common = entry(at(own.address.wrapping_sub(own.fixed(4)?))?)?;

    let (id, version, augmentation) = (common.fixed(4)?, common.byte()?, common.string()?);
    if id != 0 || !matches!(version, 1 | 3) {
        return None;
    }
    let (code_unit, data_unit) = (common.unsigned()?, common.signed()?);
    let return_register = if version == 1 { common.byte()?.into() } else { common.unsigned()? };
    let encoding = match augmentation {
        [] => 0,
        [b'z', letters @ ..] => pointer_encoding(letters, common.block()?)?,
        _ => return None,
    };

    let (start, len) = (own.pointer(encoding)?, own.number(encoding)?);
    if !augmentation.is_empty() {
        own.block()?;
    }
    (pc.wrapping_sub(start) < len).then_some(Function { start, code_unit, data_unit, return_register, common, own })
}

/// The address of the last entry that starts at or before `pc`.
fn search(mut index: Bytes, pc: usize) -> Option<usize> {
    let base = index.address;
    let &[1, table_encoding, count_encoding, INDEX_ENCODING] = index.take(4)?.rest else { return None };
    index.number(table_encoding)?;
    let count = index.number(count_encoding)?;
    let rows = index.rest.as_chunks::<4>().0.as_chunks::<2>().0.get(..count)?;
    let address = |field: [u8; 4]| base.wrapping_add_signed(i32::from_le_bytes(field) as isize);
    let after = rows.partition_point(|row| address(row[0]) <= pc);
    Some(address(rows.get(after.checked_sub(1)?)?[1]))
}

/// The body of the entry that `bytes` start with.
fn entry(mut bytes: Bytes) -> Option<Bytes> {
    let len = bytes.fixed(4)?;
    bytes.take(len)
}

/// How a function's start is encoded. Each letter of an augmentation has its own data, in order.
fn pointer_encoding(letters: &[u8], mut data: Bytes) -> Option<u8> {
    for letter in letters {
        match letter {
            b'R' => return data.byte(),
            b'L' => _ = data.byte()?,
            b'P' => _ = data.byte().and_then(|encoding| data.number(encoding))?,
            b'S' | b'B' | b'G' => {}
            _ => return None,
        }
    }
    Some(0)
}
