//! Files that name known faults, a `KIND:PATTERN` on each line.

use std::fs;
use std::path::PathBuf;

use wildmatch::WildMatch;

use super::message::{INDIRECT_LEAK, KINDS, LEAK};
use crate::failure::{Cause, Failure};
use crate::symbols::Frame;
use crate::text::{decoded, printable};

/// A file of another sort would give an error for every line.
const MISTAKES_SHOWN: usize = 10;

struct Rule {
    kind: WildMatch,
    /// Without one, the rule covers every fault of its kind.
    pattern: Option<WildMatch>,
}

#[derive(Default)]
pub struct Suppressions(Vec<Rule>);

/// A kind, however its words were joined.
fn spelling(kind: &str) -> String {
    kind.to_lowercase().split([' ', '\t', '-', '_']).filter(|word| !word.is_empty()).collect()
}

impl Rule {
    /// A blank line or a comment gives `None`.
    fn parse(line: &str) -> Result<Option<Self>, String> {
        // A lambda's name has a `#` too, but not after a space.
        let comment = line.match_indices('#').find(|&(at, _)| at == 0 || line[..at].ends_with(char::is_whitespace));
        let line = line[..comment.map_or(line.len(), |(at, _)| at)].trim();
        if line.is_empty() {
            return Ok(None);
        }
        let (name, pattern) = line.split_once(':').map_or((line, "*"), |(name, pattern)| (name.trim(), pattern.trim()));
        let kind = WildMatch::new(&spelling(name));
        if !KINDS.iter().any(|known| kind.matches(&spelling(known))) {
            return Err(format!(
                "`{name}` is not a kind; a line is KIND:PATTERN, and the kinds are {} and *",
                KINDS.join(", ")
            ));
        }
        // valgrind says what a pattern names, and here any may name anything.
        let pattern = ["fun:", "obj:", "src:"]
            .iter()
            .find_map(|tag| pattern.strip_prefix(tag).filter(|rest| !rest.starts_with(':')))
            .unwrap_or(pattern);
        // LeakSanitizer's anchors say what holds here anyway, and C++ may name the global namespace.
        match pattern.trim_start_matches(['^', ':']).trim_end_matches('$') {
            "" => Err(format!("no pattern follows `{name}:`; `{name}:*` covers every such fault")),
            "*" => Ok(Some(Self { kind, pattern: None })),
            pattern => Ok(Some(Self { kind, pattern: Some(WildMatch::new(pattern)) })),
        }
    }

    fn has_kind(&self, kind: &str) -> bool {
        self.kind.matches(&spelling(kind)) || kind == INDIRECT_LEAK && self.kind.matches(LEAK)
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

impl Suppressions {
    pub fn read(paths: &[PathBuf]) -> Result<Self, Failure> {
        let (mut rules, mut mistakes) = (Vec::new(), Vec::new());
        for path in paths {
            let file = fs::read(path)
                .map_err(|error| Failure::new(Cause::Usage, format!("cannot read {}: {error}", path.display())))?;
            for (line, number) in decoded(&file).replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
                match Rule::parse(line) {
                    Ok(rule) => rules.extend(rule),
                    Err(mistake) => mistakes.push(printable(&format!("{}:{number}: {mistake}", path.display()))),
                }
            }
        }
        mistakes.truncate(MISTAKES_SHOWN);
        if mistakes.is_empty() { Ok(Self(rules)) } else { Err(Failure::new(Cause::Usage, mistakes.join("\n"))) }
    }

    /// Whether a fault with these frames is a known one.
    pub fn cover<'a>(&self, kind: &str, frames: impl Iterator<Item = &'a Frame>) -> bool {
        let patterns: Option<Vec<_>> =
            self.0.iter().filter(|rule| rule.has_kind(kind)).map(|rule| rule.pattern.as_ref()).collect();
        patterns.is_none_or(|patterns| {
            let mut names = frames.filter(|frame| !frame.is_allocator()).flat_map(names);
            !patterns.is_empty() && names.any(|name| patterns.iter().any(|pattern| pattern.matches(&name)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(line: &str, kind: &str, function: &str) -> bool {
        let frame = Frame {
            function: Some(function.into()),
            file: Some("/src/third_party/zip/read.cc".into()),
            line: Some(1),
            module: "/usr/lib/libfoo.so.1.2".into(),
            offset: 0,
            build_id: None,
        };
        Suppressions(Vec::from_iter(Rule::parse(line).unwrap())).cover(kind, [&frame].into_iter())
    }

    #[test]
    fn a_kind_is_matched_however_it_is_spelled() {
        let cases = [
            ("use after free: f", "use after free", true),
            ("Use-After-Free:f", "use after free", true),
            ("\tover_read : f  # since 2.1", "over-read", true),
            ("double free", "double free", true),
            ("*:f", "crash", true),
            ("leak:f", "indirect leak", true),
            ("indirect leak:f", "leak", false),
            ("leak:f", "overflow", false),
            ("# leak:f", "leak", false),
        ];
        for (line, kind, expected) in cases {
            assert_eq!(covers(line, kind, "f"), expected, "{line}");
        }
    }

    #[test]
    fn a_pattern_matches_the_whole_of_a_function_a_module_or_a_file() {
        let method = "zip::Reader::open(char const*, void (*)(int)) const";
        let cases = [
            (method, method, true),
            ("zip::Reader::open", method, true),
            ("^zip::Reader::open$", method, true),
            ("::zip::*", method, true),
            ("zip::Reader::op??", method, true),
            ("zip::Reader", method, false),
            ("open", method, false),
            ("zip::make", "std::vector<int, std::allocator<int> > zip::make<int>(int)", true),
            ("name", "(anonymous namespace)::name[abi:cxx11]()", true),
            ("parse", "parse.constprop.0", true),
            ("Fn::operator()", "Fn::operator()(int)", true),
            ("main::{lambda()#1}::*", "main::{lambda()#1}::operator()() const", true),
            ("libfoo*", "f", true),
            ("libfoo.so", "f", true),
            ("/usr/lib/*", "f", true),
            ("libfo", "f", false),
            ("read.cc", "f", true),
            ("third_party/*", "f", true),
            ("read.cc:1", "f", true),
            ("read.cc:2", "f", false),
            ("f()", "f", true),
            ("fun:f", "f", true),
            ("obj::f", "obj::f", true),
            ("ead.cc", "f", false),
        ];
        for (pattern, function, expected) in cases {
            assert_eq!(covers(&format!("leak:{pattern}"), "leak", function), expected, "{pattern}");
        }
    }
}
