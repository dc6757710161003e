"""What the commands in this folder share: allocators, runs and tables."""

import argparse
import atexit
import functools
import json
import os
import platform
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

HERE = Path(__file__).resolve().parent
RELEASE = HERE.parent / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
PEERS_DIR = Path(os.environ.get("S2ALLOC_PEERS", Path.home() / ".cache/s2alloc/peers"))
PROFILES = ["fast", "default", "strict", "paper"]
PEERS = ["mimalloc-secure", "snmalloc-checks", "scudo", "hardened-light", "hardened"]

ALLOCATOR_HELP = f"""\
An ALLOCATOR is glibc, a profile of this checkout ({", ".join(PROFILES)}), a peer that
benches/setup built ({", ".join(PEERS)}),
or the path of a library. `profiles` and `peers` stand for all of them.
ALLOCATOR@OPTIONS also sets S2ALLOC_OPTIONS, as in default@sweep=on."""

T = TypeVar("T")
Json = dict[str, Any]
Command = Sequence[str | Path]


def fail(message: str) -> NoReturn:
    progress("")
    sys.exit(f"{Path(sys.argv[0]).name}: {message}")


def progress(message: str) -> None:
    """Shows what is running on stderr: in place on a terminal, else a line at a time."""
    if sys.stderr.isatty():
        print(f"\r\033[K{message}", end="", file=sys.stderr, flush=True)
    elif message:
        print(message, file=sys.stderr, flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def numbers(text: str) -> list[int]:
    return [positive(part) for part in text.split(",")]


def command_line(doc: str | None, default: str, runs: int) -> argparse.ArgumentParser:
    """A parser with the arguments that every command takes."""
    parser = argparse.ArgumentParser(
        description=doc,
        epilog=ALLOCATOR_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("allocators", nargs="*", metavar="ALLOCATOR", default=default.split(), help=f"({default})")
    add("-n", "--runs", type=positive, default=runs, help=f"runs of each measurement ({runs})")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser


@functools.cache
def scratch() -> Path:
    """A folder that lasts as long as this command. Servers that drop root can read it."""
    path = Path(tempfile.mkdtemp(prefix="s2alloc-bench-"))
    path.chmod(0o755)
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


def require(program: str | Path) -> str:
    return shutil.which(program) or fail(f"{program} is missing; see benches/README.md")


def output_of(command: Command, **how: Any) -> str:
    """Runs a command that has to succeed."""
    require(command[0])
    done = subprocess.run(command, capture_output=True, text=True, check=False, **how)
    if done.returncode != 0:
        fail(f"{shlex.join(map(str, command))} ended with {done.returncode}\n{done.stderr}")
    return str(done.stdout)


@functools.cache
def program(name: str) -> Path:
    """Compiles programs/NAME.c so that every call to the allocator stays in."""
    path = scratch() / name
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-U_FORTIFY_SOURCE"]
    flags += [f"-fno-builtin-{call}" for call in ("malloc", "free")]
    source = HERE / "programs" / f"{name}.c"
    output_of([os.environ.get("CC", "cc"), *flags, source, "-o", path, "-ldl"])
    return path


@functools.cache
def release_build() -> Path:
    progress("cargo build --release")
    output_of(["cargo", "build", "--release"], cwd=HERE.parent)
    return RELEASE


@functools.cache
def snapshot(library: Path) -> Path:
    """A copy of a library, so that a rebuild cannot change it in the middle of a run."""
    folder = Path(tempfile.mkdtemp(dir=scratch()))
    folder.chmod(0o755)
    copy = Path(shutil.copyfile(library, folder / library.name))
    copy.chmod(0o755)
    return copy


def plain_environment() -> dict[str, str]:
    ours = ("LD_PRELOAD", "S2ALLOC_OPTIONS")
    return {name: value for name, value in os.environ.items() if name not in ours}


@dataclass(frozen=True)
class Allocator:
    name: str
    library: Path | None = None
    options: str = ""

    def variables(self) -> dict[str, str]:
        if self.library is None:
            return {}
        return {"LD_PRELOAD": str(self.library), "S2ALLOC_OPTIONS": self.options}

    def environment(self) -> dict[str, str]:
        return plain_environment() | self.variables()

    def is_s2alloc(self) -> bool:
        return self.library is not None and b"S2ALLOC_OPTIONS" in self.library.read_bytes()


GLIBC = Allocator("glibc")


def check_loads(found: Allocator) -> None:
    """A program runs on despite a bad library or a misspelt option, and would measure nothing."""
    environment = found.environment() | {"LD_DEBUG": "bindings"}
    trial = subprocess.run(["ls"], env=environment, capture_output=True, check=False)
    lines = trial.stderr.decode(errors="replace").splitlines()
    warnings = [line for line in lines if "LD_PRELOAD" in line or "S2ALLOC_OPTIONS:" in line]
    if trial.returncode != 0 or warnings:
        fail("\n".join([f"{found.name} does not load cleanly", *warnings]))
    if not any(f" to {found.library} " in line and "`malloc'" in line for line in lines):
        fail(f"{found.name} does not replace malloc")


def allocator(spec: str) -> Allocator:
    if spec == GLIBC.name:
        return GLIBC
    base, _, options = spec.partition("@")
    if base in PROFILES:
        library = release_build() / "libs2alloc.so"
        options = f"{base},{options}".rstrip(",")
    elif "/" in base or base.endswith(".so"):
        library = Path(base).resolve()
    else:
        library = PEERS_DIR / f"{base}.so"
    if not library.is_file():
        fail(f"{spec}: there is no {library}" + ("; run benches/setup" if base in PEERS else ""))
    found = Allocator(spec, snapshot(library), options)
    check_loads(found)
    return found


def allocators(specs: Sequence[str]) -> list[Allocator]:
    groups = {"profiles": PROFILES, "peers": PEERS}
    names = [name for spec in specs for name in groups.get(spec, [spec])]
    return [allocator(name) for name in dict.fromkeys(names)]


class Run(NamedTuple):
    status: int
    seconds: float
    kib: int
    output: bytes


def measure(command: Command, under: Allocator, timeout: int = 120) -> Run:
    """One run's wall time and peak RSS. The command may start with NAME=VALUE words."""
    variables = [f"{name}={value}" for name, value in under.variables().items()]
    done = subprocess.run(
        [program("measure"), str(timeout), *variables, *command],
        env=plain_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    seconds, kib = done.stderr.split()[-2:]
    return Run(done.returncode, float(seconds), int(kib), done.stdout)


def interleaved(label: str, runs: int, items: Sequence[T]) -> Iterator[T]:
    """Every item once a round, in a new order each time, so that drift favours none."""
    for done in range(runs):
        if done % max(1, runs // 20) == 0:
            progress(f"{label}: round {done + 1} of {runs}")
        yield from random.sample(items, len(items))
    progress("")


def ratios(tops: Sequence[float], bottoms: Sequence[float]) -> list[float]:
    """Round by round, so that a slow spell of the machine cancels out."""
    return [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Markdown, padded so that it also reads well on a terminal."""
    progress("")
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"{title}\n")
    for row in [header, ["-" * width for width in widths], *rows]:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")
    print(flush=True)


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cpu = models[0] if models else platform.machine()
    cores = len(os.sched_getaffinity(0))
    return f"{cpu}, {cores} cores, Linux {platform.release()}, {' '.join(platform.libc_ver())}"


def save(path: Path | None, results: Json) -> None:
    if path:
        origin = {"command": shlex.join(sys.argv), "machine": machine()}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(origin | results) + "\n")


def load(path: Path, *keys: str) -> Json:
    try:
        results: Json = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        fail(f"{path}: {error}")
    if any(key not in results for key in keys):
        fail(f"{path} holds the results of another command")
    return results
