//! Has criterion measure each workload under each allocator, then prints one table of ratios.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use s2alloc_criterion::WORKLOADS;

/// Each allocator's name and worker. The first is the base of the ratios.
const ALLOCATORS: [(&str, &str); 6] = [
    ("system", env!("CARGO_BIN_EXE_system")),
    ("mimalloc-secure", env!("CARGO_BIN_EXE_mimalloc")),
    ("fast", env!("CARGO_BIN_EXE_s2alloc")),
    ("default", env!("CARGO_BIN_EXE_s2alloc")),
    ("strict", env!("CARGO_BIN_EXE_s2alloc")),
    ("paper", env!("CARGO_BIN_EXE_s2alloc")),
];
const SAMPLES: usize = 20;

/// A process that runs one workload under one allocator.
struct Worker {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    fn start(program: &str, profile: &str, workload: &str) -> Self {
        let mut process = Command::new(program)
            .arg(workload)
            .env("S2ALLOC_OPTIONS", profile)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("the worker should start");
        let replies = BufReader::new(process.stdout.take().expect("a pipe"));
        Self { process, replies }
    }

    fn time(&mut self, iterations: u64) -> Duration {
        let requests = self.process.stdin.as_mut().expect("a pipe");
        writeln!(requests, "{iterations}").expect("the worker should be running");
        let mut reply = String::new();
        self.replies.read_line(&mut reply).expect("a reply");
        Duration::from_nanos(reply.trim().parse().expect("the worker should finish"))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // `wait` closes the worker's input, which ends it.
        let _ = self.process.wait();
    }
}

/// Each allocator's median nanoseconds an iteration, unless a filter left it out.
fn measure(criterion: &mut Criterion, workload: &str) -> [Option<f64>; ALLOCATORS.len()] {
    let mut group = criterion.benchmark_group(workload);
    group.sampling_mode(SamplingMode::Flat);
    ALLOCATORS.map(|(allocator, program)| {
        let mut worker = None;
        let mut times = Vec::new();
        group.bench_function(allocator, |bencher| {
            let worker = worker.get_or_insert_with(|| Worker::start(program, allocator, workload));
            bencher.iter_custom(|iterations| {
                let time = worker.time(iterations);
                times.push(time.as_nanos() as f64 / iterations as f64);
                time
            });
        });
        // The calls before criterion's samples were its warm-up.
        let mut samples = times.split_off(times.len().saturating_sub(SAMPLES));
        samples.sort_by(f64::total_cmp);
        samples.get(samples.len() / 2).copied()
    })
}

fn print_row(label: &str, cells: impl IntoIterator<Item = String>) {
    print!("| {label:14} |");
    for (cell, (name, _)) in cells.into_iter().zip(ALLOCATORS) {
        print!(" {cell:>width$} |", width = name.len().max(10));
    }
    println!();
}

fn show(ratio: Option<f64>) -> String {
    ratio.map_or_else(String::new, |ratio| format!("{ratio:.2}"))
}

fn print_ratios(rows: &[(&str, f64, [Option<f64>; ALLOCATORS.len()])]) {
    println!("\nMedian time over the system allocator's; lower is better.\n");
    print_row("Workload", ALLOCATORS.map(|(name, _)| name.to_owned()));
    print_row("---", ALLOCATORS.map(|_| "---:".to_owned()));
    for (workload, base, ratios) in rows {
        let mut cells = ratios.map(show);
        cells[0] = format!("{:.1?}", Duration::from_secs_f64(base / 1e9));
        print_row(workload, cells);
    }
    let mean = |column: usize| {
        let logs = rows.iter().map(|(.., ratios)| ratios[column].map(f64::ln));
        Some((logs.sum::<Option<f64>>()? / rows.len() as f64).exp())
    };
    print_row("geometric mean", (0..ALLOCATORS.len()).map(mean).map(show));
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(SAMPLES)
        .warm_up_time(Duration::from_millis(400))
        .measurement_time(Duration::from_millis(1500))
        .nresamples(10_000)
        .configure_from_args();
    let mut rows = Vec::new();
    for &(workload, _) in WORKLOADS {
        let times = measure(&mut criterion, workload);
        if let Some(base) = times[0] {
            rows.push((workload, base, times.map(|time| Some(time? / base))));
        }
    }
    if !rows.is_empty() {
        print_ratios(&rows);
    }
}
