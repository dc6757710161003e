"""The workloads, in sets: real programs, bare patterns, work across threads, and large blocks."""

import sys
from pathlib import Path

import libraries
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
PATTERNS = ["pair", "churn", "churn2", "medium", "handoff", "tree", "threads"]
THREADED = ["relay", "outlive", "batches", "spread", "bignum"]
LARGE_PATTERNS = ["append", "buffers", "arrays"]
LARGE = ["numpy", "asyncio", *LARGE_PATTERNS]
SETS = {"programs": list(PROGRAMS), "patterns": PATTERNS, "threaded": THREADED, "large": LARGE}

# Without this, Python serves small objects from pools of its own.
VARIABLES = ["PYTHONMALLOC=malloc"]


def command(name: str) -> list[str | Path]:
    if name in PATTERNS + LARGE_PATTERNS:
        return [program("patterns"), name]
    if name in THREADED:
        return [program("threaded"), name]
    if name == "asyncio":
        return [require("/usr/bin/python3"), INPUT / "echo.py"]
    if name == "numpy":
        libraries.require("numpy")
        # OpenBLAS's idle threads would spin beside the loop.
        settings = [f"PYTHONPATH={libraries.FOLDER}", "OPENBLAS_NUM_THREADS=1"]
        return ["env", *settings, sys.executable, INPUT / "temporaries.py"]
    return [require(PROGRAMS[name][0]), *PROGRAMS[name][1:]]


def select(words: str) -> dict[str, list[str | Path]]:
    """The commands for a comma list of sets and workloads."""
    names = [name for word in words.split(",") for name in SETS.get(word, [word])]
    known = [name for members in SETS.values() for name in members]
    for name in names:
        if name not in known:
            fail(f"no workload {name}; choose from {', '.join([*SETS, *known])}")
    return {name: command(name) for name in names}
