//! valgrind's suppressions: a name, a kind, and patterns for the innermost frames of one stack, between braces.

use s2alloc::internal::Kind;
use s2alloc_symbols::{Frame, up_to_main};
use wildmatch::WildMatch;

use super::line::spelling;
use super::{Mistake, quoted, without_comment};
use crate::faults::facts::{INDIRECT_LEAK, LEAK, kinds};
use crate::faults::finding::Finding;
use crate::machine_code::Callees;
use crate::text::printable;

/// The tool of a block for a kind of fault that valgrind lacks. valgrind skips such blocks.
const OWN_TOOL: &str = "s2alloc";
/// What valgrind shows for the functions that it replaces.
const REPLACEMENTS: &str = "/usr/libexec/valgrind/vgpreload_memcheck-amd64-linux.so";
const BELOW_MAIN: &str = "(below main)";
/// valgrind reads no more of a block.
const MOST_FRAMES: usize = 24;

const ALLOCATING: [&str; 16] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "valloc",
    "_Znwm",
    "_Znam",
    "_ZnwmRKSt9nothrow_t",
    "_ZnamRKSt9nothrow_t",
    "_ZnwmSt11align_val_t",
    "_ZnamSt11align_val_t",
    "_ZnwmSt11align_val_tRKSt9nothrow_t",
    "_ZnamSt11align_val_tRKSt9nothrow_t",
];
const RELEASING: [&str; 10] = [
    "free",
    "realloc",
    "_ZdlPv",
    "_ZdaPv",
    "_ZdlPvm",
    "_ZdaPvm",
    "_ZdlPvSt11align_val_t",
    "_ZdaPvSt11align_val_t",
    "_ZdlPvmSt11align_val_t",
    "_ZdaPvmSt11align_val_t",
];

/// The faults that a block is for.
enum Class {
    Leak {
        direct: bool,
        indirect: bool,
    },
    Access,
    Argument,
    Free,
    Overlap,
    /// One of our own kinds, as [`spelling`] gives it.
    Own(String),
    /// Such as uses of uninitialized memory.
    NeverReported,
}

enum Step {
    /// Any number of frames.
    Gap,
    Function(WildMatch),
    Object(WildMatch),
    Source(WildMatch, Option<u32>),
}

pub struct Rule {
    class: Class,
    steps: Vec<Step>,
}

/// A frame as valgrind would see it.
#[derive(Clone, Default)]
struct Seen<'a> {
    /// The first is the one that valgrind is likeliest to use.
    functions: Vec<String>,
    object: &'a str,
    source: Option<(&'a str, u32)>,
}

/// A fault as valgrind would see it.
pub struct Subject<'a> {
    finding: &'a Finding,
    /// The frames that valgrind may have before ours: those of the allocator, or of a function that it replaces.
    heads: Vec<Vec<Seen<'a>>>,
    frames: Vec<Seen<'a>>,
}

impl Step {
    fn parse(line: &str) -> Option<Self> {
        if line == "..." {
            return Some(Self::Gap);
        }
        match line.split_once(':').map(|(tag, pattern)| (tag, pattern.trim_start()))? {
            ("fun", pattern) => Some(Self::Function(WildMatch::new(pattern))),
            ("obj", pattern) => Some(Self::Object(WildMatch::new(pattern))),
            ("src", pattern) => {
                let numbered = pattern.rsplit_once(':').and_then(|(file, line)| Some((file, Some(line.parse().ok()?))));
                let (file, line) = numbered.unwrap_or((pattern, None));
                Some(Self::Source(WildMatch::new(file), line))
            }
            _ => None,
        }
    }

