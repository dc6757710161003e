//! The stacks in a report, and the hashes that tell one bug from another.

use s2alloc_inspect::identity::file_name;
pub use s2alloc_inspect::image::Edition;

use super::fault::{Detail, Entry, Fault, Kind};
use crate::sys::mix;

/// The frames of each stack that count for a signature, unless the allocator's own come first. More would make
/// each way to one bug a bug of its own, and fewer would end within a container's code.
const TELLING: usize = 8;
const TELLING_WITH_OWN: usize = 32;

/// An address in the file of a module.
#[derive(Clone, Copy)]
pub struct NamedFrame {
    pub path: &'static [u8],
    pub edition: &'static Edition,
    pub offset: usize,
    /// Whether the module is libc or its like, which differ from host to host.
    pub is_system: bool,
}

/// The occasions that a report may have a stack for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Allocated,
    Freed,
    /// The store that did the damage, if the CPU has recorded it.
    Written,
    Noticed,
}

impl Occasion {
    /// In the order of a report.
    pub const ALL: [Self; 4] = [Self::Allocated, Self::Freed, Self::Written, Self::Noticed];

    /// What it is called in text, given whether the call that noticed is the bad access itself.
    pub fn title(self, is_access: bool) -> &'static str {
        if is_access && self == Self::Noticed { "accessed" } else { self.name() }
    }

    /// Its field in JSON.
    pub(super) fn name(self) -> &'static str {
        ["allocated", "freed", "written", "noticed"][self as usize]
    }
}

/// The stacks of one fault.
pub trait Stacks {
    /// One stack's frames, innermost first. There are none if it is not known.
    fn frames(&self, occasion: Occasion) -> impl Iterator<Item = NamedFrame>;
    /// Whether a stack has more frames than were kept.
    fn is_cut(&self, _: Occasion) -> bool {
        false
    }
    /// Whether they start with the allocator's own.
    fn start_in_allocator(&self) -> bool;
    /// Whether those that allocated and freed are known only because the block happened to be sampled.
    fn are_by_chance(&self) -> bool {
        false
    }
}

/// A number that is the same for one bug in any run of one build, on any host. It goes by every frame if `whole`.
///
/// Damage is noticed by whichever call comes by, so that stack counts only if the call is the block's own end and nothing
/// better is known. Without any stack, blocks of about one size are taken for the same.
pub fn signature(fault: &Fault, entry: Entry, stacks: &impl Stacks, whole: bool) -> u64 {
    let bytes = |hash, bytes: &[u8]| bytes.iter().fold(hash, |hash, &byte| mix(hash, byte.into()));
    // What any block would have shown must not get a second signature from a sample.
    let block_counts = !stacks.are_by_chance() || fault.kind == Kind::BadAccess;
    let is_traced = block_counts && stacks.frames(Occasion::Allocated).next().is_some();
    let is_own_end = fault.kind == Kind::Overflow && matches!(entry, Entry::Free | Entry::Realloc);
    let noticing_counts = !matches!(fault.detail, Detail::Changed(_)) || is_own_end && !is_traced;
    let depth = match (whole, stacks.start_in_allocator()) {
        (true, _) => usize::MAX,
        (_, true) => TELLING_WITH_OWN,
        _ => TELLING,
    };
    let (mut hash, mut is_told) = (bytes(0, fault.kind.name().as_bytes()), false);
    for occasion in
        [Occasion::Allocated, Occasion::Freed].into_iter().chain(noticing_counts.then_some(Occasion::Noticed))
    {
        let depth = if block_counts || occasion == Occasion::Noticed { depth } else { 0 };
        for frame in stacks.frames(occasion).filter(|frame| whole || !frame.is_system).take(depth) {
            let module = if let Edition::BuildId(id) = frame.edition { id } else { file_name(frame.path) };
            (hash, is_told) = (mix(bytes(hash, module), frame.offset), true);
        }
        hash = mix(hash, 1);
    }
    if is_told { hash } else { mix(hash, fault.block.map_or(0, |block| block.size.leading_zeros() as usize)) }
}
