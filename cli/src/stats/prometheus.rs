//! Readings in Prometheus's text format, in which all samples of a metric must lie together.

use std::fmt::{self, Display};

use super::figures::{ClassRow, Figures, Reading};

/// A metric's name, its help, and how to get its value from a `T`.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

const OF_HEAP: [Metric<Figures>; 13] = [
    ("live_blocks", "Blocks that have been allocated and not freed", |heap| heap.live_blocks),
    ("live_bytes", "Bytes that were asked for in live blocks", |heap| heap.live_bytes),
    ("large_blocks", "Live blocks that have a mapping each", |heap| heap.large_blocks),
    ("large_bytes", "Bytes that were asked for in large blocks", |heap| heap.large_bytes),
    ("resident_bytes", "Bytes of pages handed out and not given back, and of metadata", |heap| heap.resident_bytes),
    ("mapped_bytes", "Bytes of address space, metadata included", |heap| heap.mapped_bytes),
    ("metadata_bytes", "Bytes of metadata in use", |heap| heap.metadata_bytes),
    ("guards", "Guards in place", |heap| heap.guards),
    ("guards_denied_total", "Guards that the budget of mappings or the system has denied", |heap| heap.guards_denied),
    ("caches", "Threads that have a cache", |heap| heap.caches),
    ("sweeps_total", "Sweeps completed", |heap| heap.sweeps),
    ("quarantined_bytes", "Freed bytes that wait for a sweep", |heap| heap.quarantined_bytes),
    ("held_bytes", "Freed bytes that the last sweep found stale pointers to", |heap| heap.held_bytes),
];

const OF_CLASS: [Metric<ClassRow>; 5] = [
    ("class_sub_bags", "Sub-bags of a class", |class| class.sub_bags),
    ("class_slots", "Slots of a class", |class| class.slots),
    ("class_live_blocks", "Live blocks of a class", |class| class.live_blocks),
    ("class_live_bytes", "Bytes that were asked for in a class's live blocks", |class| class.live_bytes),
    ("class_resident_bytes", "Bytes of a class's pages that may be in memory", |class| class.resident_bytes),
];

/// It displays as one whole exposition.
pub struct Exposition<'a>(pub &'a [Reading]);

impl Display for Exposition<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = |reading: &Reading| [label("program", &reading.program), label("pid", reading.process)].join(",");
        let with = |labels: &str, name: &str, value: &dyn Display| format!("{labels},{}", label(name, value));
        let heaps = self.0.iter().flat_map(|reading| reading.heaps.iter().map(move |heap| (reading, heap)));
        let heaps: Vec<_> = heaps.map(|(reading, heap)| (with(&who(reading), "module", &heap.module), heap)).collect();

        let options = heaps.iter().map(|(labels, heap)| (with(labels, "options", &heap.options), 1));
        family(out, "info", "The options in force", options)?;
        family(out, "threads", "Threads of the process", self.0.iter().map(|reading| (who(reading), reading.threads)))?;
        let faults = heaps.iter().flat_map(|(labels, heap)| {
            heap.faults.iter().map(move |(kind, count)| (with(labels, "kind", kind), count))
        });
        family(out, "faults_total", "Faults found", faults)?;
        for (name, help, value) in OF_HEAP {
            family(out, name, help, heaps.iter().map(|(labels, heap)| (labels, value(heap))))?;
        }
        let pauses = heaps.iter().map(|(labels, heap)| (labels, heap.longest_pause_ns as f64 / 1e9));
        family(out, "longest_pause_seconds", "The longest that a sweep has stopped the program", pauses)?;
        for (name, help, value) in OF_CLASS {
            let classes = heaps.iter().flat_map(|(labels, heap)| {
                heap.classes.iter().map(move |class| (with(labels, "slot_size", &class.slot_size), value(class)))
            });
            family(out, name, help, classes)?;
        }
        Ok(())
    }
}

fn label(name: &str, value: impl Display) -> String {
    format!("{name}=\"{}\"", value.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn family(
    out: &mut fmt::Formatter<'_>,
    name: &str,
    help: &str,
    mut samples: impl Iterator<Item = (impl Display, impl Display)>,
) -> fmt::Result {
    writeln!(out, "# HELP s2alloc_{name} {help}.")?;
    writeln!(out, "# TYPE s2alloc_{name} {}", if name.ends_with("_total") { "counter" } else { "gauge" })?;
    samples.try_for_each(|(labels, value)| writeln!(out, "s2alloc_{name}{{{labels}}} {value}"))
}
