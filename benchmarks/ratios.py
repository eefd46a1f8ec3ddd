"""The form in which every benchmark reports: a ratio to its baseline, with the spread."""

import statistics
from collections.abc import Iterable, Sequence

_ENOUGH_FOR_QUARTILES = 8


def spread(values: Sequence[float], form: str = ".2f") -> str:
    if len(values) == 1:
        return "one reading"
    if len(values) < _ENOUGH_FOR_QUARTILES:
        return f"{min(values):{form}} to {max(values):{form}}"
    low, _, high = statistics.quantiles(values)
    return f"quartiles {low:{form}} to {high:{form}}"


def show(name: str, turns: Iterable[Sequence[float]], unit: str, goal: str = "") -> None:
    """Each turn has our figure and the baseline's, taken close together."""
    ours, baseline = zip(*turns, strict=True)
    ratios = [first / second for first, second in zip(ours, baseline, strict=True)]
    notes = spread(ratios, ".3g") + (f"; goal {goal}" if goal else "")
    figures = " against ".join(f"{statistics.median(each):.4g}" for each in (ours, baseline))
    print(f"{name}: {statistics.median(ratios):.3g}x ({notes}); {figures} {unit}", flush=True)
