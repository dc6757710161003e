//! Stacks: taking them, keeping them, and explaining faulting accesses.
//!
//! With `trace=on` every `malloc` and `free` takes a stack, in programs without frame pointers. So the unwind tables
//! are read once for each return address, and what they say is kept as a rule of a few numbers.
#![forbid(unsafe_code)]

mod access;
mod blocks;
mod budget;
mod depot;
mod module;
mod site;
mod walk;

use s2alloc_inspect::signals::is_sandboxed;
use s2alloc_inspect::{FaultWatch, Observer, Scope, identity, image};

pub use access::{bad_access, is_bad};
pub use blocks::BlockStacks;
use depot::Depot;
pub use module::Module;
use site::{Role, Sites};
pub use site::{Site, in_hook, note_entrances};
use walk::Walk;

use super::notes;
use super::profile::EVERY_BLOCK;
use super::side_table::{SideTable, follow_or_make};
use crate::options::{Key, Options};
use crate::report::{NamedFrame, Occasion, StackId, Stacks};
use crate::sys::atomic::{AtomicBool, Relaxed};
use crate::sys::hooks::Hook;
use crate::sys::{Link, Lock, meta};

/// Places in the depot with `trace=on`: 8 MiB of table and, when it is full, about 170 MiB of stacks of 64 frames.
const PLACES: usize = 1 << 19;
/// Those for a heap profile that does not take every block.
const PROFILE_PLACES: usize = 1 << 16;
/// The metadata that a report's stack may take. A sandbox might kill for mapping more.
const ROOM_FOR_STACK: usize = 8 << 10;
/// Marks the number of a stack that has a place of its own, outside the depot.
const PLACED: u32 = 1 << 31;

/// The frames of such a stack. With `sample` there are thousands of those places.
const PLACED_DEPTH: usize = 32;

struct Tracer {
    /// The most frames in a stack.
    depth: usize,
    sites: Sites,
    depot: Link<Depot>,
    /// Stacks that are overwritten. However long a process runs, its guarded blocks then have theirs.
    placed: SideTable<[Link<Site>; PLACED_DEPTH]>,
}

impl Tracer {
    fn get_or_make(depth: usize, sites: impl FnOnce() -> Option<Sites>) -> Option<&'static Self> {
        follow_or_make(&TRACER, || {
            Some(Self { depth, sites: sites()?, depot: Link::new(), placed: SideTable::default() })
        })
    }

    fn make_depot(&self, is_for_every_block: bool) -> bool {
        follow_or_make(&self.depot, || Depot::new(if is_for_every_block { PLACES } else { PROFILE_PLACES })).is_some()
    }
}

/// Made at the start if an option needs stacks, and otherwise for the first report.
static TRACER: Link<Tracer> = Link::new();
/// Our handler of SIGSEGV, until it steps aside for good; and whether each new stack puts it back in front. Held while
/// the action is changed.
static WATCH: Lock<Option<(FaultWatch, bool)>> = Lock::new(None);

static SEES_SIGNALS: AtomicBool = AtomicBool::new(false);

/// Whether our handler of SIGSEGV stays in front by itself.
pub fn sees_signals() -> bool {
    SEES_SIGNALS.load(Relaxed)
}

/// Finds the way to a module that takes no lock.
pub fn prepare() {
    if !Hook::NoFindObject.is_set() {
        image::prepare();
    }
}

/// Starts to take stacks, and to show any `observer` each trap.
///
/// Unless `trace` is on, this makes the last system calls that stacks need: a sandbox may come next.
#[inline(never)]
pub fn start(options: &Options, observer: Option<(Observer, Scope)>) {
    prepare();
    let is_tracing = options.is_on(Key::Trace);
    if !is_tracing {
        image::spare_children();
    }
    let tracer = Tracer::get_or_make(options.get(Key::StackDepth), || Sites::new(is_tracing));
    if let Some(tracer) = tracer.filter(|_| is_tracing || options.is_on(Key::HeapProfile)) {
        tracer.make_depot(is_tracing || options.get(Key::HeapProfile) == EVERY_BLOCK);
    }
    let Some((tracer, (observer, scope))) = tracer.zip(observer) else { return };
    let Some(mut watch) = FaultWatch::new(observer, scope) else { return };
    let is_manual = !watch.is_automatic();
    if is_manual && options.is_on(Key::Crashes) {
        notes::say_off(options, Key::Crashes, "libc's sigaction cannot be detoured here, so only SIGSEGV is reported");
    }
    SEES_SIGNALS.store(!is_manual, Relaxed);
    // A handler that another has gone in front of cannot be removed, so a plugin installs none unless it is asked to.
    let is_wanted = !is_tracing && (options.is_on(Key::Crashes) || !watch.may_be_unloaded());
    if is_manual && is_wanted && (tracer.sites.knows_allocator() || !is_starting(&walk(tracer))) {
        watch.stay_in_front();
    }
    *WATCH.lock() = Some((watch, is_manual && is_tracing));
}

