//! What a hook is told. It names nothing else, so that every target has it.

/// One report, as a hook gets it. See [`set_report_hook`](crate::set_report_hook).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Report<'a> {
    /// The kind of fault, such as `overflow` or `double free`.
    pub kind: &'static str,
    /// The report's first line, from the kind to the call that noticed. It follows the key `redact`.
    pub message: &'a str,
    /// The block's address, or without a block, the pointer's. There is none with `redact=on`.
    pub address: Option<usize>,
    /// The block's size.
    pub size: Option<usize>,
    /// A number that is the same for one bug in any run of one build.
    pub signature: u64,
    /// How often this process has had the fault.
    pub count: u64,
    /// Whether the process is to end once the hook has returned. A handler of the program's may still prevent that.
    pub is_fatal: bool,
    /// The kernel's ID of the thread that noticed.
    pub thread: usize,
    /// The stack that allocated the block, if that is known: addresses in code, innermost first, and up to 64 of them.
    pub allocated: &'a [usize],
    /// The stack that freed it.
    pub freed: &'a [usize],
    /// The stack that noticed.
    pub noticed: &'a [usize],
}
