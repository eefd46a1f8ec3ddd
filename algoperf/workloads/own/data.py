"""Batches from a map-style data set."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from algoperf.data import store, stream
from algoperf.definitions import Definition
from algoperf.engines.base import map_leaves
from algoperf.errors import InputError
from algoperf.workloads.base import WorkloadData
from algoperf.workloads.own.source import Source, source_of

_SAMPLED_BATCHES = 4


def find_data(definition: Definition) -> store.Prepared:
    """Also fills in the example counts that the definition leaves open.

    In place, because a copy would run the user's file and load their data a second time.
    """
    source = source_of(definition)
    # What the results depend on, so that they are not mixed with those of an edited workload.
    facts = json.dumps({**definition.to_dict(), "source": source.sha256}, sort_keys=True)
    examples = {split: _length(source, split) for split in ("train", "validation", "test")}
    if not examples["test"]:
        del examples["test"]
        if definition.test_target_value is not None:
            raise InputError(f"{source.path} has no test split. Remove test_target_value.")
    for split in ("train", "validation", "test"):
        field, count = f"num_{split}_examples", examples.get(split, 0)
        definition[field] = min(definition[field] or count, count)
    if definition.num_eval_train_examples is None:
        definition.num_eval_train_examples = definition.num_validation_examples
    digest = hashlib.sha256(f"{facts} {examples}".encode()).hexdigest()
    return store.Prepared(
        source.path.parent, examples, definition.generated_data, True, digest[:16]
    )


def _length(source: Source, split: str) -> int:
    dataset = source.dataset(split)
    if dataset is None and split == "test":
        return 0
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise InputError(
            f"{source.path}: dataset({split!r}) must have a length and take an index, but is a "
            f"{type(dataset).__name__}."
        )
    if len(dataset):
        examples_at(source, split, [0])
    elif split != "test":
        raise InputError(f"{source.path}: dataset({split!r}) is empty.")
    return len(dataset)


def examples_at(source: Source, split: str, rows: Sequence[int]) -> stream.Batch:
    dataset = source.dataset(split)
    items = [dataset[row] for row in rows]
    try:
        if not all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
            raise ValueError("each must be a pair (inputs, target)")
        inputs, targets = _stack(items)
    except ValueError as error:
        raise InputError(
            f"{source.path}: the examples of dataset({split!r}) do not form a batch: {error}."
        ) from None
    return {"inputs": inputs, "targets": targets}


def _stack(items: Sequence[Any]) -> Any:
    first = items[0]
    if isinstance(first, Mapping):
        return {key: _stack([item[key] for item in items]) for key in first}
    if isinstance(first, tuple | list):
        return tuple(map(_stack, zip(*items, strict=True)))
    array = np.stack([np.asarray(item) for item in items])
    if array.dtype.kind not in "biuf":
        raise ValueError(f"they must hold numbers and arrays, not a {type(first).__name__}")
    return array.astype(np.float32) if array.dtype == np.float64 else array


def spread(source: Source, split: str, count: int) -> list[int]:
    """Rows from all over the split, which may be sorted."""
    available = len(source.dataset(split))
    used = min(available, source.definition[f"num_{split}_examples"] or available)
    return np.linspace(0, used - 1, count, dtype=int).tolist()


def sampled_targets(source: Source, like: Any) -> Iterator[Any]:
    """A few batches of targets with the same shapes."""
    shapes = [array.shape for array in leaves(like)]
    for split in ("train", "validation"):
        rows = spread(source, split, _SAMPLED_BATCHES * length(like))
        for start in range(_SAMPLED_BATCHES):
            items = [source.dataset(split)[row] for row in rows[start::_SAMPLED_BATCHES]]
            try:
                targets = _stack([target for _, target in items])
            except ValueError:  # With a batch size of 1, they need not form a batch.
                continue
            if [array.shape for array in leaves(targets)] == shapes:
                yield targets


def join(parts: Sequence[Any]) -> Any:
    """Batches of the same structure, end to end."""
    if parts[0] is None:
        return None
    if isinstance(parts[0], dict):
        return {key: join([part[key] for part in parts]) for key in parts[0]}
    if isinstance(parts[0], tuple | list):
        return tuple(map(join, zip(*parts, strict=True)))
    return np.concatenate(parts)


def plain(tree: Any) -> Any:
    """With dicts in place of their subclasses, which may not be picklable."""
    return map_leaves(np.asarray, tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def length(batch: Any) -> int:
    return len(leaves(batch)[0])


def rows_of(batch: Any, rows: Sequence[int]) -> Any:
    return map_leaves(lambda array: array[list(rows)], batch)


class Data(WorkloadData):
    is_pure = False  # It may draw from the global generators, which a checkpoint holds.

    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        return examples_at(source_of(self.definition), split, rows.tolist())
