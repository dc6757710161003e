//! The guarantees, seen from outside: each case runs in a process of its own, from C under
//! `LD_PRELOAD` and from Rust under `#[global_allocator]`.

#[path = "../common/mod.rs"]
mod common;
#[cfg(target_env = "gnu")]
mod defences;
mod rows;
mod rust_misuse;
mod rust_observe;
mod subject;

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

/// Also the way in for every Rust child.
#[test]
fn correct_use_gets_no_report() {
    if let Some(case) = common::case() {
        let mut words = case.split(' ');
        let (program, name) = (words.next().unwrap(), words.next().unwrap());
        let numbers: Vec<usize> = words.map(|word| word.parse().unwrap()).collect();
        let (size, warm, index) = (numbers[0], numbers[1] != 0, numbers[2]);
        // The harness has left a line open.
        println!();
        return match program {
            "misuse.c" => rust_misuse::run(name, size, warm, index),
            _ => rust_observe::run(name, size, warm),
        };
    }
    for subject in subject::subjects(&common::PROFILES, subject::ALL_SIZES) {
        subject.observe("correct_use").run().assert_clean();
    }
}
