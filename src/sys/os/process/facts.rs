//! Facts that take system calls to learn, and so are learnt before a sandbox can forbid those.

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
            processors: rustix::thread::sched_getaffinity(None).map_or(usize::MAX, |set| set.count() as usize),
            first_stack: s2alloc_linux::process::auxiliary(libc::AT_RANDOM),
            lineage: Lineage::new(),
        }
    })
}

fn max_map_count() -> Option<usize> {
    let mut text = [0u8; 24];
    let file = Descriptor::open(c"/proc/sys/vm/max_map_count", OFlags::RDONLY)?;
    let len = rustix::io::read(&file, &mut text).ok()?;
    core::str::from_utf8(text.get(..len)?).ok()?.trim_ascii().parse().ok()
}
