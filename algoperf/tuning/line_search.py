"""A search along one hyperparameter: outwards until the best is enclosed, and then inwards.

A position is the distance from the starting value, in powers of ten.
"""

import math
import statistics
from collections.abc import Mapping

import numpy as np

from algoperf.scoring.trials import Target
from algoperf.scoring.tuned.paired import TUNING_NOISE
from algoperf.tuning.ranking import Observation, Ranking

DOWN, UP = -1, 1
_FIRST_STRIDE, SHORT_STRIDE = 0.5, 0.25
# Good rates span about one power of ten, and are near once a trial has reached the target.
_LONGEST_STRIDE = 2.0
# We take rates that are too high, and yet do not blow up, to span less than this.
_STALLING_SPAN = 1.0
_BANDWIDTH, _NEARBY = 0.2, 0.75
# In multiples of the best cost, noise explains up to _NOISE, and training breaks down past _FAR.
_NOISE, _FAR = 1.3, 2.5
# Tuning loses _DRIFT in log cost even without noise, since the best rate varies with the seed.
_DRIFT, _USUAL_CURVATURE = 0.045, 1.5


class Line:
    def __init__(
        self,
        tried: Mapping[float, Observation],
        target: Target,
        limits: tuple[float, float] = (-math.inf, math.inf),
        caution: float = 0.0,
        starts_near: bool = False,
    ) -> None:
        """A value ten times as high is preferred only if it saves `caution` in log cost."""
        self._tried, self._target, self._caution = tried, target, caution
        self._starts_near = starts_near
        self._limits = dict(zip((DOWN, UP), limits, strict=True))
        self._ranking = Ranking(list(tried.values()), target)
        self.best = next(at for at, trial in tried.items() if trial is self._ranking.best)
        self.has_hit = self._ranking.has_hit
        if self.has_hit and not self.open_sides():
            self.best = self._best_with_neighbours()

    @property
    def chosen(self) -> Observation:
        return self._tried[self.best]

    def open_sides(self) -> list[int]:
        """The sides on which a better value may lie beyond those tried, the likelier one first."""
        lowest = self._tried[min(self._tried)]
        is_too_high = not self._ranking.has_hit and self._ranking.blew_up(lowest)
        goes_down = is_too_high or (self._beyond(UP) and not self._beyond(DOWN))
        sides = (DOWN, UP) if goes_down else (UP, DOWN)
        return [side for side in sides if not self._is_closed(side)]

    def next_position(self, finest_gap: float) -> float | None:
        for side in self.open_sides():
            *inner, edge = sorted(side * at for at in self._tried)
            longest = _LONGEST_STRIDE / 2 if self.has_hit else _LONGEST_STRIDE
            stride = min(2 * (edge - inner[-1]), longest) if inner else _FIRST_STRIDE
            if self._starts_near and edge < _FIRST_STRIDE:
                stride = SHORT_STRIDE
            return side * min(edge + stride, side * self._limits[side])
        neighbours = [at for side in (UP, DOWN) for at in self._beyond(side)[:1]]
        wide = [at for at in neighbours if abs(at - self.best) > finest_gap]

        def promise(at: float) -> tuple[float, ...]:
            return -abs(at - self.best), *self._ranking.key(self._tried[at])

        return (self.best + min(wide, key=promise)) / 2 if wide else None

    def resolution(self) -> float:
        """The log cost that a value between the best and the next higher one could still save.

        Cost may go on falling as the rate rises, right up to where training breaks down.
        """
        below, above = self._beyond(DOWN), self._beyond(UP)
        if not (below and above):
            return 0.0
        slope = math.log(10)  # Cost falls at most in proportion to the rate.
        if self._ranking.has_hit:
            lower, best = (self._ranking.slowdown(self._tried[at]) for at in (below[0], self.best))
            slope = min(slope, max(0, math.log(lower / best)) / (self.best - below[0]))
        return slope * (above[0] - self.best)

    def error(self) -> float | None:
        """By how much, in log cost, one seed may have misled the choice. None if too few trials
        lie near the best to tell.
        """
        near = self._near() if self.has_hit else {}
        points = sorted(point for point in near.items() if abs(point[0] - self.best) <= _NEARBY)
        if len(points) < 4:
            return None
        # The noise shows in how far each trial lies off the line between its two neighbours.
        squares = []
        for (left, low), (at, cost), (right, high) in zip(
            points, points[1:], points[2:], strict=False
        ):
            share = (at - left) / (right - left)
            miss = cost - (1 - share) * low - share * high
            squares.append(miss**2 / (1 + share**2 + (1 - share) ** 2))
        positions, costs = np.transpose(points)
        curvature = np.polyfit(positions, costs, deg=2)[0]
        drift = _DRIFT**2 * max(1, curvature / _USUAL_CURVATURE)
        return math.sqrt(drift + TUNING_NOISE**2 * statistics.fmean(squares))

    def _near(self) -> dict[float, float]:
        """The log of each position's cost over the fastest trial's, for costs within `_FAR`."""
        slowdowns = {at: self._ranking.slowdown(trial) for at, trial in self._tried.items()}
        return {at: math.log(slowdown) for at, slowdown in slowdowns.items() if slowdown <= _FAR}

    def _best_with_neighbours(self) -> float:
        """Picks the best position after smoothing, since close rates differ by 10% by chance."""
        near = self._near()
        sides = ([near[at] for at in self._beyond(side) if at in near] for side in (DOWN, UP))
        shows_luck = any(side != sorted(side) for side in sides)

        def expected(at: float) -> float:
            weights = [math.exp(-(((other - at) / _BANDWIDTH) ** 2) / 2) for other in near]
            return (
                statistics.fmean(near.values(), weights) if shows_luck else near[at]
            ) + self._caution * at

        def is_rival(at: float) -> bool:
            is_inside = min(self._tried) < at < max(self._tried)
            is_close = abs(at - self.best) <= _FIRST_STRIDE and near[at] <= math.log(_NOISE)
            return is_inside and is_close and math.isfinite(self._tried[at].cost(self._target))

        return min([self.best, *filter(is_rival, near)], key=expected)

    def _beyond(self, side: int) -> list[float]:
        """The positions on one side of the best, from the nearest."""
        further = (at for at in self._tried if side * at > side * self.best)
        return sorted(further, key=lambda at: side * at)

    def _is_closed(self, side: int) -> bool:
        ranking, trials = self._ranking, [self._tried[at] for at in self._beyond(side)]
        is_near = ranking.has_hit or (self._starts_near and ranking.has_learned)
        if self._limits[side] in self._tried or (trials and is_near):
            return True
        if side == UP:
            return any(
                ranking.is_clearly_worse(trial) or ranking.blew_up(trial) for trial in trials
            )
        too_low = [
            at
            for at, trial in zip(self._beyond(side), trials, strict=True)
            if ranking.is_clearly_worse(trial) and not ranking.blew_up(trial)
        ]
        # Among rates that are all too high, one does best by chance, and the next lower one may
        # stall without blowing up. Good rates may then still lie further down.
        span = 0 if ranking.has_learned else _STALLING_SPAN
        return bool(too_low) and max(too_low) - min(too_low) >= span