/// Starts to keep stacks for a heap profile with this `mean`, in a process that is running.
pub fn start_late(options: &Options, mean: usize) -> bool {
    if !options.is_on(Key::Trace) {
        image::spare_children();
    }
    Tracer::get_or_make(options.get(Key::StackDepth), Sites::running)
        .is_some_and(|it| it.make_depot(mean == EVERY_BLOCK))
}

/// Removes the handler of SIGSEGV, if this code may be about to be unloaded.
pub fn stop() {
    if let Some((watch, _)) = WATCH.try_lock().and_then(|mut watch| watch.take()) {
        watch.stop();
    }
}

#[inline(never)]
fn walk_to(tracer: &Tracer, depth: usize) -> Walk {
    let mut walk = Walk::default();
    walk.take(&tracer.sites, depth);
    walk
}

#[inline(always)]
fn walk(tracer: &Tracer) -> Walk {
    walk_to(tracer, tracer.depth)
}

fn is_starting(walk: &Walk) -> bool {
    walk.sites().any(|site| site.role == Role::Starting)
}

/// Keeps the caller's stack in the depot; within an observer, the stack of the trap.
///
/// Where the handler of SIGSEGV does not stay in front by itself, each new stack is the occasion to put it there.
/// That waits while libraries are set up and while Rust's runtime asks for the bounds of the stack, because the
/// runtime reports stack overflows only if it finds no handler.
#[inline(never)]
pub fn capture() -> StackId {
    let Some((tracer, depot)) = TRACER.get().and_then(|it| Some((it, it.depot.get()?))) else {
        return StackId::default();
    };
    let mut walk = Walk::default();
    walk.take(&tracer.sites, tracer.depth);
    depot.find(&walk).unwrap_or_else(|| keep(depot, &mut walk))
}

#[cold]
fn keep(depot: &Depot, walk: &mut Walk) -> StackId {
    let is_starting = is_starting(walk);
    let (stack, is_new) = depot.add(walk).unwrap_or_default();
    if is_new
        && !is_starting
        && let Some(Some((watch, true))) = WATCH.try_lock().as_deref_mut()
    {
        watch.stay_in_front();
    }
    stack
}

/// Keeps the caller's stack in the place that has this `number`, over the one that was there.
pub fn capture_at(number: usize) -> StackId {
    let kept = TRACER.get().and_then(|tracer| {
        let place = tracer.placed.get_or_make(number, || Some(Default::default()))?;
        let walk = walk_to(tracer, tracer.depth.min(PLACED_DEPTH));
        let mut sites = walk.sites();
        place.iter().for_each(|link| link.set(sites.next()));
        u32::try_from(number).ok()
    });
    StackId(kept.map_or(0, |number| PLACED | number))
}

/// Whether a watchpoint's hits can be told from the allocator's own, and kept.
pub fn can_name_hits() -> bool {
    TRACER.get().is_some_and(|tracer| tracer.sites.knows_allocator() && tracer.depot.get().is_some())
}

/// Whether the code at `pc` is in libc or its like, as far as that can be told without a lock.
pub fn is_known_system_code(pc: usize) -> bool {
    every_module()
        .any(|module| module.is_system && module.is_permanent && module.code.0.contains(&pc.wrapping_sub(module.bias)))
}

/// Whether the code at `pc` is in a module, and that is not libc or its like.
pub fn is_programs_code(pc: usize) -> bool {
    TRACER.get().and_then(|tracer| tracer.sites.module_at(pc)).is_some_and(|module| !module.is_system)
}

/// Keeps a stack that the kernel has recorded, unless it starts in libc or its like, or in no module.
pub fn keep_unless_in_system(addresses: impl Iterator<Item = usize>) -> Option<StackId> {
    let (tracer, mut addresses) = (TRACER.get()?, addresses.peekable());
    is_programs_code(*addresses.peek()?).then_some(())?;
    let mut walk = Walk::of(addresses.map_while(|address| tracer.sites.name(address)));
    Some(tracer.depot.get()?.add(&mut walk)?.0)
}

