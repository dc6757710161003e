// The pointer to a `CString` outlives it.
use std::ffi::{CString, c_char, c_int};

unsafe extern "C" {
    fn puts(text: *const c_char) -> c_int;
}

fn main() {
    let greeting = format!("connected to {} as {}", "inventory", "reader");
    #[cfg(fixed)]
    let kept = CString::new(greeting).unwrap();
    #[cfg(fixed)]
    let text = kept.as_ptr();
    #[cfg(not(fixed))]
    let text = CString::new(greeting).unwrap().as_ptr();
    unsafe { puts(text) }; // BUG
}
