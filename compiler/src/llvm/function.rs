//! Functions, their blocks and their instructions.

use std::marker::PhantomData;

use llvm_sys::LLVMAtomicOrdering::LLVMAtomicOrderingNotAtomic;
use llvm_sys::LLVMLinkage::*;
pub use llvm_sys::LLVMOpcode as Opcode;
use llvm_sys::prelude::LLVMBasicBlockRef;
use llvm_sys::{LLVMCallConv, LLVMTailCallKind, LLVMValueKind};

use super::{Attributes, Effects, Type, Value, bytes, list, shim};

/// A function, with a body or without.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Function<'m>(pub(super) Value<'m>);

impl<'m> Function<'m> {
    pub fn of(value: Value<'m>) -> Option<Self> {
        (value.kind() == LLVMValueKind::LLVMFunctionValueKind).then_some(Self(value))
    }

    pub fn value(self) -> Value<'m> {
        self.0
    }

    pub fn attributes(self) -> Attributes<'m> {
        Attributes::of(self.0)
    }

    pub fn parameters(self) -> impl Iterator<Item = Value<'m>> {
        list(llvm!(LLVMGetFirstParam(self.0.0)), |each| llvm!(LLVMGetNextParam(each))).map(Value::new)
    }

    /// The first is the entry.
    pub fn blocks(self) -> impl Iterator<Item = Block<'m>> {
        list(llvm!(LLVMGetFirstBasicBlock(self.0.0)), |each| llvm!(LLVMGetNextBasicBlock(each))).map(Block::new)
    }

    pub fn instructions(self) -> impl Iterator<Item = Instruction<'m>> {
        self.blocks().flat_map(Block::instructions)
    }

    pub fn calls(self) -> impl Iterator<Item = Call<'m>> {
        self.instructions().filter_map(Instruction::as_call)
    }

    /// The calls in this module that name it.
    pub fn callers(self) -> impl Iterator<Item = Call<'m>> {
        self.0
            .users()
            .filter_map(|user| Instruction::of(user)?.as_call())
            .filter(move |call| call.callee() == Some(self))
    }

    /// Its callers, if it can be reached in no other way.
    pub fn only_callers(self) -> Option<Vec<Call<'m>>> {
        let calls: Vec<_> = self.callers().filter(|call| !call.arguments().contains(&self.0)).collect();
        (self.is_local() && calls.len() == self.0.users().count()).then_some(calls)
    }

    pub fn has_body(self) -> bool {
        self.blocks().next().is_some()
    }

    pub fn is_intrinsic(self) -> bool {
        llvm!(LLVMGetIntrinsicID(self.0.0)) != 0
    }

    /// Whether other modules cannot name it.
    pub fn is_local(self) -> bool {
        matches!(llvm!(LLVMGetLinkage(self.0.0)), LLVMInternalLinkage | LLVMPrivateLinkage)
    }

    /// Whether it has a body, in whose place the linker cannot put one that does something else.
    pub fn is_known(self) -> bool {
        self.has_body() && !matches!(llvm!(LLVMGetLinkage(self.0.0)), LLVMWeakAnyLinkage | LLVMLinkOnceAnyLinkage)
    }

    /// Whether its body is only there to be inlined.
    pub fn is_only_for_inlining(self) -> bool {
        llvm!(LLVMGetLinkage(self.0.0)) == LLVMAvailableExternallyLinkage
    }

    /// Whether the linker keeps one of the copies that several files have.
    pub fn is_shared(self) -> bool {
        !llvm!(comdat::LLVMGetComdat(self.0.0)).is_null()
    }

    pub fn is_variadic(self) -> bool {
        llvm!(LLVMIsFunctionVarArg(llvm_sys::core::LLVMGlobalGetValueType(self.0.0))) != 0
    }

    /// Whether the address of one of its labels is taken.
    pub fn has_address_of_block(self) -> bool {
        self.0.users().any(|user| user.kind() == LLVMValueKind::LLVMBlockAddressValueKind)
    }

    pub fn preserve_most_registers(self) {
        llvm!(LLVMSetFunctionCallConv(self.0.0, LLVMCallConv::LLVMPreserveMostCallConv as u32));
    }

    /// Adds a cold copy, in which a label has the same address as here.
    pub fn twin(self) -> Self {
        assert!(self.has_body());
        // SAFETY: it is a live function with a body.
        Self(Value::new(unsafe { shim::s2alloc_twin(self.0.0) }))
    }

    pub fn make_local(self) {
        llvm!(LLVMSetLinkage(self.0.0, LLVMInternalLinkage));
    }
}

/// A basic block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Block<'m>(LLVMBasicBlockRef, PhantomData<&'m ()>);

impl<'m> Block<'m> {
    fn new(raw: LLVMBasicBlockRef) -> Self {
        Self(raw, PhantomData)
    }

