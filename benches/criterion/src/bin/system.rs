//! A worker on the system allocator.

fn main() {
    s2alloc_criterion::serve();
}
