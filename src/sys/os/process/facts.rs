//! Facts that take system calls to learn, and so are learnt before a sandbox can forbid those.

use core::ffi::CStr;

use rustix::fs::OFlags;

use super::lineage::Lineage;
use crate::sys::hooks::Hook;
use crate::sys::os::descriptor::Descriptor;
use crate::sys::os::memory;
use crate::sys::{Once, cpu};

/// The kernel's own default for `vm.max_map_count`.
const USUAL_MAX_MAPPINGS: usize = 65530;

/// What is known of the process from its start.
pub struct Facts {
    /// `vm.max_map_count`.
    pub max_mappings: usize,
    /// `RLIMIT_AS` as it was at the start.
    pub address_space: usize,
    /// Whether the kernel is known to have `MADV_POPULATE_READ` and `MADV_POPULATE_WRITE`.
    pub can_populate: bool,
    /// The processors that it could run on at the start.
    pub processors: usize,
    /// An address near the base of the first thread's stack.
    pub first_stack: usize,
    /// Absent if there was no memory for it.
    pub lineage: Option<Lineage>,
}

/// The facts, learnt at the first call.
#[inline]
pub fn facts() -> &'static Facts {
    static FACTS: Once<Facts> = Once::new();
    FACTS.get_or_init(|| {
        #[cfg(feature = "test-hooks")]
        crate::sys::hooks::read_environment();
        cpu::detect();
        Facts {
            max_mappings: Hook::MapCount.value().or_else(max_map_count).unwrap_or(USUAL_MAX_MAPPINGS),
            address_space: memory::address_limit(),
            can_populate: read_setting(c"/proc/sys/kernel/osrelease", has_populate).unwrap_or(false),
            processors: rustix::thread::sched_getaffinity(None).map_or(usize::MAX, |set| set.count() as usize),
            first_stack: s2alloc_linux::process::auxiliary(libc::AT_RANDOM),
            lineage: Lineage::new(),
        }
    })
}

fn max_map_count() -> Option<usize> {
    read_setting(c"/proc/sys/vm/max_map_count", |text| text.parse().ok())
}

/// Whether a kernel's `release` is 5.14 or later. Trying the advice would not tell: Oracle's UEK6 takes the number of
/// `MADV_POPULATE_READ` for `MADV_DOEXEC`, which keeps pages across `exec`.
fn has_populate(release: &str) -> Option<bool> {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse::<u32>().ok());
    Some((numbers.next()??, numbers.next()??) >= (5, 14))
}

fn read_setting<T>(path: &CStr, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut text = [0u8; 24];
    let len = rustix::io::read(&Descriptor::open(path, OFlags::RDONLY)?, &mut text).ok()?;
    parse(core::str::from_utf8(text.get(..len)?).ok()?.trim_ascii())
}

#[cfg(test)]
mod tests {
    #[test]
    fn populating_is_used_only_from_linux_5_14() {
        for (release, expected) in [
            ("5.4.17-2136.300.7.el8uek", Some(false)),
            ("5.13.19", Some(false)),
            ("4.19.0-26-amd64", Some(false)),
            ("5.14.0-427.el9.x86_64", Some(true)),
            ("6.1-rc1", Some(true)),
            ("", None),
        ] {
            assert_eq!(super::has_populate(release), expected, "{release}");
        }
    }
}
