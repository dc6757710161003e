"""CPython's own regression tests, with every object allocated by `malloc`."""

import os
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from common import Command

from .trial import Trial

PYTHON = "/usr/bin/python3"

# None of these uses the network. Debian 12 ships no test_sqlite3, so tools.py drives that module.
SHORT = """
    array bytes collections ctypes deque dict fork1 gc json list mmap re set struct thread
    threading_local zlib
"""
MORE = """
    ast buffer bz2 codecs compile csv datetime decimal descr email exceptions functools generators
    hashlib io itertools long lzma marshal memoryview ordered_dict pickle queue random statistics
    subprocess tarfile threading unicode wait4 weakref xml_etree_c zipfile
"""

# Cases that sleep, wait with a timeout or compare readings of the clock, so that a busy machine can
# fail them: by module, as patterns for regrtest. Only a report, a crash or a hang in them counts.
BY_THE_CLOCK = {
    "datetime": "test_today test_*now test_tz_aware_arithmetic",
    "email": "test_make_msgid_collisions",
    "fork1": "test_fork1",
    "functools": "test_lru_cache_threaded* *TestCachedProperty.test_threaded",
    "gc": "test_trashcan_threads",
    "io": "*SignalsTest test_daemon_threads_shutdown_* test_slow_close_from_thread",
    "queue": "test_queue",
    "random": "test_autoseed",
    "re": "test_search_anchor_at_beginning test_regression_gh94675",
    "subprocess": "test_subprocess",
    "thread": "test_thread",
    "threading": "test_threading",
    "threading_local": "test_threading_local",
    "wait4": "test_wait4",
}
CRASHED = re.compile(r"crashed \(Exit code -?\d+\)")  # which a deadlock ends in, too

# Only s2alloc gives a block exactly the size that was asked for.
PROBE = """
import ctypes
ctypes.pythonapi.PyObject_Malloc.restype = ctypes.c_void_p
block = ctypes.c_void_p(ctypes.pythonapi.PyObject_Malloc(ctypes.c_size_t(13)))
print(ctypes.CDLL(None).malloc_usable_size(block))
"""

# The whole suite looks up names and opens sockets, so it gets a network with only loopback.
ISOLATED = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
UNPRIVILEGED = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]


def on_s2alloc(trial: Trial) -> dict[str, str]:
    """The environment for the tests, once it is shown to put Python's objects on s2alloc."""
    size = trial.run([PYTHON, "-c", PROBE], trial.preloaded() | {"PYTHONMALLOC": "malloc"})
    if size.strip() != "13":
        trial.fail(f"an object of 13 bytes has {size.strip()}, so it is not on s2alloc")
    trial.expect_served("python3")
    # Some tests count descriptors, and the loader's log would be one more.
    return trial.preloaded(watch_loader=False) | {"PYTHONMALLOC": "malloc"}


def regrtest(*arguments: str) -> list[str]:
    return [PYTHON, "-m", "test", f"-j{os.cpu_count()}", "--timeout=900", *arguments]


def passed(trial: Trial, command: Command, env: dict[str, str], **how: Any) -> set[str]:
    """Runs regrtest, and gives the names of the cases that passed."""
    results = trial.home / "results.xml"
    results.unlink(missing_ok=True)
    output = trial.run([*command, f"--junit-xml={results}"], env, **how)
    if not results.exists():
        trial.fail(f"the suite left no results\n{output}")
    # Messages may hold characters that XML forbids.
    text = re.sub(r"&#\d+;|[\x00-\x08\x0b-\x1f]", "", results.read_text(errors="replace"))
    outcomes = {"error", "failure", "skipped"}
    cases = ElementTree.fromstring(text).iter("testcase")
    return {case.get("name", "") for case in cases if not outcomes & {part.tag for part in case}}


def selection(trial: Trial) -> str:
    names = (SHORT if trial.short else SHORT + MORE).split()
    timed = [name for name in names if name in BY_THE_CLOCK]
    patterns = trial.home / "by-the-clock.txt"
    patterns.write_text("\n".join(word for name in timed for word in BY_THE_CLOCK[name].split()))
    env = on_s2alloc(trial)

    steady = [f"test_{name}" for name in names if BY_THE_CLOCK.get(name) != f"test_{name}"]
    cases = passed(trial, regrtest("-W", f"--ignorefile={patterns}", *steady), env)
    if not cases:
        trial.fail("no test ran")

    command = regrtest("-W", f"--matchfile={patterns}", *(f"test_{name}" for name in timed))
    output = trial.run(command, env, check=False)
    if CRASHED.search(output) or "Tests result: " not in output:
        trial.fail(f"a test crashed\n{output}")
    if "Tests result: SUCCESS" in output:
        rest = "so do those that go by the clock"
    else:
        print(output)
        rest = "some that go by the clock do not, which is allowed"
    return f"{len(cases)} cases of {len(steady)} modules pass, and {rest}"


def whole(trial: Trial, modules: Sequence[str] = ("--exclude", "test_syslog")) -> str:
    """Every case that passes on glibc passes on s2alloc. Needs root, for the network namespace."""
    if os.geteuid() != 0:
        trial.fail("the whole suite needs root, to cut itself off from the network")

    def suite(env: dict[str, str], *filters: str) -> set[str]:
        command = [*ISOLATED, *UNPRIVILEGED, *regrtest(*modules, *filters)]
        return passed(trial, command, env, check=False, timeout=None, user=None, group=None)

    s2alloc = on_s2alloc(trial)
    expected = suite(trial.plain() | {"PYTHONMALLOC": "malloc"})
    found = suite(s2alloc)
    counts = f"{len(expected)} cases pass on glibc and {len(found)} on s2alloc"
    if lost := expected - found:
        # Some cases depend on timing, so each gets a second run.
        again = trial.home / "again.txt"
        again.write_text("\n".join(lost))
        if still := lost - suite(s2alloc, f"--matchfile={again}"):
            trial.fail(f"{counts}; these pass only on glibc:\n" + "\n".join(sorted(still)))
        counts += f"; these passed only at a second run: {', '.join(sorted(lost))}"
    return counts
