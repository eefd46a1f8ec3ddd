"""How the rate schedule reaches an optimizer. A probe of a few steps on a toy loss finds out."""

from typing import Any, NamedTuple

import numpy as np

LOWERED = 1e-3
"""A probe multiplies the rate by this, which is low enough to affect a rate that is only a cap."""
MOST_STEPS = 32
"""Some optimizers gather statistics for a while before they move."""
TAKES_NO_SCHEDULE = "it reads its rate only once, or sets its own"
HAS_OWN_SCHEDULE = "it has a schedule of its own"
NO_HIDDEN_MATRIX = {"hidden matrices": "none, so AdamW trains the whole model"}
_NOTICEABLE = 0.1


class Delivery(NamedTuple):
    places: tuple[Any, ...] = ()
    """Where the rate is kept, besides the usual place."""
    left_alone: tuple[int, ...] = ()
    """The indices of the optimizers that take no schedule, if there are several optimizers."""
    unscheduled: str = ""
    """The reason, if no optimizer takes the schedule."""
    ignores_rate: bool = False
    summary: str = "delivered"
    is_official: bool = False
    """Whether the trial began with the baseline's schedule, as all did in the first release."""
    decisions: tuple[tuple[str, Any], ...] = ()
    """The hyperparameters that were chosen to make it run, with their values."""
    fault: str = ""
    """The class of the optimizer's exception, if no way of calling it worked."""
    why_split: str = ""
    """The optimizer's error on all parameters, if that is why it gets only the hidden matrices."""
    is_on_top: bool = False
    """Whether the schedule that the user asked for multiplies the optimizer's own schedule."""

    @property
    def setup(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.decisions)

    def __str__(self) -> str:
        return f"unscheduled: {self.unscheduled}" if self.unscheduled else self.summary


def unchecked(why: str) -> Delivery:
    return Delivery(summary=f"unchecked: {why}")


def have_moved(distances: np.ndarray) -> bool:
    return bool(np.isfinite(distances).all() and distances.any())


def responded(distances: np.ndarray, at_full_rate: np.ndarray) -> np.ndarray:
    """For each parameter that moved at the full rate, whether its distance differs noticeably."""
    return ~np.isclose(distances, at_full_rate, rtol=_NOTICEABLE, atol=0)[at_full_rate > 0]


def is_lowered(value: float, full: float) -> bool:
    return full > 0 and bool(np.isclose(value, LOWERED * full, rtol=1e-4, atol=0))


def summary(have_responded: np.ndarray) -> str:
    reached, count = have_responded.sum(), len(have_responded)
    return "delivered" if reached == count else f"delivered to {reached} of {count} parameters"