    fn matches(&self, frame: &Seen) -> bool {
        match self {
            Self::Gap => false,
            Self::Function(pattern) => frame.functions.iter().any(|name| pattern.matches(name)),
            Self::Object(pattern) => {
                // valgrind has the path with its links followed.
                let real = || std::fs::canonicalize(frame.object).ok();
                pattern.matches(frame.object) || real().is_some_and(|path| pattern.matches(&path.to_string_lossy()))
            }
            Self::Source(pattern, number) => frame.source.is_some_and(|(path, line)| {
                let name = path.rsplit('/').next().unwrap_or(path);
                (pattern.matches(name) || pattern.matches(path)) && number.is_none_or(|number| number == line)
            }),
        }
    }
}

impl Class {
    /// `None` for a block of another tool's.
    fn parse(line: &str) -> Result<Option<Self>, String> {
        let bad = || format!("`{}` is not a tool and a kind, such as Memcheck:Leak", quoted(line));
        let (tools, kind) = line.split_once(':').filter(|_| Step::parse(line).is_none()).ok_or_else(bad)?;
        let has = |tool: &str| tools.split(',').any(|name| name.trim().eq_ignore_ascii_case(tool));
        if has(OWN_TOOL) {
            let known = kinds().map(spelling).into_iter().find(|known| *known == spelling(kind));
            return known.map(|kind| Some(Self::Own(kind))).ok_or_else(bad);
        }
        if !has("Memcheck") {
            return Ok(None);
        }
        Ok(Some(match kind.trim().trim_end_matches(|digit: char| digit.is_ascii_digit()) {
            "Leak" => Self::Leak { direct: true, indirect: true },
            "Addr" => Self::Access,
            "Param" => Self::Argument,
            "Free" => Self::Free,
            "Overlap" => Self::Overlap,
            "Cond" | "Value" | "Jump" | "User" | "CoreMem" | "Mempool" | "FishyValue" | "ReallocZero" | "BadAlign"
            | "BadSize" | "SizeMismatch" | "AlignMismatch" => Self::NeverReported,
            _ => return Err(bad()),
        }))
    }

    /// Takes in the value of `match-leak-kinds`.
    fn narrow(&mut self, list: &str) -> Result<(), String> {
        let names: Vec<_> = list.split(',').map(str::trim).collect();
        let known = ["definite", "indirect", "possible", "reachable", "all", "none"];
        if let Some(name) = names.iter().find(|name| !known.contains(name)) {
            return Err(format!("`{}` is not a kind of leak; they are {}", quoted(name), known.join(", ")));
        }
        let has = |name| names.contains(&name) || names.contains(&"all");
        if let Self::Leak { direct, indirect } = self {
            (*direct, *indirect) = (has("definite"), has("indirect"));
        }
        Ok(())
    }

    /// The one that valgrind would give a fault.
    fn of(Finding { facts, whole, .. }: &Finding) -> Self {
        let is_access = whole.is_access && !facts.is(Kind::Crash) || !whole.written.is_empty();
        let is_free =
            [Kind::DoubleFree, Kind::InvalidFree, Kind::MismatchedFree, Kind::WrongSize].map(|kind| facts.is(kind));
        match () {
            () if facts.is_leak() => Self::Leak { direct: facts.kind == LEAK, indirect: facts.kind == INDIRECT_LEAK },
            () if facts.is(Kind::Overlap) => Self::Overlap,
            () if is_free.contains(&true) => Self::Free,
            () if is_access => Self::Access,
            () => Self::Own(spelling(&facts.kind)),
        }
    }
}

