//! Does some work on s2alloc, then makes three mistakes, each in a child process, and shows the reports.
//!
//! ```sh
//! cargo run --release --example quickstart
//! ```

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::collections::HashMap;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};
use std::{env, io, thread};

// This is all that a program needs.
#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

/// Each mistake's name as s2alloc reports it, what it does, and the code that makes it.
const MISTAKES: [(&str, &str, fn()); 3] = [
    ("overflow", "Writing one byte past the end of a block", overflow),
    ("double free", "Freeing a block twice", double_free),
    ("write after free", "Writing to a freed block", write_after_free),
];

fn main() -> io::Result<ExitCode> {
    if let Some((.., make)) = MISTAKES.iter().find(|(name, ..)| env::args().nth(1).as_deref() == Some(name)) {
        forbid_core_dumps();
        make();
        return Ok(ExitCode::SUCCESS);
    }

    group_anagrams();
    let mut all_caught = true;
    for (name, description, _) in MISTAKES {
        println!("\n{description}:");
        let child = Command::new(env::current_exe()?).arg(name).output()?;
        let report = String::from_utf8_lossy(&child.stderr);
        report.lines().for_each(|line| println!("  {line}"));
        let caught = report.contains(&format!("s2alloc: {name}:")) && child.status.signal() == Some(libc::SIGABRT);
        println!(
            "  {}",
            if caught { "Caught: the child was stopped by SIGABRT." } else { "The child was NOT stopped." }
        );
        all_caught &= caught;
    }
    Ok(if all_caught { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Groups numbers by their digits. The workers allocate the strings, and the main thread frees them.
fn group_anagrams() {
    const THREADS: usize = 4;
    const NUMBERS: usize = 1_000_000;

    let keyed = |number: usize| {
        let text = number.to_string();
        let mut digits = text.clone().into_bytes();
        digits.sort_unstable();
        (digits, text)
    };
    let workers: Vec<_> = (0..THREADS)
        .map(|first| thread::spawn(move || (first..NUMBERS).step_by(THREADS).map(keyed).collect::<Vec<_>>()))
        .collect();
    let mut groups: HashMap<Vec<u8>, Vec<String>> = HashMap::new();
    for (digits, text) in workers.into_iter().flat_map(|worker| worker.join().expect("a worker panicked")) {
        groups.entry(digits).or_default().push(text);
    }
    let largest = groups.values().map(Vec::len).max().unwrap_or(0);
    println!(
        "{THREADS} threads sorted {NUMBERS} numbers into {} groups of anagrams, the largest of {largest}.",
        groups.len()
    );
}

const BLOCK: Layout = Layout::new::<[u8; 24]>();

/// A block that the optimizer knows nothing about, so that it keeps each mistake.
fn allocate() -> *mut u8 {
    // SAFETY: the layout is not empty.
    let block = black_box(unsafe { alloc(BLOCK) });
    if block.is_null() { handle_alloc_error(BLOCK) } else { block }
}

fn overflow() {
    let block = allocate();
    // SAFETY: none; this is the mistake.
    unsafe {
        block.add(BLOCK.size()).write_volatile(0);
        dealloc(block, BLOCK);
    }
}

fn double_free() {
    let block = allocate();
    // SAFETY: none; this is the mistake.
    unsafe {
        dealloc(black_box(block), BLOCK);
        dealloc(black_box(block), BLOCK);
    }
}

fn write_after_free() {
    let block = allocate();
    // SAFETY: none; this is the mistake.
    unsafe {
        dealloc(black_box(block), BLOCK);
        block.write_volatile(b'x');
    }
    // The write is found before the slot is reused, which happens at a random time.
    for _ in 0..100_000 {
        // SAFETY: the block has just been allocated with this layout.
        unsafe { dealloc(allocate(), BLOCK) };
    }
}

fn forbid_core_dumps() {
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}
