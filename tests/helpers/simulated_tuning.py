"""Generated learning curves, on which the real search and the real statistics run."""

import dataclasses
import math

import numpy as np

from algoperf.scoring.trials import Target
from algoperf.scoring.tuned import paired
from algoperf.tuning import search
from algoperf.tuning.axes import Axis, Space
from algoperf.tuning.ranking import Observation

TARGET = Target("loss", 0.5, higher_is_better=False)
BUDGET = 1000
STEPS = [1, *range(40, BUDGET + 1, 40)]


@dataclasses.dataclass(frozen=True)
class Landscape:
    """The best rate is 1. The defaults are typical of grids of rates on five mini workloads."""

    share: float = 0.5
    """Of the budget, that the best rate needs."""
    curvature: float = 1.5
    run_noise: float = 0.1
    seed_noise: float = 0.1
    drift: float = 0.1
    """By how many powers of ten the best rate differs from seed to seed."""
    has_cliff: bool = False
    """The cost falls with the rate up to the best one, and higher ones diverge."""

    def seed(self, generator):
        return generator.normal(0, self.seed_noise), generator.normal(0, self.drift)

    def cost(self, rate, seed, generator):
        distance = math.log10(rate) - seed[1]
        if self.has_cliff:
            penalty = math.inf if distance > 0 else -distance * math.log(10)
        else:
            penalty = min(self.curvature * distance**2, 0.3 + abs(distance) * math.log(10))
        noise = seed[0] + generator.normal(0, self.run_noise)
        return math.inf if distance > 2 else BUDGET * self.share * math.exp(penalty + noise)


def observation(point, cost, step_limit=None):
    if math.isinf(cost):
        return Observation(point, [1], [1], [1.0], [1.0], diverged=True)
    steps = [step for step in STEPS if step <= (step_limit or BUDGET) and step - 40 < cost]
    losses = [1 - 0.5 * step / cost for step in steps]
    return Observation(point, steps, steps, losses, losses)


def tune(cost_at, default, trials=10, **space):
    """`cost_at` takes a point."""

    def observe(number, point, step_limit):
        return observation(point, cost_at(point), step_limit)

    return search.tune(Space([{}], Axis("lr", default), **space), TARGET, trials, 0, observe)


def compare(generator, landscape, workloads=1, speedup=1.0, seeds=None):
    """The rival is a copy whose rate is in other units, and which is so much faster."""

    def runs(gain, default, tuning_seed, fresh_seeds):
        def cost(point, seed=tuning_seed):
            return landscape.cost(point["lr"], seed, generator) / gain

        tuning = tune(cost, default)
        costs = [cost(tuning.chosen, seed) for seed in fresh_seeds]
        costs = [each if each <= BUDGET else math.inf for each in costs]
        return paired.Runs(costs, BUDGET, True, tuning.resolution, tuning.error)

    contrasts, most = [], seeds or paired.MOST_SEEDS
    for _ in range(workloads):
        shared = landscape.seed(generator), [landscape.seed(generator) for _ in range(most)]
        defaults = 10 ** generator.uniform(-3, 3), 10 ** generator.uniform(-1, 0.5)
        sides = runs(speedup, defaults[0], *shared), runs(1, defaults[1], *shared)
        for count in range(seeds or 8, most + 1, paired.SEEDS_A_ROUND):
            so_far = [side._replace(costs=side.costs[:count]) for side in sides]
            if not paired.is_noisy(*so_far):
                break
        contrasts.append(paired.contrast(*so_far))
    return paired.speedup(list(filter(None, contrasts)))


def verdicts(count, seed, *arguments, **keywords):
    generator = np.random.default_rng(seed)
    return [paired.verdict(compare(generator, *arguments, **keywords), 0.1) for _ in range(count)]
