//! What instrumented code and `libs2alloc` agree on. A change needs a new version in the names, so that a mismatch
//! is a link error.

use std::ffi::CStr;

use crate::llvm::{Builder, Effects, Function, Module, Opcode, Value};

/// A byte of the shadow stands for 2 to this power of the heap's.
const GRANULE_BITS: u64 = 4;
/// Where an AArch64 pointer holds its block's ID.
const ID_SHIFT: u64 = 56;

/// The CPUs that the library runs on.
#[derive(Clone, Copy)]
pub enum Machine {
    /// The shadow is not 0 where memory is free.
    X86_64,
    /// The shadow holds the ID that a pointer must have in its top byte.
    AArch64,
}

impl Machine {
    pub fn of(triple: &str) -> Option<Self> {
        let is_linux_64 = triple.contains("-linux") && !triple.ends_with("32");
        match triple.split('-').next()? {
            "x86_64" | "amd64" if is_linux_64 => Some(Self::X86_64),
            "aarch64" | "arm64" if is_linux_64 => Some(Self::AArch64),
            _ => None,
        }
    }
}

/// The thread's word that holds a hash of its call path, with the newest call in the low bits.
pub fn path_word(module: Module<'_>) -> Value<'_> {
    module.declare_thread_word(c"__s2alloc_path_v1")
}

/// Where the shadow lies. That is settled before any instrumented constructor runs.
pub struct Shadow<'m> {
    module: Module<'m>,
    base: Value<'m>,
    mask: Value<'m>,
}

impl<'m> Shadow<'m> {
    pub fn load(module: Module<'m>, builder: &Builder<'m>) -> Self {
        let fields = module.declare_words(c"__s2alloc_shadow_v1", 2);
        let base = builder.load(module.pointer(), fields);
        Self { module, base, mask: builder.load(module.integer(64), builder.offset(fields, module.word(8))) }
    }

    /// Whether `bounds` is on. The mask says so in its top bit, which no index has.
    pub fn wants_bounds(&self, builder: &Builder<'m>) -> Value<'m> {
        builder.top_bit(self.mask)
    }

    /// Whether the library should look at an access. This can be asked of any address.
    pub fn suspects(&self, builder: &Builder<'m>, machine: Machine, pointer: Value<'m>) -> Value<'m> {
        let (address, byte) = (builder.address_of(pointer), self.module.integer(8));
        let shifted = |bits| builder.binary(Opcode::LLVMLShr, address, self.module.word(bits));
        let index = builder.binary(Opcode::LLVMAnd, shifted(GRANULE_BITS), self.mask);
        // To LLVM, `free` changes no memory that the program can see.
        let found = builder.load_volatile(byte, builder.offset(self.base, index));
        let expected = match machine {
            Machine::X86_64 => byte.constant(0),
            Machine::AArch64 => builder.resize(shifted(ID_SHIFT), 8),
        };
        builder.differ(found, expected)
    }
}

/// What an access does.
#[derive(Clone, Copy)]
pub enum Direction {
    Read,
    Write,
}

/// The function that takes a suspect access's pointer and size. It may return, and it ignores a size of 0.
pub fn judge(module: Module<'_>, direction: Direction) -> Function<'_> {
    let name = match direction {
        Direction::Read => c"__s2alloc_read_v1",
        Direction::Write => c"__s2alloc_write_v1",
    };
    let function = declare_check(module, name);
    function.preserve_most_registers();
    function
}

/// The same for any access, with `bounds=on`. A load may be of a whole word, of which only a part is in its block.
pub fn within(module: Module<'_>, direction: Direction, is_load: bool) -> Function<'_> {
    let name = match direction {
        Direction::Read if is_load => c"__s2alloc_load_within_v1",
        Direction::Read => c"__s2alloc_read_within_v1",
        Direction::Write => c"__s2alloc_write_within_v1",
    };
    declare_check(module, name)
}

fn declare_check<'m>(module: Module<'m>, name: &CStr) -> Function<'m> {
    let function = module.declare_procedure(name, &[module.pointer(), module.integer(64)]);
    // Lazy binding would not preserve the registers.
    ["nonlazybind", "nounwind", "cold"].iter().for_each(|attribute| function.attributes().add(attribute));
    function.attributes().set_effects(Effects::HIDDEN);
    function
}

/// An ELF note, by which the library learns at its start which options the program needs. A constructor goes with it, by
/// which the library says so if the code will run without them.
#[derive(Clone, Copy)]
pub enum Note {
    Paths = 1,
    Uses = 2,
}

impl Note {
    pub fn add_to(self, module: Module<'_>) {
        const OWNER: &[u8] = b"s2alloc\0";
        let (name, constructor) = match self {
            Self::Paths => (c"s2alloc.note.paths", c"__s2alloc_needs_paths_v1"),
            Self::Uses => (c"s2alloc.note.uses", c"__s2alloc_needs_uses_v1"),
        };
        if module.global(name).is_none() {
            let header = [OWNER.len() as u32, 0, self as u32].map(u32::to_le_bytes);
            module.define_bytes(name, c".note.s2alloc", 4, &[header.as_flattened(), OWNER].concat());
            module.add_constructor(constructor);
        }
    }
}
