//! The cases of `tests/c/observe.c`, in Rust. Some read and write outside live blocks on purpose.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::collections::BTreeSet;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;

use crate::rust_misuse::{allocate, allocate_filled, fill, free, read, resize, warm_up, write};

const SECRET: u8 = 0x5a;
const MIB: usize = 1 << 20;

fn count_unlike(start: usize, size: usize, byte: u8) -> usize {
    (start..start + size).filter(|&address| read(address) != byte).count()
}

/// Asks the kernel to read a byte, so that a guard gives an error and not a signal.
struct Probe(PipeReader, PipeWriter);

impl Probe {
    fn new() -> Self {
        let (reader, writer) = io::pipe().unwrap();
        Self(reader, writer)
    }

    fn readable(&self, address: usize) -> bool {
        let written = unsafe { libc::write(self.1.as_raw_fd(), address as *const _, 1) };
        written == 1 && (&self.0).read_exact(&mut [0]).is_ok()
    }

    /// The readable bytes from `start` on, forwards or backwards, whichever are more.
    fn longest_run(&self, start: usize, end: usize) -> usize {
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let steps = || (page..2 * MIB).step_by(page);
        let after = steps().take_while(|step| self.readable(end + step));
        let before = steps().take_while(|step| self.readable(start - step));
        after.count().max(before.count()) * page
    }
}

fn new_blocks_are_zero(size: usize) {
    let mut blocks = vec![0; (256 * 1024 / (size + 16)).max(8)];
    for _ in 0..4 {
        for block in &mut blocks {
            *block = allocate(size);
            assert_eq!(count_unlike(*block, size, 0), 0);
            fill(*block, size, SECRET);
        }
        blocks.iter().for_each(|&block| free(block, size));
    }
}

fn regrown_bytes_are_zero(size: usize) {
    for cut in [1, 9, size / 16, size / 2] {
        let kept = size.saturating_sub(cut).max(1);
        let block = resize(allocate_filled(size, SECRET), size, kept);
        let block = resize(block, kept, size + cut);
        assert_eq!(count_unlike(block, kept, SECRET), 0);
        assert_eq!(count_unlike(block + kept, size + cut - kept, 0), 0);
        free(block, size + cut);
    }
}

fn distance_to_guard(size: usize) -> Option<usize> {
    let count = (8 * MIB / (size + 16)).max(16);
    let blocks: Vec<usize> = (0..count).map(|_| allocate(size)).collect();
    let probe = Probe::new();
    let sample = blocks.iter().step_by(count / 32 + 1);
    sample.map(|&block| probe.longest_run(block, block + size)).max()
}

/// Afterwards any block of the harness may be damaged, so the process ends here.
fn heap_survives_scribbling(size: usize) -> ! {
    static TARGET: u128 = 0;
    let target = &raw const TARGET as usize;
    let probe = Probe::new();
    let blocks = [(); 32].map(|()| allocate(size));
    blocks.iter().skip(1).step_by(2).for_each(|&block| free(block, size));
    for edge in blocks.iter().flat_map(|&block| [block, block + size]) {
        for address in (edge - 64..edge + 64).filter(|&address| probe.readable(address)) {
            write(address, target.to_ne_bytes()[address % 8]);
        }
    }
    let misled = (0..300).map(|_| allocate(size)).any(|fresh| {
        let mut taken = blocks.iter().step_by(2).chain([&target]);
        taken.any(|block| block.abs_diff(fresh) < size)
    });
    unsafe { libc::_exit(misled.into()) }
}

fn next_block_outcomes(size: usize) -> usize {
    let (mut reader, mut writer) = io::pipe().unwrap();
    let mut next = [[0; 8]; 384];
    free(allocate(size), size);
    for address in &mut next {
        let child = unsafe { libc::fork() };
        if child == 0 {
            let sent = writer.write_all(&allocate(size).to_ne_bytes());
            unsafe { libc::_exit(sent.is_err().into()) };
        }
        let mut status = -1;
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
        reader.read_exact(address).unwrap();
    }
    BTreeSet::from(next).len()
}

pub fn run(case: &str, size: usize, warm: bool) {
    match case {
        "correct_use" => {
            let block = resize(allocate_filled(size, 0xff), size, size + 1);
            assert_eq!(count_unlike(block, size, 0xff), 0);
            write(block + size, 0);
            free(block, size + 1);
        }
        "freed_contents" => {
            let left = (0..200).map(|_| {
                let block = allocate_filled(size, SECRET);
                free(block, size);
                count_unlike(block, size, 0)
            });
            println!("nonzero={}", left.max().unwrap());
        }
        "new_blocks_are_zero" => new_blocks_are_zero(size),
        "regrown_bytes_are_zero" => regrown_bytes_are_zero(size),
        "distance_to_guard" => println!("distance={}", distance_to_guard(size).unwrap()),
        "freed_block_is_not_next" => {
            let mut block = allocate(size);
            for _ in 0..2000 {
                free(block, size);
                let next = allocate(size);
                assert!(next.abs_diff(block) >= size);
                block = next;
            }
        }
        "heap_survives_scribbling" => heap_survives_scribbling(size),
        "next_block_outcomes" => {
            if warm {
                warm_up(size);
            }
            println!("outcomes={}", next_block_outcomes(size));
        }
        _ => panic!("no such case: {case}"),
    }
}
