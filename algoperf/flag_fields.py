"""Settings as dataclass fields, each of which declares its flag, its help and its valid values.

The command line, the Python API and study files all check a value with `checked`.
"""

import dataclasses
import json
import math
import numbers
import operator
import os
import types
import typing
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from algoperf.errors import InputError, require_choice

KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_BOUNDS = {"at least": operator.ge, "above": operator.gt, "below": operator.lt}


class Group(NamedTuple):
    """Flags that `--help` shows under one heading."""

    title: str

    def flag(
        self,
        default: Any,
        help: str,
        *,
        choices: Collection[str] = (),
        at_least: float | None = None,
        above: float | None = None,
        below: float | None = None,
        commas: bool = False,
        assigns: str = "",
    ) -> Any:
        """Declares a field. Its annotation is the flag's type; a `Sequence` makes it repeatable.

        With `commas`, one value may hold several names. `assigns` requires an equals sign in each
        value, and is the form that the error message shows, such as NAME=FILE.
        """
        limits = zip(_BOUNDS, (at_least, above, below), strict=True)
        bounds = {relation: limit for relation, limit in limits if limit is not None}
        rules = {"choices": choices, "bounds": bounds, "commas": commas, "assigns": assigns}
        return dataclasses.field(default=default, metadata={"group": self, "help": help} | rules)

    def like(self, settings_class: type, name: str) -> Any:
        """Declares a field that copies the flag of that name from another command."""
        field = fields_of(settings_class)[name]
        return dataclasses.field(default=field.default, metadata=field.metadata | {"group": self})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks each field. A subclass extends `__post_init__` to check how its fields combine."""

    def __post_init__(self) -> None:
        for name, field in fields_of(type(self)).items():
            self._set(name, checked(field, getattr(self, name)))

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def values_in(self, group: Group) -> dict[str, Any]:
        fields = dataclasses.fields(self)
        return {f.name: getattr(self, f.name) for f in fields if f.metadata["group"] == group}


def fields_of(settings_class: type) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(settings_class)}


def kinds_of(field: dataclasses.Field[Any]) -> tuple[type, ...]:
    """The classes in a field's annotation. The flag has the first; Python callers may give any."""
    is_union = isinstance(field.type, types.UnionType)
    members: Any = typing.get_args(field.type) if is_union else [field.type]
    return tuple(typing.get_origin(member) or member for member in members)


def checked(field: dataclasses.Field[Any], value: Any) -> Any:
    """The value in the form that the field holds, or else an `InputError` that names the flag."""
    flag, rules, kinds = f"--{field.name}", field.metadata, kinds_of(field)
    is_empty_choice = rules["choices"] and not field.default and value == ""
    if value is None or is_empty_choice:
        return field.default
    is_list = kinds[0] is Sequence
    value = _texts(value, rules["commas"]) if is_list else _typed(flag, value, kinds)
    for item in value if is_list else [value]:
        if rules["choices"]:
            require_choice(flag, item, rules["choices"])
        if rules["assigns"] and "=" not in item:
            raise InputError(f"{flag} takes {rules['assigns']}, not {item!r}.")
    bounds = rules["bounds"].items()
    if not all(_BOUNDS[relation](value, limit) and value < math.inf for relation, limit in bounds):
        expected = " and ".join(f"{relation} {limit}" for relation, limit in bounds)
        raise InputError(f"{flag} must be {expected}, not {value}.")
    return value


def _typed(flag: str, value: Any, kinds: tuple[type, ...]) -> Any:
    """Python callers may give a path for text, a NumPy scalar for a number, or 1e3 for 1000."""
    kind = kinds[0]
    if kind is bool and value in (True, False):
        return bool(value)
    if kind in (int, float) and isinstance(value, numbers.Real):
        number = int(value) if isinstance(value, numbers.Integral) else float(value)
        if kind is float or number % 1 == 0:
            return number if kind is float else int(number)
    if int in kinds and isinstance(value, numbers.Integral):
        return int(value)
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, kinds):
        raise InputError(f"{flag} takes {KIND_NAMES[kind]}, not {value!r}.")
    return value


def _texts(value: Any, commas: bool) -> tuple[str, ...]:
    """The values of a repeatable flag, from one value, several, or a mapping of NAME to VALUE."""
    if isinstance(value, Mapping):
        value = [
            f"{name}={json.dumps(item) if isinstance(item, Mapping | list | tuple) else item}"
            for name, item in value.items()
        ]
    is_single = isinstance(value, str) or not isinstance(value, Iterable)
    texts = tuple(map(str, [value] if is_single else value))
    return split_names(",".join(texts)) if commas else texts


def split_names(text: str) -> tuple[str, ...]:
    """The distinct names in a comma-separated list, in their order."""
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
