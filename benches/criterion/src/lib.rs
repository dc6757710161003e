//! The workloads, and the loop in which a worker process times one.
//!
//! A process has one global allocator, and one s2alloc heap, so each allocator gets a process.

mod workloads;

use std::time::Instant;
use std::{env, io};

pub use workloads::WORKLOADS;

/// Reads counts from stdin. For each, runs that many iterations of the workload named by the
/// first argument and prints the nanoseconds that they took.
pub fn serve() {
    let wanted = env::args().nth(1).expect("the name of a workload");
    let (_, prepare) = WORKLOADS.iter().find(|(name, _)| *name == wanted).expect("a known workload");
    let mut run = prepare();
    for line in io::stdin().lines() {
        let iterations = line.expect("a line").parse().expect("a count");
        let start = Instant::now();
        run(iterations);
        println!("{}", start.elapsed().as_nanos());
    }
}
