//! What is timed: bare allocation patterns first, then ordinary Rust work.

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::sync::mpsc;
use std::thread;

use serde_json::{Value, json};

/// Runs a number of iterations. Its state lasts from one call to the next.
type Run = Box<dyn FnMut(u64)>;

/// Sets a workload up, outside the timing.
type Prepare = fn() -> Run;

/// Every workload, by name.
pub const WORKLOADS: &[(&str, Prepare)] = &[
    ("pair-16", || pair(16)),
    ("pair-256", || pair(256)),
    ("pair-4k", || pair(4 << 10)),
    ("pair-32k", || pair(32 << 10)),
    ("churn", churn),
    ("cross-thread", cross_thread),
    ("realloc-growth", realloc_growth),
    ("large-buffers", large_buffers),
    ("collections", collections),
    ("strings", strings),
    ("json", json),
];

/// Knuth's MMIX generator: the same sequence under every allocator.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005);
        self.0 = self.0.wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    /// From 8 to about 512 bytes, more often small than large.
    fn small_size(&mut self) -> usize {
        let range = 16 << self.below(6);
        8 + self.below(range)
    }
}

fn repeat<T>(mut iteration: impl FnMut() -> T + 'static) -> Run {
    Box::new(move |iterations| {
        for _ in 0..iterations {
            black_box(iteration());
        }
    })
}

fn pair(size: usize) -> Run {
    repeat(move || {
        let mut block = Vec::with_capacity(size);
        block.push(1_u8);
        block
    })
}

/// Replaces one of `live` filled blocks, picked at random, in each iteration.
fn replace(live: usize, size: impl Fn(&mut Random) -> usize + 'static) -> Run {
    let mut random = Random(1);
    let mut blocks: Vec<_> = (0..live).map(|_| vec![1_u8; size(&mut random)]).collect();
    repeat(move || {
        let index = random.below(live);
        blocks[index] = black_box(vec![1; size(&mut random)]);
    })
}

fn churn() -> Run {
    replace(20_000, Random::small_size)
}

fn large_buffers() -> Run {
    replace(32, |random| (128 << 10) + random.below(1 << 20))
}

/// Sends 1,000 blocks to another thread, which frees them.
fn cross_thread() -> Run {
    let (sender, receiver) = mpsc::sync_channel::<Vec<Vec<u8>>>(4);
    thread::spawn(move || receiver.into_iter().for_each(drop));
    let mut random = Random(1);
    repeat(move || {
        let batch = (0..1000).map(|_| vec![1; random.small_size()]).collect();
        sender.send(batch).expect("the other thread is running");
    })
}

/// Grows a buffer to 256 KiB, by one `realloc` for every 64 bytes.
fn realloc_growth() -> Run {
    repeat(|| {
        let mut buffer = Vec::new();
        while buffer.len() < 256 << 10 {
            buffer.reserve_exact(64);
            buffer.extend([1_u8; 64]);
        }
        buffer
    })
}

fn collections() -> Run {
    repeat(|| {
        let mut random = Random(1);
        let mut groups: HashMap<usize, Vec<usize>> = HashMap::new();
        for value in 0..10_000 {
            groups.entry(random.below(2000)).or_default().push(value);
        }
        let mut sorted: BTreeMap<_, _> = groups.clone().into_iter().collect();
        sorted.retain(|key, _| key % 3 != 0);
        (groups, sorted)
    })
}

fn strings() -> Run {
    repeat(|| {
        let lines: Vec<_> = (0..2000).map(|n| format!("user{n},{},{}", n * 7919, "note ".repeat(n % 12))).collect();
        let text = lines.join("\n");
        let mut fields: Vec<_> = text.split([',', '\n']).map(str::to_uppercase).collect();
        fields.sort();
        fields.dedup();
        fields
    })
}

fn json() -> Run {
    let order = |id: usize| json!({"id": id, "who": format!("c{id}"), "items": vec![id; id % 7]});
    let text = Value::from_iter((0..2000).map(order)).to_string();
    repeat(move || text.parse::<Value>().expect("valid JSON").to_string())
}
