"""The benchmark's score. The last two axes of `times` are submissions and workloads."""

from collections.abc import Sequence

import numpy as np

MAX_RATIO = 4.0
# The published scores come from this grid. The exact integral differs by up to 0.002.
TAUS = np.linspace(1.0, MAX_RATIO, 100)


def ratios(times: np.ndarray, scored: int, held_out: Sequence[tuple[int, int]] = ()) -> np.ndarray:
    """Each time over the best, on the first `scored` workloads.

    `held_out` pairs the column of a base workload with that of its variant.
    """
    times = times.copy()
    if held_out:
        bases, variants = (list(columns) for columns in zip(*held_out, strict=True))
        times[..., variants] = np.where(np.isinf(times[..., bases]), np.inf, times[..., variants])
        times[times > MAX_RATIO * times.min(axis=-2, keepdims=True)] = np.inf
        times[..., bases] = np.where(np.isinf(times[..., variants]), np.inf, times[..., bases])
    times = times[..., :scored]
    best = times.min(axis=-2, keepdims=True)
    return np.divide(times, best, out=np.full_like(times, np.inf), where=np.isfinite(times))


def profiles(ratios: np.ndarray) -> np.ndarray:
    """For each of `TAUS`, the share of workloads with a ratio up to it."""
    return (ratios[..., None] <= TAUS).mean(axis=-2)


def scores(ratios: np.ndarray) -> np.ndarray:
    """The trapezoid integral of the profiles, divided by 3, without building them."""
    intervals = len(TAUS) - 1
    first = np.searchsorted(TAUS, ratios)
    # A workload's step covers the intervals from its first grid point on, and half the one before.
    covered = np.clip(intervals - first + 0.5, 0, intervals)
    return covered.mean(axis=-1) / intervals


def ranks(scores: Sequence[float]) -> list[int]:
    """Equal scores share the better rank."""
    ordered = np.sort(scores)
    return (len(ordered) - np.searchsorted(ordered, scores, side="right") + 1).tolist()
