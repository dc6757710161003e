//! Stacks as text for people.

use std::env;

use crate::Frame;
use crate::text::printable;

/// Frames that come this many times in a row are printed once.
const RECURSION: usize = 3;
/// So many frames of Rust's runtimes in a row are folded into a line.
const FOLDED: usize = 2;

/// The length of the shortest cycle that `frames` starts with, and how often it comes.
fn cycle(frames: &[String]) -> Option<(usize, usize)> {
    let rounds = |len| frames.chunks_exact(len).take_while(|round| *round == &frames[..len]).count();
    (1..=frames.len() / RECURSION).map(|len| (len, rounds(len))).find(|&(_, rounds)| rounds >= RECURSION)
}

/// The line that stands for the runtimes' frames at the start of `frames`, and their number.
fn fold(frames: &[Frame]) -> Option<(String, usize)> {
    let mut runtimes: Vec<_> = frames.iter().map_while(Frame::runtime).collect();
    let len = runtimes.len();
    runtimes.sort_unstable();
    runtimes.dedup();
    (len >= FOLDED).then(|| (format!("    ... {len} frames of {}", runtimes.join(", ")), len))
}

/// The lines of one stack's frames. As in Rust's own backtraces, `RUST_BACKTRACE=full` keeps every frame.
pub fn frames(frames: &[Frame], is_cut: bool) -> Vec<String> {
    let folds = env::var_os("RUST_BACKTRACE").is_none_or(|value| value != "full");
    let texts: Vec<_> = frames.iter().map(Frame::to_string).collect();
    let (mut lines, mut depth) = (Vec::new(), 0);
    while depth < texts.len() {
        // The innermost frame says what the program called.
        if let Some((line, len)) = fold(&frames[depth..]).filter(|_| folds && depth != 0) {
            lines.push(line);
            depth += len;
            continue;
        }
        let (len, rounds) = cycle(&texts[depth..]).unwrap_or((1, 1));
        lines.extend((depth..depth + len).map(|depth| format!("    #{depth} {}", texts[depth])));
        if rounds > 1 {
            let what = if len == 1 { "that frame".into() } else { format!("those {len} frames") };
            lines.push(format!("    ... {what} {} times more", rounds - 1));
        }
        depth += len * rounds;
    }
    lines.extend(is_cut.then(|| "    ... the stack is cut here".into()));
    lines
}

/// Joins lines, whatever they hold, into text that is safe for a terminal.
pub fn text(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line) + "\n").collect()
}
