"""Reads what a user's loss returns: values, and perhaps their weights."""

import math
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from algoperf import spec
from algoperf.errors import InputError

IGNORED_LABEL = -100
# A batch in which nothing counts then has a loss and a gradient of 0, not NaN.
_LEAST_WEIGHT = 1e-12


class Losses(NamedTuple):
    values: spec.Tensor
    """The examples are on the first axis."""
    weights: spec.Tensor | None
    """They have the values' shape, and are None if all values count the same."""
    has_own_weights: bool


def read(returned: Any, examples: int, labels: Any, arrays: ModuleType, path: Path) -> Losses:
    """`labels` are the targets if they are classes. `arrays` is `torch` or `jax.numpy`."""
    is_pair = isinstance(returned, tuple | list) and len(returned) == 2
    given, weights = returned if is_pair else (returned, None)
    if not getattr(given, "ndim", 0) or len(given) % examples:
        what = f"shape {tuple(given.shape)}" if hasattr(given, "shape") else type(given).__name__
        raise InputError(
            f"{path}: loss must return a value for each example or token, but for {examples} "
            f"examples it gave this {what}. Take no mean or sum over the batch (in PyTorch, pass "
            'reduction="none"), and to leave tokens out, return (losses, weights).'
        )
    values = given if len(given) == examples else given.reshape(examples, -1, *given.shape[1:])
    if weights is not None:
        return Losses(values, _spread(weights, given, values, arrays, path), True)
    signed = arrays.int8, arrays.int16, arrays.int32, arrays.int64
    if (
        getattr(labels, "dtype", None) in signed
        and values.ndim > 1
        and _size(labels) == _size(values)
    ):
        weights = labels.reshape(values.shape) != IGNORED_LABEL
    return Losses(values, weights, False)


def _spread(weights: Any, given: Any, values: Any, arrays: ModuleType, path: Path) -> Any:
    """Unlike broadcasting, this matches the first axes, where the examples are."""
    shape = getattr(weights, "shape", None)
    if shape is not None:
        if _size(weights) == _size(values) and (len(given) != len(values) or len(shape) == 1):
            return weights.reshape(values.shape)
        padded = (*shape, *[1] * (values.ndim - len(shape)))
        fits = (size in (1, wanted) for size, wanted in zip(padded, values.shape, strict=True))
        if len(padded) == values.ndim and all(fits):
            return arrays.broadcast_to(weights.reshape(padded), values.shape)
    what = f"a {type(weights).__name__}" if shape is None else f"of shape {tuple(shape)}"
    raise InputError(
        f"{path}: loss returned values of shape {tuple(given.shape)}, but weights {what}. Return "
        "an array of the values' shape, or of its first axes."
    )


def weighted_sum(
    values: Any, weights: Any, mask: Any, arrays: ModuleType
) -> dict[str, spec.Tensor]:
    """What `loss_fn` returns, where there are weights."""
    values, weights = (array.reshape(len(array), -1) for array in (values, weights))
    weights = weights * (1.0 if mask is None else mask[:, None])
    # A value that does not count may be NaN.
    per_example = (arrays.where(weights != 0, values, 0) * weights).sum(1)
    count = weights.sum().clip(min=_LEAST_WEIGHT)
    return {"summed": per_example.sum(), "n_valid_examples": count, "per_example": per_example}


def _size(array: Any) -> int:
    return math.prod(array.shape)
