"""Reads a YAML file as people type it, into dotted fields that know their line."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from algoperf import files
from algoperf.definitions.fields import parse
from algoperf.errors import InputError

_MAX_BYTES = 2**20
_MOST_VALUES = 10_000
_DEEPEST = 20
_TAB_AS_GAP = re.compile(r"(?<=:)\t+|(?<!\t)\t++(?=#|$)", re.MULTILINE)


class Entry(NamedTuple):
    line: int
    raw: Any
    """The text as it was typed, or a list. It serves a field whose type is known."""
    value: Any
    """The number, boolean or text that it looks like. It serves a field of unknown type."""


@contextlib.contextmanager
def at_line(path: Path, line: int) -> Iterator[None]:
    """Adds the file and the line to the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}") from None


def read_entries(path: Path) -> dict[str, Entry]:
    return parse_entries(path, files.read_text(path, _MAX_BYTES))


def parse_entries(path: Path, text: str) -> dict[str, Entry]:
    """`path` is only for the error messages."""
    text = _without_tabs(path, text)
    _require_small_as_written(path, text)
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path} holds control characters, or is nested too deeply.") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold lines of the form `field: value`.")
    _require_small_with_aliases(path, root)
    entries: dict[str, Entry] = {}
    for field, entry in _flatten(path, root, ""):
        if field in entries:
            raise InputError(
                f"{path}, line {entry.line}: {field} is also on line {entries[field].line}. "
                "Remove one."
            )
        entries[field] = entry
    return entries


def _without_tabs(path: Path, text: str) -> str:
    """YAML forbids tabs. As indentation, they are unambiguous only if no line uses spaces."""
    lines = _TAB_AS_GAP.sub(" ", text.replace("\N{NO-BREAK SPACE}", " ")).split("\n")
    used: set[str] = set()
    for index, line in enumerate(lines):
        content = line.lstrip(" \t")
        indent = line[: len(line) - len(content)]
        if content and not content.startswith("#"):
            used |= set(indent)
        if len(used) > 1:
            raise InputError(
                f"{path}, line {index + 1}: the file indents with both tabs and spaces. Use one."
            )
        lines[index] = indent.expandtabs(2) + content
    return "\n".join(lines)


def _require_small(path: Path, values: int, depth: int) -> None:
    if values > _MOST_VALUES or depth > _DEEPEST:
        raise InputError(
            f"{path} has over {_MOST_VALUES:,} values, or over {_DEEPEST} levels. Wrong file?"
        )


def _require_small_as_written(path: Path, text: str) -> None:
    """Measures with libyaml first. The Python parser has better messages, but can take a minute."""
    count = depth = 0
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            count += isinstance(event, yaml.NodeEvent)
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            _require_small(path, count // 2, depth)  # Half of the nodes may be keys.
    except yaml.YAMLError as error:
        if "nesting depth" in str(error):  # libyaml looks ahead, and has its own limit.
            _require_small(path, count // 2, _DEEPEST + 1)


def _require_small_with_aliases(path: Path, root: yaml.Node) -> None:
    """YAML aliases can make a few lines stand for billions of values."""
    pending, count = [(root, 1)], 0
    while pending:
        node, depth = pending.pop()
        count += 1
        _require_small(path, count, depth)
        if isinstance(node, yaml.MappingNode):
            pending += [(child, depth + 1) for _, child in node.value]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(child, depth + 1) for child in node.value]


def _flatten(path: Path, mapping: yaml.MappingNode, prefix: str) -> Iterator[tuple[str, Entry]]:
    for key, node in mapping.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{path}, line {line}: a field's name must be plain text.")
        field = prefix + key.value.strip()
        if isinstance(node, yaml.MappingNode):
            yield from _flatten(path, node, f"{field}.")
        else:
            value = _value(path, node)
            yield field, Entry(line, value if isinstance(value, list) else node.value, value)


def _value(path: Path, node: yaml.Node) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else parse(node.value)
    if isinstance(node, yaml.MappingNode):
        line = node.start_mark.line + 1
        raise InputError(f"{path}, line {line}: a list may hold only values and lists.")
    return [_value(path, item) for item in node.value]
