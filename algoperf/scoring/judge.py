"""Each submission's speed-up over the baseline, the verdict on it, and the reason for none."""

import math
import statistics
from typing import NamedTuple

from algoperf.scoring import evidence
from algoperf.scoring.audit import count
from algoperf.scoring.evidence import Interval, Verdict
from algoperf.scoring.obstacles import Obstacles
from algoperf.scoring.pool import Pool
from algoperf.scoring.settings import ScoreSettings
from algoperf.scoring.times import Cell, Grid


class Judgement(NamedTuple):
    speedup: float | None
    speedup_interval: Interval | None
    speedups: dict[str, float | None]
    verdict: Verdict
    reason: str
    withheld: dict[str, str]


class Judge:
    def __init__(
        self, pool: Pool, grids: dict[str, Grid], obstacles: Obstacles, settings: ScoreSettings
    ) -> None:
        self._pool, self._obstacles, self._cost = pool, obstacles, settings.cost
        self._minds_trials = not (pool.is_as_planned or "trials" in settings.allow_unequal)
        self._grids = grids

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
            gap = self._obstacles.gap(name, self._cost, pool.scored)
            return Judgement(1.0, None, dict(figures), Verdict.BASELINE, gap or "", {})
        found = {cost: self._obstacles.first(name, cost, pool.scored) for cost in figures}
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

    def _sides(self, name: str, cost: str) -> tuple[list[Cell], list[Cell]]:
        ours, theirs = self._grids[cost][name], self._grids[cost][self._pool.baseline]
        return [ours[x] for x in self._pool.scored], [theirs[x] for x in self._pool.scored]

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
            if single := [x for x in pool.scored if len(pool.studies[side][x]) == 1]:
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
