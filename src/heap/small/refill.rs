//! The slow path: how slots move between bins and arenas, a batch at a time.
//!
//! ```text
//! refill  lock the arena -> take_runs -> Arena::lend     words of a bitmap become runs
//!                                     -> stock           if no sub-bag is ready, one comes from the pool
//! flush   lock the arena -> Quarantine::admit            the freed slots push the oldest out
//!                        -> Arena::take_back             whose bits are set again
//! ```
//!
//! A refill is preceded by a flush, and runs the patrol. A *taker* is a bin, or a thread that takes one slot. An arena's
//! *token* comes with its lock, and is the right to its slots at home. Its *shelf* for a class lists the sub-bags, of which
//! the *ready* ones have enough free slots; a *private* shelf serves one context.

use super::arena::{ArenaState, ClassState, RunBuffer};
use super::bin::Bin;
use super::blocks::SmallBlocks;
use super::class::Class;
use super::damage;
use super::patrol::Patrol;
use super::shelf::Shelf;
use super::sub_bag::{Batch, FreeSlot, Run};
use super::window::Window;
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::{ArenaToken, Isa, Readable, prefetch};

/// A run is scattered if fewer of its slots than this lie side by side, on average.
const SHORT_STRETCH: usize = 3;

/// Runs an expression in code that is compiled for the best instructions that the CPU has.
macro_rules! with_best_isa {
    (|$isa:ident| $work:expr) => {
        match ($crate::sys::Tuned::get(), $crate::sys::Baseline) {
            (Some($isa), _) => $isa.run(
                #[inline(always)]
                || $work,
            ),
            (None, $isa) => $crate::heap::small::refill::without_extensions(|| $work),
        }
    };
}

pub(crate) use with_best_isa;

/// Keeps the code for old CPUs out of the way.
#[cold]
#[inline(never)]
pub fn without_extensions<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Gives a bin that has run out up to its depth of slots. It gets none only if memory has run out.
pub fn refill(small: &SmallBlocks, arena: usize, class: Class, bin: &mut Bin, call: Call) {
    let wanted = bin.depth();
    let (window, runs) = bin.begin_refill();
    fetch(small, arena, class, window, runs, wanted, call);
}

/// One slot, for a thread that has no bin for the class.
pub fn take_one(small: &SmallBlocks, arena: usize, class: Class, call: Call) -> Option<FreeSlot> {
    let mut runs = [Run::default()];
    fetch(small, arena, class, &mut Window::default(), &mut runs, 1, call);
    runs[0].pop()
}

/// Fills the taker's `own` window, and then `runs` with up to `wanted` slots. A taker whose window is closed gets picks
/// from the arena's, if the class has windows.
fn fetch(
    small: &SmallBlocks,
    arena: usize,
    class: Class,
    own: &mut Window,
    runs: &mut [Run],
    wanted: usize,
    call: Call,
) {
    let (common, plan) = (small.common, small.common.classes.plan(class));
    let arena = small.arena_for(arena, class);
    let mut state = small.arenas[arena].state.lock();
    let ArenaState { token, generator, classes } = &mut *state;
    let Some(in_arena) = class_state(small, &mut classes[class.index()], arena, class) else { return };
    // A closed window has no width. Where the class has no windows, both are closed, and there is nothing to share.
    let uses_arenas_window = own.width() != in_arena.window.width();
    if !uses_arenas_window && own.vacancies() > in_arena.window.vacancies() {
        // A taker's new window changes places with the arena's, which may have no other user: nothing would check its slots.
        core::mem::swap(own, &mut in_arena.window);
    }
    let window = if uses_arenas_window { &mut in_arena.window } else { own };
    if window.vacancies() != 0 && !fill_window(window, |buffer| take_runs(small, token, in_arena.shelf, buffer)) {
        return;
    }
    with_best_isa!(|isa| {
        let patrol = Patrol { isa, common, plan, call };
        let random = generator.reserve(&common.secrets, wanted);
        let wanted = if uses_arenas_window { wanted.min(runs.len()) } else { wanted };
        let mut buffer = RunBuffer::new(runs, wanted);
        take_runs(small, token, in_arena.shelf, &mut buffer);
        let count = buffer.count();
        if !plan.checks.shuffles {
            prefetch_scattered(buffer.runs());
        }
        patrol.neighbours(token, buffer.runs());
        patrol.freed(&mut in_arena.quarantine, &[]);
        patrol.window(window, count);
        patrol.quarantine(&mut in_arena.quarantine, random, count);
        patrol.home(token, in_arena.shelf, &mut in_arena.home_walk, count);
        if uses_arenas_window {
            pick_ahead(runs, count, |newcomer| window.trade(newcomer, random.pair().0));
        }
    });
}

