//! Paths that are formatted without allocating.

use core::ffi::CStr;
use core::fmt::{Arguments, Write};

use arrayvec::ArrayString;

/// `path` as a C string in `room`, if it fits.
pub fn short_path<'a>(room: &'a mut [u8; 64], path: Arguments) -> Option<&'a CStr> {
    let mut text = ArrayString::<64>::new();
    write!(text, "{path}\0").ok()?;
    room.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
    CStr::from_bytes_until_nul(room).ok()
}
