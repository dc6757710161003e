"""nginx under wrk, and PostgreSQL under pgbench. The clients run on s2alloc too."""

import gzip
import http.client
import os
import random
import re
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .trial import Command, Trial, account

LOOPBACK = "127.0.0.1"
PATIENCE = 120  # seconds for a server to start or to stop
WORKERS = 4

# The proxy and the compression make each request allocate.
NGINX = """
daemon off;
worker_processes %(workers)d;
pid nginx.pid;
error_log stderr notice;
events {}
http {
    access_log off;
    client_body_temp_path spool;
    proxy_temp_path spool;
    fastcgi_temp_path spool;
    uwsgi_temp_path spool;
    scgi_temp_path spool;
    upstream itself { server %(address)s; keepalive 16; }
    server {
        listen %(address)s reuseport;
        root site;
        location /proxied/ {
            proxy_pass http://itself/;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            gzip on;
        }
    }
}
"""

# Each transaction adds one amount to an account, a teller and a branch, and records it.
BOOKS = """
SELECT count(*), sum(delta) = ALL (
    SELECT sum(abalance) FROM pgbench_accounts
    UNION ALL SELECT sum(tbalance) FROM pgbench_tellers
    UNION ALL SELECT sum(bbalance) FROM pgbench_branches
) FROM pgbench_history
"""


def unused_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


@contextmanager
def server(trial: Trial, command: Command, ready: str) -> Iterator[None]:
    """A server on s2alloc, from when it logs `ready`. It must end well, as must its workers."""
    log = trial.home / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            env=trial.preloaded(),
            cwd=trial.home,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
            **account(),
        )
    try:
        give_up = time.monotonic() + PATIENCE
        while ready not in log.read_text():
            if process.poll() is not None or time.monotonic() > give_up:
                trial.fail(f"the server did not start\n{log.read_text()}")
            time.sleep(0.1)
        yield
    finally:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(PATIENCE)
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
    logged = log.read_text()
    trial.expect_silence(logged)
    if process.wait() != 0 or re.search(r"(exited on|terminated by) signal|\[alert]|PANIC", logged):
        trial.fail(f"the server ended with {process.returncode}\n{logged}")


def fetch_unzipped(port: int, path: str) -> bytes:
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE)
    try:
        connection.request("GET", path, headers={"Accept-Encoding": "gzip"})
        return gzip.decompress(connection.getresponse().read())
    finally:
        connection.close()


def nginx(trial: Trial) -> str:
    port = unused_port()
    address = f"{LOOPBACK}:{port}"
    site = trial.folder("site")
    pages = {f"{size}.html": random.Random(size).randbytes(size) for size in (100, 5000, 300_000)}
    for name, page in pages.items():
        (site / name).write_bytes(page)
    (trial.home / "nginx.conf").write_text(NGINX % {"workers": WORKERS, "address": address})

    command = ["nginx", "-p", f"{trial.home}/", "-c", "nginx.conf", "-e", "stderr"]
    wrk = ["wrk", "-t2", "-c32", f"-d{2 if trial.short else 8}", f"--timeout={PATIENCE}"]
    wrk += ["-H", "Accept-Encoding: gzip", f"http://{address}/proxied/5000.html"]
    with server(trial, command, "start worker processes"):
        load = trial.run(wrk, trial.preloaded())
        requests = re.search(r"([1-9]\d*) requests in", load)
        if not requests or "Non-2xx" in load or "Socket errors" in load:
            trial.fail(f"requests failed\n{load}")
        for name in list(pages) * 5 * WORKERS:
            if fetch_unzipped(port, f"/proxied/{name}") != pages[name]:
                trial.fail(f"{name} came back changed")
    trial.expect_served("nginx", "wrk")
    return f"{requests[1]} requests to {WORKERS} workers, and the pages intact"


def postgres(trial: Trial) -> str:
    versions = Path("/usr/lib/postgresql").glob("*/bin/postgres")
    programs = max(versions, key=lambda path: float(path.parts[-3])).parent
    port = str(unused_port())
    env = trial.preloaded() | {"PGHOST": LOOPBACK, "PGPORT": port, "PGDATABASE": "postgres"}
    clients, each = 4, 250 if trial.short else 2000

    trial.run([programs / "initdb", "-D", "data", "--auth=trust", "--no-sync"], env)
    command: Command = [programs / "postgres", "-D", "data", "-h", LOOPBACK, "-p", port]
    with server(trial, [*command, "-k", "", "-F"], "ready to accept connections"):
        trial.run([programs / "pgbench", "--initialize", "--scale=2", "--quiet"], env)
        trial.run([programs / "pgbench", f"--client={clients}", "--jobs=2", f"-t{each}"], env)
        books = trial.run([programs / "psql", "-XAt", "-c", BOOKS], env).strip()
        if books != f"{clients * each}|t":
            trial.fail(f"the count and the balance of {clients * each} transactions are {books}")
        trial.run([programs / "pg_amcheck", "--install-missing", "--heapallindexed"], env)
    trial.expect_served("initdb", "postgres", "pgbench")
    return f"{clients * each} transactions that balance, and sound tables and indexes"
