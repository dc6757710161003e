//! Suppressions of one line, `KIND:PATTERN`. Those for leaks are LeakSanitizer's.

use s2alloc_symbols::{Frame, up_to_main};
use wildmatch::WildMatch;

use super::quoted;
use crate::faults::facts::{INDIRECT_LEAK, LEAK, kinds};
use crate::faults::stacks::Stacks;

pub struct Rule {
    kind: WildMatch,
    /// Without one, the rule covers every fault of its kind.
    whole: Option<WildMatch>,
    /// For leaks, the same as LeakSanitizer reads it: it may match any part of a name, unless it is anchored.
    part: Option<WildMatch>,
}

/// What a pattern may call the frames of one fault.
pub struct Names {
    whole: Vec<String>,
    /// The functions, modules and files, as they are.
    plain: Vec<String>,
}

/// A kind, however its words were joined.
pub fn spelling(kind: &str) -> String {
    kind.to_lowercase().split([' ', '\t', '-', '_']).filter(|word| !word.is_empty()).collect()
}

impl Rule {
    pub fn parse(line: &str) -> Result<Self, String> {
        let (name, pattern) = line.split_once(':').map_or((line, "*"), |(name, pattern)| (name.trim(), pattern.trim()));
        let kind = WildMatch::new(&spelling(name));
        if !kinds().iter().any(|known| kind.matches(&spelling(known))) {
            let (name, kinds) = (quoted(name), kinds().join(", "));
            return Err(format!("`{name}` is not a kind; a line is KIND:PATTERN, and the kinds are {kinds} and *"));
        }
        // valgrind says what a pattern names, and here any may name anything.
        let pattern = ["fun:", "obj:", "src:"]
            .iter()
            .find_map(|tag| pattern.strip_prefix(tag).filter(|rest| !rest.starts_with(':')))
            .unwrap_or(pattern);
        // C++ may name the global namespace.
        match pattern.trim_start_matches(['^', ':']).trim_end_matches('$') {
            "" => Err(format!("no pattern follows `{name}:`; `{name}:*` covers every such fault")),
            "*" => Ok(Self { kind, whole: None, part: None }),
            bare => {
                let [start, end] = [pattern.starts_with('^'), pattern.ends_with('$')]
                    .map(|is_anchored| if is_anchored { "" } else { "*" });
                let part = (spelling(name) == LEAK).then(|| WildMatch::new(&format!("{start}{bare}{end}")));
                Ok(Self { kind, whole: Some(WildMatch::new(bare)), part })
            }
        }
    }

    pub fn covers<'a>(&self, kind: &str, names: impl FnOnce() -> &'a Names) -> bool {
        let is_its_kind = self.kind.matches(&spelling(kind)) || kind == INDIRECT_LEAK && self.kind.matches(LEAK);
        is_its_kind
            && self.whole.as_ref().is_none_or(|whole| {
                let names = names();
                let is_in = |pattern: &WildMatch, names: &[String]| names.iter().any(|name| pattern.matches(name));
                is_in(whole, &names.whole) || self.part.as_ref().is_some_and(|part| is_in(part, &names.plain))
            })
    }
}

impl Names {
    pub fn of(stacks: &Stacks<Frame>) -> Self {
        let frames =
            stacks.each().into_iter().flat_map(|stack| up_to_main(stack)).filter(|frame| !frame.is_allocator());
        let plain = frames.clone().flat_map(|frame| frame.function.iter().chain(&frame.file).chain([&frame.module]));
        Self { plain: plain.cloned().collect(), whole: frames.flat_map(names).collect() }
    }
}

/// A C++ function's name up to its list of parameters.
fn without_parameters(function: &str) -> &str {
    let Some(close) = function.rfind(')').filter(|&at| !function[at..].contains([':', '>'])) else { return function };
    let mut depth = 0;
    let open = function[..=close].rfind(|letter| {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        depth == 0
    });
    &function[..open.unwrap_or(function.len())]
}

/// A name as the source has it: with no return type, template arguments, ABI tag or suffix of a compiler's copy.
fn as_written(name: &str) -> String {
    let mut depth = 0;
    let mut name = name.replace("(anonymous namespace)::", "");
    name.retain(|letter| {
        let was_outside = depth == 0;
        depth += i32::from("<[".contains(letter)) - i32::from(">]".contains(letter));
        was_outside && depth == 0
    });
    name.rsplit(' ').next().and_then(|name| name.split('.').next()).unwrap_or_default().into()
}

/// A path, and what follows each of its slashes.
fn tails(path: &str) -> impl Iterator<Item = &str> {
    [path].into_iter().chain(path.match_indices('/').map(|(at, _)| &path[at + 1..]))
}

/// All that a pattern may call a frame.
fn names(frame: &Frame) -> Vec<String> {
    let mut names = Vec::new();
    if let Some(function) = &frame.function {
        let name = without_parameters(function);
        names.extend([function.clone(), name.into(), format!("{name}()")]);
        names.extend((!name.contains("operator") && !name.starts_with('<')).then(|| as_written(name)));
    }
    let unversioned = frame.module.rfind(".so.").map(|at| &frame.module[..at + ".so".len()]);
    let place = frame.file.as_ref().zip(frame.line).map(|(file, line)| format!("{file}:{line}"));
    let paths = [Some(frame.module.as_str()), unversioned, frame.file.as_deref(), place.as_deref()];
    names.extend(paths.into_iter().flatten().flat_map(tails).map(String::from));
    names
}
