"""How the checks compare numbers, and how they end when they do not pass."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_SAMPLES = 32


class MismatchError(Exception):
    """The workload does not conform."""


class NotApplicableError(Exception):
    """There is nothing to check."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise MismatchError(problem)


def require_equal(what: str, found: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    for name in sorted({*found, *expected}):
        ours, theirs = found.get(name, "absent"), expected.get(name, "absent")
        shown = f": {ours}, not {theirs}" if not isinstance(ours, np.ndarray) else ""
        same = np.array_equal(ours, theirs) if isinstance(ours, np.ndarray) else ours == theirs
        require(same, f"{what} differ in {name}{shown}")


def within(what: str, gap: float, tolerance: float) -> float:
    require(gap <= tolerance, f"{what}: off by {gap:.2g}, where {tolerance:.2g} is allowed")
    return gap


def array_gap(found: Any, expected: Any) -> float:
    """The largest difference, as a share of the expected root mean square."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    require(found.shape == expected.shape, f"the shape is {found.shape}, not {expected.shape}")
    return float(np.abs(found - expected).max() / (_rms(expected) or 1))


def figure_gap(array: np.ndarray, figure: Mapping[str, Any]) -> float:
    """The same for an array of which only the mean, the rms and a few values were recorded."""
    shape = list(array.shape)
    require(shape == figure["shape"], f"the shape is {shape}, not {figure['shape']}")
    flat = array.astype(np.float64).reshape(-1)
    picks = np.linspace(0, flat.size - 1, min(_SAMPLES, flat.size)).astype(int)
    found = np.array([flat.mean(), _rms(flat), *flat[picks]])
    expected = np.array([figure["mean"], figure["rms"], *figure["samples"]])
    return float(np.abs(found - expected).max() / figure["rms"])


def _rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(array**2)))
