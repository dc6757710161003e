//! Stacks, for `trace=on`: taking them, keeping them, and explaining faulting accesses.
//!
//! Every `malloc` and `free` takes a stack, in programs without frame pointers. So the unwind tables
//! are read once for each return address, and what they say is kept as a rule of a few numbers.
#![forbid(unsafe_code)]

mod access;
mod blocks;
mod budget;
mod depot;
mod module;
mod site;
mod walk;

use s2alloc_inspect::{FaultWatch, image};

pub use access::bad_access;
pub use blocks::BlockStacks;
use depot::Depot;
use site::{Role, Sites};
use walk::Walk;

use crate::report::{NamedFrame, StackId};
use crate::sys::{Lock, Once};

/// Places in the depot: 8 MiB of table and, when it is full, at most 80 MiB of stacks.
const PLACES: usize = 1 << 19;

struct Tracer {
    sites: Sites,
    depot: Depot,
}

static TRACER: Once<Tracer> = Once::new();
/// Our handler of SIGSEGV, until it steps aside for good. Held while the action is changed.
static WATCH: Lock<Option<FaultWatch>> = Lock::new(None);

/// Starts to keep stacks, and to show `explain` the address of each faulting access. It answers
/// whether it has reported the fault, which then takes the course that it would have taken.
pub fn start(explain: fn(usize) -> bool) {
    if let Some((sites, depot)) = Sites::new().zip(Depot::new(PLACES)) {
        TRACER.get_or_init(|| Tracer { sites, depot });
        if let Some(watch) = FaultWatch::new(explain) {
            *WATCH.lock() = Some(watch);
        }
    }
}

/// Removes the handler of SIGSEGV, before this code is unloaded.
pub fn stop() {
    if let Some(watch) = WATCH.lock().take() {
        watch.stop();
    }
}

/// Keeps the caller's stack; within `explain`, the stack of the faulting access.
///
/// Each new stack is also the occasion to put the handler of SIGSEGV in front of any that the program
/// has installed since. That waits while libraries are set up and while Rust's runtime asks for the
/// bounds of the stack, because the runtime reports stack overflows only if it finds no handler.
#[inline(never)]
pub fn capture() -> StackId {
    let Some(tracer) = TRACER.get() else { return StackId::default() };
    let mut walk = Walk::EMPTY;
    walk.take(&tracer.sites);
    tracer.depot.find(&walk).unwrap_or_else(|| keep(tracer, &mut walk))
}

#[cold]
fn keep(tracer: &Tracer, walk: &mut Walk) -> StackId {
    let is_starting = walk.frames().iter().flatten().any(|site| site.role == Role::Starting);
    let (stack, is_new) = tracer.depot.add(walk).unwrap_or_default();
    if is_new && !is_starting {
        WATCH.try_lock().and_then(|mut watch| watch.as_mut()?.stay_in_front());
    }
    stack
}

/// A stack's frames, innermost first.
pub fn frames(stack: StackId) -> impl Iterator<Item = NamedFrame> {
    let sites = TRACER.get().map_or(&[][..], |tracer| tracer.depot.frames(stack));
    sites.iter().flatten().map(|site| NamedFrame {
        path: site.module.path,
        edition: &site.module.edition,
        offset: site.pc().wrapping_sub(site.module.bias),
    })
}

/// Keeps the handler in place, and this thread from the loader's lock, before a fork.
pub fn freeze() {
    WATCH.freeze();
    image::freeze();
}

/// Undoes [`freeze`], after a fork.
pub fn thaw(in_child: bool) {
    image::thaw(in_child);
    WATCH.thaw();
}

#[cfg(test)]
mod tests;
