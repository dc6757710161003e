//! Adds instructions.

use std::ffi::c_char;
use std::ptr;

use llvm_sys::prelude::LLVMBuilderRef;
use llvm_sys::{LLVMIntPredicate, LLVMTailCallKind};

use super::{Attributes, Function, Instruction, Module, Opcode, Type, Value, shim};

const NAMELESS: *const c_char = c"".as_ptr();

/// Adds instructions before a given one, with its source line.
pub struct Builder<'m> {
    raw: LLVMBuilderRef,
    module: Module<'m>,
    before: Instruction<'m>,
}

impl<'m> Builder<'m> {
    pub fn before(module: Module<'m>, before: Instruction<'m>) -> Self {
        let raw = llvm!(LLVMCreateBuilderInContext(module.context()));
        llvm!(LLVMPositionBuilderBefore(raw, before.0.0));
        Self { raw, module, before }
    }

    /// Adds them at the start of a function, with no source line.
    ///
    /// Its fixed stack slots are first gathered above that place, since they must stay in the entry block.
    pub fn at_entry(module: Module<'m>, function: Function<'m>) -> Self {
        let is_slot = |each: &Instruction| each.opcode() == Opcode::LLVMAlloca && each.0.operands()[0].is_constant();
        let entry = function.blocks().next().expect("the function has a body");
        let rest: Vec<_> = entry.instructions().skip_while(is_slot).collect();
        let builder = Self::before(module, rest[0]);
        llvm!(LLVMSetCurrentDebugLocation2(builder.raw, ptr::null_mut()));
        for slot in rest.into_iter().filter(is_slot) {
            llvm!(LLVMInstructionRemoveFromParent(slot.0.0));
            llvm!(LLVMInsertIntoBuilder(builder.raw, slot.0.0));
        }
        builder
    }

    /// Goes on in a new block, which runs only if `condition` holds and is laid out as cold.
    pub fn rarely_if(self, condition: Value<'m>) -> Self {
        // SAFETY: both are live, and the second is an instruction.
        let end = unsafe { shim::s2alloc_branch_rarely(condition.0, self.before.0.0) };
        Self::before(self.module, Instruction(Value::new(end)))
    }

    /// If `condition` holds, jumps to a `twin` of the function, with its arguments.
    pub fn rarely_hand_over(self, condition: Value<'m>, twin: Function<'m>) {
        let ty = |function: Function<'m>| llvm!(LLVMGlobalGetValueType(function.0.0));
        assert!(ty(twin) == ty(self.before.function()));
        // SAFETY: all are live, and the twin has the type of the instruction's function.
        unsafe { shim::s2alloc_hand_over_rarely(condition.0, self.before.0.0, twin.0.0) };
    }

    pub fn load(&self, ty: Type<'m>, address: Value<'m>) -> Value<'m> {
        Value::new(llvm!(LLVMBuildLoad2(self.raw, ty.0, address.0, NAMELESS)))
    }

    pub fn load_volatile(&self, ty: Type<'m>, address: Value<'m>) -> Value<'m> {
        let load = self.load(ty, address);
        llvm!(LLVMSetVolatile(load.0, 1));
        load
    }

    pub fn store_volatile(&self, value: Value<'m>, address: Value<'m>) {
        let store = llvm!(LLVMBuildStore(self.raw, value.0, address.0));
        llvm!(LLVMSetVolatile(store, 1));
    }

    /// Arithmetic or logic on two integers.
    pub fn binary(&self, opcode: Opcode, left: Value<'m>, right: Value<'m>) -> Value<'m> {
        assert!(left.ty() == right.ty() && left.ty().is_integer());
        Value::new(llvm!(LLVMBuildBinOp(self.raw, opcode, left.0, right.0, NAMELESS)))
    }

    pub fn differ(&self, left: Value<'m>, right: Value<'m>) -> Value<'m> {
        Value::new(llvm!(LLVMBuildICmp(self.raw, LLVMIntPredicate::LLVMIntNE, left.0, right.0, NAMELESS)))
    }

    /// Cuts an integer, or widens it with zeros.
    pub fn resize(&self, integer: Value<'m>, bits: u32) -> Value<'m> {
        Value::new(llvm!(LLVMBuildIntCast2(self.raw, integer.0, self.module.integer(bits).0, 0, NAMELESS)))
    }

    /// Widens an integer to 64 bits, with its sign.
    pub fn widen_signed(&self, integer: Value<'m>) -> Value<'m> {
        Value::new(llvm!(LLVMBuildIntCast2(self.raw, integer.0, self.module.integer(64).0, 1, NAMELESS)))
    }

    /// Whether the top bit of an integer or a floating-point number is set.
    pub fn top_bit(&self, number: Value<'m>) -> Value<'m> {
        let bits = 8 * self.module.size_of(number.ty()) as u32;
        let ty = if number.ty().is_integer() { number.ty() } else { self.module.integer(bits) };
        let integer = llvm!(LLVMBuildBitCast(self.raw, number.0, ty.0, NAMELESS));
        Value::new(llvm!(LLVMBuildICmp(self.raw, LLVMIntPredicate::LLVMIntSLT, integer, ty.constant(0).0, NAMELESS)))
    }

    pub fn address_of(&self, pointer: Value<'m>) -> Value<'m> {
        Value::new(llvm!(LLVMBuildPtrToInt(self.raw, pointer.0, self.module.integer(64).0, NAMELESS)))
    }

    /// `pointer`, moved on by some bytes.
    pub fn offset(&self, pointer: Value<'m>, bytes: Value<'m>) -> Value<'m> {
        let (byte, mut index) = (self.module.integer(8), bytes.0);
        Value::new(llvm!(LLVMBuildGEP2(self.raw, byte.0, pointer.0, &mut index, 1, NAMELESS)))
    }

    /// One element of a vector. If that is undefined, it is some value.
    pub fn lane(&self, vector: Value<'m>, index: u32) -> Value<'m> {
        let lane = llvm!(LLVMBuildExtractElement(self.raw, vector.0, self.module.word(index.into()).0, NAMELESS));
        Value::new(llvm!(LLVMBuildFreeze(self.raw, lane, NAMELESS)))
    }

    /// A call that keeps its own frame and return address.
    pub fn call(&self, callee: Function<'m>, arguments: &[Value<'m>]) {
        let (function, ty) = (callee.0.0, llvm!(LLVMGlobalGetValueType(callee.0.0)));
        let mut arguments: Vec<_> = arguments.iter().map(|argument| argument.0).collect();
        let count = arguments.len() as u32;
        let call = llvm!(LLVMBuildCall2(self.raw, ty, function, arguments.as_mut_ptr(), count, NAMELESS));
        let convention = llvm!(LLVMGetFunctionCallConv(function));
        llvm!(LLVMSetInstructionCallConv(call, convention));
        llvm!(LLVMSetTailCallKind(call, LLVMTailCallKind::LLVMTailCallKindNoTail));
        Attributes::of(Value::new(call)).add("nomerge");
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        llvm!(LLVMDisposeBuilder(self.raw));
    }
}
