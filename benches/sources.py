"""The source of Lua and SQLite, from the packages on crates.io that carry it, and `s2alloc cc`."""

import functools
import json
import os
from pathlib import Path

import common

CLANG = os.environ.get("S2ALLOC_CLANG") or "clang-19"
# Each program's package, that package's version, and the folder in it.
PACKAGES = {
    "lua": ("lua-src", "551.1.1", "lua-5.4.9"),
    "sqlite": ("libsqlite3-sys", "0.41.0", "sqlite3"),
}
DRIVERS = {"lua": common.HERE / "programs/run_lua.c", "sqlite": common.HERE / "programs/run_sql.c"}


@functools.cache
def folder(name: str) -> Path:
    """Cargo fetches the package into its own cache, and builds nothing."""
    package, version, inside = PACKAGES[name]
    manifest = common.scratch() / f"fetch-{name}" / "Cargo.toml"
    manifest.parent.mkdir()
    manifest.write_text(
        "[workspace]\n[package]\nname = 'fetch'\nedition = '2024'\n[lib]\npath = 'none.rs'\n"
        f"[dependencies]\n{package} = {{ version = '={version}', default-features = false }}\n"
    )
    listing = common.output_of(
        ["cargo", "metadata", "--format-version=1", "--manifest-path", manifest]
    )
    (found,) = (each for each in json.loads(listing)["packages"] if each["name"] == package)
    return Path(found["manifest_path"]).parent / inside


def files(name: str) -> list[Path]:
    """The C files of a whole program."""
    return [*sorted(folder(name).glob("l*.c" if name == "lua" else "sqlite3.c")), DRIVERS[name]]


@functools.cache
def wrapper() -> Path:
    common.progress("make compiler")
    common.output_of(["make", "compiler"], cwd=common.HERE.parent)
    return common.RELEASE / "s2alloc"
