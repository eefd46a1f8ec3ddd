"""Sets a definition's fields by their dotted names, from values as people type them."""

import math
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import yaml

from algoperf.errors import InputError, require_choice
from algoperf.flag_fields import KIND_NAMES

Fields: TypeAlias = dict[str, Any]

_BOOKKEEPING = ("name", "base_name", "overrides", "own", "source", "variant_of")
# The code gives these their meaning, so changing one would only mislabel results.
_FIXED = ("code", "framework", "loss_type", "target_metric_name", "higher_is_better")
_MUST_BE_POSITIVE = re.compile(
    r"step_hint|num_\w+_examples|(.*[._])?(sec|steps|batch_size|stddev|divisor|width)"
)


def leaves(fields: Fields, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted field name, with its value."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        elif prefix or key not in _BOOKKEEPING:
            yield prefix + key, value


def put(fields: Fields, field: str, value: Any) -> None:
    *sections, key = field.split(".")
    for section in sections:
        fields = fields.setdefault(section, {})
    fields[key] = value


def override(fields: Fields, field: str, raw: Any, what: str = "--config field") -> Any:
    """Replaces a field's value by another of the same type, and returns the new value."""
    present = dict(leaves(fields))
    require_choice(what, field, present)
    if field in _FIXED:
        raise InputError(f"{what} {field} cannot be overridden.")
    old = present[field]
    kind = type(old) if old is not None else int if field.endswith("_examples") else float
    value = convert(field, raw, kind, what)
    put(fields, field, value)
    return value


def convert(field: str, raw: Any, kind: type, what: str) -> Any:
    value: Any = parse(raw) if isinstance(raw, str) and kind is not str else raw
    if value is None and field in ("validation_target_value", "test_target_value"):
        return None
    if kind is float and type(value) is int:
        value = float(value)
    elif kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
        expected = KIND_NAMES.get(kind, f"a {kind.__name__}")
        raise InputError(f"{what} {field} takes {expected}, not {raw!r}.")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if value <= 0 and _MUST_BE_POSITIVE.fullmatch(field):
        raise InputError(f"{what} {field} must be above 0, not {value}.")
    if field == "target_schedule" and not 0 < value < 1:
        raise InputError(f"{what} {field} is a share of the budget between 0 and 1, not {value}.")
    if value < 0 and field.startswith(("model.", "data.")):
        raise InputError(f"{what} {field} must not be negative, but is {value}.")
    return value


def parse(text: str) -> Any:
    # YAML alone would read 1e-3 as text, 010 as 8, 1:30 as 90 and 2020-01-01 as a date.
    for number in (int, float):
        try:
            return number(text.replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            continue
    try:
        value = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        return text
    if isinstance(value, list):
        return [parse(item) if isinstance(item, str) else item for item in value]
    return value if value is None or isinstance(value, bool) else text
