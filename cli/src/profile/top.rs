//! The stacks that hold most, as text for people.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use super::accounts::Estimate;
use super::stacks::{NOT_KEPT, Stacks};
use crate::live::{Process, amount, in_blocks};
use crate::text::{counted, printable};

fn words(estimate: Estimate) -> String {
    in_blocks(estimate.bytes, estimate.blocks())
}

fn sum(estimates: impl Iterator<Item = Estimate>) -> Estimate {
    let mut sum = Estimate::default();
    estimates.for_each(|estimate| sum.add(estimate));
    sum
}

/// The first `count` of them, and a line for the rest.
pub fn text(process: &Process, interval: u64, stacks: &Stacks, count: usize) -> String {
    // A compiler makes copies of a line, and those are one to a reader.
    let mut by_lines = BTreeMap::<Vec<String>, [Estimate; 2]>::new();
    for stack in &stacks.stacks {
        let [live, allocated] = by_lines.entry(stacks.frames(stack).map(ToString::to_string).collect()).or_default();
        live.add(stack.live);
        allocated.add(stack.allocated);
    }
    let mut ranked: Vec<_> = by_lines.into_iter().filter(|(_, [live, _])| live.bytes != 0).collect();
    ranked.sort_by_key(|(_, [live, _])| Reverse(live.bytes));
    let held = |from: usize| sum(ranked[from..].iter().map(|(_, [live, _])| *live));
    let total = held(0);
    let share = |part: Estimate| format!("{} ({:.1}%)", words(part), 100.0 * part.bytes as f64 / total.bytes as f64);

    let (name, id, interval) = (&process.name, process.id, amount(interval));
    let mut text = format!("{name}, process {id}: about {} live, from a sample in every {interval}\n", words(total));
    for (frames, [live, allocated]) in ranked.iter().take(count) {
        _ = writeln!(text, "\n{}, of {} ever allocated at:", share(*live), words(*allocated));
        if frames.is_empty() {
            _ = writeln!(text, "    {NOT_KEPT}");
        }
        for (depth, frame) in frames.iter().enumerate() {
            _ = writeln!(text, "    #{depth} {}", printable(frame));
        }
    }
    if ranked.len() > count {
        _ = writeln!(
            text,
            "\n{} at {}",
            share(held(count)),
            counted((ranked.len() - count) as u64, "other stack", "other stacks")
        );
    }
    text
}
