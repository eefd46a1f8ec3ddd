"""Intervals over studies, and the verdict. docs/reference/statistics.md has the method."""

import collections
import enum
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from algoperf.scoring.times import Cell

Interval: TypeAlias = tuple[float, float]

CONFIDENCE = 0.95
_UPPER = (1 + CONFIDENCE) / 2
_RESAMPLES = 1000
# Below this, a difference in logarithms is rounding.
_ROUNDING = 1e-9


class Verdict(enum.StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    EQUIVALENT = "equivalent"
    UNKNOWN = "not enough evidence"
    UNFINISHED = "tuning unfinished"
    INCOMPLETE = "incomplete"
    BASELINE = "baseline"


class _Estimate(NamedTuple):
    """An estimate of a submission's mean log time."""

    mean: float
    variance: float
    freedom: int


def speedup(cells: Sequence[Cell], baseline: Sequence[Cell]) -> float:
    return math.exp(statistics.fmean(map(_log_ratio, cells, baseline)))


def speedup_interval(cells: Sequence[Cell], baseline: Sequence[Cell]) -> Interval | None:
    """Welch's interval, widened so that it covers the margin of three estimates of the gain."""
    if not (_is_repeated(cells) and _is_repeated(baseline)):
        return None
    ours, theirs = _estimate(cells), _estimate(baseline)
    readings = (
        theirs.mean - ours.mean,
        statistics.fmean(map(_log_ratio, cells, baseline)),
        statistics.fmean(map(_proven_log_ratio, cells, baseline)),
    )
    margin = _margin(ours, theirs)
    return _exp(min(readings) - margin), _exp(max(readings) + margin)


def verdict(cells: Sequence[Cell], baseline: Sequence[Cell], interval: Interval | None) -> Verdict:
    """A side that alone misses a target cannot win, since that target might take it for ever."""
    if lead(interval) > 0 and not sole_misses(cells, baseline):
        return Verdict.FASTER
    if lead(interval) < 0 and not sole_misses(baseline, cells):
        return Verdict.SLOWER
    return Verdict.UNKNOWN


def lead(interval: Interval | None) -> int:
    """1 for a speed-up that lies wholly above 1, -1 for one wholly below, and otherwise 0."""
    return (interval[0] > 1 + _ROUNDING) - (interval[1] < 1 - _ROUNDING) if interval else 0


def sole_misses(cells: Sequence[Cell], others: Sequence[Cell]) -> int:
    """How many targets `cells` miss and `others` reach."""
    pairs = zip(cells, others, strict=True)
    return sum(math.isinf(cell.time) and math.isfinite(other.time) for cell, other in pairs)


def time_interval(cell: Cell) -> Interval | None:
    """The interval has no upper end if a study missed, since that study's time is unknown."""
    if not _is_repeated([cell]) or cell.unfinished or math.isinf(min(cell.by_study.values())):
        return None
    estimate = _estimate([cell])
    readings, margin = (estimate.mean, math.log(cell.charge(cell.time))), _margin(estimate)
    high = math.inf if math.inf in cell.by_study.values() else _exp(max(readings) + margin)
    return _exp(min(readings) - margin), high


def score_intervals(
    rows: Sequence[Sequence[Cell]], score: Callable[[np.ndarray], np.ndarray]
) -> list[Interval | None]:
    """A bootstrap over each submission's studies, widened because there are so few."""
    generator = np.random.default_rng(0)
    times = [_in_order_of_times(cells) for cells in rows]
    order = sorted(range(len(rows)), key=times.__getitem__)
    drawn = {index: _resample(times[index], generator) for index in order}
    resampled = score(np.stack([drawn[index] for index in range(len(rows))], axis=1))
    observed = score(np.array([[cell.time for cell in cells] for cells in rows]))
    lows, highs = np.quantile(resampled, [1 - _UPPER, _UPPER], axis=0)
    intervals: list[Interval | None] = []
    for cells, centre, low, high in zip(rows, observed.tolist(), lows, highs, strict=True):
        studies = min((len(cell.winners) for cell in cells if cell.winners), default=0)
        if studies < 2 or any(cell.shares_seeds for cell in cells):
            intervals.append(None)
            continue
        widening = special.stdtrit(studies - 1, _UPPER) / special.ndtri(_UPPER)
        margin = float(widening * (max(high, centre) - min(low, centre)) / 2)
        intervals.append((max(0.0, centre - margin), min(1.0, centre + margin)))
    return intervals


def _in_order_of_times(cells: Sequence[Cell]) -> list[list[float]]:
    """Each workload's times, with the studies in an order that does not depend on their names."""
    found = [cell.by_study or {"": cell.time} for cell in cells]
    studies = sorted(set().union(*found), key=lambda study: [f.get(study, -1) for f in found])
    return [[times[study] for study in studies if study in times] for times in found]


def _resample(workloads: list[list[float]], generator: np.random.Generator) -> np.ndarray:
    """Times by draw and workload. The same draws serve each workload, so a study stays whole."""
    draws = generator.random((_RESAMPLES, max(map(len, workloads))))
    columns = []
    for times in workloads:
        chosen = (draws[:, : len(times)] * len(times)).astype(int)
        columns.append(np.median(np.array(times)[chosen], axis=1))
    return np.stack(columns, axis=1)


def _is_repeated(cells: Sequence[Cell]) -> bool:
    return all(len(cell.winners) > 1 and not cell.shares_seeds for cell in cells)


def _log_ratio(cell: Cell, baseline: Cell) -> float:
    return math.log(baseline.charge(baseline.time) / cell.charge(cell.time))


def _proven_log_ratio(cell: Cell, baseline: Cell) -> float:
    """The gain counts as 0 for a tie, and if the side that is ahead missed the target."""
    gain = _log_ratio(cell, baseline)
    leader = cell if gain > 0 else baseline
    return 0.0 if cell.ties(baseline) or math.isinf(leader.time) else gain


def _estimate(cells: Sequence[Cell]) -> _Estimate:
    """A study is one observation: its workloads may share search points, a seed or a machine."""
    means = []
    deviations: dict[str, float] = collections.defaultdict(float)
    for cell in cells:
        logs = {study: math.log(cell.charge(time)) for study, time in cell.by_study.items()}
        means.append(statistics.fmean(logs.values()))
        # Scaled so that a study may lack a workload. With none lacking, the variance is s² / n.
        weight = 1 / len(cells) / math.sqrt(len(logs) * (len(logs) - 1))
        for study, log in logs.items():
            deviations[study] += weight * (log - means[-1])
    variance = sum(deviation**2 for deviation in deviations.values())
    return _Estimate(statistics.fmean(means), variance, min(len(c.winners) for c in cells) - 1)


def _margin(*estimates: _Estimate) -> float:
    parts = [(estimate.variance, estimate.freedom) for estimate in estimates]
    return 0.0 if sum(variance for variance, _ in parts) < _ROUNDING**2 else t_margin(parts)


def t_margin(measured: Sequence[tuple[float, int]], known_variance: float = 0.0) -> float:
    """Half of Student's interval for a sum of variances, with Satterthwaite's degrees of freedom.

    Each measured variance comes with its own degrees of freedom.
    """
    variance = sum(part for part, _ in measured) + known_variance
    uncertainty = sum(part**2 / freedom for part, freedom in measured)
    freedom = min(variance**2 / uncertainty, 1e6) if uncertainty else 1e6
    return float(special.stdtrit(freedom, _UPPER)) * math.sqrt(variance)


def _exp(log: float) -> float:
    return math.exp(min(log, 700))
