"""Calls a user's `metrics`, and refuses one that mixes up examples or counts masked tokens."""

import contextlib
import functools
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from algoperf.engines.base import map_leaves
from algoperf.errors import InputError
from algoperf.spec import Shape
from algoperf.workloads.own import calls, trees
from algoperf.workloads.own.outputs import Outputs, is_float
from algoperf.workloads.own.source import Source, accepted


class _CrossedError(Exception):
    pass


class _Watched(np.ndarray):
    """Notices when NumPy pairs every output with every target, because an axis is missing."""

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        operands: Any = context[1][:2] if context and context[0].signature is None else ()
        if {type(operand) for operand in operands} == {_FromOutputs, _FromTargets}:
            a, b = operands
            is_crossed = result.size > max(a.size, b.size) and a.shape[:1] == b.shape[:1]
            if is_crossed and a.ndim != b.ndim:
                raise _CrossedError(f"{a.shape} with {b.shape}, which gives {result.shape}")
        return result.view(type(self)) if result.ndim else result[()]


class _FromOutputs(_Watched):
    pass


class _FromTargets(_Watched):
    pass


class Metrics:
    def __init__(self, source: Source) -> None:
        assert source.metrics
        self._function, self._path = source.metrics, source.path
        self.takes_weights = bool(accepted(source.metrics, weights=None))
        self._has_seen_masks = False

    def of_batches(self, batches: Sequence[Any]) -> dict[str, Any]:
        """Computes the metrics over batches, each of which is (outputs, targets, weights)."""

        def are_alike(parts: Any) -> bool:
            return len({tuple(shape[1:] for shape in trees.shapes(part)) for part in parts}) == 1

        if not are_alike(batches) and are_alike(weights for _, _, weights in batches):
            raise InputError(
                f"{self._path}: the batches differ in length, so metrics gets them padded, and "
                "must leave that out. Return a loss for each token, define metrics(outputs, "
                "targets, weights), and use `np.average(values, weights=weights)`. Or let collate "
                "pad to one length."
            )
        return self.of(*trees.join(batches))

    def of(self, outputs: Any, targets: Any, weights: np.ndarray | None) -> dict[str, Any]:
        try:
            returned = self._function(
                calls.with_fields(map_leaves(lambda array: array.view(_FromOutputs), outputs)),
                map_leaves(lambda array: array.view(_FromTargets), targets),
                **{"weights": weights} if self.takes_weights else {},
            )
        except _CrossedError as shapes:
            raise InputError(
                f"{self._path}: metrics pairs every output with every target: it combines "
                f"{shapes}. Give both the same axes, as in `outputs[:, 0] - targets`."
            ) from None
        except (TypeError, AttributeError) as error:
            error.add_note("metrics gets NumPy arrays, not the tensors that loss gets.")
            raise
        if not isinstance(returned, Mapping):
            raise InputError(
                f"{self._path}: metrics must return a dict of numbers, not this "
                f"{type(returned).__name__}."
            )
        for name, value in returned.items():
            if math.prod(shape := np.shape(value)) != 1:
                raise InputError(
                    f"{self._path}: metrics must return one number for {name!r}, not an array of "
                    f"shape {tuple(shape)}. Take the mean over the examples."
                )
        return {name: np.asarray(value).item() for name, value in returned.items()}

    def require_examples_first(self, outputs: Outputs) -> None:
        for shape, axes in zip(outputs.shapes, outputs.batch_axes, strict=True):
            if shape and axes != [0]:
                raise InputError(
                    f"{self._path}: for {outputs.examples} examples the model returns an array of "
                    f"shape {shape}, so batches cannot be joined for metrics. Return only arrays "
                    "that have the examples on their first axis."
                )

    def attempt(self, outputs: Any, targets: Any, weights: np.ndarray | None) -> dict[str, Any]:
        """Ignores exceptions, since a correct metric may be undefined on a few examples."""
        with warnings.catch_warnings(action="ignore"):
            try:
                return self.of(outputs, targets, weights)
            except InputError:
                raise
            except Exception:
                return {}

    def require_masks_heeded(self, outputs: Outputs, targets: Any, weights: np.ndarray) -> None:
        """One more masked token must change nothing. This is tried once, on the first masks."""
        if self._has_seen_masks or self.takes_weights or weights.all():
            return
        tried = []
        # Outputs that cannot be lined up with the targets leave the question open.
        with contextlib.suppress(ValueError):
            axes, kept, masked = _kept_and_masked(targets, weights)
            for places in ([kept, kept, masked], [kept, kept, masked, masked]):
                pick = functools.partial(_tokens, axes=axes, places=places)
                wanted = map_leaves(pick, targets)
                arrays = [_predicting(pick(array), wanted) for array in outputs.arrays]
                tried.append(self.attempt(outputs.rebuild(arrays), wanted, None))
            self._has_seen_masks = True
        for name, value in tried[0].items() if len(tried) == 2 else ():
            other = tried[1].get(name, value)
            if isinstance(value, float) and abs(value - other) > 1e-4 * abs(value):
                raise InputError(
                    f"{self._path}: the metric {name!r} counts tokens that the loss masks. Define "
                    "metrics(outputs, targets, weights), and use "
                    "`np.average(values, weights=weights)`."
                )


