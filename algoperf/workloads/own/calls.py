"""What a user's model is called with, and the arrays in what it returns."""

import collections
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from algoperf.checkpoint.tags import stored_as
from algoperf.errors import InputError
from algoperf.workloads.own.source import Source

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Passing = Callable[[Any], Arguments]

_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def passing(source: Source, forward: Callable[..., Any], inputs: Any) -> Passing:
    """How `forward` takes inputs of this form: whole, or their columns by keyword."""
    declared = list(inspect.signature(forward).parameters.values())
    columns = list(inputs) if isinstance(inputs, dict) else []
    named = [arg.name for arg in declared if arg.name in columns and arg.kind in _BY_KEYWORD]
    first = declared[0] if declared else None
    needed = first and first.kind in _BY_KEYWORD and first.default is first.empty and first.name
    lacks_first = bool(needed) and needed not in columns
    if not source.has_columns:
        return _by_keyword(named) if 1 < len(named) == len(columns) and not lacks_first else _whole
    if not named and len(columns) == 1 and (first and first.kind is not first.VAR_KEYWORD):
        return lambda inputs: (tuple(inputs.values()), {})
    if named and lacks_first:
        raise InputError(
            f"{source.path}: the model takes {needed!r}, but its inputs are {', '.join(columns)}. "
            "Rename the argument or the column, or list the model's columns in the definition, as "
            "input_keys."
        )
    takes_any = any(arg.kind is arg.VAR_KEYWORD for arg in declared) and not lacks_first
    if takes_any or (named and "input_keys" in source.definition):
        return _by_keyword(columns)
    return _by_keyword(named) if named else _whole


def _whole(inputs: Any) -> Arguments:
    return (inputs,), {}


def _by_keyword(names: list[str]) -> Passing:
    return lambda inputs: ((), {name: inputs[name] for name in names})


def opened(outputs: Any) -> Any:
    """Replaces each object in a model's outputs by a dict of the fields that hold arrays."""
    if outputs is None or (hasattr(outputs, "shape") and hasattr(outputs, "dtype")):
        return outputs
    if isinstance(outputs, tuple | list):
        items = map(opened, outputs)
        return outputs._make(items) if hasattr(outputs, "_make") else type(outputs)(items)
    if dataclasses.is_dataclass(outputs):
        fields = {item.name: getattr(outputs, item.name) for item in dataclasses.fields(outputs)}
    elif isinstance(outputs, Mapping):
        return {key: opened(value) for key, value in outputs.items()}
    else:
        fields = getattr(outputs, "__dict__", {})
    held = {name: value for name, value in fields.items() if _has_arrays(value)}
    return collections.OrderedDict(opened(held)) if held else outputs


def _has_arrays(value: Any) -> bool:
    """An attention cache holds other objects too, and so does not count as an output."""
    if isinstance(value, Mapping | tuple | list):
        items = value.values() if isinstance(value, Mapping) else value
        held = [item for item in items if item is not None]
        return bool(held) and all(map(_has_arrays, held))
    return dataclasses.is_dataclass(value) or (hasattr(value, "shape") and hasattr(value, "dtype"))


@stored_as("batch fields")
class Fields(dict[Any, Any]):
    """Stands in for the model's output object in a loss or a metric, with the same attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(
                f"the outputs have no {name!r}, but only the arrays {', '.join(map(str, self))}"
            )
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]


def with_fields(outputs: Any) -> Any:
    if isinstance(outputs, dict):
        return Fields({key: with_fields(value) for key, value in outputs.items()})
    return tuple(map(with_fields, outputs)) if type(outputs) is tuple else outputs
