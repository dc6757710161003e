//! A stale pointer to a message reads a secret, unless it is a `Checked`.
//!
//! ```sh
//! cargo run --release --example object_ids              # reads the secret
//! cargo run --release --example object_ids -- checked   # is reported
//! ```

use std::hint::black_box;
use std::ptr::NonNull;

use s2alloc::Checked;

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

struct Message([u8; 7]);
struct Secret([u8; 7]);

fn main() {
    let checked = std::env::args().nth(1).is_some_and(|word| word == "checked");

    let mut message = black_box(Box::new(Message(*b"hello!!")));
    let raw = black_box(NonNull::from(&mut *message));
    let handle = Checked::new(raw);
    drop(message);

    // Secrets come and go, until one has the message's address.
    let secrets = std::iter::repeat_with(|| black_box(Box::new(Secret(*b"hunter2"))));
    let Some(_secret) = secrets.take(1_000_000).find(|secret| secret.0.as_ptr().addr() == raw.addr().get()) else {
        return println!("the address was not reused");
    };

    let stale = if checked { handle.as_ptr() } else { raw.as_ptr() };
    // SAFETY: none. This is the bug.
    let text = unsafe { stale.read_volatile() }.0;
    println!("the stale pointer read \"{}\"", text.escape_ascii());
}