/// Asks for the slots of the runs that are too sparse for the CPU's own prefetcher to follow.
#[inline(always)]
fn prefetch_scattered(runs: &[Run]) {
    for run in runs.iter().filter(|run| run.stretches() * SHORT_STRETCH > run.len()) {
        run.for_each(|slot| {
            prefetch(slot.span().start());
            prefetch(slot.span().start() + slot.span().len() - 1);
        });
    }
}

/// Replaces runs of `count` slots in all by as many runs of one slot, each of which `pick` has traded for a newcomer.
#[inline(always)]
fn pick_ahead(runs: &mut [Run], count: usize, mut pick: impl FnMut(FreeSlot) -> Option<FreeSlot>) {
    // The runs move to the end first, where the picks cannot catch up with them.
    let used = runs.iter().take_while(|run| !run.is_empty()).count();
    (0..used).rev().for_each(|index| runs.swap(index, index + count - used));
    let mut next = 0;
    for index in count - used..count {
        let mut run = core::mem::take(&mut runs[index]);
        while let Some(newcomer) = run.pop() {
            runs[next] = pick(newcomer).map(Run::from).unwrap_or_default();
            next += 1;
        }
    }
}

/// Fills a window from `source`, and answers whether that had enough.
#[cold]
pub fn fill_window(window: &mut Window, mut source: impl FnMut(&mut RunBuffer)) -> bool {
    while window.vacancies() != 0 {
        let mut runs: [Run; 4] = Default::default();
        let mut buffer = RunBuffer::new(&mut runs, window.vacancies());
        source(&mut buffer);
        if buffer.count() == 0 {
            return false;
        }
        runs.into_iter().for_each(|run| window.fill(run));
    }
    true
}

/// Fills `buffer` from the ready sub-bags of `shelf`, in address order within each. A shelf that is not private grows
/// as need be.
#[inline(always)]
pub fn take_runs(small: &SmallBlocks, token: &mut ArenaToken, shelf: &'static Shelf, buffer: &mut RunBuffer) {
    while !buffer.is_full() {
        let sub_bag = match shelf.first_ready() {
            None if !shelf.is_private => small.stock(token, shelf).or_else(|| shelf.ready_all()),
            first => first,
        };
        let Some(sub_bag) = sub_bag else { return };
        // Where there is no window, a new sub-bag's slots go out from a random origin on, and then from its start.
        let (origin, before) = (sub_bag.origin.get(), buffer.count());
        for slots in [origin..usize::MAX, 0..origin] {
            if !slots.is_empty() && !buffer.is_full() && sub_bag.free.get() != 0 {
                small.arenas[shelf.arena].lend(small.common, token, sub_bag, slots, buffer);
            }
        }
        if buffer.count() == before {
            // Two frees of one block have raced, and left its count of free slots too high.
            return shelf.set_aside(sub_bag);
        }
    }
}

#[inline(always)]
fn class_state<'a>(
    small: &SmallBlocks,
    state: &'a mut Option<&'static mut ClassState>,
    arena: usize,
    class: Class,
) -> Option<&'a mut ClassState> {
    if state.is_none() {
        *state = ClassState::new(arena, class, small.common.classes.plan(class));
    }
    state.as_deref_mut()
}

