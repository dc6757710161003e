//! The part of LLVM that the passes need, behind safe types.
//!
//! Handles are made only here, from what LLVM returns, and each type holds one kind of thing. They borrow from the
//! [`Module`] of one run of a pass, and nothing here deletes anything, so no handle dangles.
#![allow(unsafe_code)]

/// Calls LLVM's C interface.
macro_rules! llvm {
    ($function:ident($($argument:expr),* $(,)?)) => { llvm!(core::$function($($argument),*)) };
    ($module:ident::$function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: each argument is a live handle of the kind that its type stands for, or a buffer with its length.
        unsafe { llvm_sys::$module::$function($($argument),*) }
    };
}

mod attributes;
mod builder;
mod function;
mod module;
mod plugin;
mod shim;
mod value;

pub use attributes::{Attributes, Effects};
pub use builder::Builder;
pub use function::{Block, Call, Function, Instruction, Opcode};
pub use module::Module;
pub use value::{Type, Value};

/// The items of one of LLVM's linked lists.
fn list<T>(first: *mut T, next: impl Fn(*mut T) -> *mut T) -> impl Iterator<Item = *mut T> {
    let present = |item: *mut T| (!item.is_null()).then_some(item);
    std::iter::successors(present(first), move |&item| present(next(item)))
}

/// The bytes of a string that LLVM owns. `get` returns its start and writes its length.
fn bytes(get: impl FnOnce(&mut usize) -> *const std::ffi::c_char) -> Vec<u8> {
    let mut length = 0;
    let start = get(&mut length);
    if length == 0 {
        return Vec::new();
    }
    // SAFETY: every caller's `get` is one of LLVM's getters, whose string lasts until it is next changed.
    unsafe { std::slice::from_raw_parts(start.cast(), length) }.to_vec()
}
