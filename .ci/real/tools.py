"""sqlite3, git, PHP and the C++ compiler, which must give on s2alloc what they give on glibc."""

import difflib
import hashlib
import random
from collections.abc import Callable
from pathlib import Path

import common

from .trial import Trial

WORKLOADS = common.HERE / "workloads"
QUERIES = """
vacuum;
select who, sum(n), hex(sha3(max(note))) from t group by who order by 2, 1 limit 1000;
pragma integrity_check;
"""
FROM_PYTHON = """
import sqlite3
database = sqlite3.connect("orders.db")
database.create_function("backwards", 1, lambda text: text[::-1])
print(*database.execute("select who, max(backwards(note)) from t where n < 100 group by who"))
"""
MAIN = 'int main() { return count("one two, two three") == 3 ? 0 : 1; }\n'


def as_on_glibc(trial: Trial, work: Callable[[Path, dict[str, str]], str]) -> str:
    """Does `work` on each allocator in a folder of its own, and gives the common result."""
    expected = work(trial.folder("glibc"), trial.plain())
    found = work(trial.folder("s2alloc"), trial.preloaded())
    if found != expected:
        difference = difflib.unified_diff(expected.splitlines(), found.splitlines(), lineterm="")
        trial.fail("the result differs from glibc's\n" + "\n".join(list(difference)[:40]))
    return found


def sqlite3(trial: Trial) -> str:
    script = (WORKLOADS / "orders.sql").read_text() + QUERIES

    def work(folder: Path, env: dict[str, str]) -> str:
        shell = trial.run(["sqlite3", "-bail", "orders.db"], env, cwd=folder, input=script)
        python = ["python3", "-c", FROM_PYTHON]
        return trial.run(python, env | {"PYTHONMALLOC": "malloc"}, cwd=folder) + shell

    rows = as_on_glibc(trial, work).splitlines()
    if rows[-1] != "ok":
        trial.fail(f"the database is damaged: {rows[-1]}")
    trial.expect_served("sqlite3", "python3")
    return "the same rows as on glibc, in the shell and in Python, and a sound database"


def history(commits: int) -> str:
    """A stream for `git fast-import` in which each commit rewrites some lines of some files."""
    chance = random.Random(1)
    files = [[f"line {line} of file {file}\n" for line in range(400)] for file in range(40)]
    stream = []
    for commit in range(commits):
        stream.append(f"commit refs/heads/main\ncommitter CI <> {commit + 1} +0000\ndata 0\n")
        for file in chance.sample(range(len(files)), 5):
            for line in chance.sample(range(len(files[file])), 20):
                files[file][line] = f"{chance.getrandbits(chance.randrange(8, 400)):x}\n"
            text = "".join(files[file])
            stream.append(f"M 644 inline {file}.txt\ndata {len(text)}\n{text}\n")
    return "".join(stream)


def git(trial: Trial) -> str:
    commits = 100 if trial.short else 400
    stream = history(commits)

    def work(folder: Path, env: dict[str, str]) -> str:
        def run(words: str, stdin: str = "") -> str:
            return trial.run(["git", *words.split()], env, cwd=folder, input=stdin)

        run("init -q --bare -b main origin")
        run("-C origin fast-import --quiet", stream)
        run("-C origin repack -q -a -d -f --threads=4")
        run("clone -q --no-local origin clone")
        queries = ["fsck --strict", "log -p --stat", "blame 0.txt", "grep --threads=4 -c abc"]
        return "".join(run(f"-C clone {query}") for query in queries)

    lines = as_on_glibc(trial, work).splitlines()
    if sum(line.startswith("commit ") for line in lines) != commits:
        trial.fail("the clone lacks commits")
    trial.expect_served("git")
    return f"{commits} commits imported, repacked, cloned and checked, as on glibc"


def compiler(trial: Trial) -> str:
    source = (WORKLOADS / "templates.cc").read_text() + MAIN
    level = "-O0" if trial.short else "-O2"

    def work(folder: Path, env: dict[str, str]) -> str:
        (folder / "main.cc").write_text(source)
        trial.run(["g++", level, "-frandom-seed=1", "main.cc", "-o", "main"], env, cwd=folder)
        trial.run(["./main"], env, cwd=folder)
        return hashlib.sha256((folder / "main").read_bytes()).hexdigest()

    as_on_glibc(trial, work)
    trial.expect_served("g++", "cc1plus", "as", "ld", "main")
    return "the same binary as on glibc, and it runs"


def php(trial: Trial) -> str:
    script = (Path(__file__).parent / "extensions.php").read_text()

    def work(folder: Path, env: dict[str, str]) -> str:
        # Its own allocator would keep most blocks from ours.
        return trial.run(["php"], env | {"USE_ZEND_ALLOC": "0"}, cwd=folder, input=script)

    if not as_on_glibc(trial, work).startswith("3000 "):
        trial.fail("the document lacks words")
    return "the same document as on glibc, through its SQLite, GMP, mbstring and XML extensions"
