"""nginx under wrk, and PostgreSQL under pgbench. The clients run on s2alloc too."""

import gzip
import http.client
import random

import serving
from serving import LOOPBACK, PATIENCE, postgres_tool

from .trial import Trial

WORKERS = 4

# The proxy and the compression make each request allocate.
SITE = """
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
"""

# Each transaction adds one amount to an account, a teller and a branch, and records it.
BOOKS = """
SELECT count(*), sum(delta) = ALL (
    SELECT sum(abalance) FROM pgbench_accounts
    UNION ALL SELECT sum(tbalance) FROM pgbench_tellers
    UNION ALL SELECT sum(bbalance) FROM pgbench_branches
) FROM pgbench_history
"""


def host(trial: Trial) -> serving.Host:
    return serving.Host(trial.home, trial.preloaded(), trial.fail)


def fetch_unzipped(port: int, path: str) -> bytes:
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE)
    try:
        connection.request("GET", path, headers={"Accept-Encoding": "gzip"})
        return gzip.decompress(connection.getresponse().read())
    finally:
        connection.close()


def nginx(trial: Trial) -> str:
    site = trial.folder("site")
    pages = {f"{size}.html": random.Random(size).randbytes(size) for size in (100, 5000, 300_000)}
    for name, page in pages.items():
        (site / name).write_bytes(page)

    wrk = ["wrk", "-t2", "-c32", f"-d{2 if trial.short else 8}", f"--timeout={PATIENCE}"]
    wrk += ["-H", "Accept-Encoding: gzip"]
    with host(trial).nginx(WORKERS, SITE) as port:
        load = trial.run([*wrk, f"http://{LOOPBACK}:{port}/proxied/5000.html"], trial.preloaded())
        requests = serving.figure(r"([1-9]\d*) requests in", load, trial.fail)
        for name in list(pages) * 5 * WORKERS:
            if fetch_unzipped(port, f"/proxied/{name}") != pages[name]:
                trial.fail(f"{name} came back changed")
    trial.expect_served("nginx", "wrk")
    return f"{requests:.0f} requests to {WORKERS} workers, and the pages intact"


def postgres(trial: Trial) -> str:
    clients, each = 4, 250 if trial.short else 2000
    data = trial.home / "data"
    trial.run(serving.initdb(data), trial.preloaded())
    with host(trial).postgres(data) as connection:

        def run(tool: str, *arguments: str) -> str:
            return trial.run([postgres_tool(tool), *arguments], trial.preloaded() | connection)

        run("pgbench", "--initialize", "--scale=2", "--quiet")
        run("pgbench", f"--client={clients}", "--jobs=2", f"-t{each}")
        books = run("psql", "-XAt", "-c", BOOKS).strip()
        if books != f"{clients * each}|t":
            trial.fail(f"the count and the balance of {clients * each} transactions are {books}")
        run("pg_amcheck", "--install-missing", "--heapallindexed")
    trial.expect_served("initdb", "postgres", "pgbench")
    return f"{clients * each} transactions that balance, and sound tables and indexes"
