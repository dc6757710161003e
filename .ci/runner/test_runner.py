"""The runner, on steps of one line. No test depends on how fast the machine is."""

import io
import subprocess
import sys
import tempfile
import unittest
from contextlib import redirect_stdout
from pathlib import Path

import steps

from runner import limit
from runner.schedule import Step, run

# An orphan in a session of its own, which prints its ID.
STRAY = "(setsid sh -c 'echo $$; exec sleep 1000' &)"


def run_scripts(scripts: dict[Step, str]) -> tuple[dict[str, int], str]:
    """Each step's status, in the order in which they ended, and all that was printed."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as output:
        for step, text in scripts.items():
            script = Path(folder, step.command.split()[0])
            script.write_text(f"#!/bin/sh\ncd {folder}\n{text}\n")
            script.chmod(0o755)
        results = run(list(scripts), Path(folder), at_once=2)
    return {result.step.command: result.status for result in results}, output.getvalue()


class Schedule(unittest.TestCase):
    def test_each_step_runs_whatever_the_others_do(self) -> None:
        scripts = {"bad": "exit 3", "killed": "kill $$", "absent": "exit 77", "good x": "echo =$1="}
        statuses, output = run_scripts({Step(name, 5): text for name, text in scripts.items()})
        self.assertEqual(statuses, {"bad": 3, "killed": 143, "absent": 77, "good x": 0})
        for expected in ("bad +FAILED", "absent +skipped", "good x +passed", "=x="):
            self.assertRegex(output, expected)

    def test_a_step_waits_only_for_the_one_it_comes_after(self) -> None:
        first = Step("first", 5)
        statuses, _ = run_scripts(
            {
                Step("second", 5, after=first): "test -e built",
                first: "until test -e beside.ran; do sleep 0.01; done; touch built",
                Step("beside", 5): "touch beside.ran",
            }
        )
        self.assertEqual(statuses, {"first": 0, "beside": 0, "second": 0})

    def test_a_step_that_hits_its_limit_says_so(self) -> None:
        statuses, output = run_scripts({Step("hang", 1 / 60): "sleep 1000", Step("next", 5): ""})
        self.assertEqual(statuses, {"hang": limit.TIMED_OUT, "next": 0})
        self.assertRegex(output, "(?s)The time limit of 1 s is up.*hang +TIMED OUT")

    def test_all_runs_every_script_that_the_quick_run_does(self) -> None:
        quick, every = ({s.command.split()[0] for s in each} for each in (steps.QUICK, steps.ALL))
        self.assertLess(quick, every)
        self.assertEqual([name for name in every if not (steps.HERE / name).is_file()], [])


class Limit(unittest.TestCase):
    def test_no_process_outlives_a_step_that_ends_or_is_ended(self) -> None:
        for is_ended in (False, True):
            command = [sys.executable, limit.__file__, "300", "sh", "-c", f"{STRAY}; read line"]
            pipe = subprocess.PIPE
            with self.subTest(is_ended), subprocess.Popen(command, stdin=pipe, stdout=pipe) as step:
                assert step.stdin and step.stdout
                stray = Path("/proc", step.stdout.readline().decode().strip(), "stat")
                self.assertTrue(stray.exists())
                if is_ended:
                    step.terminate()
                else:
                    step.stdin.close()
                step.wait()
                self.assertFalse(stray.exists())
