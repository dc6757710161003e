"""Which file imports which: each path is followed through re-exports to its definition."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from structure.modules import Module

# A path names a module, or an item: that is given as the file that defines it.
Meaning = Module | Path
Visited = frozenset[tuple[Module, str]]


@dataclass(frozen=True)
class Import:
    source: Path
    target: Path
    evidence: str


class Resolver:
    """Name resolution, for as much of Rust as tells files apart."""

    def __init__(self, crates: Mapping[str, Module]) -> None:
        self.crates = crates
        self.macros = {
            (root, name): module.file
            for root in crates.values()
            for module in root.with_descendants()
            for name in module.exported_macros
        }

    def look_up(self, module: Module, name: str, visited: Visited) -> set[Meaning]:
        """All that `name` means in `module`. A function and a module may share a name."""
        if name == "self":
            return {module}
        if name == "super":
            return {module.parent or module}
        found: set[Meaning] = set(module.children.get(name, ()))
        if (module, name) in visited:
            return found
        visited |= {(module, name)}
        if name in module.defined:
            found.add(module.file)
        if (module, name) in self.macros:
            found.add(self.macros[module, name])
        for mention in module.imported.get(name, ()):
            found |= self.resolve(module, mention.segments, visited)
        if name in module.defined or name in module.imported:
            return found
        for glob in module.imported.get("*", ()):
            for origin in self.resolve(module, glob.segments, visited | {(module, "*")}):
                if isinstance(origin, Module) and (module, "*") not in visited:
                    found |= self.look_up(origin, name, visited)
        return found

    def resolve(
        self, module: Module, path: Sequence[str], visited: Visited = frozenset()
    ) -> set[Meaning]:
        """What a path means. It is empty for the items of other people's crates."""
        found: set[Meaning]
        if path[0] == "crate":
            found = {module.root}
        elif path[0] in module.children and len(path) > 1:
            found = set(module.children[path[0]])
        elif path[0] in self.crates:
            found = {self.crates[path[0]]}
        else:
            found = self.look_up(module, path[0], visited)
        for name in path[1:]:
            modules = [each for each in found if isinstance(each, Module)]
            if not modules:
                break  # the rest is a variant or an associated item
            found = set()
            for each in modules:
                # What a module neither defines in plain sight nor imports, a macro defines there.
                is_hidden = name not in each.imported and (each, name) not in visited
                found |= self.look_up(each, name, visited) or ({each.file} if is_hidden else set())
        return found

    def files(self, module: Module, path: Sequence[str]) -> list[Path]:
        """The other files that define what a path names."""
        if path[0] != "*":
            found = self.resolve(module, path)
        elif "*" in module.imported and path[1] not in module.imported:
            found = self.look_up(module, path[1], frozenset())
        else:
            found = set()
        return sorted(each for each in found if isinstance(each, Path) and each != module.file)

    def all_imports(self) -> Iterator[Import]:
        for root in self.crates.values():
            for module in root.with_descendants():
                here = module.file
                for mention in module.mentions:
                    path = "::".join(mention.segments).removeprefix("*::")
                    for file in self.files(module, mention.segments):
                        yield Import(here, file, f"{here}:{mention.line} uses {path}, of {file}")
                # Whoever has the type can call these methods, so its file depends on theirs.
                for subject in module.inherent_impls:
                    impl = f"impl {subject.segments[-1]}"
                    for file in self.files(module, subject.segments):
                        yield Import(file, here, f"{file} has its {impl} at {here}:{subject.line}")


def imports(crates: Mapping[str, Module]) -> list[Import]:
    """The first import for each pair of files."""
    first: dict[tuple[Path, Path], Import] = {}
    for each in Resolver(crates).all_imports():
        first.setdefault((each.source, each.target), each)
    return list(first.values())
