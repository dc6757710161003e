//! What the machine code at a frame does, read from the module's file.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess};
use object::{Architecture, Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationTarget};
use s2alloc_symbols::{Frame, Place, edition, with_object};

type Elf<'a> = object::File<'a, &'a ReadCache<File>>;

/// x86-64 code can only be decoded forwards. From any byte it falls into step within a few instructions.
const RUN_UP: u64 = 96;
const LONGEST_INSTRUCTION: u64 = 15;

/// Up to `len` bytes from `start` on, and as many before it as the segment has, up to `before`; with their address.
fn bytes<'a>(elf: &Elf<'a>, start: u64, before: u64, len: u64) -> Option<(u64, &'a [u8])> {
    let segment = elf.segments().find(|segment| start.wrapping_sub(segment.address()) < segment.file_range().1)?;
    let first = start.saturating_sub(before).max(segment.address());
    let end = start.saturating_add(len).min(segment.address().saturating_add(segment.file_range().1));
    Some((first, segment.data_range(first, end - first).ok()??))
}

/// The instruction whose last byte is at `offset`, as a frame's is.
fn x86_ending_at(elf: &Elf, offset: u64) -> Option<Instruction> {
    let (first, code) = bytes(elf, offset, RUN_UP, 1)?;
    (0..code.len()).find_map(|skipped| {
        let decoder = Decoder::with_ip(64, &code[skipped..], first + skipped as u64, DecoderOptions::NONE);
        decoder.into_iter().last().filter(|last| !last.is_invalid())
    })
}

fn aarch64_at(elf: &Elf, offset: u64) -> Option<u32> {
    Some(u32::from_le_bytes(bytes(elf, offset & !3, 0, 4)?.1.try_into().ok()?))
}

/// The bytes that an AArch64 load of one register, a pair or one whole vector reads.
fn aarch64_load_width(word: u32) -> Option<u64> {
    let field = |low: u32, len: u32| u64::from(word >> low & ((1 << len) - 1));
    let (size, is_vector, is_load) = (field(30, 2), field(26, 1) == 1, field(22, 1) == 1);
    match field(27, 3) {
        0b111 if is_vector => is_load.then(|| 1 << (size + 4 * field(23, 1))),
        0b111 => (field(22, 2) != 0).then(|| 1 << size),
        0b101 => is_load.then(|| 8 << if is_vector { size } else { size >> 1 }),
        0b001 => (is_vector && is_load && field(24, 1) == 0).then(|| 8 << field(30, 1)),
        _ => None,
    }
}

/// The bytes that the instruction at `place` reads, if it reads memory once and writes none.
pub fn load_width(place: &Place) -> Option<u64> {
    (edition(&place.module) == place.edition).then_some(())?;
    with_object(&place.module, |elf| {
        if elf.architecture() == Architecture::Aarch64 {
            return aarch64_load_width(aarch64_at(elf, place.offset)?);
        }
        match InstructionInfoFactory::new().info(&x86_ending_at(elf, place.offset)?).used_memory() {
            [only] if only.access() == OpAccess::Read => Some(only.memory_size().size() as u64),
            _ => None,
        }
    })
}

/// The word that the loader fills in with the address that an x86-64 call goes to, directly or by a stub.
fn x86_call_slot(elf: &Elf, offset: u64) -> Option<u64> {
    let mut jump = x86_ending_at(elf, offset).filter(|call| call.mnemonic() == Mnemonic::Call)?;
    if !jump.is_ip_rel_memory_operand() {
        let (start, stub) = bytes(elf, jump.near_branch_target(), 0, LONGEST_INSTRUCTION)?;
        let mut stub = Decoder::with_ip(64, stub, start, DecoderOptions::NONE).into_iter();
        jump =
            stub.find(|step| step.mnemonic() != Mnemonic::Endbr64).filter(|step| step.mnemonic() == Mnemonic::Jmp)?;
    }
    jump.is_ip_rel_memory_operand().then(|| jump.ip_rel_memory_address())
}

fn callee(elf: &Elf, offset: u64) -> Option<String> {
    let slot = (elf.architecture() == Architecture::X86_64).then(|| x86_call_slot(elf, offset))??;
    let (_, relocation) = elf.dynamic_relocations()?.find(|&(address, _)| address == slot)?;
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    Some(elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?.into())
}

/// Finds out which function of another module a frame calls, once for each frame. Only on x86-64.
#[derive(Default)]
pub struct Callees(HashMap<(String, u64), Option<String>>);

impl Callees {
    pub fn of(&mut self, frame: &Frame) -> Option<&str> {
        let (path, offset) = (Path::new(&frame.module), frame.offset);
        let is_what_ran = || frame.build_id.is_none() || edition(path) == frame.build_id;
        let find = || with_object(path, |elf| callee(elf, offset)).filter(|_| is_what_ran());
        self.0.entry((frame.module.clone(), offset)).or_insert_with(find).as_deref()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_width_of_an_aarch64_load_is_read_from_its_word() {
        let cases = [
            ("ldrb w0, [x0]", 0x3940_0000, Some(1)),
            ("ldr w0, [x0]", 0xb940_0000, Some(4)),
            ("ldr x0, [x0]", 0xf940_0000, Some(8)),
            ("ldr q0, [x0]", 0x3dc0_0000, Some(16)),
            ("ldp x0, x1, [x0]", 0xa940_0400, Some(16)),
            ("ldp q0, q1, [x0]", 0xad40_0400, Some(32)),
            ("ld1 {v0.16b}, [x0]", 0x4c40_7000, Some(16)),
            ("str x0, [x0]", 0xf900_0000, None),
            ("add x0, x0, #1", 0x9100_0400, None),
        ];
        for (text, word, width) in cases {
            assert_eq!(super::aarch64_load_width(word), width, "{text}");
        }
    }
}
