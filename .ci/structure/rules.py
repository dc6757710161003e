"""The rules. Each yields a message for every place that breaks it."""

import re
import tomllib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from structure.imports import Import, imports
from structure.modules import Source
from structure.tokens import Token, code_lines, sequences

PACKAGES = (".", "inspect", "linux", "ffi", "cli")

# Imports point down this list. The last two are crates, and the others are modules of src/.
LAYERS = (
    "lib",
    "api",
    "front",
    "features",
    "heap",
    "defence",
    "report",
    "options",
    "sys",
    "inspect",
    "linux",
)

# What the default profile runs, and so what an auditor has to read.
CORE, CORE_BUDGET = ("api", "front", "heap", "defence", "sys", "linux"), 7400
UNSAFE, UNSAFE_BUDGET = ("api", "sys", "linux"), 2500
ALLOWING = "#![allow(unsafe_code)]"  # the crates deny it, so a file needs this line

FEATURE_WORD = re.compile(
    r"\b(sweep\w*|swept|contexts?|trac(e[drs]?|ing)|verif\w+|stats|statistics|ids|object id"
    r"|(?<!wipe )limit(s|ed|ing)?)\b"  # `wipe_limit` is an option of the core's
)


def layer_of(file: Path) -> str | None:
    """None for the C library and the command, which only use the layers."""
    folder = file.parts[0]
    return Path(file.parts[1]).stem if folder == "src" else folder if folder in LAYERS else None


def unplaced_files(files: Sequence[Path]) -> Iterator[str]:
    for file in files:
        if layer_of(file) not in (None, *LAYERS):
            yield f"{file} is in no layer"


def upward_imports(edges: Sequence[Import]) -> Iterator[str]:
    for each in edges:
        source, target = layer_of(each.source), layer_of(each.target)
        if source in LAYERS and target in LAYERS and LAYERS.index(target) < LAYERS.index(source):
            yield f"{source} imports {target}, which is above it: {each.evidence}"


def shortest_circle(first: Import, leaving: Mapping[Path, Sequence[Import]]) -> list[Import]:
    routes, reached = deque([[first]]), {first.target}
    while routes:
        route = routes.popleft()
        if route[-1].target == first.source:
            return route
        for each in leaving.get(route[-1].target, ()):
            if each.target not in reached:
                reached.add(each.target)
                routes.append([*route, each])
    return []


def circles(edges: Sequence[Import]) -> Iterator[str]:
    """The shortest first, leaving out those that share an import with one already given."""
    leaving: dict[Path, list[Import]] = {}
    for each in edges:
        leaving.setdefault(each.source, []).append(each)
    shown: set[Import] = set()
    for circle in sorted((shortest_circle(each, leaving) for each in edges), key=len):
        if circle and shown.isdisjoint(circle):
            shown.update(circle)
            yield "\n    ".join(["a circle of imports:", *(each.evidence for each in circle)])


def named_features(files: Mapping[Path, Sequence[Token]]) -> Iterator[str]:
    for file, tokens in files.items():
        if layer_of(file) != "heap":
            continue
        lines: dict[str, int] = {}
        for sequence in sequences(tokens):
            for token in sequence:
                words = re.sub(r"_|(?<=[a-z0-9])(?=[A-Z])", " ", token.text).lower()
                if token.is_name and FEATURE_WORD.search(words):
                    lines[token.text] = min(token.line, lines.get(token.text, token.line))
        for name, line in lines.items():
            yield f"the heap names a feature: {file}:{line} has {name}"


@dataclass(frozen=True)
class Verdict:
    problems: list[str]
    lines: dict[str, int]  # of code, in each layer of the core
    unsafe_lines: int  # those of them in modules that allow `unsafe`

    def total(self, layers: Sequence[str]) -> int:
        return sum(self.lines[layer] for layer in layers)


def judge(checkout: Path) -> Verdict:
    source = Source(checkout)
    crates = {}
    for package in map(Path, PACKAGES):
        for root in (package / "src/lib.rs", package / "src/main.rs"):
            if (checkout / root).exists():
                manifest = tomllib.loads((checkout / package / "Cargo.toml").read_text())
                name = manifest["package"]["name"].replace("-", "_")
                crates[name if root.stem == "lib" else str(root)] = source.load(root)
    edges = imports(crates)
    lines, unsafe_lines = dict.fromkeys(CORE, 0), 0
    for file, tokens in source.files.items():
        if (layer := layer_of(file)) in lines:
            lines[layer] += code_lines(tokens)
            if layer in UNSAFE and ALLOWING in (checkout / file).read_text().splitlines():
                unsafe_lines += code_lines(tokens)
    problems = [
        *unplaced_files(list(source.files)),
        *upward_imports(edges),
        *circles(edges),
        *named_features(source.files),
    ]
    verdict = Verdict(problems, lines, unsafe_lines)
    for layers, count, budget in (
        (CORE, verdict.total(CORE), CORE_BUDGET),
        (UNSAFE, unsafe_lines, UNSAFE_BUDGET),
    ):
        if (excess := count - budget) > 0:
            problems.append(f"{' + '.join(layers)} is {excess} lines over its {budget}")
    return verdict
