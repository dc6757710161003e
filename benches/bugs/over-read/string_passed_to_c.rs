// A `String` has no terminator, but is passed to C as if it had.
use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn puts(text: *const c_char) -> c_int;
}

fn main() {
    let message = ["backup", "finished", "without", "errors"].join(" ");
    #[cfg(fixed)]
    let message = std::ffi::CString::new(message).unwrap();
    unsafe { puts(message.as_ptr().cast()) }; // BUG
}
