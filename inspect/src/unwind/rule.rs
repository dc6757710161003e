//! Boils a function's call frame instructions down to the rule that finds its caller from one address.
//!
//! Only the stack pointer, the frame pointer and the return address are followed. That is all that
//! compilers use; where hand-written code needs more, the stack ends.

use super::bytes::Bytes;
use super::eh_frame::Function;
use crate::sys::stack::{Memory, Registers};

/// DWARF's numbers for the stack pointer and the frame pointer.
const SP: usize = if cfg!(target_arch = "x86_64") { 7 } else { 31 };
const FP: usize = if cfg!(target_arch = "x86_64") { 6 } else { 29 };
/// Above these bits, AArch64 may sign a return address.
const ADDRESS_MASK: usize = if cfg!(target_arch = "x86_64") { usize::MAX } else { (1 << 48) - 1 };
/// The two operations of an expression that are understood: the frame pointer plus a number, and a load.
const FP_PLUS: u8 = 0x70 + FP as u8;
const LOAD: u8 = 0x06;

/// How to get from a frame to its caller's. The CFA is the caller's stack pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// Whether `cfa` counts from the frame pointer, not the stack pointer.
    from_fp: bool,
    /// Whether the frame has been realigned: the CFA is stored at `cfa`, and the caller's frame
    /// pointer is stored where this one's points.
    realigned: bool,
    cfa: i32,
    /// Where the return address and the frame pointer are saved, from the CFA. Zero: still in the register.
    return_address: i32,
    fp: i32,
}

impl Rule {
    /// The caller's registers.
    #[inline(always)]
    pub fn step(&self, frame: Registers, memory: &mut Memory) -> Option<Registers> {
        let offset = |base: usize, by: i32| base.wrapping_add_signed(by as isize);
        let mut sp = offset(if self.from_fp { frame.fp } else { frame.sp }, self.cfa);
        let mut fp = frame.fp;
        if self.realigned {
            (sp, fp) = (memory.word(sp)?, memory.word(fp)?);
        } else if self.fp != 0 {
            fp = memory.word(offset(sp, self.fp))?;
        }
        let next = if self.return_address == 0 { frame.link } else { memory.word(offset(sp, self.return_address))? };
        // One byte back is within the call, even where that is the last instruction of its function.
        let pc = (next & ADDRESS_MASK).checked_sub(1)?;
        // Only by a frame pointer can a caller lie on another stack.
        (sp >= frame.sp || self.from_fp).then_some(Registers { pc, sp, fp, link: 0 })
    }
}

/// One row of the table that the instructions describe. `None` is what a [`Rule`] cannot say.
#[derive(Clone, Copy, Default)]
struct Row {
    cfa_register: Option<u8>,
    realigned: bool,
    cfa: i32,
    return_address: Option<i32>,
    fp: i32,
}

struct Machine<'a> {
    function: &'a Function<'a>,
    /// The address that `row` describes.
    location: usize,
    row: Row,
    initial: Row,
    remembered: [Row; 4],
    depth: usize,
}

/// The rule at `pc`, or none if the stack ends there.
pub fn at(function: &Function, pc: usize) -> Option<Rule> {
    let row = Row { return_address: Some(0), ..Row::default() };
    let mut machine = Machine { function, location: function.start, row, initial: row, remembered: [row; 4], depth: 0 };
    for mut code in [function.common, function.own] {
        machine.initial = machine.row;
        while !code.rest.is_empty() && machine.location <= pc {
            machine.execute(&mut code)?;
        }
    }
    let Row { cfa_register, realigned, cfa, return_address, fp } = machine.row;
    let register = cfa_register.map(usize::from).filter(|register| [SP, FP].contains(register))?;
    Some(Rule { from_fp: register == FP, realigned, cfa, return_address: return_address?, fp })
}

impl Machine<'_> {
    /// Carries out one `DW_CFA` instruction.
    fn execute(&mut self, code: &mut Bytes) -> Option<()> {
        let unit = self.function.data_unit;
        let scaled = |count: isize| i32::try_from(count.checked_mul(unit)?).ok();
        let opcode = code.byte()?;
        let operand = usize::from(opcode & 0x3f);
        match opcode {
            // advance_loc, in its four sizes
            0x40..0x80 => self.advance(operand),
            0x02..=0x04 => self.advance(code.fixed(1 << (opcode - 2))?),
            // offset, offset_extended, offset_extended_sf
            0x80..0xc0 => self.save(operand, scaled(code.unsigned()? as isize)),
            0x05 => self.save(code.unsigned()?, scaled(code.unsigned()? as isize)),
            0x11 => self.save(code.unsigned()?, scaled(code.signed()?)),
            // restore, restore_extended, undefined, same_value
            0xc0.. => self.restore(operand),
            0x06 => self.restore(code.unsigned()?),
            0x07 => self.save(code.unsigned()?, None),
            0x08 => self.save(code.unsigned()?, Some(0)),
            // register, val_offset, val_offset_sf
            0x09 | 0x14 | 0x15 => {
                self.save(code.unsigned()?, None);
                code.unsigned()?;
            }
            // expression, val_expression
            0x10 | 0x16 => {
                self.save(code.unsigned()?, None);
                code.block()?;
            }
            // remember_state, restore_state
            0x0a => {
                *self.remembered.get_mut(self.depth)? = self.row;
                self.depth += 1;
            }
            0x0b => {
                self.depth = self.depth.checked_sub(1)?;
                self.row = *self.remembered.get(self.depth)?;
            }
            // def_cfa, def_cfa_sf, def_cfa_register, def_cfa_offset, def_cfa_offset_sf, def_cfa_expression
            0x0c => self.define(code.unsigned()?, code.unsigned()?.try_into().ok()?),
            0x12 => self.define(code.unsigned()?, scaled(code.signed()?)?),
            0x0d => self.define(code.unsigned()?, self.row.cfa),
            0x0e => self.row.cfa = code.unsigned()?.try_into().ok()?,
            0x13 => self.row.cfa = scaled(code.signed()?)?,
            0x0f => match realigned_cfa(code.block()?) {
                Some(cfa) => self.row = Row { cfa_register: Some(FP as u8), realigned: true, cfa, ..self.row },
                None => self.row.cfa_register = None,
            },
            // GNU_args_size
            0x2e => _ = code.unsigned()?,
            // nop, and AArch64's two that say whether the return address is signed
            0x00 | 0x2c | 0x2d => {}
            _ => return None,
        }
        Some(())
    }

    fn advance(&mut self, units: usize) {
        self.location = self.location.saturating_add(units.saturating_mul(self.function.code_unit));
    }

    fn define(&mut self, register: usize, cfa: i32) {
        self.row = Row { cfa_register: register.try_into().ok(), realigned: false, cfa, ..self.row };
    }

    /// A lost frame pointer is taken as unchanged, since few callers need it.
    fn save(&mut self, register: usize, offset: Option<i32>) {
        if register == self.function.return_register {
            self.row.return_address = offset;
        } else if register == FP {
            self.row.fp = offset.unwrap_or(0);
        }
    }

    fn restore(&mut self, register: usize) {
        self.save(register, if register == FP { Some(self.initial.fp) } else { self.initial.return_address });
    }
}

/// The offset in the expression that GCC writes for a frame that it realigns.
fn realigned_cfa(mut expression: Bytes) -> Option<i32> {
    let (operation, offset) = (expression.byte()?, expression.signed()?);
    (operation == FP_PLUS && expression.rest == [LOAD]).then(|| offset.try_into().ok())?
}
