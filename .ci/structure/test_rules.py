"""Each rule, on crates of a few lines."""

import tempfile
import unittest
from pathlib import Path

from structure import rules
from structure.rules import ALLOWING, CORE_BUDGET


def judge(files: dict[str, str]) -> rules.Verdict:
    """Judges a crate with these files under src/. The `mod` lines for them are added."""
    sources = {Path(name): text for name, text in ({"lib.rs": ""} | files).items()}
    for file in list(sources):
        place = file.parent if file.name == "mod.rs" else file.with_suffix("")
        while file.name != "lib.rs" and place.name:
            owner = place.parent / "mod.rs" if place.parent.name else Path("lib.rs")
            if f"mod {place.name};" not in sources.setdefault(owner, ""):
                sources[owner] += f"\nmod {place.name};"
            place = place.parent
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Cargo.toml").write_text('package.name = "s2alloc"')
        for file, text in sources.items():
            (path := Path(folder, "src", file)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return rules.judge(Path(folder))


HEAP = {"heap/mod.rs": "pub use core_::Heap;", "heap/core_.rs": "pub struct Heap;"}


class Layers(unittest.TestCase):
    def test_an_import_may_point_down(self) -> None:
        self.assertEqual(judge(HEAP | {"front.rs": "use crate::heap::Heap;"}).problems, [])

    def test_every_way_to_write_an_upward_import_is_found(self) -> None:
        for text in (
            "use crate::heap::Heap;",
            "use crate::{heap::{Heap as Other}};",
            "use super::heap::{self as up}; fn f(_: up::Heap) {}",
            "use crate::heap::*; fn f(_: Heap) {}",
            "fn f() { use crate::heap::Heap; }",
            "fn f() { g(crate::heap::Heap::new()) }",
            "mod inner { type T = super::super::heap::Heap; }",
            "macro_rules! m { () => { $crate::heap::Heap } }",
            "#[cfg(not(test))] use crate::heap::Heap;",
            "#[cfg(any(test, unix))] use crate::heap::Heap;",
            "#[cfg(test)] fn f() {} use crate::heap::Heap;",
            "struct S { #[cfg(test)] a: u8, b: crate::heap::Heap }",
            "const C: char = '\"'; use crate::heap::Heap; const D: char = '\"';",
        ):
            with self.subTest(text):
                (problem,) = judge(HEAP | {"sys.rs": text}).problems
                self.assertRegex(problem, "^sys imports heap.* src/sys.rs:1 .*src/heap/core_.rs$")

    def test_tests_comments_and_strings_import_nothing(self) -> None:
        use = "use crate::heap::Heap;"
        for file, text in (
            ("sys.rs", f"#[cfg(test)] {use}"),
            (
                "sys.rs",
                f"#[inline] #[cfg(all(test, model))] pub fn f<A, B>() where A: C, {{ {use} }}",
            ),
            ("sys.rs", f'#[cfg(any(test, feature = "shadow"))] mod m {{ {use} }}'),
            ("sys.rs", f"#![cfg(test)] {use}"),
            ("sys.rs", f"/// {use}\n/* /* */ {use} */"),
            ("sys.rs", f'const S: &str = r#"" {use} "#;'),
            ("sys/tests.rs", use),
            ("sys/tests/more.rs", use),
            ("shadow/mod.rs", use),
            ("testing.rs", use),
        ):
            with self.subTest(file=file, text=text):
                self.assertEqual(judge(HEAP | {file: text}).problems, [])

    def test_a_module_needs_a_layer(self) -> None:
        self.assertEqual(judge({"util.rs": ""}).problems, ["src/util.rs is in no layer"])


class Circles(unittest.TestCase):
    def lengths(self, **files: str) -> list[int]:
        problems = judge({f"heap/{name}.rs": text for name, text in files.items()}).problems
        return [problem.count("\n") for problem in problems]

    def test_a_circle_is_given_once_with_each_of_its_imports(self) -> None:
        a, b = "use super::b::B; struct A;", "use super::c::C; struct B;"
        self.assertEqual(self.lengths(a=a, b=b, c="struct C;"), [])
        self.assertEqual(self.lengths(a=a, b=b, c="struct C(super::a::A);"), [3])

    def test_a_file_that_only_exports_is_seen_through(self) -> None:
        for exports in ("pub use a::A; pub use b::b;", "pub use a::*; pub use self::b::*;"):
            with self.subTest(exports):
                a = "pub struct A; fn f() { super::b() }"
                self.assertEqual(self.lengths(mod=exports, a=a, b="pub fn b() {}"), [])
                self.assertEqual(self.lengths(mod=exports, a=a, b="pub fn b(_: super::A) {}"), [2])

    def test_a_parent_with_code_is_a_party(self) -> None:
        self.assertEqual(self.lengths(mod="struct H(a::A);", a="use super::H; struct A;"), [2])

    def test_an_item_that_a_macro_defines_belongs_to_its_file(self) -> None:
        a = "use super::b::B; define!(A);"
        self.assertEqual(self.lengths(a=a, b="use super::a::A; struct B;"), [2])

    def test_an_exported_macro_belongs_to_its_file(self) -> None:
        a = "use super::b::B; #[macro_export] macro_rules! m { () => {} }"
        self.assertEqual(self.lengths(a=a, b="struct B; crate::m!();"), [2])

    def test_only_an_inherent_impl_elsewhere_closes_a_circle(self) -> None:
        for text, expected in (
            ("impl A {}", [2]),
            ("impl<T: Fn() -> u8> super::a::A<T> where T: for<'a> B<'a> {}", [2]),
            ("impl Drop for A {}", []),
            ("impl A for u8 {}", []),
            ("fn f(_: impl A) -> impl A {}", []),
        ):
            with self.subTest(text):
                self.assertEqual(
                    self.lengths(a="struct A;", b=f"use super::a::A; {text}"), expected
                )


class Features(unittest.TestCase):
    def test_the_heap_names_none(self) -> None:
        for name in ("has_sweep", "ContextSlots", "TRACE", "limit", "verify", "Stats", "ObjectId"):
            with self.subTest(name):
                problems = judge({"heap.rs": f"fn f() {{ {name} }}"}).problems
                self.assertEqual(problems, [f"the heap names a feature: src/heap.rs:1 has {name}"])

    def test_other_layers_comments_and_other_words_may(self) -> None:
        heap = '// sweep\nfn delimiter(state: Grids) { "trace" }'
        self.assertEqual(judge({"heap.rs": heap, "front.rs": "fn sweep() {}"}).problems, [])


class Budgets(unittest.TestCase):
    def test_only_lines_of_code_count(self) -> None:
        text = '//! Job.\n\nfn f() {\n    // Why.\n    g("a\n b"); // Why.\n}\n'
        tests = "#[cfg(test)]\nmod checks {\n    fn t() {}\n}\n"
        self.assertEqual(judge({"sys.rs": text + tests}).lines["sys"], 4)

    def test_each_budget_holds_to_the_line(self) -> None:
        rest = CORE_BUDGET - 2500
        core = f"api + front + heap + defence + sys + linux is 1 lines over its {CORE_BUDGET}"
        for counts, expected in (
            ({"api": 500, "sys": 2000, "heap": rest, "features": 10}, []),
            ({"api": 501, "sys": 2000}, ["api + sys + linux is 1 lines over its 2500"]),
            ({"front": 1, "defence": 2500, "heap": rest}, [core]),
        ):
            with self.subTest(counts):
                files = {
                    f"{layer}.rs": f"{ALLOWING}\n" + "m!();\n" * (count - 1)
                    for layer, count in counts.items()
                }
                self.assertEqual(judge(files).problems, expected)

    def test_only_files_that_allow_unsafe_count_as_unsafe(self) -> None:
        files = {"api.rs": "m!();\n", "sys.rs": f"{ALLOWING}\nm!();\n"}
        self.assertEqual(judge(files).unsafe_lines, 2)
