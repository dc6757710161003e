"""The fifteen workloads: six real programs and nine bare allocation patterns."""

from pathlib import Path

from common import HERE, fail, program, require

INPUT = HERE / "workloads"
PROGRAMS: dict[str, list[str | Path]] = {
    "python": ["/usr/bin/python3", INPUT / "ast_json.py"],
    "lua": ["lua5.4", INPUT / "trees.lua"],
    "sqlite": ["sqlite3", ":memory:", f'.read "{INPUT}/orders.sql"'],
    "jq": ["jq", "-n", "-f", INPUT / "group.jq"],
    "perl": ["perl", INPUT / "hashes.pl"],
    "clang": ["clang++-19", "-c", "-o", "/dev/null", INPUT / "templates.cc"],
}
PATTERNS = ["pair", "churn", "churn2", "medium", "handoff", "tree", "append", "buffers", "threads"]
SETS = {"programs": list(PROGRAMS), "patterns": PATTERNS}

# Without this, Python serves small objects from pools of its own.
VARIABLES = ["PYTHONMALLOC=malloc"]


def command(name: str) -> list[str | Path]:
    if name in PATTERNS:
        return [program("patterns"), name]
    return [require(PROGRAMS[name][0]), *PROGRAMS[name][1:]]


def select(words: str) -> dict[str, list[str | Path]]:
    """The commands for a comma list of sets and workloads."""
    names = [name for word in words.split(",") for name in SETS.get(word, [word])]
    known = [*PROGRAMS, *PATTERNS]
    for name in names:
        if name not in known:
            fail(f"no workload {name}; choose from {', '.join([*SETS, *known])}")
    return {name: command(name) for name in names}
