"""What makes a good target: how one is chosen from learning curves, and how it is judged."""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from algoperf.scoring.trials import Target

EARLIEST, LATEST = 0.4, 0.8
MOST_SPREAD = 0.2
SLOWDOWN = 30
FEWEST_EVALS = 25
_FEWEST_HITS = 0.8
# The schedule ends at a rate of 0. A run that needs its last tenth has hardly made it.
_LATEST_WITH_NO_FLAGS = 0.9
# Aims at half of the budget. Later the curve is flatter, and slower optimizers get no time at all.
_LEANING = 3


class Course(NamedTuple):
    """One trial's evals."""

    shares: Sequence[float]
    """Of the budget."""
    values: Sequence[float]
    seconds: float = 0.0
    """From its start to its end."""

    def share_to(self, target: Target) -> float:
        index = target.first_hit(self.values)
        return math.inf if index is None else self.shares[index]


class Check(NamedTuple):
    name: str
    framework: str
    value: float
    rule: str
    passed: bool

    def __str__(self) -> str:
        return f"In {self.framework}, {self.name} is {self.value:.3g}; it must be {self.rule}."


def choose(
    kind: Target, tuned: Sequence[Sequence[Course]], no_flags: Sequence[Course]
) -> Target | None:
    """The target with most room to the limits; None if they leave none. `tuned` is by framework."""

    def room(target: Target) -> float:
        medians = [_median_share(courses, target) for courses in tuned]
        return _room(medians, no_flags, target)

    return _roomiest({each: room(each) for each in _candidates(kind, *tuned, no_flags)}, least=0)


def fastest_point(kind: Target, points: Sequence[Course]) -> int | None:
    """Which of them tuning would pick, for the target that suits them best. No flags is point 0."""

    def room(target: Target) -> float:
        return _room([min(each.share_to(target) for each in points)], points[:1], target)

    # One seed may be unlucky, so a near miss goes on.
    target = _roomiest({each: room(each) for each in _candidates(kind, points)}, least=-0.1)
    if target is None:
        return None

    def standing(index: int) -> tuple[float, float]:
        share, best = points[index].share_to(target), target.best(points[index].values)
        return share, math.inf if best is None else -target.sign * best

    return min(range(len(points)), key=standing)


def judge(
    framework: str,
    target: Target,
    tuned: Sequence[Course],
    no_flags: Sequence[Course],
    slow: Course,
) -> Iterator[Check]:
    def hits(courses: Sequence[Course], fewest: int) -> tuple[int, str, bool]:
        count = sum(math.isfinite(each.share_to(target)) for each in courses)
        return count, f"at least {fewest} of {len(courses)}", count >= fewest

    yield Check("tuned_hits", framework, *hits(tuned, math.ceil(_FEWEST_HITS * len(tuned))))
    median, rule = _median_share(tuned, target), f"{EARLIEST} to {LATEST}"
    yield Check("median_share", framework, median, rule, EARLIEST <= median <= LATEST)
    shares = [min(each.share_to(target), 1) for each in tuned]
    spread = statistics.stdev(shares) / statistics.mean(shares)
    yield Check("seed_spread", framework, spread, f"below {MOST_SPREAD}", spread < MOST_SPREAD)
    yield Check("no_flags_hits", framework, *hits(no_flags, len(no_flags)))
    best, missed = target.best(slow.values), math.isinf(slow.share_to(target))
    value = math.nan if best is None else best
    yield Check("slow_rate_best", framework, value, "short of the target", missed)


def _median_share(courses: Sequence[Course], target: Target) -> float:
    return statistics.median(each.share_to(target) for each in courses)


def _room(medians: Sequence[float], no_flags: Sequence[Course], target: Target) -> float:
    latest = max(each.share_to(target) for each in no_flags)
    above = min(LATEST - max(medians), _LATEST_WITH_NO_FLAGS - latest)
    return round(min(min(medians) - EARLIEST, above / _LEANING), 9)


def _roomiest(rooms: Mapping[Target, float], least: float) -> Target | None:
    most = max(rooms.values(), default=-math.inf)
    tied = [target for target, room in rooms.items() if room == most]
    return tied[len(tied) // 2] if most >= least else None


def _candidates(kind: Target, *groups: Sequence[Course]) -> list[Target]:
    """A short number in each gap between the values seen. A metric may take few values, and
    none of them is a good target: one that is only equalled stops no trial."""
    seen = {value for courses in groups for each in courses for value in each.values}
    gaps = itertools.pairwise(sorted(filter(math.isfinite, seen)))
    return [kind._replace(value=_short_number_between(low, high)) for low, high in gaps]


def _short_number_between(low: float, high: float) -> float:
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 17))
    return next((each for each in rounded if low < each < high), middle)
