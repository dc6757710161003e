"""Starts and stops nginx and PostgreSQL on loopback, for benches/servers and .ci/programs."""

import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from common import Command, require

Fail = Callable[[str], NoReturn]

LOOPBACK = "127.0.0.1"
PATIENCE = 120  # seconds for a server to start or to stop
DATABASE_USER = "bench"

# What s2alloc says, and what the loader says when it goes on without a library.
COMPLAINT = re.compile(r"^.*(s2alloc: |from LD_PRELOAD cannot be preloaded).*$", re.MULTILINE)
CRASH = re.compile(r"(exited on|terminated by) signal|\[alert]|PANIC")

NGINX = """
daemon off;
worker_processes %(workers)d;
pid nginx.pid;
error_log stderr notice;
events {}
http {
    access_log off;
    client_body_temp_path spool;
    fastcgi_temp_path spool;
    proxy_temp_path spool;
    scgi_temp_path spool;
    uwsgi_temp_path spool;
    %(site)s
}
"""


def unprivileged() -> dict[str, Any]:
    """Arguments that keep a subprocess from running as root, which PostgreSQL refuses."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def unprivileged_folder(path: Path) -> Path:
    """Makes a folder that such a subprocess can write to."""
    path.mkdir()
    if who := unprivileged():
        os.chown(path, who["user"], who["group"])
    return path


@contextmanager
def reserved_port() -> Iterator[int]:
    """A port that a server can bind, and that the kernel meanwhile picks for no one else."""
    with socket.socket() as holder:
        holder.bind((LOOPBACK, 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield int(holder.getsockname()[1])


def postgres_tool(name: str) -> str:
    debian = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    return require(max(debian, key=lambda path: float(path.parts[-3]), default=name))


def initdb(data: Path) -> Command:
    return [postgres_tool("initdb"), "-D", data, "-U", DATABASE_USER, "--auth=trust", "--no-sync"]


def figure(pattern: str, load: str, fail: Fail) -> float:
    """A number from the output of wrk or pgbench, provided that no request failed."""
    found = re.search(pattern, load)
    if not found or re.search("Non-2xx|Socket errors", load):
        fail(f"the load did not run cleanly\n{load}")
    return float(found[1])


@dataclass(frozen=True)
class Host:
    """Where servers run, with which allocator, and whom to tell if they fail."""

    home: Path
    environment: dict[str, str]
    fail: Fail

    @contextmanager
    def serve(self, command: Command, ready: str) -> Iterator[None]:
        """A server, from when it logs `ready`. It must end well, as must its workers."""
        log = self.home / "server.log"
        with log.open("w") as output:
            server = subprocess.Popen(
                command,
                env=self.environment,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **unprivileged(),
            )
        try:
            give_up = time.monotonic() + PATIENCE
            while ready not in log.read_text():
                if server.poll() is not None or time.monotonic() > give_up:
                    self.fail(f"{command[0]} did not start\n{log.read_text()}")
                time.sleep(0.05)
            yield
        finally:
            server.send_signal(signal.SIGINT)  # a fast shutdown, for both servers
            with suppress(subprocess.TimeoutExpired):
                server.wait(PATIENCE)
            if server.returncode is None:
                os.killpg(server.pid, signal.SIGKILL)
        logged = log.read_text()
        if server.wait() != 0 or COMPLAINT.search(logged) or CRASH.search(logged):
            self.fail(f"{command[0]} failed, and ended with {server.returncode}\n{logged}")

    @contextmanager
    def nginx(self, workers: int, site: str) -> Iterator[int]:
        """Gives the port. `site` goes into the `http` block, with %(address)s filled in."""
        binary = shutil.which("nginx") or require("/usr/sbin/nginx")
        command = [binary, "-p", f"{self.home}/", "-c", "nginx.conf", "-e", "stderr"]
        with reserved_port() as port:
            site %= {"address": f"{LOOPBACK}:{port}"}
            (self.home / "nginx.conf").write_text(NGINX % {"workers": workers, "site": site})
            with self.serve(command, "start worker processes"):
                yield port

    @contextmanager
    def postgres(self, data: Path, *settings: str) -> Iterator[dict[str, str]]:
        """Gives the variables with which clients connect. The server never waits for the disk."""
        command: Command = [postgres_tool("postgres"), "-D", data, "-k", "", "-F", *settings]
        with reserved_port() as port:
            address = ["-h", LOOPBACK, "-p", str(port)]
            with self.serve([*command, *address], "ready to accept connections"):
                who = {"PGUSER": DATABASE_USER, "PGDATABASE": "postgres"}
                yield who | {"PGHOST": LOOPBACK, "PGPORT": str(port)}
