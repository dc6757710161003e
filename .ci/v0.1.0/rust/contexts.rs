//! A stale pointer to a message reads a secret, unless secrets have a context of their own.
//!
//! ```sh
//! cargo run --release --example contexts            # reads a secret
//! cargo run --release --example contexts -- named   # does not
//! ```

use std::hint::black_box;

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

const SECRETS: u64 = 1;
const TRIES: usize = 100_000;

struct Message([u8; 64]);
struct Secret([u8; 64]);

fn main() {
    let named = std::env::args().nth(1).is_some_and(|word| word == "named");

    let message = black_box(Box::new(Message([b'm'; 64])));
    let stale = black_box(&raw const message.0[32]);
    drop(message);

    let new_secret = || black_box(Box::new(Secret([b'S'; 64])));
    for _ in 0..TRIES {
        let secret = if named { s2alloc::in_context(SECRETS, new_secret) } else { new_secret() };
        // SAFETY: none. This is the bug.
        if unsafe { stale.read_volatile() } == secret.0[0] {
            return println!("the stale pointer read a secret");
        }
    }
    println!("the stale pointer met none of {TRIES} secrets");
}
