"""Reads a search space as people write it, and draws its points."""

import contextlib
import json
import keyword
import math
import os
import re
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from algoperf import files
from algoperf.errors import InputError, suggest
from algoperf.tuning import halton

Point: TypeAlias = dict[str, Any]

_MOST_NAMES = 1000  # Scrambling the sequence takes time with the square of this.
_LONGEST_QUOTE = 80
_RANGE_KEYS = ("min", "max", "scaling")
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d,\d+[eE][+-]?\d+)")


class _Invalid(Exception):
    """The message says where in the file the fault is. `_reading` adds the file's name."""


class Range(NamedTuple):
    low: float
    high: float
    log: bool

    def at(self, share: float) -> float:
        if self.log:
            value = math.exp((1 - share) * math.log(self.low) + share * math.log(self.high))
        else:
            value = (1 - share) * self.low + share * self.high
        return min(max(value, self.low), self.high)


class Choice(NamedTuple):
    values: list[Any]

    def at(self, share: float) -> Any:
        return self.values[int(share * len(self.values))]


SearchSpace: TypeAlias = dict[str, Range | Choice] | list[Point]


def draw_points(space: SearchSpace, count: int, seed: int) -> list[Point]:
    """Up to `count` points. Asking for more never changes the earlier ones."""
    if isinstance(space, list):
        return space[:count]
    # The names are sorted, so that their order in the file does not matter. Constants come last,
    # because the sequence is most even along its first axes.
    names = sorted(space, key=lambda name: (is_constant(space[name]), name))
    shares = halton.points(len(names), count, seed).tolist()
    return [
        {name: dimension.at(row[names.index(name)]) for name, dimension in space.items()}
        for row in shares
    ]


def middle_point(space: SearchSpace) -> Point:
    """The first point of a list; or the middle of each range, with each first choice."""
    if isinstance(space, list):
        return space[0]
    return {
        name: dimension.at(0.5 if isinstance(dimension, Range) else 0)
        for name, dimension in space.items()
    }


def extreme_points(space: SearchSpace) -> list[Point]:
    """Points that cover every listed value, and both ends and the inside of every range."""
    if isinstance(space, list):
        return space
    middle = middle_point(space)
    return [
        middle | {name: value}
        for name, dimension in space.items()
        for value in (
            dimension.values if isinstance(dimension, Choice) else (dimension.low, dimension.high)
        )
    ] + draw_points(space, 1, seed=0)


def holds(space: SearchSpace, point: Point) -> bool:
    """Whether the point could have been drawn."""
    if isinstance(space, list):
        return point in space
    return point.keys() == space.keys() and all(
        point[name] in dimension.values
        if isinstance(dimension, Choice)
        else isinstance(point[name], int | float) and dimension.low <= point[name] <= dimension.high
        for name, dimension in space.items()
    )


def mapped(space: SearchSpace, change: Callable[[str, Any], Any]) -> SearchSpace:
    """Applies `change(name, value)` to each listed value, and to each end of a range."""
    if isinstance(space, list):
        return [{name: change(name, value) for name, value in point.items()} for point in space]
    return {
        name: Choice([change(name, value) for value in dimension.values])
        if isinstance(dimension, Choice)
        else Range(change(name, dimension.low), change(name, dimension.high), dimension.log)
        for name, dimension in space.items()
    }


def with_fixed(space: SearchSpace, fixed: Point) -> SearchSpace:
    if isinstance(space, list):
        return [point | fixed for point in space]
    return space | {name: Choice([value]) for name, value in fixed.items()}


def without(space: SearchSpace, names: Container[str]) -> SearchSpace:
    if isinstance(space, list):
        return [{k: v for k, v in point.items() if k not in names} for point in space]
    return {name: dimension for name, dimension in space.items() if name not in names}


def is_constant(dimension: Range | Choice) -> bool:
    if isinstance(dimension, Choice):
        return len(dimension.values) == 1
    return dimension.low == dimension.high


def read_search_space(path: Path) -> SearchSpace:
    with _reading(path):
        content = json.loads(files.read_text(path), object_pairs_hook=_without_repeats)
        if not isinstance(content, dict | list) or not content:
            raise _Invalid(
                "expected an object of ranges, or a list of points, and not an empty one"
            )
        if isinstance(content, list):
            return _points(content)
        return {_name(name): _dimension(name, entry) for name, entry in content.items()}


def read_point(given: str | Mapping[str, Any]) -> Point:
    """The value of --hparams: `name=value` pairs, a JSON object, or the file of one."""
    where: Path | str = "--hparams"
    if isinstance(given, str) and not given.lstrip().startswith("{"):
        path = files.expanded(given)
        if os.path.isfile(path) or given.lower().endswith(".json"):
            where, given = path, files.read_text(path)
    with _reading(where):
        if not isinstance(given, str):
            content: Any = dict(given)
        elif isinstance(where, Path) or given.lstrip().startswith("{"):
            content = json.loads(given, object_pairs_hook=_without_repeats)
        else:
            content = _without_repeats(_pairs(given))
        if not isinstance(content, dict):
            raise _Invalid("expected one object of names and values")
        return {
            _name(name): [_value(name, item) for item in value]
            if isinstance(value, list | tuple)
            else _value(name, value)
            for name, value in content.items()
        }


