//! The public figures. They name nothing else, so that every target has them.

/// The heap's figures. While other threads run they are not those of a single moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Blocks that have been allocated and not freed.
    pub live_blocks: usize,
    /// The bytes that were asked for in those.
    pub live_bytes: usize,
    /// Those of the live blocks that are large, with a mapping each.
    pub large_blocks: usize,
    /// The bytes that were asked for in those.
    pub large_bytes: usize,
    /// Bytes of pages that have been handed out and not given back, and of metadata. Pages that the
    /// program has never touched count too.
    pub resident_bytes: usize,
    /// Bytes of address space, metadata included.
    pub mapped_bytes: usize,
    /// Guards in place.
    pub guards: usize,
    /// Guards that the budget of mappings, or the system, has denied.
    pub guards_denied: usize,
    /// Overflows found.
    pub overflows: usize,
    /// Double frees found.
    pub double_frees: usize,
    /// Invalid frees found.
    pub invalid_frees: usize,
    /// Writes after free found.
    pub writes_after_free: usize,
    /// Sized frees found to give the wrong size.
    pub wrong_sizes: usize,
    /// Tagged pointers that failed their check.
    pub stale_pointers: usize,
    /// Sweeps completed.
    pub sweeps: usize,
    /// Freed bytes that wait for a sweep.
    pub quarantined_bytes: usize,
    /// Those that the last sweep found stale pointers to.
    pub held_bytes: usize,
    /// The longest time for which a sweep has stopped the program, in nanoseconds.
    pub longest_pause_ns: usize,
    /// Faults of every kind.
    pub faults: usize,
    /// Accesses to a guard page, or to a freed block that is large or guarded.
    pub bad_accesses: usize,
    /// Uses of a freed block that were stopped beforehand.
    pub uses_after_free: usize,
    /// Reads outside a block.
    pub over_reads: usize,
    /// Blocks released by another family of functions than they came from.
    pub mismatched_frees: usize,
    /// Copies whose source and destination overlap.
    pub overlaps: usize,
    /// Stacks whose blocks nothing points to.
    pub leaks: usize,
    /// Stacks whose blocks only leaked ones point to.
    pub indirect_leaks: usize,
    /// Crashes reported.
    pub crashes: usize,
}
