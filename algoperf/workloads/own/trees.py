"""Arrays in nested dicts and tuples, with the examples on their first axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from algoperf.engines.base import map_leaves
from algoperf.spec import Shape


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def shapes(tree: Any) -> list[Shape]:
    return [array.shape for array in leaves(tree)]


def length(batch: Any) -> int:
    return len(leaves(batch)[0])


def rows_of(batch: Any, rows: Sequence[int] | np.ndarray) -> Any:
    return map_leaves(lambda array: array[list(rows)], batch)


def plain(tree: Any) -> Any:
    """Replaces subclasses of dict, which may not be picklable, by plain dicts."""
    return map_leaves(np.asarray, tree)


def join(parts: Sequence[Any]) -> Any:
    """Batches end to end, padded with zeros to one shape. A scalar becomes their mean."""
    if parts[0] is None:
        return None
    if isinstance(parts[0], dict):
        return {key: join([part[key] for part in parts]) for key in parts[0]}
    if isinstance(parts[0], tuple | list):
        items = map(join, zip(*parts, strict=True))
        return parts[0]._make(items) if hasattr(parts[0], "_make") else tuple(items)
    if not parts[0].ndim:
        return np.asarray(np.mean(parts))
    largest = np.max([part.shape for part in parts], axis=0)
    widths = ([(0, 0), *((0, n) for n in (largest - part.shape)[1:])] for part in parts)
    return np.concatenate(list(map(np.pad, parts, widths)))