def _pairs(text: str) -> list[tuple[str, Any]]:
    first, *rest = re.split(r"(?:^|[,;\s]+)([\w.-]+)\s*=", text.strip().rstrip(",;"))
    if first:
        raise _Invalid(f"{first!r} is neither a file nor name=value, as in lr=1e-3,beta1=0.9")
    pairs = []
    for name, raw in zip(rest[::2], map(str.strip, rest[1::2]), strict=True):
        if raw[:1] + raw[-1:] in ("()", "[]"):
            value = [_word(name, item.strip()) for item in raw[1:-1].rstrip(", ").split(",")]
        else:
            value = _word(name, raw)
        pairs.append((name, value))
    return pairs


def _word(name: str, raw: str) -> Any:
    word = raw.strip("'\"")
    is_number = _NUMBER.fullmatch(word.replace("\N{MINUS SIGN}", "-"))
    if not is_number and (not word.isidentifier() or word.lower() in ("nan", "inf")):
        raise _Invalid(
            f"{name} is {raw!r}; write a number such as 0.5 or 1e-3, a word, or a list in "
            "brackets such as (0.9,0.99)"
        )
    return _CONSTANTS.get(word.lower(), word) if word == raw else word


@contextlib.contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: {error.msg}. JSON needs straight "
            "double quotes, and allows no comments and no comma after the last item."
        ) from None
    except (RecursionError, ValueError, OverflowError):
        raise InputError(f"{path} is nested too deeply, or has too long a number.") from None
    except _Invalid as error:
        raise InputError(f"{path}: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > _MOST_NAMES:
        raise _Invalid(f"one object has over {_MOST_NAMES:,} names")
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key.strip() in content:
            raise _Invalid(f"{key!r} appears twice in one object; remove one")
        content[key.strip()] = value
    return content


def _name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise _Invalid(
            f"{name!r} cannot be an attribute of `hyperparameters`; use a Python name that starts "
            "with a letter and is no keyword"
        )
    return name


def _value(where: str, value: Any) -> Any:
    if isinstance(value, dict | list):
        shown = json.dumps(value)[:_LONGEST_QUOTE]
        raise _Invalid(f"{where} must be a number, a boolean or a string, not {shown}")
    if isinstance(value, str):
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        if _NUMBER.fullmatch(text):
            value = int(text) if text.lstrip("+-").isdigit() else float(text)
        elif _DECIMAL_COMMA.fullmatch(text):
            raise _Invalid(f"{where} is {value!r}; write a decimal point, not a comma")
    if isinstance(value, float) and not math.isfinite(value):
        raise _Invalid(f"{where} must be finite")
    return value


def _points(content: list[Any]) -> list[Point]:
    points: list[Point] = []
    for number, entry in enumerate(content, 1):
        if not isinstance(entry, dict):
            raise _Invalid(f"point {number} must be an object of names and values")
        if differing := sorted(entry.keys() ^ content[0].keys()):
            raise _Invalid(f"{differing[0]!r} is in only one of points 1 and {number}")
        points.append(
            {_name(name): _value(f"{name} of point {number}", entry[name]) for name in content[0]}
        )
    return points


def _dimension(name: str, entry: Any) -> Range | Choice:
    if not isinstance(entry, dict):
        raise _Invalid(
            f'{name} must be {{"min", "max", "scaling"}} or {{"feasible_points": [...]}}; for one '
            "fixed point, put the whole object in a list"
        )
    fields = _without_repeats([(key.lower(), value) for key, value in entry.items()])
    known = (*_RANGE_KEYS, "feasible_points")
    if unknown := [key for key in fields if key not in known]:
        raise _Invalid(f"{name} has the unknown key {unknown[0]!r} ({suggest(unknown[0], known)})")
    if "feasible_points" not in fields:
        return _range(name, fields)
    values = fields.pop("feasible_points")
    if fields:
        raise _Invalid(f"{name} has both feasible_points and {next(iter(fields))}; keep one")
    if not isinstance(values, list) or not values:
        raise _Invalid(f"{name}.feasible_points must be a list of at least one value")
    return Choice([_value(f"{name}.feasible_points", value) for value in values])


def _range(name: str, fields: dict[str, Any]) -> Range:
    if missing := [key for key in _RANGE_KEYS if key not in fields]:
        raise _Invalid(f'{name} lacks {missing[0]}; a range needs "min", "max" and "scaling"')
    scaling = str(fields["scaling"]).strip().lower()
    if scaling not in ("linear", "uniform", "log"):
        raise _Invalid(f'{name}.scaling must be "linear" or "log", not {fields["scaling"]!r}')
    low, high = (_bound(f"{name}.{key}", fields[key]) for key in ("min", "max"))
    if low > high:
        raise _Invalid(f"{name}.min ({low:g}) is above its max ({high:g})")
    if scaling == "log" and low <= 0:
        raise _Invalid(f"{name}.min must be above 0 on a log scale, not {low:g}")
    return Range(low, high, scaling == "log")


def _bound(where: str, raw: Any) -> float:
    if type(value := _value(where, raw)) not in (int, float):
        raise _Invalid(f"{where} must be a number, not {json.dumps(raw)}")
    return float(value)
