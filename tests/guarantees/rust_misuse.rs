//! The cases of `tests/c/misuse.c`, in Rust.
//!
//! They break `GlobalAlloc`'s contract on purpose. Pointers pass through `black_box` and accesses
//! are volatile, so the compiler cannot build on that.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::sync::Barrier;
use std::{iter, ptr, thread};

use crate::ALLOC;

fn layout(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}

pub fn allocate(size: usize) -> usize {
    let block = black_box(unsafe { ALLOC.alloc(layout(size, 1)) });
    assert!(!block.is_null());
    block as usize
}

pub fn allocate_filled(size: usize, byte: u8) -> usize {
    let block = allocate(size);
    fill(block, size, byte);
    block
}

pub fn free(block: usize, size: usize) {
    unsafe { ALLOC.dealloc(black_box(block as *mut u8), layout(size, 1)) }
}

pub fn resize(block: usize, size: usize, new_size: usize) -> usize {
    black_box(unsafe { ALLOC.realloc(black_box(block as *mut u8), layout(size, 1), new_size) }) as usize
}

pub fn fill(block: usize, size: usize, byte: u8) {
    unsafe { ptr::write_bytes(black_box(block as *mut u8), byte, size) };
    black_box(block);
}

pub fn read(address: usize) -> u8 {
    unsafe { (address as *const u8).read_volatile() }
}

pub fn write(address: usize, byte: u8) {
    unsafe { (address as *mut u8).write_volatile(byte) }
}

pub fn warm_up(size: usize) {
    (0..300).for_each(|_| free(allocate(size), size));
}

/// Names the pointer that is about to be misused. Printing allocates nothing.
fn arm(block: usize) -> usize {
    println!("block={block:#x} armed");
    block
}

fn foreign(place: usize, on_stack: &u128) -> usize {
    static GLOBAL: u128 = 0;
    let (protection, flags) = (libc::PROT_READ, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    let mapped = unsafe { libc::mmap(ptr::null_mut(), 65_536, protection, flags, -1, 0) };
    [ptr::from_ref(on_stack) as usize, &raw const GLOBAL as usize, mapped as usize, 4096][place]
}

/// Allocates and frees singly, then in ever larger batches. Returns early if `damaged` is handed out.
fn churn(batch: &mut Vec<usize>, size: usize, damaged: usize) {
    let counts = iter::repeat_n(1, 20_000).chain((1..=16).map(|power| 1 << power));
    for count in counts.take_while(|count| count * size <= 256 << 20) {
        for _ in 0..count {
            let block = allocate(size);
            if block.abs_diff(damaged) < size {
                return println!("the damaged slot was handed out");
            }
            batch.push(block);
        }
        batch.drain(..).for_each(|block| free(block, size));
    }
}

/// The second thread starts first, lest its own allocations reuse the slot.
fn free_on_two_threads(block: usize, size: usize) {
    let step = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| {
            step.wait();
            step.wait();
            free(block, size);
        });
        step.wait();
        free(block, size);
        step.wait();
    });
}

pub fn run(case: &str, size: usize, warm: bool, index: usize) {
    let mut batch = Vec::with_capacity(1 << 16);
    if warm {
        warm_up(size);
    }
    let new_block = || allocate_filled(size, b'x');
    let freed_block = || {
        let block = arm(new_block());
        free(block, size);
        block
    };
    let overflowed = |block: usize, byte| {
        write(arm(block) + size, byte);
        block
    };
    let aligned = |align| black_box(unsafe { ALLOC.alloc(layout(size, align)) }) as usize;
    match case {
        "double_free" => free(freed_block(), size),
        "double_free_after_other_frees" => {
            let others = [(); 8].map(|()| allocate(size));
            let block = freed_block();
            others.into_iter().for_each(|other| free(other, size));
            free(block, size);
        }
        "double_free_across_threads" => free_on_two_threads(arm(new_block()), size),
        "realloc_freed" => _ = resize(freed_block(), size, size + 1),
        "free_interior" => free(arm(new_block() + index), size),
        "realloc_interior" => _ = resize(arm(new_block() + index), size, size),
        "free_foreign" => free(arm(foreign(index, &black_box(0))), size),
        "realloc_foreign" => _ = resize(arm(foreign(index, &black_box(0))), size, size),
        "overflow_by_nul" => free(overflowed(new_block(), 0), size),
        "overflow_by_letter" => free(overflowed(new_block(), b'A'), size),
        "overflow_of_zeroed" => {
            let block = black_box(unsafe { ALLOC.alloc_zeroed(layout(size, 1)) });
            free(overflowed(block as usize, 0), size);
        }
        "overflow_of_aligned" => {
            let block = overflowed(aligned(index), 0);
            unsafe { ALLOC.dealloc(block as *mut u8, layout(size, index)) };
        }
        "overflow_after_realloc_from" => {
            free(overflowed(resize(allocate(index), index, size), 0), size);
        }
        "overflow_before_realloc_to" => _ = resize(overflowed(new_block(), 0), size, index),
        "free_with_size" => free(arm(new_block()), index),
        "free_aligned_with_size" => unsafe {
            ALLOC.dealloc(arm(aligned(64)) as *mut u8, layout(index, 64));
        },
        "write_after_free" => {
            let block = freed_block();
            write(block + index, read(block + index) ^ 0x41);
            churn(&mut batch, size, block);
        }
        "fill_after_free" => {
            for block in [(); 64].map(|()| allocate(size)) {
                free(arm(block), size);
                fill(block, size, index as u8);
            }
            churn(&mut batch, size, 0);
        }
        "read_freed" => _ = read(freed_block() + index),
        "write_freed" => write(freed_block() + index, 0),
        "read_freed_after_allocations" => {
            let block = freed_block();
            batch.extend((0..8).map(|_| new_block()));
            read(block + index);
        }
        "read_left_by_realloc" => {
            let (block, mut size) = (new_block(), size);
            while resize(block, size, 2 * size) == block {
                size *= 2;
            }
            read(arm(block) + index);
        }
        "write_runaway" => {
            let block = arm(new_block());
            // Rust's own handler would run on whatever the runaway has overwritten.
            unsafe { libc::signal(libc::SIGSEGV, libc::SIG_DFL) };
            (block..=block + size + (1 << 20)).for_each(|address| write(address, b'A'));
            unsafe { libc::_exit(0) };
        }
        _ => panic!("no such case: {case}"),
    }
}
