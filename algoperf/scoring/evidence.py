"""Intervals over studies, and the verdict. docs/scoring.md gives the method and its error rates."""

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
    UNKNOWN = "not enough evidence"
    BASELINE = "baseline"


class _Estimate(NamedTuple):
    """Of a submission's mean log time."""

    mean: float
    variance: float
    freedom: int


def speedup(cells: Sequence[Cell], baseline: Sequence[Cell]) -> float:
    return math.exp(statistics.fmean(map(_log_ratio, cells, baseline)))


def speedup_interval(cells: Sequence[Cell], baseline: Sequence[Cell]) -> Interval | None:
    """Welch's interval, stretched so that it holds around each of three readings of the gain."""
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


def verdict(interval: Interval | None) -> Verdict:
    if interval and interval[0] > 1 + _ROUNDING:
        return Verdict.FASTER
    if interval and interval[1] < 1 - _ROUNDING:
        return Verdict.SLOWER
    return Verdict.UNKNOWN


def time_interval(cell: Cell) -> Interval | None:
    """Open at the top if a study missed, since nobody knows how long that one would take."""
    if not _is_repeated([cell]) or math.isinf(min(cell.study_times)):
        return None
    estimate = _estimate([cell])
    readings, margin = (estimate.mean, math.log(cell.charge(cell.time))), _margin(estimate)
    high = _exp(max(readings) + margin) if math.isfinite(max(cell.study_times)) else math.inf
    return _exp(min(readings) - margin), high


def score_intervals(
    rows: Sequence[Sequence[Cell]], score: Callable[[np.ndarray], np.ndarray]
) -> list[Interval | None]:
    """A bootstrap over each submission's studies, widened because there are so few."""
    generator = np.random.default_rng(0)
    resampled = score(np.stack([_resample(cells, generator) for cells in rows], axis=1))
    observed = score(np.array([[cell.time for cell in cells] for cells in rows]))
    lows, highs = np.quantile(resampled, [1 - _UPPER, _UPPER], axis=0)
    intervals: list[Interval | None] = []
    for cells, centre, low, high in zip(rows, observed.tolist(), lows, highs, strict=True):
        studies = min((len(cell.winners) for cell in cells if cell.winners), default=0)
        if studies < 2:
            intervals.append(None)
            continue
        widening = special.stdtrit(studies - 1, _UPPER) / special.ndtri(_UPPER)
        margin = float(widening * (max(high, centre) - min(low, centre)) / 2)
        intervals.append((max(0.0, centre - margin), min(1.0, centre + margin)))
    return intervals


def _resample(cells: Sequence[Cell], generator: np.random.Generator) -> np.ndarray:
    """Times by draw and workload. The same draws serve each workload, so a study stays whole."""
    draws = generator.random((_RESAMPLES, max(len(cell.winners) for cell in cells)))
    columns = []
    for cell in cells:
        if studies := len(cell.winners):
            chosen = (draws[:, :studies] * studies).astype(int)
            columns.append(np.median(np.array(cell.study_times)[chosen], axis=1))
        else:
            columns.append(np.full(_RESAMPLES, cell.time))
    return np.stack(columns, axis=1)


def _is_repeated(cells: Sequence[Cell]) -> bool:
    return all(len(cell.winners) > 1 for cell in cells)


def _log_ratio(cell: Cell, baseline: Cell) -> float:
    return math.log(baseline.charge(baseline.time) / cell.charge(cell.time))


def _proven_log_ratio(cell: Cell, baseline: Cell) -> float:
    """Nothing for a tie, and nothing for a lead that is held by one who missed the target."""
    gain = _log_ratio(cell, baseline)
    leader = cell if gain > 0 else baseline
    return 0.0 if cell.ties(baseline) or math.isinf(leader.time) else gain


def _estimate(cells: Sequence[Cell]) -> _Estimate:
    """A study is one observation: its workloads may share search points, a seed or a machine."""
    means = []
    deviations: dict[str, float] = collections.defaultdict(float)
    for cell in cells:
        logs = [math.log(cell.charge(time)) for time in cell.study_times]
        means.append(statistics.fmean(logs))
        # Scaled so that a study may lack a workload. With none lacking, the variance is s² / n.
        weight = 1 / len(cells) / math.sqrt(len(logs) * (len(logs) - 1))
        for winner, log in zip(cell.winners, logs, strict=True):
            deviations[winner.trial.place.study] += weight * (log - means[-1])
    variance = sum(deviation**2 for deviation in deviations.values())
    return _Estimate(statistics.fmean(means), variance, min(len(c.winners) for c in cells) - 1)


def _margin(*estimates: _Estimate) -> float:
    variance = sum(estimate.variance for estimate in estimates)
    if variance < _ROUNDING**2:
        return 0.0
    freedom = variance**2 / sum(each.variance**2 / each.freedom for each in estimates)
    return float(special.stdtrit(freedom, _UPPER)) * math.sqrt(variance)


def _exp(log: float) -> float:
    return math.exp(min(log, 700))
