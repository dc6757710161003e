//! Addresses in code that stacks pass through. Each is looked up in the unwind tables only once.

use super::module::{Module, Modules};
use super::rule::{self, Rule};
use super::{Budget, eh_frame, mix};
use crate::sys::image::{self, Image};
use crate::sys::stack::Memory;
use crate::sys::{Link, meta, segv};

const BUCKETS: usize = 1 << 15;

/// What a frame means to a walk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It is shown.
    Plain,
    /// It is shown, and may be part of the process's start: see [`super::capture`].
    Starting,
    /// It is in `libs2alloc.so`, and is left out.
    Allocator,
    /// It is our handler of SIGSEGV, so the stack starts where the signal came.
    Observer,
    /// A signal handler returns to it.
    SignalReturn,
}

/// One address in a module's code.
pub struct Site {
    pub pc: usize,
    pub module: &'static Module,
    /// How to find the caller, if there is one to find.
    pub rule: Option<Rule>,
    pub role: Role,
    /// A copy of the module's own flag, which spares a load for each frame.
    is_permanent: bool,
    next: Option<&'static Site>,
}

/// A hash table of sites, which only grows. Of two that are added to a bucket at once, one may be
/// lost from it and made again.
pub struct Sites {
    buckets: &'static [Link<Site>; BUCKETS],
    modules: Modules,
    budget: Budget,
}

impl Sites {
    pub fn new() -> Option<Self> {
        Some(Self { buckets: meta::zeroed()?, modules: Modules::new(), budget: Budget::new(16 << 20) })
    }

    #[inline(always)]
    fn bucket(&self, pc: usize) -> &Link<Site> {
        &self.buckets[(mix(0, pc) >> (u64::BITS - BUCKETS.ilog2())) as usize]
    }

    /// The site at `pc`, if that is in a module. `callee` is the site before it in this walk.
    #[inline(always)]
    pub fn get(&self, pc: usize, callee: Option<&Site>) -> Option<&'static Site> {
        let mut next = self.bucket(pc).get();
        while let Some(site) = next {
            let is_checked = || callee.is_some_and(|callee| core::ptr::eq(callee.module, site.module));
            if site.pc == pc && (site.is_permanent || is_checked() || site.module.still_holds(pc)) {
                return Some(site);
            }
            next = site.next;
        }
        self.add(pc)
    }

    #[cold]
    #[inline(never)]
    fn add(&self, pc: usize) -> Option<&'static Site> {
        let site = image::containing(pc, |image| self.describe(image, pc))?;
        self.budget.spend(size_of::<Site>())?;
        let site = meta::place(Site { next: self.bucket(pc).get(), ..site })?;
        self.bucket(pc).set(Some(site));
        Some(site)
    }

    fn describe(&self, image: &Image, pc: usize) -> Option<Site> {
        let module = self.modules.of(image)?;
        let function = image.unwind_index().and_then(|index| eh_frame::find(|at| image.bytes(at), index, pc));
        let start = function.as_ref().map(|function| function.start);
        let role = if Memory::new().is_signal_return(pc + 1) {
            Role::SignalReturn
        } else if start == Some(segv::observing_function()) {
            Role::Observer
        } else if module.is_allocator {
            Role::Allocator
        } else if image.is_loader() || start == Some(libc::pthread_getattr_np as *const () as usize) {
            Role::Starting
        } else {
            Role::Plain
        };
        let rule = function.and_then(|function| rule::at(&function, pc));
        Some(Site { pc, module, rule, role, is_permanent: module.is_permanent, next: None })
    }
}
