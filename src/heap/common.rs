//! What every part of a heap needs: its options, its secrets, its budget of mappings and its way to report.

use super::small::class::Classes;
use super::space::guards::Guards;
use super::space::retention::Retention;
use crate::defence::secrets::Secrets;
use crate::options::Options;
use crate::report::{Call, Fault};
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{MacKey, meta};

/// Where a heap sends its faults. It may be called with the heap's locks held.
pub type Reporter = fn(&Fault, Call);

/// When freed memory may serve again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    /// Once it has been through a quarantine.
    Delayed,
    /// It is wiped and parked, with its addresses, until the heap's owner unparks it.
    WhenUnparked,
}

/// Nothing in it is locked.
pub struct Common {
    /// The options in force.
    pub options: &'static Options,
    /// The size classes.
    pub classes: Classes,
    /// The key and the random stream.
    pub secrets: Secrets,
    /// The budget of mappings.
    pub guards: Guards,
    /// What the program has asked of `mallopt`.
    pub retention: Retention,
    /// The bytes that have ever been parked, if reuse is [`Reuse::WhenUnparked`]. They count before they are.
    pub parked: Option<AtomicUsize>,
    /// The bytes that the heap's owner has unparked.
    pub unparked: AtomicUsize,
    reporter: Reporter,
    fresh: AtomicUsize,
    numbered: AtomicUsize,
}

impl Common {
    pub(super) fn new(
        options: &Options,
        reuse: Reuse,
        key: &'static MacKey,
        reporter: Reporter,
    ) -> Option<&'static Self> {
        let parks = reuse == Reuse::WhenUnparked;
        let common = meta::place(Self {
            options: meta::place(*options)?,
            classes: Classes::new(options, parks)?,
            secrets: Secrets::new(key),
            guards: Guards::new(options),
            retention: Retention::default(),
            parked: parks.then(AtomicUsize::default),
            unparked: AtomicUsize::new(0),
            reporter,
            fresh: AtomicUsize::new(0),
            numbered: AtomicUsize::new(0),
        })?;
        Some(common)
    }

    /// Sends a fault to the heap's owner.
    #[cold]
    pub fn report(&self, fault: Fault, call: Call) {
        (self.reporter)(&fault, call);
    }

    /// Notes pages that are coming into memory, for which idle ones may have to go.
    pub fn note_fresh(&self, bytes: usize) {
        self.fresh.fetch_add(bytes, Relaxed);
    }

    /// The bytes that have been noted since the last call, if there are any.
    #[inline]
    pub fn take_fresh(&self) -> Option<usize> {
        (self.fresh.load(Relaxed) != 0).then(|| self.fresh.swap(0, Relaxed))
    }

    /// A number that no other sub-bag or large record has. Side tables go by it.
    pub fn next_number(&self) -> usize {
        self.numbered.fetch_add(1, Relaxed)
    }
}
