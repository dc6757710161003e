//! The functions of `shim.cc`.

use std::ffi::c_void;

use llvm_sys::prelude::{LLVMModuleRef, LLVMValueRef};

unsafe extern "C" {
    pub fn s2alloc_register(builder: *mut c_void);
    pub fn s2alloc_branch_rarely(condition: LLVMValueRef, before: LLVMValueRef) -> LLVMValueRef;
    pub fn s2alloc_twin(function: LLVMValueRef) -> LLVMValueRef;
    pub fn s2alloc_hand_over_rarely(condition: LLVMValueRef, before: LLVMValueRef, twin: LLVMValueRef);
    pub fn s2alloc_keep(global: LLVMValueRef);
    pub fn s2alloc_fail(module: LLVMModuleRef, message: *const u8, length: usize);
}
