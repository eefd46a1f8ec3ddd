"""Confirms the tuned algorithms on shared seeds, and adds seeds where the results are noisy."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from algoperf.comparison.plan import Trial, Workload
from algoperf.comparison.replay import Replay
from algoperf.scoring.tuned import paired
from algoperf.tuning.search import Tuning

MOST_BUDGETS = 20


class Tuned(NamedTuple):
    workload: Workload
    tuning: Tuning
    trials: list[Trial]


def ask_for_runs(
    replay: Replay, workloads: list[Workload], tuned: Mapping[tuple[str, str], Tuned]
) -> list[Trial]:
    """Adds the confirmation runs to the agenda. `tuned` is keyed by (algorithm, workload) names."""
    plan = replay.plan
    names = [algorithm.name for algorithm in plan.algorithms]
    confirmations = [
        _Confirmation(replay, {name: tuned[name, workload.name] for name in names})
        for workload in workloads
    ]
    return [
        trial
        for study in range(plan.settings.studies or paired.MOST_SEEDS)
        for index, confirmation in enumerate(confirmations)
        for trial in confirmation.ask_for(study, turn=study + index)
    ]


class _Confirmation:
    """The confirmation runs of all algorithms on one workload."""

    def __init__(self, replay: Replay, tuned: dict[str, Tuned]) -> None:
        self._replay, self._tuned = replay, tuned
        self._baseline, *self._noisy = tuned
        self._runs: dict[str, list[Trial]] = {name: [] for name in tuned}
        self._spent = {name: sum(map(replay.budgets, tuned[name].trials)) for name in tuned}
        settings = replay.plan.settings
        self._limit = math.inf if settings.studies or settings.trials else MOST_BUDGETS

    def ask_for(self, study: int, turn: int) -> list[Trial]:
        replay, due, asked = self._replay, self._due(study), []
        for algorithm in replay.plan.in_turn(turn):
            if (name := algorithm.name) in due:
                workload, tuning, _ = self._tuned[name]
                seed = replay.seed(f"study {study}")
                trial = replay.ask_for(algorithm, workload, f"study_{study}", seed, tuning.chosen)
                self._runs[name].append(trial)
                self._spent[name] += replay.budgets(trial)
                asked.append(trial)
        return asked

    def _due(self, study: int) -> list[str]:
        able = [name for name, spent in self._spent.items() if spent + 1 <= self._limit]
        further = study - self._replay.plan.studies
        if further < 0:
            return able
        if further % paired.SEEDS_A_ROUND == 0:
            self._noisy = list(filter(self._is_noisy, self._noisy))
        self._noisy = [name for name in self._noisy if name in able and self._baseline in able]
        return [self._baseline, *self._noisy] if self._noisy else []

    def _is_noisy(self, name: str) -> bool:
        """Judges by examples, which a resume does not change. All runs must have ended well."""
        replay, sides = self._replay, (self._runs[name], self._runs[self._baseline])
        trials = [trial for side in sides for trial in side]
        if not all(
            replay.cache.is_done(trial) and not replay.cache.has_failed(trial) for trial in trials
        ):
            return False
        target = self._tuned[name].workload.target

        def runs(side: list[Trial]) -> paired.Runs:
            seen = list(map(replay.observe, side))
            spent = max(examples for run in seen for examples in (1, *run.examples))
            return paired.Runs([run.cost(target) for run in seen], spent)

        return len(sides[0]) == len(sides[1]) and paired.is_noisy(*map(runs, sides))