impl Rule {
    /// Reads the `lines` that follow the brace on line `start`, and gives the block's name too. That of another tool's is `None`.
    pub fn parse<'a>(
        start: usize,
        lines: &mut impl Iterator<Item = (usize, &'a str)>,
    ) -> Result<Option<(&'a str, Self)>, Mistake> {
        let mut body = Vec::new();
        loop {
            match lines.next().map(|(number, line)| (number, without_comment(line))) {
                Some((_, "}")) => break,
                Some((_, "{")) | None => return Err((start, "this block has no closing `}`".into())),
                Some(line) => body.push(line),
            }
        }
        let [(_, name), (number, kind), rest @ ..] = &body[..] else {
            return Err((start, "a block has a name, a kind such as Memcheck:Leak, and frames".into()));
        };
        let Some(mut class) = Class::parse(kind).map_err(|mistake| (*number, mistake))? else { return Ok(None) };
        let mut steps = Vec::new();
        for (index, &(number, line)) in rest.iter().enumerate() {
            if let Some(step) = Step::parse(line) {
                steps.push(step);
            } else if let Some(list) = line.strip_prefix("match-leak-kinds:") {
                class.narrow(list).map_err(|mistake| (number, mistake))?;
            } else if index != 0 || !matches!(class, Class::Argument | Class::NeverReported) {
                // Those kinds first name a parameter.
                return Err((number, format!("`{}` is not a frame; that is fun:, obj:, src: or ...", quoted(line))));
            }
        }
        if steps.is_empty() {
            return Err((start, "this block has no frames".into()));
        }
        Ok(Some((name, Self { class, steps })))
    }

    pub fn covers(&self, subject: &Subject) -> bool {
        let facts = &subject.finding.facts;
        let is_its_class = match (&self.class, Class::of(subject.finding)) {
            (Class::Leak { direct, indirect }, Class::Leak { direct: is_direct, .. }) => {
                if is_direct {
                    *direct
                } else {
                    *indirect
                }
            }
            (Class::Argument, Class::Access) => facts.function.is_some(),
            (Class::Access, Class::Access) | (Class::Free, Class::Free) | (Class::Overlap, Class::Overlap) => true,
            (Class::Own(kind), _) => *kind == spelling(&facts.kind),
            _ => false,
        };
        is_its_class
            && subject.heads.iter().any(|head| self.starts(&head.iter().chain(&subject.frames).collect::<Vec<_>>()))
    }

    /// Whether the steps match the first of `frames`. Each run between gaps takes the first place that fits it.
    fn starts(&self, mut frames: &[&Seen]) -> bool {
        self.steps.split(|step| matches!(step, Step::Gap)).enumerate().all(|(index, run)| {
            let fits = |&at: &usize| {
                frames.len() - at >= run.len() && run.iter().zip(&frames[at..]).all(|(step, frame)| step.matches(frame))
            };
            let found = (0..=if index == 0 { 0 } else { frames.len() }).find(fits);
            found.inspect(|at| frames = &frames[at + run.len()..]).is_some()
        })
    }
}

impl<'a> Seen<'a> {
    fn of(frame: &'a Frame) -> Self {
        let mut functions: Vec<_> = frame.symbols.iter().chain(&frame.function).cloned().collect();
        if frame.is_libc() {
            // One function has several names there.
            let plain = |name: &String| {
                name.trim_start_matches("__GI_").trim_start_matches("__libc_").trim_start_matches('_').to_owned()
            };
            functions.extend(functions.iter().map(plain).collect::<Vec<_>>());
        }
        if functions.is_empty() {
            functions.push("???".into());
        }
        if frame.function.as_ref().is_some_and(|name| name.starts_with("__libc_start_")) {
            functions.push(BELOW_MAIN.into());
        }
        Self { functions, object: &frame.module, source: frame.file.as_deref().zip(frame.line) }
    }

    fn replaced(functions: &[&str]) -> Self {
        Self { functions: functions.iter().map(|&name| name.into()).collect(), object: REPLACEMENTS, source: None }
    }
}

