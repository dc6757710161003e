//! The heap's statistics in glibc's terms: `mallinfo`, `malloc_stats` and `malloc_info`.

use core::ffi::c_int;
use core::fmt::{self, Write};

use super::figures::{Row, describe, free_slots, gather, rows};
use crate::heap::Heap;
use crate::report;

/// `struct mallinfo` or `struct mallinfo2`: `arena`, `ordblks`, `smblks`, `hblks`, `hblkhd`,
/// `usmblks`, `fsmblks`, `uordblks`, `fordblks` and `keepcost`.
#[repr(C)]
pub struct Mallinfo<T>([T; 10]);

/// `mallinfo2`. Large blocks count as glibc's mapped ones do, apart from the rest.
pub fn wide(heap: Option<&Heap>) -> Mallinfo<usize> {
    let all = heap.map(gather).unwrap_or_default();
    let free_slots = heap.map_or(0, free_slots);
    let used = all.live_bytes.saturating_sub(all.large_bytes);
    let arena = all.resident_bytes.saturating_sub(all.large_bytes).max(used);
    Mallinfo([arena, free_slots, 0, all.large_blocks, all.large_bytes, 0, 0, used, arena - used, 0])
}

/// `mallinfo`, whose figures stop at the largest `int`.
pub fn narrow(heap: Option<&Heap>) -> Mallinfo<c_int> {
    Mallinfo(wide(heap).0.map(|figure| figure.try_into().unwrap_or(c_int::MAX)))
}

/// `malloc_stats`, which prints to standard error.
pub fn print(heap: Option<&Heap>) {
    if let Some(heap) = heap {
        describe(heap, report::print);
    }
}

struct Pieces<W>(W);

impl<W: FnMut(&[u8]) -> bool> Write for Pieces<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0(text.as_bytes()).then_some(()).ok_or(fmt::Error)
    }
}

/// `malloc_info`'s document, in pieces. Answers whether `write` took them all.
pub fn write_xml(heap: Option<&Heap>, write: impl FnMut(&[u8]) -> bool) -> bool {
    let (mut out, all) = (Pieces(write), heap.map(gather).unwrap_or_default());
    let mut document = || {
        writeln!(out, "<malloc version=\"s2alloc-1\">")?;
        if let Some(heap) = heap {
            for Row { slot_size: size, slots, live_blocks: live, live_bytes: bytes, .. } in &mut rows(heap) {
                writeln!(out, "<class size=\"{size}\" slots=\"{slots}\" live=\"{live}\" bytes=\"{bytes}\"/>")?;
            }
        }
        writeln!(out, "<total type=\"live\" count=\"{}\" size=\"{}\"/>", all.live_blocks, all.live_bytes)?;
        writeln!(out, "<total type=\"mmap\" count=\"{}\" size=\"{}\"/>", all.large_blocks, all.large_bytes)?;
        writeln!(out, "<system type=\"current\" size=\"{}\"/>", all.resident_bytes)?;
        writeln!(out, "<aspace type=\"total\" size=\"{}\"/>", all.mapped_bytes)?;
        writeln!(out, "</malloc>")
    };
    document().is_ok()
}
