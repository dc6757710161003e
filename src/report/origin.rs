//! Who writes a message, and when.

use core::fmt;

use s2alloc_inspect::identity;

/// Finding this out takes no system call.
#[derive(Clone, Copy)]
pub struct Origin {
    pub program: &'static [u8],
    pub process: usize,
    pub thread: usize,
    pub time: Time,
}

impl Origin {
    /// This thread, now.
    pub fn here() -> Self {
        let program = identity::file_name(identity::command());
        Self { program, process: identity::process(), thread: identity::thread(), time: Time(identity::time()) }
    }
}

/// Milliseconds since 1970, which display as in RFC 3339. libc's calendar takes a lock, and may allocate.
#[derive(Clone, Copy)]
pub struct Time(pub u64);

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, mut day, mut year, mut month) = (self.0 / 1000, self.0 / 86_400_000, 1970u64, 0);
        loop {
            let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
            let days = [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
            let Some(rest) = day.checked_sub(days) else { break };
            (day, year, month) = (rest, year + u64::from(month == 11), (month + 1) % 12);
        }
        write!(out, "{year}-{:02}-{:02}T", month + 1, day + 1)?;
        write!(out, "{:02}:{:02}:{:02}.{:03}Z", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60, self.0 % 1000)
    }
}
