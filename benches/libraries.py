"""Finds the Python libraries that benches/setup installs. Run alone, it prints their folder."""

import importlib.util
import sys
from pathlib import Path

from common import fail

# Compiled modules suit only one version of Python.
FOLDER = Path.home() / ".cache/s2alloc" / f"libraries-{sys.implementation.cache_tag}"


def require(name: str) -> None:
    """Makes a library importable, from setup's folder or else from Python's own."""
    if str(FOLDER) not in sys.path:
        sys.path.insert(1, str(FOLDER))
    if importlib.util.find_spec(name) is None:
        fail(f"Python has no {name}; run benches/setup --no-peers")


if __name__ == "__main__":
    print(FOLDER)
