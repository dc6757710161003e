//! jemalloc's own functions that take, give or size blocks. A program that is linked to its library mixes them with `malloc`
//! and `free`, so they must have the same heap. They are built on whichever of those the process has.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::mem::transmute;
use core::ptr::null_mut;

use allocator::internal::process_heap;
use s2alloc_linux::resolved;

type Block = *mut c_void;

/// The flags hold the logarithm of an alignment, and whether new bytes must be zero. The rest name jemalloc's arenas and caches.
const ALIGNMENT_BITS: c_int = 0x3f;
const ZERO: c_int = 0x40;

/// The alignment that the flags ask for, if `malloc` does not have it.
fn alignment(flags: c_int) -> Option<usize> {
    Some(1 << (flags & ALIGNMENT_BITS)).filter(|&alignment| alignment > 16)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mallocx(size: usize, flags: c_int) -> Block {
    type OfTwo = unsafe extern "C" fn(usize, usize) -> Block;
    // SAFETY: these are the functions' types, and a block has the bytes that were asked for.
    unsafe {
        let block = match (alignment(flags), flags & ZERO != 0) {
            (None, false) => {
                return transmute::<usize, unsafe extern "C" fn(usize) -> Block>(resolved!("malloc"))(size);
            }
            (None, true) => return transmute::<usize, OfTwo>(resolved!("calloc"))(1, size),
            (Some(alignment), _) => transmute::<usize, OfTwo>(resolved!("memalign"))(alignment, size),
        };
        if !block.is_null() && flags & ZERO != 0 {
            block.write_bytes(0, size);
        }
        block
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rallocx(block: Block, size: usize, flags: c_int) -> Block {
    // SAFETY: this is the type of `realloc`. The caller gives the block up unless this fails, and each has the bytes copied.
    unsafe {
        if alignment(flags).is_none() && flags & ZERO == 0 {
            let realloc = transmute::<usize, unsafe extern "C" fn(Block, usize) -> Block>(resolved!("realloc"));
            return realloc(block, size.max(1));
        }
        let moved = mallocx(size, flags);
        if moved.is_null() {
            return null_mut();
        }
        moved.copy_from_nonoverlapping(block, sallocx(block, 0).min(size));
        dallocx(block, 0);
        moved
    }
}

/// It may always answer that the block has kept its size.
#[unsafe(no_mangle)]
unsafe extern "C" fn xallocx(block: Block, _size: usize, _extra: usize, flags: c_int) -> usize {
    // SAFETY: the caller gives a live block.
    unsafe { sallocx(block, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sallocx(block: Block, _flags: c_int) -> usize {
    // SAFETY: this is the function's type, and the caller gives a live block.
    unsafe { transmute::<usize, unsafe extern "C" fn(Block) -> usize>(resolved!("malloc_usable_size"))(block) }
}

/// The usable bytes of a block of `size`, of which there are no more here. Zero means that none can be so large.
#[unsafe(no_mangle)]
extern "C" fn nallocx(size: usize, _flags: c_int) -> usize {
    if isize::try_from(size).is_ok() { size } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dallocx(block: Block, _flags: c_int) {
    // SAFETY: the caller gives the block up.
    unsafe { process_heap::free(block.expose_provenance()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sdallocx(block: Block, _size: usize, flags: c_int) {
    // SAFETY: the caller gives the block up.
    unsafe { dallocx(block, flags) }
}
