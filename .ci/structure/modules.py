"""The modules of a crate: what each defines, and the paths that it writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from structure.tokens import Token, parse, split_at_commas, text_at, without_tests

TEST_MODULES = {"src/shadow", "src/shuttle", "src/testing"}
OTHER_TARGETS = "src/fallback"  # compiled in place of the layers, where they cannot be
DEFINING = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}


@dataclass(frozen=True)
class Mention:
    """A path in the source, such as `crate::heap::Heap`."""

    segments: tuple[str, ...]
    line: int


@dataclass(eq=False)
class Module:
    """A file, or a `mod name { ... }` within one."""

    file: Path  # relative to the checkout
    parent: "Module | None"
    children: dict[str, list["Module"]] = field(default_factory=dict)  # one for each `cfg`
    defined: set[str] = field(default_factory=set)
    exported_macros: set[str] = field(default_factory=set)
    imported: dict[str, list[Mention]] = field(default_factory=dict)  # globs are under "*"
    mentions: list[Mention] = field(default_factory=list)
    inherent_impls: list[Mention] = field(default_factory=list)

    @property
    def root(self) -> "Module":
        return self.parent.root if self.parent else self

    def with_descendants(self) -> Iterator["Module"]:
        yield self
        for variants in self.children.values():
            for child in variants:
                yield from child.with_descendants()


def use_leaves(tree: Sequence[Token], prefix: tuple[str, ...]) -> Iterator[tuple[str, Mention]]:
    """Each name that a `use` tree binds, with its whole path."""
    words = [token.text for token in tree if token.text != "::"]
    if words[-1] == "{":
        for branch in split_at_commas(tree[-1].inside):
            yield from use_leaves(branch, (*prefix, *words[:-1]))
        return
    path = (*prefix, *(words[: words.index("as")] if "as" in words else words))
    if path[-1] in ("self", "*") and len(path) > 1:
        path = path[:-1]
    yield (path[-1] if words[-1] == "self" else words[-1]), Mention(path, tree[-1].line)


def path_at(tokens: Sequence[Token], start: int) -> Mention:
    end = start + 1
    while text_at(tokens, end) == "::" and text_at(tokens, end + 1).isidentifier():
        end += 2
    return Mention(tuple(token.text for token in tokens[start:end:2]), tokens[start].line)


def inherent_type(tokens: Sequence[Token], start: int) -> Mention | None:
    """The `T` of an `impl T` at `start`. An `impl Trait for T` has none."""
    if text_at(tokens, start - 1) not in ("", ";", "{", "[") or len(tokens) < start + 3:
        return None  # `impl Trait` as a type
    angles, found = 0, None
    for index in range(start + 1, len(tokens)):
        text = tokens[index].text
        angles += {"<": 1, ">": -1}.get(text, 0)
        if angles == 0 and text in ("for", "where", "{"):
            return None if text == "for" else found
        if angles == 0 and not found and tokens[index].is_name and text != "dyn":
            found = path_at(tokens, index)
    return None


def attributes_before(tokens: Sequence[Token], index: int) -> dict[str, str]:
    """The attributes of the item whose keyword is at `index`, each with its last token."""
    found = {}
    while text_at(tokens, index - 1) in ("pub", "(", "[", "#"):
        index -= 1
        if tokens[index].text == "[" and (words := tokens[index].inside):
            found[words[0].text] = words[-1].text.strip('"')
    return found


class Source:
    """The files that crates compile, found by following `mod` from their roots."""

    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout
        self.files: dict[Path, list[Token]] = {}

    def load(self, file: Path, parent: Module | None = None) -> Module:
        module = Module(file, parent)
        self.files[file] = without_tests(parse((self.checkout / file).read_text()))
        owns_folder = file.name == "mod.rs" or not parent
        self.scan(module, self.files[file], file.parent if owns_folder else file.with_suffix(""))
        return module

    def scan(self, module: Module, tokens: Sequence[Token], folder: Path, top: bool = True) -> None:
        """Notes what `tokens` hold. A `use` within a function counts for its whole module."""
        index = 0
        while index < len(tokens):
            token, following = tokens[index], text_at(tokens, index + 1)
            rest = (at for at in range(index, len(tokens)) if tokens[at].text == ";")
            if token.text == "use" and following != "<" and (end := next(rest, 0)):
                for name, mention in use_leaves(tokens[index + 1 : end], ()):
                    module.imported.setdefault(name, []).append(mention)
                    module.mentions.append(mention)
                index = end
            elif token.text == "mod" and following.isidentifier():
                if child := self.child(module, tokens, index, folder):
                    module.children.setdefault(following, []).append(child)
                index += 2
            elif token.text == "macro_rules":
                module.defined.add(name := text_at(tokens, index + 2))
                if "macro_export" in attributes_before(tokens, index):
                    module.exported_macros.add(name)
            elif token.text in DEFINING and top:
                module.defined.add(text_at(tokens, index + 1 + (following == "mut")))
            elif token.text == "impl" and (subject := inherent_type(tokens, index)):
                module.inherent_impls.append(subject)
            elif token.is_group:
                self.scan(module, token.inside, folder, top=False)
            elif token.is_name and text_at(tokens, index - 1) != "::":
                # A lone name can only come from a glob: any other `use` is a mention already.
                is_lone = following != "::"
                is_member = text_at(tokens, index - 1) in (".", "fn") or following == ":"
                if not is_lone:
                    module.mentions.append(path_at(tokens, index))
                elif not is_member:
                    module.mentions.append(Mention(("*", token.text), token.line))
            index += 1

    def child(
        self, parent: Module, tokens: Sequence[Token], at: int, folder: Path
    ) -> Module | None:
        """The module that the `mod` at `at` declares, unless it is for tests or other targets."""
        place = folder / tokens[at + 1].text
        if place.name == "tests" or str(place) in (*TEST_MODULES, OTHER_TARGETS):
            return None
        if text_at(tokens, at + 2) == "{":
            module = Module(parent.file, parent)
            self.scan(module, tokens[at + 2].inside, place)
            return module
        if path := attributes_before(tokens, at).get("path"):
            return self.load(parent.file.parent / path, parent)
        file = place.with_suffix(".rs")
        return self.load(file if (self.checkout / file).exists() else place / "mod.rs", parent)