def _kept_and_masked(targets: Any, weights: np.ndarray) -> tuple[Shape, int, int]:
    """The axes of the batch's tokens, and the flat place of one of each kind."""
    counts = weights.reshape(len(weights), -1) != 0
    shapes = sorted((array.shape for array in trees.leaves(targets)), key=math.prod)
    axes: Shape
    if (counts == counts[:, :1]).all():
        axes, kept = (len(counts),), counts[:, 0]
        masked = ~kept
    elif (len(counts), counts.shape[1] + 1) in shapes:
        # The loss is shifted by a token, to one side or the other.
        axes = (len(counts), counts.shape[1] + 1)
        in_both = (mask[:, 1:] & mask[:, :-1] for mask in (counts, ~counts))
        kept, masked = (np.pad(mask, [(0, 0), (1, 1)]) for mask in in_both)
    else:
        axes = next((shape for shape in shapes if len(shape) > 1), shapes[0])
        kept = counts.reshape(math.prod(axes), -1).all(axis=1)
        masked = ~counts.reshape(math.prod(axes), -1).any(axis=1)
    if not (kept.any() and masked.any()):
        raise ValueError("there is no token of each kind")
    return axes, int(kept.argmax()), int(masked.argmax())


def _tokens(array: np.ndarray, axes: Shape, places: list[int]) -> np.ndarray:
    """A batch of just those tokens: one sequence, unless each token is an example."""
    if not array.ndim:
        return array
    if array.shape[: len(axes)] == axes:
        tokens = array.reshape(-1, *array.shape[len(axes) :])[places]
        return tokens.reshape(*[1] * (len(axes) - 1), *tokens.shape)
    if (len(array), *array.shape[2:]) == axes:  # PyTorch puts the classes second.
        return np.moveaxis(_tokens(np.moveaxis(array, 1, -1), axes, places), -1, 1)
    if len(array) == math.prod(axes):
        return array[places]
    raise ValueError("the array has no axis of tokens")


def _predicting(outputs: np.ndarray, targets: Any) -> np.ndarray:
    """Scores for the first token's class, since an accuracy of 0 would show no dilution."""
    labels = next((array for array in trees.leaves(targets) if array.dtype.kind in "iu"), None)
    if labels is None or not is_float(outputs) or outputs.size <= labels.size:
        return outputs
    axis = -1 if math.prod(outputs.shape[:-1]) == labels.size else 1
    scores = np.full_like(outputs, 0.1)
    np.moveaxis(scores, axis, 0)[labels.flat[0] % outputs.shape[axis]] = 0.9
    return scores