/// Takes all of a full batch of `freed` slots. They enter the arena's quarantine, and those that leave it go home.
///
/// The patrol looks at them only `before_refill`: a long run of frees is mostly a structure being torn down, and has to be quick.
pub fn flush(small: &SmallBlocks, arena: usize, class: Class, freed: &mut Batch, before_refill: bool, call: Call) {
    let (common, plan) = (small.common, small.common.classes.plan(class));
    if freed.is_empty() || plan.parks {
        return return_freed(small, freed, call);
    }
    let arena = small.arena_for(arena, class);
    let mut state = small.arenas[arena].state.lock();
    let ArenaState { token, classes, .. } = &mut *state;
    let any_foreign = with_best_isa!(|isa| {
        // With no memory for a quarantine, the slots go home at once.
        if let Some(in_arena) = class_state(small, &mut classes[class.index()], arena, class) {
            if before_refill {
                Patrol { isa, common, plan, call }.freed(&mut in_arena.quarantine, freed);
            }
            in_arena.quarantine.admit(freed);
        }
        let (arena, token, freed) = (&small.arenas[arena], &mut *token, &mut *freed);
        isa.apart(
            #[inline(always)]
            move || arena.take_back(common, token, freed, false, call),
        )
    });
    small.release_excess(arena, token, call);
    drop(state);
    if any_foreign {
        return_unused(small, freed, call);
    }
}

/// Sends home slots of one class that have just been freed, with no quarantine. They are parked if the heap parks.
pub fn return_freed(small: &SmallBlocks, freed: &mut Batch, call: Call) {
    if let (Some(parked), Some(Some(first))) = (&small.common.parked, freed.first()) {
        parked.fetch_add(freed.len() * first.slot().array().stride(), Relaxed);
    }
    send_home(small, freed, small.common.parked.is_some(), call);
}

/// Sends home slots of one class that may be reused at once.
pub fn return_unused(small: &SmallBlocks, unused: &mut Batch, call: Call) {
    send_home(small, unused, false, call);
}

/// Takes the lock of each arena that the slots belong to once.
fn send_home(small: &SmallBlocks, batch: &mut Batch, park: bool, call: Call) {
    for first in 0..batch.len() {
        let Some(slot) = batch[first].as_ref().map(FreeSlot::slot) else { continue };
        // A sub-bag stays on its shelf while any of its slots is out.
        let Some((shelf, mut state)) = small.lock_home(slot.array()) else {
            damage::freed_twice(small.common, slot, call);
            batch[first] = None;
            continue;
        };
        let (arena, token, rest) = (&small.arenas[shelf.arena], &mut state.token, &mut batch[first..]);
        let any_left = with_best_isa!(|_isa| arena.take_back(small.common, token, rest, park, call));
        small.release_excess(shelf.arena, token, call);
        if !any_left {
            return;
        }
    }
}

/// Sends home the slots of every arena's windows and quarantines.
pub fn drain_arenas(small: &SmallBlocks, call: Call) {
    let mut batch = [const { None }; 32];
    for (arena, class) in small.arenas.iter().flat_map(|arena| Class::all().map(move |class| (arena, class))) {
        // Other threads go on filling them, so the number of rounds is fixed beforehand.
        let plan = small.common.classes.plan(class);
        for _ in 0..(usize::from(plan.window) + plan.quarantine as usize).div_ceil(batch.len()) {
            let taken = arena.state.lock().classes[class.index()].as_mut().map_or(0, |in_arena| {
                let from_window = in_arena.window.take_some(&mut batch);
                from_window + in_arena.quarantine.take_some(&mut batch[from_window..])
            });
            if taken == 0 {
                break;
            }
            return_unused(small, &mut batch, call);
        }
    }
}
