//! Calling a C program's hook for reports.
#![allow(unsafe_code)]

use core::any::Any;
use core::ffi::c_void;
use core::mem::transmute;
use core::ptr::with_exposed_provenance_mut;

use allocator::internal::hook::{set, with_report};

use crate::api::{s2alloc_report_t, s2alloc_stack_t};

type Hook = unsafe extern "C" fn(*const s2alloc_report_t, *mut c_void);

/// Text with a NUL after it, cut short if need be.
fn terminated<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    bytes[..N - 1].iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
    bytes
}

unsafe fn call([hook, context]: [usize; 2], report: &dyn Any) {
    with_report(report, |report| {
        let (kind, message) = (terminated::<32>(report.kind), terminated::<384>(report.message));
        let stack = |frames: &[usize]| s2alloc_stack_t { frames: frames.as_ptr(), depth: frames.len() };
        let fields = s2alloc_report_t {
            kind: kind.as_ptr().cast(),
            message: message.as_ptr().cast(),
            address: report.address.unwrap_or(0),
            size: report.size.unwrap_or(0),
            signature: report.signature,
            count: report.count,
            thread: report.thread,
            is_fatal: report.is_fatal.into(),
            allocated: stack(report.allocated),
            freed: stack(report.freed),
            noticed: stack(report.noticed),
        };
        // SAFETY: these are the words that `install` gave.
        unsafe { transmute::<usize, Hook>(hook)(&fields, with_exposed_provenance_mut(context)) };
    });
}

/// # Safety
/// `hook` may be called with `context`, from any thread.
pub unsafe fn install(hook: Hook, context: *mut c_void) -> bool {
    // SAFETY: `call` gets the words that it expects.
    unsafe { set(call, [hook as usize, context.expose_provenance()]) }
}
