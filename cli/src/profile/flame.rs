//! A profile as a flame graph.

use std::io;

use inferno::flamegraph::color::{BasicPalette, Palette};
use inferno::flamegraph::{Options, from_lines};
use s2alloc_symbols::profile::{NOT_KEPT, Stacks};

use super::{Measure, top};
use crate::text::printable;

pub fn svg(title: &str, stacks: &Stacks, measure: Measure) -> io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for stack in stacks.stacks.iter().filter(|stack| measure.weight(&stack.figures) != 0) {
        // A semicolon parts the frames, and a number after a space is a count.
        let mut names: Vec<_> = stacks
            .frames(stack)
            .map(|frame| printable(&frame.name()).replace(';', ",").replace(' ', "\u{a0}"))
            .collect();
        names.reverse();
        let folded = if names.is_empty() { NOT_KEPT.into() } else { names.join(";") };
        lines.push(format!("{folded} {}", measure.weight(&stack.figures)));
    }
    if lines.is_empty() {
        return Err(io::Error::other("no sampled block is of that measure, so there is nothing to draw"));
    }
    let (mut options, mut svg) = (Options::default(), Vec::new());
    options.title = format!("{title}: {}", top::heading(measure).to_lowercase());
    options.count_name = if measure == Measure::ShortLived { "blocks" } else { "bytes" }.into();
    (options.colors, options.deterministic) = (Palette::Basic(BasicPalette::Mem), true);
    from_lines(&mut options, lines.iter().map(String::as_str), &mut svg).map_err(io::Error::other)?;
    Ok(svg)
}
