//! Values and their types.

use std::marker::PhantomData;

use llvm_sys::LLVMTypeKind::*;
use llvm_sys::prelude::{LLVMTypeRef, LLVMValueRef};
use llvm_sys::{LLVMOpcode, LLVMValueKind};

use super::{bytes, list};

/// A type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type<'m>(pub(super) LLVMTypeRef, pub(super) PhantomData<&'m ()>);

impl<'m> Type<'m> {
    pub(super) fn new(raw: LLVMTypeRef) -> Self {
        Self(raw, PhantomData)
    }

    /// Whether it is a pointer to ordinary memory, and not, say, one that is relative to a segment.
    pub fn is_pointer(self) -> bool {
        llvm!(LLVMGetTypeKind(self.0)) == LLVMPointerTypeKind && llvm!(LLVMGetPointerAddressSpace(self.0)) == 0
    }

    pub fn is_integer(self) -> bool {
        llvm!(LLVMGetTypeKind(self.0)) == LLVMIntegerTypeKind
    }

    /// Whether it is a vector whose length depends on the CPU.
    pub fn is_scalable(self) -> bool {
        llvm!(LLVMGetTypeKind(self.0)) == LLVMScalableVectorTypeKind
    }

    /// A vector's element, and the number of them that it has at least.
    pub fn lanes(self) -> Option<(Self, u32)> {
        let is_vector = self.is_scalable() || llvm!(LLVMGetTypeKind(self.0)) == LLVMVectorTypeKind;
        is_vector.then(|| (Self::new(llvm!(LLVMGetElementType(self.0))), llvm!(LLVMGetVectorSize(self.0))))
    }

    /// A constant of this type, which is an integer.
    pub fn constant(self, number: u64) -> Value<'m> {
        assert!(self.is_integer());
        Value::new(llvm!(LLVMConstInt(self.0, number, 0)))
    }
}

/// Anything that can be an operand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value<'m>(pub(super) LLVMValueRef, PhantomData<&'m ()>);

impl<'m> Value<'m> {
    pub(super) fn new(raw: LLVMValueRef) -> Self {
        assert!(!raw.is_null());
        Self(raw, PhantomData)
    }

    pub(super) fn kind(self) -> LLVMValueKind {
        llvm!(LLVMGetValueKind(self.0))
    }

    pub fn ty(self) -> Type<'m> {
        Type::new(llvm!(LLVMTypeOf(self.0)))
    }

    pub fn name(self) -> Vec<u8> {
        bytes(|length| llvm!(LLVMGetValueName2(self.0, length)))
    }

    pub fn is_constant(self) -> bool {
        llvm!(LLVMIsConstant(self.0)) != 0
    }

    /// Its value, if it is a constant integer of up to 64 bits.
    pub fn number(self) -> Option<u64> {
        let is_integer = self.kind() == LLVMValueKind::LLVMConstantIntValueKind && self.ty().is_integer();
        (is_integer && llvm!(LLVMGetIntTypeWidth(self.ty().0)) <= 64).then(|| llvm!(LLVMConstIntGetZExtValue(self.0)))
    }

    /// Whether it is the address of a variable or a function.
    pub fn is_global(self) -> bool {
        !llvm!(LLVMIsAGlobalValue(self.0)).is_null()
    }

    /// Its operands: those of an instruction, the parts of a constant, or a global's initial value.
    pub fn operands(self) -> Vec<Self> {
        let count = if llvm!(LLVMIsAUser(self.0)).is_null() { 0 } else { llvm!(LLVMGetNumOperands(self.0)) };
        (0..count as u32).map(|index| Self::new(llvm!(LLVMGetOperand(self.0, index)))).collect()
    }

    /// What has it as an operand, once for each time.
    pub fn users(self) -> impl Iterator<Item = Self> {
        list(llvm!(LLVMGetFirstUse(self.0)), |each| llvm!(LLVMGetNextUse(each)))
            .map(|each| Self::new(llvm!(LLVMGetUser(each))))
    }

    /// The pointer that it adds an offset to, if that is what it does.
    pub fn offset_from(self) -> Option<Self> {
        let is_offset = !llvm!(LLVMIsAGetElementPtrInst(self.0)).is_null()
            || (self.kind() == LLVMValueKind::LLVMConstantExprValueKind
                && llvm!(LLVMGetConstOpcode(self.0)) == LLVMOpcode::LLVMGetElementPtr);
        is_offset.then(|| Self::new(llvm!(LLVMGetOperand(self.0, 0))))
    }

    /// The same, if the offset is a constant that is not negative and stays within the object.
    pub fn field_of(self) -> Option<Self> {
        let is_forward = |index: &Self| index.number().is_some() && llvm!(LLVMConstIntGetSExtValue(index.0)) >= 0;
        self.offset_from().filter(|_| llvm!(LLVMIsInBounds(self.0)) != 0 && self.operands()[1..].iter().all(is_forward))
    }

    /// The text that it points to, up to a NUL, if it is a constant string.
    pub fn text(self) -> Option<Vec<u8>> {
        if self.kind() != LLVMValueKind::LLVMGlobalVariableValueKind || llvm!(LLVMIsGlobalConstant(self.0)) == 0 {
            return None;
        }
        let array = self.operands().pop()?;
        if array.kind() != LLVMValueKind::LLVMConstantDataArrayValueKind || llvm!(LLVMIsConstantString(array.0)) == 0 {
            return None;
        }
        let text = bytes(|length| llvm!(LLVMGetAsString(array.0, length)));
        Some(text.into_iter().take_while(|&byte| byte != 0).collect())
    }
}
