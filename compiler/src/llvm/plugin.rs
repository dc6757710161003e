//! Where clang enters the plugin.

use std::ffi::{c_char, c_void};
use std::marker::PhantomData;

use llvm_sys::prelude::LLVMModuleRef;

use super::{Module, shim};
use crate::Passes;

/// LLVM's `PassPluginLibraryInfo`.
#[repr(C)]
struct PluginInfo {
    interface_version: u32,
    name: *const c_char,
    version: *const c_char,
    register: unsafe extern "C" fn(*mut c_void),
}

#[unsafe(export_name = "llvmGetPassPluginInfo")]
extern "C" fn plugin_info() -> PluginInfo {
    let version = concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast();
    PluginInfo { interface_version: 1, name: c"s2alloc".as_ptr(), version, register: shim::s2alloc_register }
}

/// Called at the start of the optimiser's pipeline, and at its end.
///
/// # Safety
///
/// `module` is live, and nothing else uses it during the call.
#[unsafe(no_mangle)]
unsafe extern "C" fn s2alloc_run(module: LLVMModuleRef, is_last: bool, paths: bool, uses: bool) {
    let stage = if is_last { crate::instrument } else { crate::prepare };
    stage(Module(module, PhantomData), Passes { paths, uses });
}
