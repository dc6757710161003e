"""What an operator does about a faulty nginx, without restarting it."""

import http.client
import json
import os
import re
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import common
import serving
from serving import LOOPBACK, PATIENCE

from .trial import Trial

SOURCE = Path(__file__).with_name("planted.c")
SITE = "server { listen %(address)s; location / { return 200 ok; } location /tea { return 418; } }"

# These leak 32 MiB, or 64 samples. The chance that fewer than 16 are drawn, or that the 1 MiB that
# nginx holds itself draws as many, is below 1e-8.
REQUESTS = 2048
# The load stops here at the latest, when 256 MiB have leaked.
MOST_REQUESTS = 8 * REQUESTS
CLIENTS = 4
# More than are logged one by one, and a number that the log gives before the process ends.
OVERFLOWS = 10


def build_shim(trial: Trial, symbols: Path) -> Path:
    """A stripped library, whose lines are only in a file under `symbols`."""
    shim = trial.home / "planted.so"
    flags = ["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,--build-id"]
    common.output_of([os.environ.get("CC", "cc"), *flags, SOURCE, "-o", shim, "-ldl"])
    common.output_of(["objcopy", "--only-keep-debug", shim, symbols / "kept.debug"])
    common.output_of(["strip", shim])
    return shim


def line_of(mark: str) -> str:
    lines = SOURCE.read_text().splitlines()
    number = next(at for at, line in enumerate(lines, 1) if line.endswith(f"// {mark}"))
    return f"{SOURCE}:{number}"


def fetch(port: int, path: str, status: int, times: int) -> None:
    with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE)) as connection:
        for _ in range(times):
            connection.request("GET", path)
            response = connection.getresponse()
            response.read()
            if response.status != status:
                common.fail(f"{path} was answered with {response.status}")


@contextmanager
def load(port: int) -> Iterator[None]:
    done, batch = threading.Event(), 64

    def client() -> None:
        for _ in range(MOST_REQUESTS // CLIENTS // batch):
            fetch(port, "/", 200, batch)
            if done.wait(0.05):
                return

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client) for _ in range(CLIENTS)]
        try:
            yield
        finally:
            done.set()
        for each in clients:
            each.result()


def worker_of(trial: Trial) -> str:
    started = re.findall(r"start worker process (\d+)", (trial.home / "server.log").read_text())
    if len(started) != 1:
        trial.fail(f"nginx has started the workers {started}")
    return str(started[0])


def planted_nginx(trial: Trial) -> str:
    symbols, log = trial.folder("symbols"), trial.home / "faults.log"
    # Where the server's user can run it.
    command = shutil.copy(common.release_build() / "s2alloc", trial.home)
    variables = trial.plain() | trial.allocator.variables()
    variables["LD_PRELOAD"] += f":{build_shim(trial, symbols)}"
    # A block that is sampled for a guard would have its overflow reported in another way.
    variables["S2ALLOC_OPTIONS"] += f',on_error=log,heap_profile=on,sample=0,log="{log}"'

    def s2alloc(*arguments: str | Path) -> str:
        how = {"env": trial.plain(), "timeout": PATIENCE} | serving.unprivileged()
        return common.output_of([command, *arguments], **how)

    def expect(pattern: str, text: str) -> None:
        if not re.search(pattern, text, re.MULTILINE):
            trial.fail(f"nothing matches {pattern} in\n{text}")

    with serving.Host(trial.home, variables, trial.fail).nginx(1, SITE) as port:
        fetch(port, "/", 200, REQUESTS)
        worker = worker_of(trial)
        overflows = rf'^s2alloc_faults_total{{program="nginx",pid="{worker}",.*kind="overflow"}}'
        with load(port):
            expect(f"{overflows} 0$", s2alloc("stats", "--prometheus", worker))
            fetch(port, "/tea", 418, OVERFLOWS)
            expect(f"{overflows} {OVERFLOWS}$", s2alloc("stats", "--prometheus", worker))

            faults = s2alloc("symbolize", "--debug-dir", symbols, log)
            expect(rf"^s2alloc: overflow: .*\n.*seen at least {OVERFLOWS} times", faults)
            expect(rf"noticed at:\n +#0 audit at {re.escape(line_of('the overflow'))}$", faults)

            leader = s2alloc("profile", "-n1", "--debug-dir", symbols, worker)
            expect(rf"^ +#0 remember at {re.escape(line_of('the leak'))}$", leader)
        live = json.loads(s2alloc("stats", "--json", worker_of(trial)))["heaps"][0]["live_bytes"]
    return (
        f"{OVERFLOWS} overflows counted and their line named, and a leak of {live >> 20} MiB found"
    )
