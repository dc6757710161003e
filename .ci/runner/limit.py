"""Runs a command for at most some seconds, and leaves none of its processes behind.

Usage: limit.py SECONDS COMMAND...

Servers and test runners start sessions of their own, which a signal to a process group would miss.
So this process adopts the command's orphans, and finds all of them among its descendants.
"""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

TIMED_OUT = 124  # the exit status, as with timeout(1)
GRACE_SECONDS = 5  # between SIGTERM and SIGKILL, to remove temporary files
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
ENDING = {signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM}


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = [os.getpid()]
    for process in found:
        found.extend(children.pop(process, ()))
    return found[1:]


def signal_descendants(number: signal.Signals) -> None:
    for process in descendants():
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process, number)


def reap(statuses: dict[int, int]) -> bool:
    """Collects the children that have ended, and says whether any is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def end_descendants() -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        give_up = time.monotonic() + GRACE_SECONDS
        signal_descendants(number)
        while reap({}) and time.monotonic() < give_up:
            time.sleep(0.05)
            if number == signal.SIGKILL:
                signal_descendants(number)  # one may have forked since the last look


def report_hang(seconds: int) -> None:
    print(f"\nThe time limit of {seconds} s is up. These were still running:", flush=True)
    for process in descendants():
        with suppress(OSError):
            words = Path(f"/proc/{process}/cmdline").read_text(errors="replace").split("\0")
            print(f"{process:>9} {' '.join(words)[:200]}", flush=True)


def supervise(seconds: int, command: list[str]) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    for option, value in ((PR_SET_CHILD_SUBREAPER, 1), (PR_SET_PDEATHSIG, signal.SIGTERM)):
        if libc.prctl(option, ctypes.c_ulong(value)) != 0:
            raise OSError(ctypes.get_errno(), "prctl failed")
    awaited = ENDING | {signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    # Python ignores SIGPIPE and SIGXFSZ, and a shell's background job ignores SIGINT.
    defaults = [signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT]
    child = os.posix_spawnp(command[0], command, os.environ, setsigmask=[], setsigdef=defaults)
    signal.alarm(seconds)
    statuses: dict[int, int] = {}
    try:
        while child not in statuses:
            number = signal.sigwait(awaited)
            if number == signal.SIGALRM:
                report_hang(seconds)
                return TIMED_OUT
            if number in ENDING:
                return 128 + number
            reap(statuses)
        return statuses[child] if statuses[child] >= 0 else 128 - statuses[child]
    finally:
        end_descendants()


if __name__ == "__main__":
    sys.exit(supervise(int(sys.argv[1]), sys.argv[2:]))
