"""Tunes one algorithm on one workload. Each trial is a pure function of those before it."""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from algoperf.scoring.trials import Target
from algoperf.scoring.tuned.records import Status
from algoperf.tuning.axes import Axis, Space
from algoperf.tuning.line_search import SHORT_STRIDE, Line
from algoperf.tuning.ranking import Observation, Ranking
from algoperf.tuning.search_space import Point, draw_points

Observe: TypeAlias = Callable[[int, Point, int | None], Observation]
"""Takes a trial's number, point and step limit, and returns its observation."""

TRIALS_FOR_THE_RATE = 10
_TRIALS_FOR_A_LATER_AXIS = 4
_FINEST_GAP, _LATER_FINEST_GAP = 1 / 8, 1 / 2
_STEEP = 0.1
# The highest rates that suit one seed often fail with another.
_CAUTION = 0.15
# A trial is stopped at about this multiple of the best trial's steps, since it cannot win.
_PATIENCE = 1.25


class Tuning(NamedTuple):
    chosen: Point
    status: Status
    trials: list[Observation]
    resolution: float = 0.0
    error: float | None = None


def tune(space: Space, target: Target, most_trials: int, seed: int, observe: Observe) -> Tuning:
    """`observe` may raise, for a trial that has yet to run. A later call then gets further."""
    search = _Search(target, most_trials, observe)
    drawn = draw_points(space.points, most_trials, seed)
    points = [point for index, point in enumerate(drawn) if point not in drawn[:index]]
    if space.rate:
        return search.adaptively(points[0], space.rate, space)
    if len(points) == 1:
        return Tuning(points[0], Status.FIXED if space.is_given else Status.NO_RATE, [])
    for point in points:
        search.observe(point)
    return Tuning(search.best.point, Status.GIVEN_SPACE, search.trials)


class _Search:
    def __init__(self, target: Target, most_trials: int, observe: Observe) -> None:
        self.trials: list[Observation] = []
        self._target, self._most_trials, self._observe = target, most_trials, observe

    @property
    def best(self) -> Observation:
        return Ranking(self.trials, self._target).best

    def observe(self, point: Point) -> Observation:
        self.trials.append(self._observe(len(self.trials) + 1, point, self._step_limit()))
        return self.trials[-1]

    def adaptively(self, start: Point, rate: Axis, space: Space) -> Tuning:
        tried = {0.0: self.observe(start | {rate.name: rate.start})}
        while True:
            line = Line(tried, self._target, rate.limits, _CAUTION, rate.starts_near)
            if _rate_has_no_effect(self.trials):
                return Tuning(self.trials[0].point, Status.NO_RATE, self.trials)
            is_enclosed = not line.open_sides()
            most = min(self._most_trials, TRIALS_FOR_THE_RATE if is_enclosed else math.inf)
            is_steep = line.has_hit and line.resolution() > _STEEP
            gap = _FINEST_GAP / 4 if is_steep else _FINEST_GAP
            position = line.next_position(SHORT_STRIDE if rate.starts_near else gap)
            if position is None or len(self.trials) >= most:
                break
            tried[position] = self.observe(start | {rate.name: rate.at(position)})
        best = line.chosen
        for axis in space.later_axes if self._most_trials > TRIALS_FOR_THE_RATE else ():
            best = self._along(axis, best)
        status = Status.TUNED if is_enclosed else Status.UNFINISHED
        status = Status.GIVEN_SPACE if space.is_given else status
        return Tuning(best.point, status, self.trials, line.resolution(), line.error())

    def _along(self, axis: Axis, start: Observation) -> Observation:
        tried = {0.0: start}
        while True:
            line = Line(tried, self._target, axis.limits)
            position = line.next_position(_LATER_FINEST_GAP)
            is_spent = (
                len(tried) > _TRIALS_FOR_A_LATER_AXIS or len(self.trials) >= self._most_trials
            )
            if position is None or is_spent:
                return line.chosen
            tried[position] = self.observe(start.point | {axis.name: axis.at(position)})

    def _step_limit(self) -> int | None:
        if not self.trials or math.isinf((best := self.best).cost(self._target)):
            return None
        wanted = _PATIENCE * self._target.crossing(best.steps, best.values)
        if (index := bisect.bisect_left(best.steps, wanted)) < len(best.steps):
            return best.steps[index]
        # The limit must fall on an eval's step, or the trial would get an extra eval.
        last, period = best.steps[-1], best.steps[-1] - [0, *best.steps][-2]
        return last + period * math.ceil((wanted - last) / period)


def _rate_has_no_effect(trials: list[Observation]) -> bool:
    """Whether the first two rates gave the same losses, although the model learned."""
    if len(trials) != 2:
        return False
    first, second = (trial.losses for trial in trials)
    return len(first) > 1 and first == second and first[-1] < 0.9 * first[0]
