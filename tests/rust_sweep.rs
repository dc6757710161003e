//! `sweep=on` under `GlobalAlloc`: a freed block is not reused while Rust code has a pointer to it, and is once
//! none has. Each case has a process to itself.

mod common;

use std::array;
use std::cell::Cell;
use std::hint::black_box;
use std::sync::Mutex;

use common::{Run, qemu_lacks};
use s2alloc::{Options, Profile, S2Alloc};

#[global_allocator]
static ALLOC: S2Alloc = S2Alloc::with(Options::new(Profile::Default).sweep(true));

const SMALL: usize = 200;
const LARGE: usize = 200_000;
/// A word left in a register may hold any one block, so there are many, and only most need come back.
const VICTIMS: usize = 32;

type Addresses = [usize; VICTIMS];

/// The blocks under test.
struct Victims {
    /// Their addresses, inverted so that they are not pointers.
    hidden: Addresses,
    size: usize,
    searches: usize,
}

impl Victims {
    /// Makes the blocks, shows `keep` the index and address of each, and frees them.
    #[inline(never)]
    fn freed(size: usize, mut keep: impl FnMut(usize, usize)) -> Self {
        // A thread's first small blocks come from an arena that its later ones may not share.
        (0..1024).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(SMALL))));
        let blocks: Vec<_> = (0..VICTIMS).map(|_| black_box(vec![1_u8; size])).collect();
        let hidden = array::from_fn(|index| {
            let address = blocks[index].as_ptr().expose_provenance();
            keep(index, address);
            black_box(!address)
        });
        Self { hidden, size, searches: 0 }
    }

    /// Whether each victim's memory is among more new blocks than there are free ones. Each search leaves more
    /// free ones, so the next is wider.
    #[inline(never)]
    fn search(&mut self) -> [bool; VICTIMS] {
        self.searches += 1;
        let count = (3 + self.searches) * if self.size == SMALL { 2048 } else { 64 };
        let probes: Vec<_> = (0..count).map(|_| Vec::<u8>::with_capacity(self.size)).collect();
        let hidden: Vec<_> = probes.iter().map(|probe| black_box(!probe.as_ptr().addr())).collect();
        self.hidden.map(|victim| hidden.iter().any(|probe| probe.abs_diff(victim) < self.size))
    }

    fn assert_held(&mut self) {
        for _ in 0..2 {
            sweep();
            assert_eq!(self.search(), [false; VICTIMS]);
            assert!(s2alloc::stats().held_bytes >= VICTIMS * self.size);
        }
    }

    /// This also shows that nothing else held them, and that the search could have succeeded.
    fn assert_reused(&mut self) {
        let mut reused = [false; VICTIMS];
        for _ in 0..20 {
            sweep();
            reused.iter_mut().zip(self.search()).for_each(|(ever, now)| *ever |= now);
            if reused.iter().filter(|&&reused| reused).count() > VICTIMS / 2 {
                return;
            }
        }
        panic!("too few blocks came back: {reused:?}");
    }
}

/// Clears the stack under the caller, where its next calls would meet what the last ones left.
#[inline(never)]
fn scrub() {
    black_box(&mut [0_u8; 32 << 10]);
}

fn sweep() {
    scrub();
    assert!(s2alloc::sweep());
}

/// Frees blocks whose addresses `store` has put somewhere by index, and later has it put zeros there.
fn check(size: usize, mut store: impl FnMut(usize, usize)) {
    let mut victims = Victims::freed(size, &mut store);
    victims.assert_held();
    (0..VICTIMS).for_each(|index| store(index, 0));
    victims.assert_reused();
}

/// A store that the compiler cannot drop or put off.
fn put(place: &mut [usize], index: usize, address: usize) {
    place[index] = address;
    black_box(place);
}

static GLOBAL: Mutex<Addresses> = Mutex::new([0; VICTIMS]);

thread_local! {
    static LOCAL: [Cell<usize>; VICTIMS] = const { [const { Cell::new(0) }; VICTIMS] };
}

#[test]
fn a_freed_block_is_reused_only_once_no_pointer_to_it_remains() {
    if let Some(case) = common::case() {
        let (place, size) = case.split_once(' ').unwrap();
        let (size, mut on_heap, mut on_stack) = (size.parse().unwrap(), vec![0; VICTIMS], [0; VICTIMS]);
        return match place {
            "vec" => check(size, |index, address| put(&mut on_heap, index, address)),
            "static" => check(size, |index, address| put(&mut *GLOBAL.lock().unwrap(), index, address)),
            "thread_local" => check(size, |index, address| LOCAL.with(|cells| black_box(cells)[index].set(address))),
            "stack" => check(size, |index, address| put(&mut on_stack, index, address)),
            _ => panic!("no such place"),
        };
    }
    if qemu_lacks("a way to stop its own threads") {
        return;
    }
    for place in ["vec", "static", "thread_local", "stack"] {
        for size in [SMALL, LARGE] {
            let test = "a_freed_block_is_reused_only_once_no_pointer_to_it_remains";
            Run::case(test, &format!("{place} {size}")).run().assert_clean();
        }
    }
}