    pub fn instructions(self) -> impl Iterator<Item = Instruction<'m>> {
        list(llvm!(LLVMGetFirstInstruction(self.0)), |each| llvm!(LLVMGetNextInstruction(each)))
            .map(|each| Instruction(Value::new(each)))
    }

    pub fn terminator(self) -> Instruction<'m> {
        Instruction(Value::new(llvm!(LLVMGetBasicBlockTerminator(self.0))))
    }

    pub fn successors(self) -> impl Iterator<Item = Self> {
        let last = self.terminator().0.0;
        (0..llvm!(LLVMGetNumSuccessors(last))).map(move |index| Self::new(llvm!(LLVMGetSuccessor(last, index))))
    }
}

/// An instruction in a block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Instruction<'m>(pub(super) Value<'m>);

impl<'m> Instruction<'m> {
    pub fn of(value: Value<'m>) -> Option<Self> {
        (value.kind() == LLVMValueKind::LLVMInstructionValueKind).then_some(Self(value))
    }

    pub fn value(self) -> Value<'m> {
        self.0
    }

    pub fn opcode(self) -> Opcode {
        llvm!(LLVMGetInstructionOpcode(self.0.0))
    }

    pub(super) fn raw_block(self) -> LLVMBasicBlockRef {
        llvm!(LLVMGetInstructionParent(self.0.0))
    }

    pub fn block(self) -> Block<'m> {
        Block::new(self.raw_block())
    }

    pub fn function(self) -> Function<'m> {
        Function(Value::new(llvm!(LLVMGetBasicBlockParent(self.raw_block()))))
    }

    pub fn as_call(self) -> Option<Call<'m>> {
        matches!(self.opcode(), Opcode::LLVMCall | Opcode::LLVMInvoke | Opcode::LLVMCallBr).then_some(Call(self))
    }

    /// Whether it is a fence, or an atomic or volatile access.
    pub fn is_ordered(self) -> bool {
        match self.opcode() {
            Opcode::LLVMLoad | Opcode::LLVMStore => {
                llvm!(LLVMGetVolatile(self.0.0)) != 0 || llvm!(LLVMGetOrdering(self.0.0)) != LLVMAtomicOrderingNotAtomic
            }
            other => matches!(other, Opcode::LLVMFence | Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg),
        }
    }

    /// Each value that a phi may take, with the block that it comes from. Other instructions have none.
    pub fn incoming(self) -> impl Iterator<Item = (Value<'m>, Block<'m>)> {
        let phi = self.0.0;
        let count = if self.opcode() == Opcode::LLVMPHI { llvm!(LLVMCountIncoming(phi)) } else { 0 };
        (0..count).map(move |index| {
            (Value::new(llvm!(LLVMGetIncomingValue(phi, index))), Block::new(llvm!(LLVMGetIncomingBlock(phi, index))))
        })
    }
}

/// An instruction that calls a function or assembly code.
#[derive(Clone, Copy)]
pub struct Call<'m>(Instruction<'m>);

impl<'m> Call<'m> {
    pub fn instruction(self) -> Instruction<'m> {
        self.0
    }

    fn target(self) -> Value<'m> {
        Value::new(llvm!(LLVMGetCalledValue(self.0.0.0)))
    }

    /// None if the call is indirect.
    pub fn callee(self) -> Option<Function<'m>> {
        Function::of(self.target())
    }

    /// The text of its assembly code, if that is what it runs.
    pub fn assembly(self) -> Option<Vec<u8>> {
        self.is_assembly().then(|| bytes(|length| llvm!(LLVMGetInlineAsmAsmString(self.target().0, length))))
    }

    pub fn is_assembly(self) -> bool {
        self.target().kind() == LLVMValueKind::LLVMInlineAsmValueKind
    }

    pub fn is_intrinsic(self) -> bool {
        self.callee().is_some_and(Function::is_intrinsic)
    }

    /// Whether it has to be a tail call, so that nothing can come after it.
    pub fn must_be_last(self) -> bool {
        self.0.opcode() == Opcode::LLVMCall
            && llvm!(LLVMGetTailCallKind(self.0.0.0)) == LLVMTailCallKind::LLVMTailCallKindMustTail
    }

    pub fn arguments(self) -> Vec<Value<'m>> {
        let mut operands = self.0.0.operands();
        operands.truncate(llvm!(LLVMGetNumArgOperands(self.0.0.0)) as usize);
        operands
    }

    /// The type that the call copies from where an argument points, if it passes that by value.
    pub fn copied_type(self, argument: usize) -> Option<Type<'m>> {
        let by_value = self.attributes().of_parameter(argument).get("byval")?;
        Some(Type::new(llvm!(LLVMGetTypeAttributeValue(by_value))))
    }

    pub fn attributes(self) -> Attributes<'m> {
        Attributes::of(self.0.0)
    }

    /// Whether the call or its callee has an attribute.
    pub fn promises(self, name: &str) -> bool {
        self.attributes().has(name) || self.callee().is_some_and(|callee| callee.attributes().has(name))
    }

    pub fn effects(self) -> Effects {
        let callee = self.callee().map_or(Effects::ANY, |callee| callee.attributes().effects());
        Effects(self.attributes().effects().0 & callee.0)
    }
}