impl<'a> Subject<'a> {
    pub fn of(finding: &'a Finding, callees: &mut Callees) -> Self {
        let stack = Self::stack(finding);
        // The allocator's frames are not kept, but the caller's code shows which function it was.
        let mut called = |names: &[&str]| {
            let callee = stack.first().and_then(|frame| callees.of(frame)).filter(|name| names.contains(name));
            callee.map_or_else(|| Seen::replaced(names), |name| Seen::replaced(&[name]))
        };
        let heads = match (Class::of(finding), &finding.facts.function) {
            (Class::Leak { .. }, _) => {
                let called = called(&ALLOCATING);
                // In valgrind, `realloc` of null goes on to `malloc`, and the aligned ones to `memalign`.
                let inner = [("realloc", "malloc"), ("posix_memalign", "memalign"), ("aligned_alloc", "memalign")];
                let inner = inner.iter().filter(|(outer, _)| called.functions.iter().any(|name| name == outer));
                let inner = inner.flat_map(|(_, name)| {
                    [vec![Seen::replaced(&[name])], vec![Seen::replaced(&[name]), called.clone()]]
                });
                [vec![called.clone()]].into_iter().chain(inner).collect()
            }
            (Class::Free, _) => vec![vec![called(&RELEASING)]],
            (_, Some(function)) => {
                let names = [
                    function,
                    &format!("__{function}"),
                    &format!("__libc_{function}"),
                    &format!("{function}@@GLIBC_2.14"),
                ];
                vec![vec![Seen::replaced(&names.map(String::as_str))]]
            }
            _ => vec![Vec::new()],
        };
        Self { finding, heads, frames: stack.iter().map(Seen::of).collect() }
    }

    /// The one stack that a block is matched with.
    fn stack(finding: &Finding) -> &[Frame] {
        let whole = &finding.whole;
        let in_the_act = Some(&whole.noticed).filter(|_| finding.facts.is_caught_in_the_act());
        let mut stacks = [&whole.written].into_iter().chain(in_the_act).chain([&whole.allocated, &whole.noticed]);
        let stack = stacks.find(|stack| !stack.is_empty()).map_or(&[][..], Vec::as_slice);
        &stack[stack.iter().rposition(Frame::is_allocator).map_or(0, |last| last + 1)..]
    }

    /// The lines of a block that covers it.
    pub fn block(&self) -> Vec<String> {
        let Finding { kind, facts, .. } = self.finding;
        let name = self.finding.place().and_then(|frame| frame.function.as_deref());
        let mut body = vec![quoted(&name.map_or(kind.clone(), |name| format!("{kind} in {name}")))];
        match Class::of(self.finding) {
            Class::Leak { direct, .. } => {
                body.push("Memcheck:Leak".into());
                body.push(format!("match-leak-kinds: {}", if direct { "definite" } else { "indirect" }));
            }
            Class::Access => body
                .push(format!("Memcheck:Addr{}", facts.len.filter(|len| [2, 4, 8, 16, 32].contains(len)).unwrap_or(1))),
            Class::Free => body.push("Memcheck:Free".into()),
            Class::Overlap => body.push("Memcheck:Overlap".into()),
            _ => body.push(format!("{OWN_TOOL}:{}", kind.replace(' ', "-"))),
        }
        // What could not be read back, or would start a comment, is left to a wildcard.
        let pattern = |text: &str| -> String {
            text.chars()
                .map(|letter| {
                    if letter == '#' || printable(&letter.to_string()).len() != letter.len_utf8() {
                        '?'
                    } else {
                        letter
                    }
                })
                .collect()
        };
        let head = self.heads[0].iter().map(|seen| match &seen.functions[..] {
            [first, ..] if facts.function.is_some() => format!("fun:{first}"),
            [only] => format!("fun:{only}"),
            _ => "obj:*vgpreload_memcheck*".into(),
        });
        let shown = up_to_main(Self::stack(self.finding)).len();
        let frames = self.frames[..shown].iter().map(|seen| match seen.functions[0].as_str() {
            "???" => format!("obj:{}", pattern(seen.object)),
            name => format!("fun:{}", pattern(name)),
        });
        let mut steps: Vec<_> = head.chain(frames).take(MOST_FRAMES).collect();
        steps.extend(steps.is_empty().then(|| "...".into()));
        let body = body.into_iter().chain(steps).map(|line| format!("   {line}"));
        ["{".into()].into_iter().chain(body).chain(["}".into()]).collect()
    }
}
