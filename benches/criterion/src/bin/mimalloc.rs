//! A worker on mimalloc's secure mode.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    s2alloc_criterion::serve();
}
