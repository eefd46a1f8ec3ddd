"""Each submission's speed-up over the baseline, the verdict on it, and the reason for none."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from algoperf.scoring import evidence
from algoperf.scoring.audit import count
from algoperf.scoring.equality import Inequality, ways_out
from algoperf.scoring.evidence import Interval, Verdict
from algoperf.scoring.interleaving import Span, are_interleaved
from algoperf.scoring.notes import first_of
from algoperf.scoring.pool import Pool
from algoperf.scoring.settings import ScoreSettings
from algoperf.scoring.times import Cell, Grid, measure


class Obstacle(NamedTuple):
    verdict: Verdict
    reason: str
    """It also says what to do."""


class Judgement(NamedTuple):
    speedup: float | None
    speedup_interval: Interval | None
    speedups: dict[str, float | None]
    verdict: Verdict
    reason: str
    withheld: dict[str, str]


class Judge:
    def __init__(
        self, pool: Pool, grids: dict[str, Grid], unequal: list[Inequality], settings: ScoreSettings
    ) -> None:
        self._pool, self._grids, self._unequal, self._cost = pool, grids, unequal, settings.cost
        self._minds_trials = not (pool.is_as_planned or "trials" in settings.allow_unequal)
        # A verdict leaves out the seconds of compiling again after a resume.
        self.net_grids = dict(grids)
        if any(trial.curve.net_seconds != trial.curve.seconds for trial in pool.trials):
            net_seconds = measure(pool, "seconds", settings.as_published, for_verdict=True)
            self.net_grids["seconds"] = net_seconds

    def speedups(self, name: str) -> dict[str, float]:
        """The speed-up in each cost, even where an obstacle withholds it from the results."""
        return {
            cost: evidence.speedup(*self._sides(name, cost))
            for cost, grid in self._grids.items()
            if name in grid and self._pool.baseline in grid
        }

    def judgement(self, name: str) -> Judgement:
        pool, figures = self._pool, self.speedups(name)
        if name == pool.baseline:
            gap = self._gap(name, self._cost, pool.scored)
            return Judgement(1.0, None, dict(figures), Verdict.BASELINE, gap or "", {})
        found = {cost: self.obstacle(name, cost, pool.scored) for cost in figures}
        withheld = {cost: obstacle.reason for cost, obstacle in found.items() if obstacle}
        speedups = {cost: None if cost in withheld else figures[cost] for cost in figures}
        if obstacle := found[self._cost]:
            return Judgement(None, None, speedups, obstacle.verdict, obstacle.reason, withheld)
        cells, baseline = self._sides(name, self._cost)
        interval = evidence.speedup_interval(cells, baseline)
        verdict = evidence.verdict(cells, baseline, interval)
        if verdict == Verdict.UNKNOWN:
            reason = self._reason(name, interval)
        elif reason := self._advantage(name, verdict):
            verdict = Verdict.UNKNOWN
        return Judgement(figures[self._cost], interval, speedups, verdict, reason, withheld)

    def obstacle(self, name: str, cost: str, workloads: Sequence[str]) -> Obstacle | None:
        """What keeps an entry from being compared with the baseline. It then gets no speed-up."""
        for side in (name, self._pool.baseline):
            if gap := self._gap(side, cost, workloads):
                return Obstacle(Verdict.INCOMPLETE, gap)
        doubt = next(self._doubts(name, cost, workloads), None)
        return Obstacle(Verdict.UNKNOWN, doubt) if doubt else None

    def _gap(self, name: str, cost: str, workloads: Sequence[str]) -> str | None:
        """Why one entry's own trials are incomplete."""
        pool = self._pool
        if name in pool.published:
            return None
        if pool.comparison and not pool.comparison.is_finished:
            return "the comparison is unfinished, so run its command again"
        cells = {workload: self._grids[cost][name][workload] for workload in workloads}
        if trials := [trial for cell in cells.values() for trial in cell.unfinished]:
            fault = trials[0].fault
            folders = [pool.relative(trial) for trial in trials if trial.fault == fault]
            return f"trials of {name} {fault} ({first_of(folders)}), so resume or repeat them"
        if absent := [workload for workload, cell in cells.items() if not cell.winners]:
            return f"{name} was not run on {', '.join(absent)}, so run it or choose --workloads"
        return None

    def _doubts(self, name: str, cost: str, workloads: Sequence[str]) -> Iterator[str]:
        pool = self._pool
        if faults := [fault for fault in self._unequal if fault.spoils(cost)]:
            yield f"the trials differ in {faults[0].subject}, so {ways_out(faults)}"
        if cost == "seconds" and pool.is_ours(name) != pool.is_ours(pool.baseline):
            yield (
                "algoperf's seconds do not compare with the reference's, so score the logs of "
                "both with --cost=steps"
            )
        for side in (name, pool.baseline):
            if shared := [w for w in workloads if self._grids[cost][side][w].shares_seeds]:
                yield (
                    f"studies of {side} repeat a seed on {', '.join(shared)}, so give each its "
                    "own --rng_seed"
                )
        if cost == "seconds" and pool.scale != "full":
            sides = name, pool.baseline
            if apart := [w for w in workloads if not are_interleaved(*self._spans(sides, w))]:
                yield (
                    f"the trials of {name} and {pool.baseline} were not interleaved on "
                    f"{', '.join(apart)}, so the machine may have been busier for one of them. "
                    "Use --cost=examples, or run `algoperf compare --cost=seconds`, which "
                    "alternates their trials"
                )

    def _spans(self, names: Sequence[str], workload: str) -> Iterator[dict[tuple[str, int], Span]]:
        for name in names:
            trials = self._pool.trials_of(name, workload)
            yield {(trial.place.study, trial.place.number): trial.span for trial in trials}

    def _sides(self, name: str, cost: str) -> tuple[list[Cell], list[Cell]]:
        ours, theirs = self.net_grids[cost][name], self.net_grids[cost][self._pool.baseline]
        scored = self._pool.scored
        return [ours[workload] for workload in scored], [theirs[workload] for workload in scored]

    def _advantage(self, name: str, verdict: Verdict) -> str:
        """A study takes its best trial, so more trials may be all that a lead rests on."""
        pool = self._pool
        ahead, behind = (name, pool.baseline)[:: 1 if verdict == Verdict.FASTER else -1]

        def trials(side: str, workload: str) -> float:
            return statistics.fmean(map(len, pool.studies[side][workload].values()))

        uneven = [w for w in pool.scored if trials(ahead, w) > trials(behind, w)]
        if not (uneven and self._minds_trials):
            return ""
        return (
            f"{ahead} is ahead, but had more trials per study on {', '.join(uneven)}, so give "
            f"{behind} as many, or pass --allow_unequal=trials"
        )

    def _reason(self, name: str, interval: Interval | None) -> str:
        pool = self._pool
        for side in (name, pool.baseline):
            if side in pool.published:
                return "published entries come without their studies"
            studies = pool.studies[side]
            if single := [workload for workload in pool.scored if len(studies[workload]) == 1]:
                where = "" if single == pool.scored else f" of {', '.join(single)}"
                return f"{side} has one study{where}, and an interval needs two"
        cells, baseline = self._sides(name, self._cost)
        if lead := evidence.lead(interval):
            ahead, behind = (cells, baseline) if lead > 0 else (baseline, cells)
            targets = count(evidence.sole_misses(ahead, behind), "target")
            if lead > 0:
                return f"it is ahead, but misses {targets} that the baseline reaches"
            return f"it is behind, but reaches {targets} that the baseline misses"
        pairs = zip(cells, baseline, strict=True)
        reached = [(a, b) for a, b in pairs if math.isfinite(min(a.time, b.time))]
        if not reached:
            return "neither reaches a target"
        if all(a.ties(b) for a, b in reached):
            return "the evals lie too far apart to separate the two"
        return "the interval includes 1"
