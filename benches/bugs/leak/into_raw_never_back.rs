// A string is given up for a call that only borrows it.
use std::ffi::{CString, c_char, c_int};

unsafe extern "C" {
    fn puts(text: *const c_char) -> c_int;
}

fn log(message: &str) {
    let text = CString::new(message).unwrap(); // BUG
    #[cfg(fixed)]
    let pointer = text.as_ptr();
    #[cfg(not(fixed))]
    let pointer = text.into_raw();
    unsafe { puts(pointer) };
}

fn main() {
    for message in ["starting", "listening on port 8080", "stopping"] {
        log(message);
    }
}
