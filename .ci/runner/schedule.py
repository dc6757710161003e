"""Starts steps as places come free, and prints each one's output in one piece when it ends."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner import limit

SKIPPED = 77  # as in common.sh


@dataclass(frozen=True)
class Step:
    command: str  # a script and its arguments
    minutes: float
    after: "Step | None" = None  # starts once that has ended, well or not, if it is to run at all


@dataclass(frozen=True)
class Result:
    step: Step
    status: int
    seconds: float

    @property
    def is_good(self) -> bool:
        return self.status in (0, SKIPPED)

    def __str__(self) -> str:
        words = {0: "passed", SKIPPED: "skipped", limit.TIMED_OUT: "TIMED OUT"}
        verdict = words.get(self.status, "FAILED")
        seconds = f"{self.seconds:5.0f} s of {60 * self.step.minutes:.0f}"
        return f"{self.step.command:30} {verdict:9} {seconds}"


class Job:
    """A step that has started. Unless it is shown live, its output waits in a file."""

    def __init__(self, step: Step, scripts: Path, logs: Path | None) -> None:
        print(f"==== {step.command}: started", flush=True)
        self.step, self.start = step, time.monotonic()
        self.log = logs / step.command if logs else None
        script, *arguments = step.command.split()
        limited = [sys.executable, limit.__file__, f"{60 * step.minutes:.0f}"]
        with self.log.open("wb") if self.log else open(os.dup(1), "wb") as output:
            self.process = subprocess.Popen(
                [*limited, str(scripts / script), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def finish(self) -> Result:
        result = Result(self.step, self.process.wait(), time.monotonic() - self.start)
        if self.log:
            print(f"==== {self.step.command}: output\n{self.log.read_text(errors='replace')}")
        print(f"==== {result}", flush=True)
        return result


def run(steps: Sequence[Step], scripts: Path, at_once: int) -> list[Result]:
    """The results, in the order in which the steps ended."""
    waiting, results = list(dict.fromkeys(steps)), []
    jobs: dict[int, Job] = {}
    with tempfile.TemporaryDirectory(prefix="s2alloc-ci-") as logs:
        try:
            while waiting or jobs:
                unfinished = [*waiting, *(job.step for job in jobs.values())]
                ready = [step for step in waiting if step.after not in unfinished]
                for step in ready[: at_once - len(jobs)]:
                    waiting.remove(step)
                    job = Job(step, scripts, Path(logs) if len(steps) > 1 else None)
                    jobs[job.process.pid] = job
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
                assert ended, "only WNOHANG returns nothing"
                results.append(jobs.pop(ended.si_pid).finish())
        finally:
            for job in jobs.values():
                job.process.terminate()
                job.finish()
    return results


def summary(results: Sequence[Result], seconds: float) -> str:
    return "\n".join(["", *map(str, results), f"{'total':40} {seconds:5.0f} s"])
