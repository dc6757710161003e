"""Runs one command under several allocators at once, in turns, so that all meet the same noise."""

import os
import random
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

import common
from common import Allocator, Command, Run

# Short beside a shared machine's slow spells, and long beside the time to refill the CPU's caches.
TURN_SECONDS = 0.04
# Of a process's own turns. An alarm would count those of the others too.
TIMEOUT_SECONDS = 120
NO_ALARM = "0"


class Contestant:
    """A command under one allocator. It has a process group, which is stopped between its turns."""

    def __init__(self, command: Command, under: Allocator) -> None:
        variables = [f"{name}={value}" for name, value in under.variables().items()]
        self.command = [common.program("measure"), NO_ALARM, *variables, *command]
        # Files, since nobody would empty a pipe during a turn.
        self.stdout = tempfile.TemporaryFile()  # noqa: SIM115
        self.stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.process: subprocess.Popen[bytes] | None = None
        self.seconds = 0.0

    def take_turn(self) -> bool:
        """Returns whether it needs another."""
        start = time.perf_counter()
        if self.process is None:
            self.process = subprocess.Popen(
                self.command,
                env=common.plain_environment(),
                stdin=subprocess.DEVNULL,
                stdout=self.stdout,
                stderr=self.stderr,
                process_group=0,
            )
        else:
            os.killpg(self.process.pid, signal.SIGCONT)
        handle = os.pidfd_open(self.process.pid)
        has_ended = bool(select.select([handle], [], [], TURN_SECONDS)[0])
        if not has_ended:
            os.killpg(self.process.pid, signal.SIGSTOP)
        self.seconds += time.perf_counter() - start
        os.close(handle)
        return not has_ended and self.seconds < TIMEOUT_SECONDS

    def result(self) -> Run:
        assert self.process, "it has had a turn"
        status = self.process.poll()
        if status != 0:
            return Run(128 + signal.SIGALRM if status is None else status, self.seconds, 0, b"")
        self.stdout.seek(0)
        self.stderr.seek(0)
        return Run(0, self.seconds, int(self.stderr.read().split()[-1]), self.stdout.read())

    def close(self) -> None:
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.stdout.close()
        self.stderr.close()


def measure(command: Command, allocators: Sequence[Allocator]) -> list[Run]:
    """One run under each allocator. The command may start with NAME=VALUE words."""
    with ExitStack() as stack:
        everyone = [stack.enter_context(closing(Contestant(command, each))) for each in allocators]
        going = everyone
        while going:
            going = [each for each in random.sample(going, len(going)) if each.take_turn()]
        return [each.result() for each in everyone]
