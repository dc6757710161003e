"""One program's runs on s2alloc: its folder and environment, and what they leave as evidence."""

import re
import shlex
import subprocess
from pathlib import Path
from typing import Any, NoReturn

import common
import serving
from common import Allocator, Command

TIME_LIMIT = 1200  # seconds; only there to end a deadlock
BINDING = re.compile(r"binding file (\S+) \[\d+\] to (\S+) \[\d+\]: normal symbol `(\w+)'")
ALLOCATING = {"malloc", "calloc", "realloc", "free", "posix_memalign"}
# GCC's programs have libstdc++ built in, so under `mismatch=on` this note is right.
OWN_OPERATORS = "s2alloc: mismatch is off: the program has a malloc or an operator of its own\n"


class Trial:
    def __init__(self, name: str, allocator: Allocator, short: bool) -> None:
        self.name = name
        self.allocator = allocator
        self.short = short
        self.home = self.folder("")
        self.reports = self.folder("reports")
        self.bindings = self.folder("bindings")

    def folder(self, name: str) -> Path:
        """A new folder that the programs can write to."""
        return serving.unprivileged_folder(common.scratch() / self.name / name)

    def plain(self) -> dict[str, str]:
        """An environment with nothing preloaded, and none of the user's settings."""
        return {"PATH": "/usr/bin:/usr/sbin:/bin:/sbin", "HOME": str(self.home), "LANG": "C.UTF-8"}

    def preloaded(self, watch_loader: bool = True) -> dict[str, str]:
        """Reports go to files, where a parent that hides its children's output cannot hide them."""
        options = f'{self.allocator.options},log="{self.reports}/%p"'
        variables = self.plain() | self.allocator.variables() | {"S2ALLOC_OPTIONS": options}
        if watch_loader:
            variables |= {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(self.bindings / "of")}
        return variables

    def run(self, command: Command, env: dict[str, str], check: bool = True, **how: Any) -> str:
        """Runs a command, and gives all that it printed."""
        defaults: dict[str, Any] = {"cwd": self.home, "timeout": TIME_LIMIT, "input": ""}
        done = subprocess.run(
            command,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
            **(defaults | serving.unprivileged() | how),
        )
        output = str(done.stdout)
        if check and done.returncode != 0:
            self.fail(f"{shlex.join(map(str, command))} ended with {done.returncode}\n{output}")
        self.expect_silence(output)
        return output

    def logged(self) -> str:
        return "".join(log.read_text(errors="replace") for log in sorted(self.reports.iterdir()))

    def fail(self, message: str) -> NoReturn:
        common.fail(f"{self.name} on {self.allocator.options}: {message}\n{self.logged()}")

    def expect_silence(self, output: str = "") -> None:
        if found := serving.COMPLAINT.search(output):
            self.fail(found[0])
        if self.logged().replace(OWN_OPERATORS, ""):
            self.fail("s2alloc reported this:")

    def expect_served(self, *programs: str) -> None:
        """Each of `programs` had `malloc` bound to s2alloc, and nothing was bound to another."""
        served = set()
        for log in self.bindings.iterdir():
            found = [each for each in BINDING.findall(log.read_text()) if each[2] in ALLOCATING]
            ours = {
                (user, name) for user, owner, name in found if owner == str(self.allocator.library)
            }
            # A program that takes a function's address lends it to its libraries.
            for user, owner, name in found:
                if (user, name) not in ours and (owner, name) not in ours:
                    self.fail(f"{user} got {name} from {owner}")
            served |= {Path(user).name for user, name in ours if name == "malloc"}
        if missing := set(programs) - served:
            self.fail(f"the loader never bound malloc to s2alloc in {', '.join(sorted(missing))}")
