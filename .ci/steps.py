"""Runs the quick steps of CI, or all of them, or those that are named."""

import argparse
import os
import sys
import time
from pathlib import Path

from runner.schedule import Step, run, summary

HERE = Path(__file__).resolve().parent

# Steps start in the order of their list, so the long ones come first. `after` keeps apart those that
# would only wait for the same target folder. A limit is there to end a hang, and so is generous.
SETUP = Step("setup", minutes=15)
TESTS = Step("tests", minutes=25)
RELEASE = Step("release", minutes=10)
LINT = Step("lint", minutes=15)
PACKAGING = Step("packaging", minutes=10, after=RELEASE)
INSTRUCTIONS = Step("instructions", minutes=5, after=RELEASE)
COMPILER = Step("compiler", minutes=15, after=RELEASE)
# The options of `s2alloc check`.
CHECK = (
    "strict,trace,verify,on_error=log,guard_budget=8192,watchpoints,mismatch,crashes,buffers,bounds"
)

QUICK = [
    TESTS,
    RELEASE,
    Step("programs --short", minutes=10, after=RELEASE),
    COMPILER,
    LINT,
    PACKAGING,
    INSTRUCTIONS,
    Step("release-tests", minutes=15, after=TESTS),
]
ALL = [
    Step("aarch64", minutes=35),
    TESTS,
    RELEASE,
    Step("programs", minutes=20, after=RELEASE),  # which does all that `--short` does
    COMPILER,
    Step("compiled-programs", minutes=25, after=COMPILER),
    Step("compiler-aarch64", minutes=20, after=COMPILER),
    Step("everyday", minutes=15, after=RELEASE),
    Step("deb", minutes=15),
    Step("upgrade", minutes=10, after=RELEASE),
    Step("audit", minutes=5),
    Step("recipes", minutes=10, after=RELEASE),
    Step("ignored-tests", minutes=15, after=TESTS),
    Step("glibc 2.28", minutes=15, after=TESTS),
    Step("glibc 2.41", minutes=15, after=TESTS),
    Step("release-tests --all", minutes=25, after=TESTS),
    Step("programs --short --checked", minutes=15, after=RELEASE),
    Step("model", minutes=15),
    Step("musl", minutes=15),
    LINT,
    Step("fuzz", minutes=15),
    Step("programs --short sweep=on", minutes=10, after=RELEASE),
    Step("programs --short strict", minutes=10, after=RELEASE),
    Step("programs --short contexts=on", minutes=10, after=RELEASE),
    Step(f"programs --short {CHECK}", minutes=15, after=RELEASE),
    Step("targets", minutes=10),
    Step("rust-version", minutes=10),
    PACKAGING,
    Step("compatibility", minutes=5, after=RELEASE),
    INSTRUCTIONS,
]


def main() -> None:
    known = {step.command: step for step in (SETUP, *QUICK, *ALL)}
    parser = argparse.ArgumentParser(".ci/run", description=__doc__)
    parser.add_argument("--all", action="store_true", help="the slow steps too")
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(map(repr, known)))
    args = parser.parse_args()
    if args.all and args.steps:
        parser.error("give --all or steps, not both")
    if unknown := [name for name in args.steps if name not in known]:
        parser.error(f"there is no step {unknown[0]!r}; see --help")

    start = time.monotonic()
    # A step uses several cores, but not all the time: links, servers and some tests use one or none.
    at_once = max(2, len(os.sched_getaffinity(0)) // 2)
    if args.steps:
        results = run([known[name] for name in args.steps], HERE, at_once)
    else:
        results = run([SETUP], HERE, at_once)
        if results[0].is_good:
            results += run(ALL if args.all else QUICK, HERE, at_once)
    print(summary(results, time.monotonic() - start))
    sys.exit(0 if all(result.is_good for result in results) else 1)


if __name__ == "__main__":
    main()
