"""Speed-ups from runs that share their seeds. docs/reference/statistics.md has the method."""

import enum
import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from algoperf.scoring.evidence import Interval, Verdict, t_margin

SEEDS_A_ROUND, MOST_SEEDS = 4, 24
# Seeds are added until this is reached. Tuning errs by about as much, so less would gain little.
_STANDARD_ERROR = 0.07
# How far tuning on one seed falls short of the best rate, as a share of the runs' own scatter.
TUNING_NOISE = 0.45
_TRIMMED_SHARE, _SELDOM = 1 / 6, 1 / 4
_SAME_RUNS = 1e-3
# A resolution comes from two noisy trials. Up to this multiple of a run's variance is chance.
_LUCK = 4


class Bound(enum.StrEnum):
    """How the true speed-up relates to a figure in which a miss counts as its budget."""

    UPPER = "less than"
    LOWER = "more than"


class Runs(NamedTuple):
    """One algorithm's confirmation runs on one workload, in the order of their seeds."""

    costs: Sequence[float]
    """Infinite for a miss."""
    miss_cost: float
    was_tuned: bool = False
    resolution: float = 0.0
    tuning_error: float | None = None

    @property
    def trimmed(self) -> int:
        """How many runs at each end count only by their rank."""
        return int(len(self.costs) * _TRIMMED_SHARE)

    @property
    def misses(self) -> bool:
        """Whether more runs missed than are trimmed, so that the typical cost is only a bound."""
        return sum(map(math.isinf, self.costs)) > self.trimmed

    @property
    def missed_share(self) -> float:
        return statistics.fmean(map(math.isinf, self.costs))

    @property
    def median_hits(self) -> bool:
        return math.isfinite(statistics.median(self.costs or [math.inf]))

    @property
    def typical(self) -> float:
        """The trimmed geometric mean."""
        return math.exp(self._middle().mean())

    def tuning_variance(self, scatter: float) -> float:
        """`scatter` is the variance of one run. Where it is small, one seed misleads little."""
        if self.tuning_error is None:
            return TUNING_NOISE**2 * scatter * self.was_tuned
        return min(self.tuning_error**2, 0.6 * scatter)

    def winsorised(self) -> np.ndarray:
        return self._logs().clip(*self._middle()[[0, -1]])

    def _middle(self) -> np.ndarray:
        return np.sort(self._logs())[self.trimmed : len(self.costs) - self.trimmed]

    def _logs(self) -> np.ndarray:
        largest = max([self.miss_cost, *filter(math.isfinite, self.costs)])
        return np.log(np.minimum(self.costs, largest))


class Contrast(NamedTuple):
    """An algorithm's gain over the baseline on one workload, in log cost."""

    gain: float
    bound: Bound | None
    seeds: int
    freedom: int
    seed_variance: float
    tuning_variance: float
    resolution_variance: float
    imbalance: float
    """How much more we are expected to lose to the gaps between rates than the baseline is."""

    def with_seeds(self, seeds: int) -> "Contrast":
        """What to expect of more seeds. They do nothing against the error of tuning."""
        growth = max(1, seeds / self.seeds)
        freedom = int((self.freedom + 1) * growth) - 1
        return self._replace(seed_variance=self.seed_variance / growth, freedom=freedom)


class Speedup(NamedTuple):
    value: float
    interval: Interval | None
    """The interval of a bound is open at one end."""
    bound: Bound | None


def contrast(ours: Runs, baseline: Runs) -> Contrast | None:
    """Yuen's paired comparison of trimmed means. None if both sides miss."""
    if not ours.costs or (ours.misses and baseline.misses):
        return None
    seeds, kept = len(ours.costs), len(ours.costs) - 2 * ours.trimmed
    differences = baseline.winsorised() - ours.winsorised()
    variance = float(differences.var()) * seeds / (kept * (kept - 1)) if kept > 1 else 0.0
    # Two algorithms with identical runs have the same tuning error, which then cancels.
    sides = (ours, baseline) if np.abs(differences).max() > _SAME_RUNS else ()
    scatter = variance * seeds / 2  # The variance of one run.
    hidden = [math.sqrt(max(0, side.resolution**2 - _LUCK * scatter)) for side in sides]
    return Contrast(
        gain=math.log(baseline.typical / ours.typical),
        bound=Bound.UPPER if ours.misses else Bound.LOWER if baseline.misses else None,
        seeds=seeds,
        freedom=kept - 1,
        seed_variance=variance,
        tuning_variance=sum(side.tuning_variance(scatter) for side in sides),
        resolution_variance=sum(gap**2 for gap in hidden) / 12,
        imbalance=(hidden[0] - hidden[1]) / 2 if hidden else 0.0,
    )


def is_noisy(ours: Runs, baseline: Runs) -> bool:
    """Whether a further round of seeds is due. The size and sign of the gain play no part."""
    mostly_hit = ours.median_hits and baseline.median_hits
    # With more seeds, more are trimmed, so a few misses need no longer make the speed-up a bound.
    miss_seldom = any(side.misses and side.missed_share <= _SELDOM for side in (ours, baseline))
    found = contrast(ours, baseline)
    return mostly_hit and (not found or miss_seldom or found.seed_variance > _STANDARD_ERROR**2)


def speedup(by_workload: Iterable[Contrast | None]) -> Speedup | None:
    """The geometric mean over workloads. None if there are none, or if bounds point both ways."""
    contrasts = list(filter(None, by_workload))
    bounds = {part.bound for part in contrasts if part.bound}
    if not contrasts or len(bounds) > 1:
        return None
    gain, bound = statistics.fmean(part.gain for part in contrasts), next(iter(bounds), None)
    if not all(part.freedom for part in contrasts):
        return Speedup(math.exp(gain), None, bound)
    measured = [(part.seed_variance + part.tuning_variance, part.freedom) for part in contrasts]
    resolution = sum(part.resolution_variance for part in contrasts)
    margin = t_margin(measured, resolution) / len(contrasts)
    ends = sorted((gain, gain + statistics.fmean(part.imbalance for part in contrasts)))
    low = 0.0 if bound == Bound.UPPER else math.exp(ends[0] - margin)
    high = math.inf if bound == Bound.LOWER else math.exp(min(ends[1] + margin, 700))
    return Speedup(math.exp(gain), (low, high), bound)


def ratio(before: Sequence[Contrast], after: Sequence[Contrast]) -> Speedup | None:
    """The speed-up `after` over the one `before`. Both list the same workloads."""
    opposite = {Bound.UPPER: Bound.LOWER, Bound.LOWER: Bound.UPPER, None: None}
    negated = [
        part._replace(gain=-part.gain, imbalance=-part.imbalance, bound=opposite[part.bound])
        for part in before
    ]
    # The mean over both lists is half the difference between their means.
    if not (root := speedup([*after, *negated])):
        return None
    low, high = root.interval or (0, 0)
    return Speedup(root.value**2, root.interval and (low * low, high * high), root.bound)


def verdict(found: Speedup | None, margin: float) -> Verdict:
    if found is None or found.interval is None:
        return Verdict.UNKNOWN
    low, high = found.interval
    if 1 - margin <= low and high <= 1 + margin:
        return Verdict.EQUIVALENT
    return Verdict.FASTER if low > 1 else Verdict.SLOWER if high < 1 else Verdict.UNKNOWN
