//! The attributes of a function or of a call.

use llvm_sys::prelude::{LLVMAttributeRef, LLVMContextRef};
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMAttributeIndex};

use super::Value;

/// What a function may do to memory: LLVM's `memory` attribute, which has a bit for reading and one for writing in
/// each of three places. Those are its arguments' memory, memory that the module cannot reach, and the rest.
#[derive(Clone, Copy)]
pub struct Effects(pub(super) u64);

impl Effects {
    pub(super) const ANY: Self = Self(0b11_11_11);
    /// Reads and writes only what the module cannot reach.
    pub const HIDDEN: Self = Self(0b00_11_00);
    const WRITES: u64 = 0b10_10_10;

    pub fn writes(self) -> bool {
        self.0 & Self::WRITES != 0
    }

    /// Whether it may change what the module cannot reach, such as the allocator's state.
    pub fn writes_hidden(self) -> bool {
        self.0 & Self::WRITES & Self::HIDDEN.0 != 0
    }
}

/// Those of a whole function or call, or of its result, or of one parameter.
#[derive(Clone, Copy)]
pub struct Attributes<'m> {
    /// A function or a call.
    owner: Value<'m>,
    index: LLVMAttributeIndex,
}

fn kind(name: &str) -> u32 {
    let kind = llvm!(LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()));
    assert!(kind != 0, "LLVM has no attribute {name}");
    kind
}

impl<'m> Attributes<'m> {
    pub(super) fn of(owner: Value<'m>) -> Self {
        Self { owner, index: LLVMAttributeFunctionIndex }
    }

    pub fn of_result(self) -> Self {
        Self { index: 0, ..self }
    }

    pub fn of_parameter(self, index: usize) -> Self {
        Self { index: index as u32 + 1, ..self }
    }

    fn is_of_call(self) -> bool {
        llvm!(LLVMIsAFunction(self.owner.0)).is_null()
    }

    fn context(self) -> LLVMContextRef {
        llvm!(LLVMGetTypeContext(self.owner.ty().0))
    }

    pub(super) fn get(self, name: &str) -> Option<LLVMAttributeRef> {
        let found = if self.is_of_call() {
            llvm!(LLVMGetCallSiteEnumAttribute(self.owner.0, self.index, kind(name)))
        } else {
            llvm!(LLVMGetEnumAttributeAtIndex(self.owner.0, self.index, kind(name)))
        };
        (!found.is_null()).then_some(found)
    }

    fn put(self, attribute: LLVMAttributeRef) {
        if self.is_of_call() {
            llvm!(LLVMAddCallSiteAttribute(self.owner.0, self.index, attribute));
        } else {
            llvm!(LLVMAddAttributeAtIndex(self.owner.0, self.index, attribute));
        }
    }

    pub fn has(self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Adds one of LLVM's attributes that take no value.
    pub fn add(self, name: &str) {
        self.put(llvm!(LLVMCreateEnumAttribute(self.context(), kind(name), 0)));
    }

    pub fn remove(self, name: &str) {
        if self.is_of_call() {
            llvm!(LLVMRemoveCallSiteEnumAttribute(self.owner.0, self.index, kind(name)));
        } else {
            llvm!(LLVMRemoveEnumAttributeAtIndex(self.owner.0, self.index, kind(name)));
        }
    }

    /// Whether it has an attribute that means nothing to LLVM.
    pub fn has_mark(self, name: &str) -> bool {
        let (owner, text, length) = (self.owner.0, name.as_ptr().cast(), name.len() as u32);
        let found = if self.is_of_call() {
            llvm!(LLVMGetCallSiteStringAttribute(owner, self.index, text, length))
        } else {
            llvm!(LLVMGetStringAttributeAtIndex(owner, self.index, text, length))
        };
        !found.is_null()
    }

    pub fn add_mark(self, name: &str) {
        let (text, length) = (name.as_ptr().cast(), name.len() as u32);
        self.put(llvm!(LLVMCreateStringAttribute(self.context(), text, length, c"".as_ptr(), 0)));
    }

    pub(super) fn effects(self) -> Effects {
        self.get("memory").map_or(Effects::ANY, |memory| Effects(llvm!(LLVMGetEnumAttributeValue(memory))))
    }

    pub fn set_effects(self, effects: Effects) {
        self.put(llvm!(LLVMCreateEnumAttribute(self.context(), kind("memory"), effects.0)));
    }
}
