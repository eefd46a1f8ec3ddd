"""Which steps to time, so that periodic work counts in full, and one-off work not at all."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from algoperf.errors import InputError

# Work that no hyperparameter announces most often repeats after a divisor of this.
_ROUND_PERIOD = 100
_LONGEST = 2000
_FEWEST_UNTIMED = 2
_PERIOD = re.compile(r"freq|period|interval|every|_gap$|^k$|(update|compute|precond\w*)_steps$")
_START = re.compile(r"start|begin")
_REFRESH_OVER_MEDIAN, _FEWEST_REFRESHES = 2, 3


class Window(NamedTuple):
    untimed: int
    """A whole period goes first, since an optimizer may do less until its first refresh."""
    period: int


def window_for(hyperparameters: Mapping[str, Any], is_bundled: bool, given: int | None) -> Window:
    """A bundled algorithm has no periodic work but what its hyperparameters announce."""
    if given:
        return Window(max(given, _FEWEST_UNTIMED), given)
    counts = {
        name: int(value)
        for name, value in hyperparameters.items()
        if type(value) in (int, float) and value >= 1 and value % 1 == 0
    }
    starts = {name: count for name, count in counts.items() if _START.search(name)}
    periods = {name: counts[name] for name in counts.keys() - starts if _PERIOD.search(name)}
    period = math.lcm(*periods.values())
    if not is_bundled:
        period *= math.ceil(_ROUND_PERIOD / period)
    untimed = max(period, _FEWEST_UNTIMED, *starts.values())
    if untimed > _LONGEST:
        named = ", ".join(f"{name}={count}" for name, count in sorted((periods | starts).items()))
        raise InputError(
            f"With {named}, the work seems to settle only after {untimed:,} steps. Say with "
            "--period after how many steps it repeats, or lower those values with --hparams."
        )
    return Window(untimed, period)


def whole_periods(seconds: Sequence[float]) -> int:
    """How many of these steps to average. Slow steps at even gaps show a period of their own."""
    usual = statistics.median(seconds)
    slow = [step for step, spent in enumerate(seconds) if spent > _REFRESH_OVER_MEDIAN * usual]
    if len(slow) >= _FEWEST_REFRESHES:
        gap = slow[1] - slow[0]
        if slow == list(range(slow[0] % gap, len(seconds), gap)):
            return len(seconds) // gap * gap
    return len(seconds)
