"""Which of several tuning trials did best, even if none of them reached the target."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from algoperf.scoring.trials import Target
from algoperf.scoring.tuned.records import rate_of
from algoperf.tuning.search_space import Point

# Losses that are closer than this may lie on one plateau, where their order is noise.
_CLEARLY = 0.02
_BLOW_UP, _LEARNED = 0.5, 0.2


class Observation(NamedTuple):
    """A finished trial. The sequences have an item for each eval."""

    point: Point
    steps: Sequence[int]
    examples: Sequence[float]
    """The number of examples that have gone through the model."""
    values: Sequence[float]
    losses: Sequence[float]
    diverged: bool = False

    def cost(self, target: Target) -> float:
        return target.crossing(self.examples, self.values)

    def best_within(self, examples: float, target: Target) -> float | None:
        """The best value within that many examples, interpolated linearly between evals."""
        count = bisect.bisect_right(self.examples, examples)
        values = list(self.values[:count])
        if 0 < count < len(self.values):
            values.append(float(np.interp(examples, self.examples, self.values)))
        return target.best(values)

    @property
    def least_loss(self) -> float:
        return min(filter(math.isfinite, self.losses), default=math.inf)


class Ranking:
    """Trials that reached the target go by their cost, and the others by their best metric.

    Far from a good rate, a metric such as accuracy stays at chance. The loss still moves there,
    so it ranks the trials that have learned little.
    """

    def __init__(self, observations: Sequence[Observation], target: Target) -> None:
        self.target = target
        # The first eval follows one step, which at a high rate may raise or lower the loss a lot.
        firsts = [
            (rate_of(trial.point) or 0, loss)
            for trial in observations
            for loss in filter(math.isfinite, trial.losses[:1])
        ]
        _, self._initial_loss = min(firsts, default=(0, math.inf))
        stable = (trial.least_loss for trial in observations if not trial.diverged)
        self._halfway = (self._initial_loss + min(stable, default=math.inf)) / 2
        self.best = min(observations, key=self.key)

    def key(self, trial: Observation) -> tuple[int, float, float]:
        """The trial's sort key. Lower is better."""
        if math.isfinite(cost := trial.cost(self.target)):
            return 0, cost, 0
        if trial.diverged:
            return 3, 0, 0
        value = self.target.best(trial.values)
        if value is not None and trial.least_loss <= self._halfway < self._initial_loss:
            return 1, -self.target.sign * value, trial.least_loss
        return 2, trial.least_loss, 0

    @property
    def has_hit(self) -> bool:
        return math.isfinite(self.best.cost(self.target))

    @property
    def has_learned(self) -> bool:
        """Whether the best trial's loss fell far enough to be off the initial plateau."""
        fall = self._initial_loss - self.best.least_loss
        return fall > _LEARNED * abs(self._initial_loss) and not self.blew_up(self.best)

    def slowdown(self, trial: Observation) -> float:
        """The trial's cost over the best trial's. A miss is compared at the value it reached."""
        least, value = self.best.cost(self.target), self.target.best(trial.values)
        if math.isfinite(cost := trial.cost(self.target)):
            return cost / least
        if trial.diverged or value is None:
            return math.inf
        return trial.examples[-1] / self.best.cost(self.target._replace(value=value))

    def blew_up(self, trial: Observation) -> bool:
        ceiling = self._initial_loss + _BLOW_UP * abs(self._initial_loss)
        return trial.diverged or not all(loss <= ceiling for loss in trial.losses)

    def is_clearly_worse(self, trial: Observation) -> bool:
        least = self.best.least_loss
        return trial.diverged or trial.least_loss > least + _CLEARLY * abs(least)
