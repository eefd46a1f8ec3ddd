"""What the confirmation runs show: each algorithm against the baseline."""

import dataclasses
import statistics
from collections.abc import Iterator

import numpy as np

from algoperf.scoring.evidence import Verdict
from algoperf.scoring.judge import Obstacle
from algoperf.scoring.logs import Trial
from algoperf.scoring.manifest import Manifest
from algoperf.scoring.notes import shareable
from algoperf.scoring.results import Results
from algoperf.scoring.settings import COSTS
from algoperf.scoring.times import LEAST_COST
from algoperf.scoring.trials import Target
from algoperf.scoring.tuned import paired, records
from algoperf.scoring.tuned.paired import Contrast, Runs, Speedup
from algoperf.scoring.tuned.records import Status, TuningRecord

_EASIER_TARGETS = np.linspace(0.2, 0.9, 8)


@dataclasses.dataclass(frozen=True)
class OnWorkload:
    tuning: TuningRecord
    trials: dict[str, Trial]
    """The confirmation runs whose logs show how they ended, by study."""
    runs: Runs
    is_incomplete: bool
    budgets: float
    """How many whole budgets the tuning and the confirmation runs took."""


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    verdict: Verdict
    speedups: dict[str, Speedup | None]
    """By cost."""
    contrasts: dict[str, Contrast | None]
    """By workload, in the verdict's cost."""
    workloads: dict[str, OnWorkload]
    withheld: dict[str, str]
    """For each cost in which it cannot be compared with the baseline, the reason."""

    @property
    def targets_reached(self) -> int:
        return sum(found.runs.median_hits for found in self.workloads.values())

    def with_status(self, status: Status) -> list[str]:
        return [name for name, found in self.workloads.items() if found.tuning.status == status]

    def speedup_on(self, workload: str) -> Speedup | None:
        return paired.speedup([self.contrasts.get(workload)])


class Findings:
    def __init__(self, manifest: Manifest, results: Results) -> None:
        self.manifest, self.cost, self.unequal = manifest, results.cost, results.unequal
        self.pool = pool = results.pool
        self.margin = (
            manifest.margin if results.settings.margin is None else results.settings.margin
        )
        self.command = shareable(manifest.command, pool.root)
        self._judge = results.judge
        in_order = dict.fromkeys((pool.baseline, *manifest.algorithms, *pool.studies))
        names = [name for name in in_order if name in pool.studies]
        self._on = {name: self._workloads(name) for name in names}
        self.baseline, *self.rivals = self.entries = [self._entry(name) for name in names]

    def by_target(self, name: str, workload: str) -> Iterator[tuple[float, Speedup | None]]:
        """The speed-up at the target, and at easier values that the baseline passes on its way."""
        target, baseline = self.pool.workloads[workload].target, self._on[self.pool.baseline]
        trials = baseline[workload].trials.values() if workload in baseline else ()
        curves = [trial.curve for trial in trials if trial.curve.values]
        levels = []
        for share in _EASIER_TARGETS if curves else ():
            bests = [
                target.best(c.values[: 1 + round(share * (len(c.values) - 1))]) for c in curves
            ]
            levels += [] if None in bests else [statistics.median(best or 0 for best in bests)]
        easier = [level for level in dict.fromkeys(levels) if target.first_hit([level]) is None]
        for level in (*easier, target.value):
            contrast = self._contrast(name, workload, self.cost, target._replace(value=level))
            yield level, paired.speedup([contrast])

    def _workloads(self, name: str) -> dict[str, OnWorkload]:
        tunings, found = records.read(self.pool.root / name), {}
        for workload, facts in self.pool.workloads.items():
            if workload not in tunings or not (trials := self.pool.trials_of(name, workload)):
                continue
            tuning = tunings[workload]
            sound = {trial.place.study: trial for trial in trials if not trial.fault}
            examples = sum(max(trial.curve.examples, default=0) for trial in trials)
            found[workload] = OnWorkload(
                tuning=tuning,
                trials=sound,
                runs=self._runs(list(sound.values()), tuning, self.cost, facts.target),
                is_incomplete=len(sound) < len(trials) or tuning.status == Status.FAILED,
                budgets=examples / facts.budget + sum(trial.budgets for trial in tuning.trials),
            )
        return found

    def _runs(self, trials: list[Trial], tuning: TuningRecord, cost: str, target: Target) -> Runs:
        column = self.pool.column(cost, for_verdict=True)
        costs = (target.crossing(trial.curve.costs(column), trial.curve.values) for trial in trials)
        grid, places = self._judge.net_grids[cost], (trial.place for trial in trials)
        miss_costs = (grid[place.submission][place.workload].miss_cost for place in places)
        return Runs(
            costs=[max(spent, LEAST_COST) for spent in costs],
            miss_cost=max(next(miss_costs, 0), LEAST_COST),
            was_tuned=len(tuning.trials) > 1 and tuning.status != Status.NO_RATE,
            resolution=tuning.resolution,
            tuning_error=tuning.error,
        )

    def _contrast(self, name: str, workload: str, cost: str, target: Target) -> Contrast | None:
        ours, theirs = (self._on[side].get(workload) for side in (name, self.pool.baseline))
        if not (ours and theirs) or self._obstacle(name, cost, [workload]):
            return None
        shared = sorted(ours.trials.keys() & theirs.trials.keys())
        sides = (
            self._runs([side.trials[study] for study in shared], side.tuning, cost, target)
            for side in (ours, theirs)
        )
        return paired.contrast(*sides)

    def _entry(self, name: str) -> Entry:
        if name == self.pool.baseline:
            itself = Speedup(1.0, None, None)
            return Entry(
                name, Verdict.BASELINE, dict.fromkeys(COSTS, itself), {}, self._on[name], {}
            )
        contrasts = {
            cost: {
                workload: self._contrast(name, workload, cost, facts.target)
                for workload, facts in self.pool.workloads.items()
            }
            for cost in COSTS
        }
        found = {cost: self._obstacle(name, cost, list(self.pool.workloads)) for cost in COSTS}
        speedups = {c: None if found[c] else paired.speedup(contrasts[c].values()) for c in COSTS}
        if obstacle := found[self.cost]:
            verdict = obstacle.verdict
        else:
            verdict = self._verdict(name, paired.verdict(speedups[self.cost], self.margin))
        withheld = {cost: obstacle.reason for cost, obstacle in found.items() if obstacle}
        return Entry(name, verdict, speedups, contrasts[self.cost], self._on[name], withheld)

    def _obstacle(self, name: str, cost: str, workloads: list[str]) -> Obstacle | None:
        gaps = [
            f"{side} on {workload}"
            for side in (name, self.pool.baseline)
            for workload in workloads
            if workload not in self._on[side] or self._on[side][workload].is_incomplete
        ]
        if gaps:
            reason = f"trials of {', '.join(gaps)} failed or are missing"
            return Obstacle(Verdict.INCOMPLETE, f"{reason}, so run the command again")
        return self._judge.obstacle(name, cost, workloads)

    def _verdict(self, name: str, by_the_figures: Verdict) -> Verdict:
        ours, theirs = self._on[name], self._on[self.pool.baseline]
        # More tuning could only help the side that is ahead.
        at_stake = {Verdict.FASTER: [theirs], Verdict.SLOWER: [ours]}
        for side in at_stake.get(by_the_figures, [ours, theirs]):
            if any(found.tuning.status == Status.UNFINISHED for found in side.values()):
                return Verdict.UNFINISHED
        return by_the_figures
