//! Boils a function's call frame instructions down to the rule that finds its caller from one address.
//!
//! Only the stack pointer, the frame pointer and the return address are followed. That is all that
//! compilers use; where hand-written code needs more, the stack ends.
//!
//! gimli decodes the instructions. Its `UnwindContext` would also carry them out, but keeps 32 bytes for each saved
//! register in each remembered row, and this runs on whatever stack `malloc` was called on.

use gimli::{CallFrameInstruction, DW_OP_breg0, DW_OP_deref, Reader, Register, UnwindExpression};

use super::eh_frame::Function;
use super::stack::{Registers, StackReader};

/// DWARF's numbers for the stack pointer and the frame pointer.
const SP: Register = if cfg!(target_arch = "x86_64") { gimli::X86_64::RSP } else { gimli::AArch64::SP };
const FP: Register = if cfg!(target_arch = "x86_64") { gimli::X86_64::RBP } else { gimli::AArch64::X29 };
/// Above these bits, AArch64 may sign a return address.
const ADDRESS_MASK: usize = if cfg!(target_arch = "x86_64") { usize::MAX } else { (1 << 48) - 1 };

/// How to get from a frame to its caller's. The CFA is the caller's stack pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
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

impl Step {
    /// The caller's registers.
    #[inline(always)]
    pub fn apply(&self, frame: Registers, memory: &mut StackReader) -> Option<Registers> {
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

/// One row of the table that the instructions describe. `None` is what a [`Step`] cannot say.
#[derive(Clone, Copy, Default)]
struct StepRow {
    cfa_register: Option<Register>,
    realigned: bool,
    cfa: i32,
    return_address: Option<i32>,
    fp: i32,
}

struct RowMachine<'a, 'table> {
    function: &'a Function<'table>,
    /// The address that `row` describes.
    location: u64,
    row: StepRow,
    initial: StepRow,
    remembered: [StepRow; 4],
    depth: usize,
}

/// The rule at `pc`, or none if the stack ends there.
pub fn at(function: &Function, pc: usize) -> Option<Step> {
    let row = StepRow { return_address: Some(0), ..StepRow::default() };
    let mut machine = RowMachine {
        function,
        location: function.entry.initial_address(),
        row,
        initial: row,
        remembered: [row; 4],
        depth: 0,
    };
    let Function { section, bases, entry } = function;
    for mut code in [entry.cie().instructions(section, bases), entry.instructions(section, bases)] {
        machine.initial = machine.row;
        while machine.location <= pc as u64
            && let Some(instruction) = code.next().ok()?
        {
            machine.execute(instruction)?;
        }
    }
    let StepRow { cfa_register, realigned, cfa, return_address, fp } = machine.row;
    let register = cfa_register.filter(|register| [SP, FP].contains(register))?;
    Some(Step { from_fp: register == FP, realigned, cfa, return_address: return_address?, fp })
}

impl RowMachine<'_, '_> {
    fn execute(&mut self, instruction: CallFrameInstruction<usize>) -> Option<()> {
        use CallFrameInstruction as I;
        let common = self.function.entry.cie();
        let scaled = |count: i64| i32::try_from(count.checked_mul(common.data_alignment_factor())?).ok();
        match instruction {
            I::SetLoc { address } => self.location = address,
            I::AdvanceLoc { delta } => {
                self.location =
                    self.location.saturating_add(common.code_alignment_factor().saturating_mul(delta.into()));
            }
            I::Offset { register, factored_offset } => self.save(register, scaled(factored_offset as i64)),
            I::OffsetExtendedSf { register, factored_offset } => self.save(register, scaled(factored_offset)),
            I::SameValue { register } => self.save(register, Some(0)),
            I::Restore { register } => self.restore(register),
            I::Undefined { register }
            | I::Register { dest_register: register, .. }
            | I::ValOffset { register, .. }
            | I::ValOffsetSf { register, .. }
            | I::Expression { register, .. }
            | I::ValExpression { register, .. } => self.save(register, None),
            I::RememberState => {
                *self.remembered.get_mut(self.depth)? = self.row;
                self.depth += 1;
            }
            I::RestoreState => {
                self.depth = self.depth.checked_sub(1)?;
                self.row = *self.remembered.get(self.depth)?;
            }
            I::DefCfa { register, offset } => self.define(register, offset.try_into().ok()?),
            I::DefCfaSf { register, factored_offset } => self.define(register, scaled(factored_offset)?),
            I::DefCfaRegister { register } => self.define(register, self.row.cfa),
            I::DefCfaOffset { offset } => self.row.cfa = offset.try_into().ok()?,
            I::DefCfaOffsetSf { factored_offset } => self.row.cfa = scaled(factored_offset)?,
            I::DefCfaExpression { expression } => match realigned_cfa(self.function, expression) {
                Some(cfa) => self.row = StepRow { cfa_register: Some(FP), realigned: true, cfa, ..self.row },
                None => self.row.cfa_register = None,
            },
            // A return address is stripped of its signature whether or not it has one.
            I::ArgsSize { .. } | I::NegateRaState | I::Nop => {}
        }
        Some(())
    }

    fn define(&mut self, register: Register, cfa: i32) {
        self.row = StepRow { cfa_register: Some(register), realigned: false, cfa, ..self.row };
    }

    /// A lost frame pointer is taken as unchanged, since few callers need it.
    fn save(&mut self, register: Register, offset: Option<i32>) {
        if register == self.function.entry.cie().return_address_register() {
            self.row.return_address = offset;
        } else if register == FP {
            self.row.fp = offset.unwrap_or(0);
        }
    }

    fn restore(&mut self, register: Register) {
        self.save(register, if register == FP { Some(self.initial.fp) } else { self.initial.return_address });
    }
}

/// The offset in the expression that GCC writes for a frame that it realigns: a load from the frame pointer plus that.
fn realigned_cfa(function: &Function, expression: UnwindExpression<usize>) -> Option<i32> {
    let mut bytes = expression.get(&function.section).ok()?.0;
    let (operation, offset) = (bytes.read_u8().ok()?, bytes.read_sleb128().ok()?);
    (operation == DW_OP_breg0.0 + FP.0 as u8 && bytes.slice() == [DW_OP_deref.0]).then(|| offset.try_into().ok())?
}
