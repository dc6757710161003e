use s2alloc_symbols::Frame;

use super::*;
use crate::faults::facts::Facts;
use crate::faults::{Report, Stacks};

fn finding(kind: &str, functions: &[&str]) -> Finding {
    let frame = |function: &&str| Frame {
        function: Some((*function).into()),
        file: Some("/src/third_party/zip/read.cc".into()),
        line: Some(1),
        module: "/usr/lib/libfoo.so.1.2".into(),
        ..Frame::default()
    };
    let (facts, (message, stacks, witnesses)) = (Facts { kind: kind.into(), ..Facts::default() }, Default::default());
    let whole = Stacks { allocated: functions.iter().map(frame).collect(), ..Stacks::default() };
    Finding::new(Report { message, facts, stacks, count: 1, witnesses, origin: None }, whole)
}

fn covers_stack(text: &str, kind: &str, functions: &[&str]) -> bool {
    let mut suppressions = Suppressions::default();
    assert_eq!(suppressions.parse("known", text), [], "{text}");
    suppressions.cover(&finding(kind, functions))
}

fn covers(line: &str, kind: &str, function: &str) -> bool {
    covers_stack(line, kind, &[function])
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
        assert_eq!(covers(&format!("overflow:{pattern}"), "overflow", function), expected, "{pattern}");
    }
}

#[test]
fn a_pattern_for_leaks_matches_any_part_unless_it_is_anchored() {
    let cases = [
        ("cache_entry", true),
        ("^make_cache", true),
        ("^cache_entry", false),
        ("entry$", true),
        ("cache$", false),
        ("make*ent", true),
        ("party/zi", true),
        ("libfo", true),
        ("read.cc:2", false),
    ];
    for (pattern, expected) in cases {
        assert_eq!(covers(&format!("leak:{pattern}"), "leak", "make_cache_entry"), expected, "{pattern}");
    }
}

#[test]
fn a_block_matches_the_innermost_frames_in_order() {
    let cases = [
        ("Memcheck:Leak fun:malloc fun:a fun:b", true),
        ("Memcheck:Leak fun:_Znwm fun:a", true),
        ("Memcheck:Leak fun:malloc fun:realloc fun:a", true),
        ("Memcheck:Leak fun:a", false),
        ("Memcheck:Leak fun:malloc fun:b", false),
        ("Memcheck:Leak ... fun:b fun:c", true),
        ("Memcheck:Leak ... fun:b fun:b", false),
        ("Memcheck:Leak ... fun:c ... fun:a", false),
        ("Memcheck:Leak fun:*alloc ... fun:main ...", true),
        ("Memcheck:Leak fun:malloc obj:*/libfoo.so* src:read.cc:1 src:read.*", true),
        ("Memcheck:Leak fun:malloc src:read.cc:2", false),
        ("Memcheck:Leak match-leak-kinds:definite,possible ...", true),
        ("Memcheck:Leak match-leak-kinds:reachable ...", false),
        ("Helgrind,Memcheck:Leak ...", true),
        ("drd:ConflictingAccess ...", false),
        ("Memcheck:Addr4 ...", false),
        ("Memcheck:Param write(buf) ...", false),
    ];
    for (lines, expected) in cases {
        let block = format!("{{\n a name\n {}\n}}", lines.replace(' ', "\n"));
        assert_eq!(covers_stack(&block, "leak", &["a", "b", "c", "main"]), expected, "{lines}");
    }
}

#[test]
fn a_bad_block_is_refused_by_its_line() {
    let cases = [
        ("{\nname\nMemcheck:Leak\nfun:f", 1, "no closing"),
        ("{\nMemcheck:Leak\nfun:f\nfun:g\n}", 3, "not a tool and a kind"),
        ("{\nname\nMemcheck:Laek\nfun:f\n}", 3, "not a tool and a kind"),
        ("{\nname\nMemcheck:Leak\nmalloc\n}", 4, "not a frame"),
        ("{\nname\nMemcheck:Leak\nmatch-leak-kinds: some\n}", 4, "not a kind of leak"),
        ("{\nname\nMemcheck:Leak\n}", 1, "no frames"),
    ];
    for (text, line, words) in cases {
        let mistakes = Suppressions::default().parse("known", text);
        assert!(
            matches!(&mistakes[..], [(number, mistake)] if *number == line && mistake.contains(words)),
            "{mistakes:?}"
        );
    }
}

#[test]
fn a_generated_block_covers_its_fault_and_no_other() {
    for kind in crate::faults::facts::kinds() {
        let block = Suppressions::generate(&finding(kind, &["odd #name\u{7}", "main"])).join("\n");
        assert!(covers_stack(&block, kind, &["odd #name\u{7}", "main"]), "{block}");
        assert!(!covers_stack(&block, kind, &["other", "main"]), "{block}");
    }
}
