//! `s2alloc_describe`: which block an address is in. A debugger may call it anywhere, so it waits for no lock.

use core::fmt::Write;

use super::faults::PROCESS;
use super::ids::untag;
use super::trace::FaultStacks;
use crate::report::{self, StackId};

/// Writes to standard error what is known of the address, and answers whether it lies in a live block.
pub fn describe(pointer: usize) -> bool {
    let (address, hooks) = (untag(pointer), PROCESS.get());
    let location = hooks.and_then(|hooks| hooks.heap.locate(address));
    let found = location.and_then(|location| location.block());
    let stacks = hooks.zip(location).map(|(hooks, location)| hooks.stacks.of(location)).unwrap_or_default();
    let stacks = FaultStacks::new(stacks, StackId::default(), None, 0);
    report::describe(&stacks, |out: &mut dyn Write| {
        write!(out, "{address:#x} is ")?;
        let Some((block, is_live)) = found else {
            return out.write_str(if location.is_some() {
                "in a slot that has never been used"
            } else {
                "in no block of this heap"
            });
        };
        match address.checked_sub(block.address) {
            None => write!(out, "{} bytes before", block.address - address),
            Some(offset) if offset < block.size => write!(out, "at offset {offset} in"),
            Some(offset) => write!(out, "{} bytes past the end of", offset - block.size),
        }?;
        write!(
            out,
            " the {} block {:#x} of {} bytes",
            if is_live { "live" } else { "freed" },
            block.address,
            block.size
        )
    });
    found.is_some_and(|(block, is_live)| is_live && address.wrapping_sub(block.address) < block.size)
}
