//! A reading as text for people. The totals come last, where a long table leaves them on the screen.

use std::fmt::{self, Display};

use super::figures::{ClassRow, Figures, Reading};
use crate::live::{amount, in_blocks};

/// It displays as what `s2alloc stats` prints.
pub struct Text<'a>(pub &'a Reading);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Reading { program, process, time, threads, heaps, .. } = self.0;
        writeln!(out, "{program}, process {process}, at {time}")?;
        for heap in heaps {
            table(out, heap)?;
            totals(out, heap, *threads)?;
        }
        Ok(())
    }
}

fn table(out: &mut fmt::Formatter<'_>, heap: &Figures) -> fmt::Result {
    let mut row = |[slot, sub_bags, slots, live, bytes, resident]: [&dyn Display; 6]| {
        writeln!(out, "{slot:>8} {sub_bags:>9} {slots:>11} {live:>11} {bytes:>13} {resident:>13}")
    };
    row([&"slot", &"sub-bags", &"slots", &"live", &"live bytes", &"resident"])?;
    for ClassRow { slot_size, sub_bags, slots, live_blocks, live_bytes, resident_bytes } in &heap.classes {
        row([slot_size, sub_bags, slots, live_blocks, live_bytes, resident_bytes])?;
    }
    row([&"large", &"", &"", &heap.large_blocks, &heap.large_bytes, &heap.large_resident_bytes])?;
    row([&"metadata", &"", &"", &"", &"", &heap.metadata_bytes])?;
    row([&"total", &"", &"", &heap.live_blocks, &heap.live_bytes, &heap.resident_bytes])
}

fn totals(out: &mut fmt::Formatter<'_>, heap: &Figures, threads: u64) -> fmt::Result {
    let faults = heap.faults.iter().filter(|(_, count)| **count != 0).map(|(kind, count)| format!("{kind}: {count}"));
    let faults = faults.reduce(|all, next| format!("{all}; {next}")).unwrap_or_else(|| "none".into());
    let sweeps = format!(
        "{}; {} quarantined, {} held by stale pointers; longest pause {} us",
        heap.sweeps,
        amount(heap.quarantined_bytes),
        amount(heap.held_bytes),
        heap.longest_pause_ns / 1000
    );
    let lines = [
        ("heap of", heap.module.clone()),
        ("options", heap.options.clone()),
        ("live", in_blocks(heap.live_bytes, heap.live_blocks)),
        ("resident", amount(heap.resident_bytes)),
        ("mapped", amount(heap.mapped_bytes)),
        ("threads", format!("{threads}, {} with a cache", heap.caches)),
        ("guards", format!("{}, and {} denied", heap.guards, heap.guards_denied)),
        ("faults", faults),
        ("sweeps", if heap.is_swept { sweeps } else { "off".into() }),
    ];
    lines.iter().try_for_each(|(title, value)| writeln!(out, "{title:>8}  {value}"))
}
