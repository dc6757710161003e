"""Rust source as token trees, without comments and without the code that only tests compile."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

LEXEME = re.compile(
    r"""(?P<skip> \s+ | //[^\n]* )
      | (?P<comment> /\* )
      | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
      | [bc]?"(?:\\.|[^"\\])*"
      | b?'(?:\\.[^']*|[^'\\])'
      | \$crate\b | (?:r\#|['$])?\w+ | :: | -> | => | .""",
    re.VERBOSE | re.DOTALL,
)
COMMENT_EDGE = re.compile(r"/\*|\*/")

# Conditions that hold in no build that a user makes.
TEST_CONDITIONS = {"test", "model", 'feature="shadow"', 'feature="test-hooks"'}


@dataclass
class Token:
    """One lexeme, or a bracketed group: then `text` is the opening bracket."""

    text: str
    line: int
    last_line: int
    inside: list["Token"] = field(default_factory=list)

    @property
    def is_group(self) -> bool:
        return self.text in ("(", "[", "{")

    @property
    def is_name(self) -> bool:
        return self.text.isidentifier()


def text_at(tokens: Sequence[Token], index: int) -> str:
    return tokens[index].text if 0 <= index < len(tokens) else ""


def parse(source: str) -> list[Token]:
    open_groups = [Token("", 0, 0)]
    position, line = 0, 1
    while lexeme := LEXEME.match(source, position):
        end = end_of_comment(source, position) if lexeme["comment"] else lexeme.end()
        last_line = line + source.count("\n", position, end)
        if lexeme[0] in (")", "]", "}"):
            open_groups.pop().last_line = line
        elif not (lexeme["skip"] or lexeme["comment"]):
            token = Token(lexeme[0].replace("$crate", "crate").removeprefix("r#"), line, last_line)
            open_groups[-1].inside.append(token)
            if token.is_group:
                open_groups.append(token)
        position, line = end, last_line
    return open_groups[0].inside


def end_of_comment(source: str, start: int) -> int:
    depth = 0
    for edge in COMMENT_EDGE.finditer(source, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(source)


def split_at_commas(tokens: Sequence[Token]) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.text == ",":
            parts.append([])
        else:
            parts[-1].append(token)
    return [part for part in parts if part]


def sequences(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """The tokens themselves, and the inside of every group at any depth."""
    yield tokens
    for token in tokens:
        if token.is_group:
            yield from sequences(token.inside)


def code_lines(tokens: Sequence[Token]) -> int:
    lines: set[int] = set()
    for sequence in sequences(tokens):
        for token in sequence:
            first, last = token.line, token.last_line
            lines.update((first, last) if token.is_group else range(first, last + 1))
    return len(lines)


def needs_tests(condition: Sequence[Token]) -> bool:
    """Whether a `cfg` condition can hold only when tests are built."""
    if text_at(condition, 1) != "(":
        return "".join(token.text for token in condition) in TEST_CONDITIONS
    parts = [needs_tests(part) for part in split_at_commas(condition[1].inside)]
    return {"all": any(parts), "any": all(parts)}.get(condition[0].text, False)


def is_test_attribute(attribute: Token) -> bool:
    return text_at(attribute.inside, 0) == "cfg" and needs_tests(attribute.inside[1].inside)


def end_of_item(tokens: Sequence[Token], start: int) -> int:
    """Where the item, statement, field or match arm that begins at `start` ends."""
    first = start
    while text_at(tokens, first) in ("pub", "(", "unsafe"):
        first += 1
    is_function = "fn" in (text_at(tokens, first), text_at(tokens, first + 1))
    keyword = "fn" if is_function else text_at(tokens, first)
    ends_at_brace = keyword not in ("const", "let", "static", "type", "use")
    ends_at_comma = ends_at_brace and keyword not in ("enum", "fn", "impl", "struct", "trait")
    angles = 0
    for index in range(start, len(tokens)):
        text, following = tokens[index].text, text_at(tokens, index + 1)
        angles += {"<": 1, ">": -1}.get(text, 0)
        if text == ";" or (text == "," and ends_at_comma and angles <= 0):
            return index + 1
        if text == "{" and ends_at_brace and following not in ("else", "=>", ",", ";", "."):
            return index + 1
    return len(tokens)


def without_tests(tokens: Sequence[Token]) -> list[Token]:
    kept: list[Token] = []
    index = 0
    while index < len(tokens):
        is_inner_attribute = [token.text for token in tokens[index : index + 3]] == ["#", "!", "["]
        if is_inner_attribute and is_test_attribute(tokens[index + 2]):
            return []
        item = index
        while (text_at(tokens, item), text_at(tokens, item + 1)) == ("#", "["):
            item += 2
        if any(map(is_test_attribute, tokens[index + 1 : item : 2])):
            index = end_of_item(tokens, item)
            continue
        token = tokens[index]
        kept.append(replace(token, inside=without_tests(token.inside)) if token.inside else token)
        index += 1
    return kept