/// Whether a stack's first frame is in libc or its like.
pub fn starts_in_system(stack: StackId) -> bool {
    sites(stack).next().is_some_and(|site| site.module.is_system)
}

/// Whether nothing of the program's is on the caller's stack but its entry point.
pub fn is_below_main() -> bool {
    TRACER.get().map(|tracer| walk_to(tracer, PLACED_DEPTH)).is_some_and(|walk| {
        matches!(walk.frames(), [inner @ .., Some(last)] if last.role == Role::Entry && inner.iter().flatten().all(|site| site.module.is_system))
    })
}

/// A stack's frames, innermost first.
pub fn sites(stack: StackId) -> impl Iterator<Item = &'static Site> {
    let tracer = TRACER.get();
    let kept = tracer.and_then(|tracer| Some(tracer.depot.get()?.frames(stack))).unwrap_or(&[]);
    let placed = tracer.filter(|_| stack.0 & PLACED != 0).and_then(|it| it.placed.get((stack.0 - PLACED) as usize));
    kept.iter().flatten().copied().chain(placed.into_iter().flatten().map_while(Link::get))
}

/// Every site that a stack may have.
pub fn every_site() -> impl Iterator<Item = &'static Site> {
    TRACER.get().into_iter().flat_map(|tracer| tracer.sites.all())
}

/// Every module that those lie in.
pub fn every_module() -> impl Iterator<Item = &'static Module> {
    TRACER.get().into_iter().flat_map(|tracer| tracer.sites.modules.all())
}

/// A stack's frames for a reader in another process: the address of the module's description, and an offset.
pub fn outside_view(stack: StackId) -> impl Iterator<Item = [usize; 2]> {
    sites(stack).map(|site| [site.module.outside_view.as_ptr().addr(), site.offset()])
}

/// The stacks of a report.
#[derive(Clone)]
pub struct FaultStacks {
    kept: [StackId; 4],
    /// The stack that noticed, if it has not been kept.
    own: Walk,
}

impl FaultStacks {
    /// Those that have been kept, and the caller's in place of a stack that `noticed` and was not. As a rule, taking that
    /// makes no system call on the first thread, and otherwise none but those of the heap itself.
    #[inline(never)]
    pub fn new([allocated, freed]: [StackId; 2], written: StackId, noticed: Option<StackId>, depth: usize) -> Self {
        let has_room = || !is_sandboxed() || meta::unused().len() >= ROOM_FOR_STACK;
        let tracer = (noticed == Some(StackId::default()) && has_room())
            .then(|| Tracer::get_or_make(depth, Sites::late))
            .flatten();
        Self {
            kept: [allocated, freed, written, noticed.unwrap_or_default()],
            own: tracer.map(walk).unwrap_or_default(),
        }
    }

    /// One stack's frames, innermost first.
    pub fn sites(&self, occasion: Occasion) -> impl Iterator<Item = &'static Site> {
        sites(self.kept[occasion as usize]).chain(self.own.sites().filter(move |_| occasion == Occasion::Noticed))
    }
}

impl Stacks for FaultStacks {
    fn frames(&self, occasion: Occasion) -> impl Iterator<Item = NamedFrame> {
        self.sites(occasion).map(|site| NamedFrame {
            path: site.module.path,
            edition: &site.module.edition,
            offset: site.offset(),
            is_system: site.module.is_system,
        })
    }

    fn is_cut(&self, occasion: Occasion) -> bool {
        let stack = self.kept[occasion as usize];
        let kept = TRACER.get().and_then(|tracer| Some(tracer.depot.get()?.frames(stack))).unwrap_or(&[]);
        let own = if occasion == Occasion::Noticed { self.own.frames() } else { &[] };
        [kept, own].iter().any(|frames| frames.last().is_some_and(Option::is_none))
            || stack.0 & PLACED != 0 && sites(stack).count() == PLACED_DEPTH
    }

    fn are_by_chance(&self) -> bool {
        self.kept[Occasion::Allocated as usize].0 & PLACED != 0
    }

    fn start_in_allocator(&self) -> bool {
        TRACER.get().is_none_or(|tracer| !tracer.sites.knows_allocator())
    }
}

/// Keeps the handler in place, and this thread from the loader's lock, before a fork.
pub fn freeze() {
    WATCH.freeze();
    image::freeze();
}

/// Undoes [`freeze`], after a fork.
pub fn thaw(in_child: bool) {
    if in_child {
        identity::note_child();
    }
    image::thaw(in_child);
    WATCH.thaw();
}

#[cfg(test)]
mod tests;
