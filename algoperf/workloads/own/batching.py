"""Makes a batch of inputs and targets from a data set's items, which are pairs or dicts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from algoperf.data import stream
from algoperf.errors import InputError, suggest
from algoperf.flag_fields import split_names
from algoperf.workloads.own import trees
from algoperf.workloads.own.source import Source

_USUAL_TARGETS = ("labels", "label", "targets", "target", "y")


class _MisfitError(Exception):
    pass


def batch_of(source: Source, split: str, items: Sequence[Any]) -> stream.Batch:
    try:
        parts = _collated(source, items) if source.collate else _stacked(items)
        source.has_columns = isinstance(parts, dict)
        inputs, targets = _divided(source, parts) if source.has_columns else parts
    except _MisfitError as error:
        raise InputError(
            f"{source.path}: the examples of dataset({split!r}) do not form a batch: {error}."
        ) from None
    return {"inputs": inputs, "targets": targets}


def _stacked(items: Sequence[Any]) -> Any:
    if all(isinstance(item, Mapping) for item in items):
        return _columns(items)
    if not all(map(_is_pair, items)):
        raise _MisfitError("each must be a pair (inputs, target) or a dict")
    return _stack(items)


def _columns(items: Sequence[Any]) -> Any:
    if not isinstance(items[0], Mapping):
        return _array(items)
    names = [name for name, value in items[0].items() if _is_numeric(value)]
    return {name: _columns([item[name] for item in items]) for name in names}


def _stack(items: Sequence[Any]) -> Any:
    if isinstance(items[0], Mapping):
        return {key: _stack([item[key] for item in items]) for key in items[0]}
    if isinstance(items[0], tuple | list):
        _require_alike([len(item) for item in items])
        return tuple(map(_stack, zip(*items, strict=True)))
    return _array(items)


def _array(rows: Sequence[Any]) -> np.ndarray:
    arrays = [np.asarray(row) for row in rows]
    _require_alike([array.shape for array in arrays])
    return _numbers(np.stack(arrays), rows[0])


def _require_alike(sizes: list[Any]) -> None:
    if len(set(sizes)) > 1:
        raise _MisfitError(
            f"their sizes differ, from {min(sizes)} to {max(sizes)}. To pad them, add a function "
            "collate(items)"
        )


def _numbers(array: np.ndarray, example: Any) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise _MisfitError(f"they must hold numbers and arrays, not a {type(example).__name__}")
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _collated(source: Source, items: Sequence[Any]) -> Any:
    def arrays(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: arrays(value) for key, value in part.items() if _is_numeric(value)}
        if isinstance(part, tuple | list) and not all(map(np.isscalar, part)):
            is_table = all(isinstance(row, list) for row in part)
            return _array(part) if is_table else tuple(map(arrays, part))
        return _numbers(np.asarray(part).copy(), part)

    assert source.collate
    made = source.collate(list(items))
    if isinstance(made, Mapping):
        parts = arrays(made)
    elif _is_pair(made):
        parts = tuple(map(arrays, made))
    else:
        raise _MisfitError("collate must return a pair (inputs, targets) or a dict")
    for shape in (shape for shape in trees.shapes(parts) if shape[:1] != (len(items),)):
        raise _MisfitError(
            f"for {len(items)} items, collate gave an array of shape {shape}. Put the examples on "
            "its first axis, as batch_first=True does"
        )
    return parts


def _divided(source: Source, columns: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    def named(field: str) -> list[str]:
        names = list(split_names(source.definition.get(field, "")))
        for name in (name for name in names if name not in columns):
            raise _MisfitError(
                f"{field} names {name!r}, which is no column of numbers. "
                f"{suggest(name, columns).rstrip('.')}"
            )
        return names

    targets = named("target_keys") or [name for name in _USUAL_TARGETS if name in columns]
    if len(targets) != 1 and "target_keys" not in source.definition:
        raise _MisfitError(
            f"which of {', '.join(columns)} is the target? Name it in the definition's target_keys"
        )
    if not (inputs := named("input_keys") or [name for name in columns if name not in targets]):
        raise _MisfitError("no column is left for the model. Name its inputs, as input_keys")
    wanted = columns[targets[0]] if len(targets) == 1 else {name: columns[name] for name in targets}
    return {name: columns[name] for name in inputs}, wanted


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2


def _is_numeric(value: Any) -> bool:
    """Other columns are left out, such as the text or an id beside the tokens."""
    while isinstance(value, tuple | list) and value:
        value = value[0]
    if isinstance(value, Mapping):
        return any(map(_is_numeric, value.values()))
    return np.asarray(value).dtype.kind in "biuf"
