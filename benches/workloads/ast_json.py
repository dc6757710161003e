"""Parses part of the standard library and round-trips its nodes through JSON."""

import ast
import glob
import json
import os


def parse(path: str) -> ast.Module:
    with open(path, encoding="utf8") as source:
        return ast.parse(source.read())


lib = os.path.dirname(os.__file__)
trees = [parse(path) for path in sorted(glob.glob(lib + "/*.py"))[:70]]
rows = [
    {"kind": type(node).__name__, "line": getattr(node, "lineno", 0)}
    for tree in trees
    for node in ast.walk(tree)
]
print(len(json.loads(json.dumps(rows))))
