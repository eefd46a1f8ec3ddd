"""Tries a user's loss on a few examples, and refuses one whose mean would be wrong."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from algoperf import spec
from algoperf.engines.base import map_leaves
from algoperf.errors import InputError
from algoperf.workloads.own import trees
from algoperf.workloads.own.losses import IGNORED_LABEL, Losses
from algoperf.workloads.own.metrics import Metrics
from algoperf.workloads.own.outputs import Outputs, is_float

_SOME_ROWS = [3, 1]
# Among more tokens, rounding would make any share look like a whole number of them.
_MOST_COUNTABLE = 2**15
_REGRESSION = (spec.LossType.MEAN_SQUARED_ERROR, spec.LossType.MEAN_ABSOLUTE_ERROR)
_RETURN_WEIGHTS = (
    "Return (losses, weights), with a loss for each token and a weight of 0 where it is masked."
)


class LossChecks(NamedTuple):
    path: Path
    loss_type: spec.LossType
    evaluate: Callable[[Any, Any], Losses]
    """The loss of outputs and targets, from NumPy to NumPy."""
    metrics: Metrics | None

    def losses(self, outputs: Outputs, targets: Any) -> Losses:
        try:
            return self.evaluate(outputs.tree, targets)
        except InputError:
            raise
        except (AttributeError, KeyError) as error:
            raise InputError(
                f"{self.path}: loss fails ({type(error).__name__}: {error}). Compute it from the "
                "arrays that the model returns, which is not given the targets."
            ) from error
        except Exception as error:
            raise InputError(
                f"{self.path}: loss fails for {_shapes(outputs, targets)} "
                f"({type(error).__name__}: {error}). It must work for any number of examples, "
                "with shapes that match, so that nothing is broadcast over the examples."
            ) from error

    def attempt(self, outputs: Outputs, targets: Any) -> Losses | None:
        """Returns None if the loss raises, since a correct loss may reject made-up arguments."""
        try:
            return self.evaluate(outputs.tree, targets)
        except InputError:
            raise
        except Exception:
            return None

    def require_own_rows(self, outputs: Outputs, targets: Any) -> None:
        """An example's losses must be the same whichever others are in its batch."""
        # The real outputs, or the real targets, may all be alike, and so hide a mix-up.
        made_up = outputs.redrawn(_uniform), map_leaves(_made_up, targets)
        for loss, (given, wanted) in ((self.losses, (outputs, targets)), (self.attempt, made_up)):
            whole = loss(given, wanted)
            part = loss(given.rows(_SOME_ROWS), trees.rows_of(wanted, _SOME_ROWS))
            if whole and part and not _agree(whole.values[_SOME_ROWS], part.values):
                raise InputError(
                    f"{self.path}: an example's loss depends on the other examples, or on its "
                    f"place among them. For {_shapes(outputs, targets)}, it has shape "
                    f"{whole.values.shape}. Give outputs and targets the same axes, since (B, 1) "
                    "against (B,) is broadcast to B x B; keep the examples on the first axis; and "
                    "divide by no sum over the batch, but return (losses, weights). If the loss "
                    "is meant to compare examples, set `in_batch_loss: true`."
                )

    def require_masks_heeded(self, outputs: Outputs, targets: Any, losses: Losses) -> None:
        self._require_true_weights(outputs, targets, losses)
        if self.metrics and losses.weights is not None:
            self.metrics.require_masks_heeded(outputs, targets, losses.weights)

    def _require_true_weights(self, outputs: Outputs, targets: Any, losses: Losses) -> None:
        """A value that is 0 whatever the model predicts is masked, and must not count."""
        weights = np.ones((), bool) if losses.weights is None else losses.weights
        if (weights < 0).any():
            raise InputError(f"{self.path}: loss returned a negative weight. Return none below 0.")
        if losses.has_own_weights:
            return
        masked = (losses.values == 0) & weights
        for draw in self._draws():
            if not masked.any():
                return
            if other := self.attempt(outputs.redrawn(draw), targets):
                masked &= other.values == 0
        if masked.any():
            raise InputError(
                f"{self.path}: {masked.sum()} of {masked.size} values of the loss are 0 whatever "
                f"the model predicts, as masked tokens are, and would dilute the mean. "
                f"{_RETURN_WEIGHTS} If they are meant to count, return weights of 1."
            )

    def _draws(self) -> Iterator[Callable[[spec.Shape], Any]]:
        yield _constant
        yield _uniform
        if self.loss_type in _REGRESSION:  # Others may take probabilities only.
            yield from (functools.partial(np.full, fill_value=far) for far in (1e4, -1e4))

    def require_undiluted(self, outputs: Outputs, labels: np.ndarray, losses: Losses) -> None:
        """Finds a cross-entropy that averages each sequence over its masked tokens too.

        With equal logits, each token costs log(classes), so that the share left in shows.
        """
        tokens = labels[0].size
        is_mean = losses.values.size == len(labels) and 1 < tokens <= _MOST_COUNTABLE
        if losses.has_own_weights or not is_mean:
            return
        if not (level := self.attempt(outputs.redrawn(_constant), labels)):
            return
        sizes = {size for shape in outputs.rows([0]).shapes for size in shape}
        candidates = [level.values.ravel() / np.log(n) for n in sizes if n > max(labels.max(), 1)]
        if any(np.allclose(shares, 1) for shares in candidates):
            return
        for shares in candidates:
            has_masks = np.ptp(shares) > 1e-5 or (labels == IGNORED_LABEL).any()
            # Predicting each next token leaves one out.
            if has_masks and (_are_shares_of(shares, tokens) or _are_shares_of(shares, tokens - 1)):
                raise InputError(
                    f"{self.path}: loss averages each example over all of its {tokens} tokens, "
                    f"though some are masked, which dilutes it. {_RETURN_WEIGHTS}"
                )


def _are_shares_of(shares: np.ndarray, total: int) -> bool:
    counts = (shares * total).round()
    are_whole = np.allclose(shares * total, counts, rtol=1e-6, atol=1e-5)
    return bool(are_whole and counts.min() < total and counts.max() <= total)


def _constant(shape: spec.Shape) -> np.ndarray:
    return np.full(shape, 0.37, np.float32)


def _uniform(shape: spec.Shape) -> np.ndarray:
    """These are valid as logits, probabilities and variances alike."""
    return 0.05 + 0.9 * np.random.default_rng(0).random(shape, np.float32)


def _made_up(targets: np.ndarray) -> np.ndarray:
    if is_float(targets):
        return np.random.default_rng(1).random(targets.shape).astype(targets.dtype)
    return np.stack([np.full_like(row, index % 2) for index, row in enumerate(targets)])


def _agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    rounding = 1e-5 * np.abs(ours).max(where=np.isfinite(ours), initial=0)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-3, rounding, equal_nan=True)


def _shapes(outputs: Outputs, targets: Any) -> str:
    shown = [", ".join(map(str, shapes)) for shapes in (outputs.shapes, trees.shapes(targets))]
    return f"{outputs.examples} examples, with outputs {shown[0]} and targets {shown[1]}"
