//! A module: what one source file compiles to.

use std::ffi::CStr;
use std::marker::PhantomData;

use llvm_sys::prelude::{LLVMContextRef, LLVMModuleRef};
use llvm_sys::{LLVMLinkage, LLVMThreadLocalMode};

use super::{Function, Type, Value, bytes, list, shim};

/// The module that a pass is running on.
#[derive(Clone, Copy)]
pub struct Module<'m>(pub(super) LLVMModuleRef, pub(super) PhantomData<&'m ()>);

impl<'m> Module<'m> {
    pub(super) fn context(self) -> LLVMContextRef {
        llvm!(LLVMGetModuleContext(self.0))
    }

    pub fn triple(self) -> String {
        // SAFETY: the module is live, and its triple ends in a NUL.
        unsafe { CStr::from_ptr(llvm_sys::core::LLVMGetTarget(self.0)) }.to_string_lossy().into()
    }

    pub fn source_file(self) -> Vec<u8> {
        bytes(|length| llvm!(LLVMGetSourceFileName(self.0, length)))
    }

    /// Makes the compilation end with an error.
    pub fn fail(self, message: &str) {
        // SAFETY: the module is live, and the message has that length.
        unsafe { shim::s2alloc_fail(self.0, message.as_ptr(), message.len()) }
    }

    pub fn functions(self) -> impl Iterator<Item = Function<'m>> {
        list(llvm!(LLVMGetFirstFunction(self.0)), |each| llvm!(LLVMGetNextFunction(each)))
            .map(|each| Function(Value::new(each)))
    }

    /// The functions that the loader calls to choose an `ifunc`.
    pub fn resolvers(self) -> impl Iterator<Item = Function<'m>> {
        list(llvm!(LLVMGetFirstGlobalIFunc(self.0)), |each| llvm!(LLVMGetNextGlobalIFunc(each)))
            .filter_map(|each| Function::of(Value::new(llvm!(LLVMGetGlobalIFuncResolver(each)))))
    }

    pub fn integer(self, bits: u32) -> Type<'m> {
        Type::new(llvm!(LLVMIntTypeInContext(self.context(), bits)))
    }

    /// A constant of 64 bits.
    pub fn word(self, number: u64) -> Value<'m> {
        self.integer(64).constant(number)
    }

    pub fn pointer(self) -> Type<'m> {
        Type::new(llvm!(LLVMPointerTypeInContext(self.context(), 0)))
    }

    /// The bytes that a store of this type writes, at least. It is 1 for a type whose size only the CPU knows.
    pub fn size_of(self, ty: Type<'m>) -> u64 {
        use llvm_sys::LLVMTypeKind::{LLVMStructTypeKind, LLVMTargetExtTypeKind};
        let kind = llvm!(LLVMGetTypeKind(ty.0));
        let holds_scalable = kind == LLVMStructTypeKind
            && llvm!(LLVMCountStructElementTypes(ty.0)) != 0
            && Type::new(llvm!(LLVMStructGetTypeAtIndex(ty.0, 0))).is_scalable();
        if ty.is_scalable() || holds_scalable || kind == LLVMTargetExtTypeKind || llvm!(LLVMTypeIsSized(ty.0)) == 0 {
            return 1;
        }
        let layout = llvm!(target::LLVMGetModuleDataLayout(self.0));
        llvm!(target::LLVMStoreSizeOfType(layout, ty.0))
    }

    pub fn global(self, name: &CStr) -> Option<Value<'m>> {
        let found = llvm!(LLVMGetNamedGlobal(self.0, name.as_ptr()));
        (!found.is_null()).then(|| Value::new(found))
    }

    /// Declares an array of 64-bit words that is defined elsewhere.
    pub fn declare_words(self, name: &CStr, count: u64) -> Value<'m> {
        self.global(name).unwrap_or_else(|| {
            let array = llvm!(LLVMArrayType2(self.integer(64).0, count));
            let global = llvm!(LLVMAddGlobal(self.0, array, name.as_ptr()));
            llvm!(LLVMSetAlignment(global, 8));
            Value::new(global)
        })
    }

    /// Declares one word in initial-exec TLS.
    pub fn declare_thread_word(self, name: &CStr) -> Value<'m> {
        let global = self.declare_words(name, 1);
        llvm!(LLVMSetThreadLocalMode(global.0, LLVMThreadLocalMode::LLVMInitialExecTLSModel));
        global
    }

    /// Declares a function that has no result.
    pub fn declare_procedure(self, name: &CStr, parameters: &[Type<'m>]) -> Function<'m> {
        let mut function = llvm!(LLVMGetNamedFunction(self.0, name.as_ptr()));
        if function.is_null() {
            let mut parameters: Vec<_> = parameters.iter().map(|parameter| parameter.0).collect();
            let void = llvm!(LLVMVoidTypeInContext(self.context()));
            let ty = llvm!(LLVMFunctionType(void, parameters.as_mut_ptr(), parameters.len() as u32, 0));
            function = llvm!(LLVMAddFunction(self.0, name.as_ptr(), ty));
        }
        Function(Value::new(function))
    }

    /// Puts constant bytes in a section of the object file.
    pub fn define_bytes(self, name: &CStr, section: &CStr, alignment: u32, bytes: &[u8]) {
        let contents = llvm!(LLVMConstStringInContext2(self.context(), bytes.as_ptr().cast(), bytes.len(), 1));
        let global = llvm!(LLVMAddGlobal(self.0, Value::new(contents).ty().0, name.as_ptr()));
        llvm!(LLVMSetInitializer(global, contents));
        llvm!(LLVMSetGlobalConstant(global, 1));
        llvm!(LLVMSetLinkage(global, LLVMLinkage::LLVMPrivateLinkage));
        llvm!(LLVMSetSection(global, section.as_ptr()));
        llvm!(LLVMSetAlignment(global, alignment));
        self.keep(Value::new(global));
    }

    /// Has the loader call a function that is defined elsewhere, and takes no arguments.
    pub fn add_constructor(self, name: &CStr) {
        let ty = llvm!(LLVMFunctionType(llvm_sys::core::LLVMVoidTypeInContext(self.context()), [].as_mut_ptr(), 0, 0));
        let function = llvm!(LLVMAddFunction(self.0, name.as_ptr(), ty));
        let global = llvm!(LLVMAddGlobal(self.0, self.pointer().0, c"s2alloc.constructor".as_ptr()));
        llvm!(LLVMSetInitializer(global, function));
        llvm!(LLVMSetLinkage(global, LLVMLinkage::LLVMPrivateLinkage));
        llvm!(LLVMSetSection(global, c".init_array".as_ptr()));
        llvm!(LLVMSetAlignment(global, 8));
        self.keep(Value::new(global));
    }

    /// Makes the optimiser treat a global as having uses that it cannot see.
    pub fn keep(self, global: Value<'m>) {
        assert!(global.is_global());
        // SAFETY: it is a live global.
        unsafe { shim::s2alloc_keep(global.0) }
    }
}
