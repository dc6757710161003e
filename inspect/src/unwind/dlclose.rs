//! Tells `dlclose` from `exit`. The loader runs a library's destructors for both, and does not say which.

use super::frame::with_frame;
use crate::image;

/// More frames than lie between either call and a destructor.
const DEPTH: usize = 32;

/// For a destructor: whether `dlclose` is unloading this code. In doubt the answer is no.
#[inline(never)]
pub fn is_in_dlclose() -> bool {
    if image::program_holds_allocator() {
        return false;
    }
    image::prepare();
    let (dlclose, exit) = (libc::dlclose as *const () as usize, libc::exit as *const () as usize);
    let innermost = with_frame(|mut frame| {
        for _ in 0..DEPTH {
            let code = frame.code();
            let (rule, function) = code.with_image(|image| Some(code.look_up(image)))?;
            if function == Some(dlclose) || function == Some(exit) {
                return function;
            }
            frame.step(&rule)?;
        }
        None
    });
    innermost == Some(dlclose)
}
