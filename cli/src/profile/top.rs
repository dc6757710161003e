//! The stacks that hold most, as text for people.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use s2alloc_symbols::print;
use s2alloc_symbols::profile::{Estimate, Figures, Ledger, NOT_KEPT, Stack, Stacks};

use super::Measure;
use crate::live::{amount, in_blocks};
use crate::text::counted;

fn words(estimate: Estimate) -> String {
    in_blocks(estimate.bytes, estimate.blocks())
}

fn sum<'a>(all: impl IntoIterator<Item = &'a Figures>) -> Figures {
    let mut sum = Figures::default();
    all.into_iter().for_each(|figures| sum.add(*figures));
    sum
}

pub fn heading(measure: Measure) -> &'static str {
    match measure {
        Measure::Peak => "Live at the peak",
        Measure::Live => "Still live",
        Measure::Allocated => "Allocated in all",
        Measure::ShortLived => "Freed within a millisecond",
    }
}

/// A compiler makes copies of a line, and those are one to a reader.
fn by_lines(stacks: &Stacks) -> Vec<(&Stack, Figures)> {
    let mut merged = BTreeMap::<Vec<String>, _>::new();
    for stack in &stacks.stacks {
        let lines = stacks.frames(stack).map(ToString::to_string).collect();
        merged.entry(lines).or_insert((stack, Figures::default())).1.add(stack.figures);
    }
    merged.into_values().collect()
}

/// The first `count` stacks by one measure, and a line for the rest.
fn ranking(stacks: &Stacks, merged: &[(&Stack, Figures)], measure: Measure, count: usize) -> Vec<String> {
    let mut ranked: Vec<_> = merged.iter().filter(|(_, figures)| measure.weight(figures) != 0).collect();
    ranked.sort_by_key(|(_, figures)| Reverse(measure.weight(figures)));
    let from = |first: usize| sum(ranked[first..].iter().map(|(_, figures)| figures));
    let total = measure.weight(&from(0)) as f64;
    let share =
        |part: &Figures| format!("{} ({:.1}%)", words(measure.of(part)), 100.0 * measure.weight(part) as f64 / total);

    let mut lines = Vec::new();
    for (stack, figures) in ranked.iter().take(count) {
        let of_all = if measure == Measure::Allocated {
            String::new()
        } else {
            format!(", of {} ever allocated", words(figures.allocated))
        };
        lines.extend([String::new(), format!("{}{of_all} at:", share(figures))]);
        let frames: Vec<_> = stacks.frames(stack).cloned().collect();
        lines.extend(if frames.is_empty() { vec![format!("    {NOT_KEPT}")] } else { print::frames(&frames, false) });
    }
    if ranked.len() > count {
        let others = counted((ranked.len() - count) as u64, "other stack", "other stacks");
        lines.extend([String::new(), format!("{} at {others}", share(&from(count)))]);
    }
    lines
}

fn method(ledger: &Ledger) -> String {
    if ledger.interval == 1 {
        "from every block".into()
    } else {
        format!("from a sample in every {}", amount(ledger.interval))
    }
}

pub fn of_process(title: &str, ledger: &Ledger, stacks: &Stacks, count: usize) -> String {
    let live = sum(stacks.stacks.iter().map(|stack| &stack.figures)).live;
    let first = format!("{title}: about {} live, {}", words(live), method(ledger));
    print::text(&[vec![first], ranking(stacks, &by_lines(stacks), Measure::Live, count)].concat())
}

pub fn of_program(title: &str, ledger: &Ledger, stacks: &Stacks, measures: &[Measure], count: usize) -> String {
    let (merged, total) = (by_lines(stacks), sum(stacks.stacks.iter().map(|stack| &stack.figures)));
    let mut lines = vec![format!("{title}: {}", method(ledger))];
    for &measure in measures {
        let ending = if measure == Measure::Live { " at the end" } else { "" };
        lines.extend([String::new(), format!("== {}{ending}: {}", heading(measure), words(measure.of(&total)))]);
        lines.extend(ranking(stacks, &merged, measure, count));
    }
    print::text(&lines)
}
