//! A worker on s2alloc, in the profile that `S2ALLOC_OPTIONS` names.

#[global_allocator]
static ALLOCATOR: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

fn main() {
    s2alloc_criterion::serve();
}
