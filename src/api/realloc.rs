//! `realloc`, whose copy only unsafe code can make.

use core::ptr::{self, with_exposed_provenance_mut};

use crate::features::ids::untag;
use crate::front::{self, Caller};
use crate::heap::request::{Claim, Resized};
use crate::sys::Disowned;

/// Resizes a block, and answers with its address, tagged if `pointer` was. On failure the block is intact.
///
/// # Safety
/// Nothing else uses the block meanwhile, nor afterwards through `pointer` unless that is the answer or this fails.
#[inline(always)]
pub unsafe fn reallocate(pointer: usize, claim: Claim, size: usize, caller: Caller) -> usize {
    // SAFETY: the caller gives the block up, and each proof is gone before the next is made.
    let disown = || unsafe { Disowned::new(pointer) };
    let address = match front::resize(disown(), claim, size, caller.options) {
        Resized::To(address) => address,
        Resized::Refused => return front::out_of_memory(),
        Resized::MustMove(old_size) => {
            let address = front::allocate_instead(pointer, old_size, size, claim.align, caller);
            if address == 0 {
                return 0;
            }
            let [from, to] = [untag(pointer), address].map(with_exposed_provenance_mut::<u8>);
            // SAFETY: the heap has found a live block of `old_size` bytes, and made another of `size`.
            unsafe { ptr::copy_nonoverlapping(from, to, old_size.min(size)) };
            front::free(disown());
            address
        }
    };
    if pointer == untag(pointer) { address } else { front::tag(address) }
}
