"""Everything that a scoring finds. The fields are those of `scores.json`."""

import dataclasses
import math
import statistics
from collections.abc import Sequence

import numpy as np

from algoperf.errors import InputError
from algoperf.scoring import audit, evidence, official
from algoperf.scoring.evidence import Interval, Verdict
from algoperf.scoring.logs import Notes
from algoperf.scoring.pool import Pool, listing
from algoperf.scoring.settings import COSTS, ScoreSettings
from algoperf.scoring.times import Cell, Grid, Winner, measure

RELAXATIONS = (0.0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2)


@dataclasses.dataclass(frozen=True)
class TimeSplit:
    """Seconds of the median study's best trial, until the target or else its last eval."""

    first_step: float
    waiting_for_data: float | None
    updating: float


@dataclasses.dataclass(frozen=True)
class WorkloadResult:
    time: float
    interval: Interval | None
    studies: dict[str, float]
    costs: dict[str, float]
    ratio: float | None
    fastest: bool
    ties_fastest: bool
    ties_baseline: bool
    best_value: float | None
    gap: float | None
    time_split: TimeSplit | None


@dataclasses.dataclass(frozen=True)
class Standing:
    name: str
    rank: int
    score: float
    score_interval: Interval | None
    speedup: float
    speedup_interval: Interval | None
    speedups: dict[str, float]
    verdict: Verdict
    reason: str
    targets_reached: int
    published_score: float | None
    conditions: dict[str, list[str]]
    workloads: dict[str, WorkloadResult]


@dataclasses.dataclass(frozen=True)
class Relaxed:
    share: float
    scores: dict[str, float]
    ranks: dict[str, int]


@dataclasses.dataclass(frozen=True)
class Results:
    cost: str
    as_published: bool
    development: list[str]
    submissions: list[Standing]
    """The best first."""
    relaxed: list[Relaxed]
    notes: Notes
    pool: Pool
    grid: Grid
    profiles: dict[str, list[float]]


def compute(pool: Pool, settings: ScoreSettings, notes: Notes) -> Results:
    development = audit.development_reasons(pool, settings.cost)
    _audit(pool, settings.strict, bool(development), notes)
    logs_examples = all(trial.curve.examples for trial in pool.trials if trial.curve.seconds)
    costs = [cost for cost in COSTS if cost != "examples" or logs_examples]
    grids = {cost: measure(pool, cost, settings.as_published) for cost in costs}
    board = _Board(pool, grids, settings.cost)
    standings = [board.standing(name) for name in board.grid]
    if not pool.is_tuned:  # There, the examples show what a step does.
        notes.warnings += audit.unlike_steps({each.name: each.speedups for each in standings})
    return Results(
        cost=settings.cost,
        as_published=settings.as_published,
        development=development,
        submissions=sorted(standings, key=lambda standing: (standing.rank, standing.name)),
        relaxed=[_relaxed(pool, settings, share) for share in RELAXATIONS],
        notes=notes,
        pool=pool,
        grid=board.grid,
        profiles={name: official.profiles(row).tolist() for name, row in board.ratios.items()},
    )


def _audit(pool: Pool, strict: bool, is_development: bool, notes: Notes) -> None:
    shortfalls = audit.shortfalls(pool)
    if strict and (faults := [*notes.skipped, *audit.unfinished(pool), *shortfalls]):
        heading = f"--strict refuses these logs under rules {pool.rules}:"
        raise InputError(listing(heading, faults, most=200))
    notes.warnings += audit.warnings(pool)
    if shortfalls and not is_development:
        notes.warnings.append(
            "The numbers of workloads, studies or trials are not the rules' in "
            f"{audit.count(len(shortfalls), 'place')}; --strict lists them. First: {shortfalls[0]}"
        )


def _ratios(pool: Pool, times: np.ndarray) -> np.ndarray:
    column = pool.counted.index
    pairs = [(column(base), column(variant)) for base, variant in pool.held_out.items()]
    return official.ratios(times, len(pool.scored), pairs)


def _times(pool: Pool, grid: Grid, names: Sequence[str]) -> np.ndarray:
    return np.array([[grid[name][workload].time for workload in pool.counted] for name in names])


def _relaxed(pool: Pool, settings: ScoreSettings, share: float) -> Relaxed:
    names = list(pool.studies)
    grid = measure(pool, settings.cost, settings.as_published, share)
    scores = official.scores(_ratios(pool, _times(pool, grid, names))).tolist()
    ranks = official.ranks(scores)
    return Relaxed(share, *(dict(zip(names, each, strict=True)) for each in (scores, ranks)))


class _Board:
    """What depends on the whole pool, worked out once."""

    def __init__(self, pool: Pool, grids: dict[str, Grid], cost: str) -> None:
        self.grid = grid = grids[cost]
        self._pool, self._grids = pool, grids
        names = list(grid)
        ratios = _ratios(pool, _times(pool, grid, names))
        scores = official.scores(ratios).tolist()
        intervals = evidence.score_intervals(
            [[grid[name][workload] for workload in pool.counted] for name in names],
            lambda times: official.scores(_ratios(pool, times)),
        )
        self.ratios = dict(zip(names, ratios, strict=True))
        placings = zip(official.ranks(scores), scores, intervals, strict=True)
        self._placings = dict(zip(names, placings, strict=True))
        self._fastest = {
            workload: min((cells[workload] for cells in grid.values()), key=lambda cell: cell.time)
            for workload in pool.workloads
        }

    def standing(self, name: str) -> Standing:
        pool = self._pool
        cells, baseline = self._scored(self.grid, name), self._scored(self.grid, pool.baseline)
        interval, verdict, reason = None, Verdict.BASELINE, ""
        if name != pool.baseline:
            interval = evidence.speedup_interval(cells, baseline)
            verdict = evidence.verdict(cells, baseline, interval)
            reason = self._reason(name, interval) if verdict == Verdict.UNKNOWN else ""
        conditions = audit.conditions(pool.trials_of(name))
        if entry := pool.published.get(name):
            conditions["framework"] = [entry.framework]
        rank, score, score_interval = self._placings[name]
        return Standing(
            name=name,
            rank=rank,
            score=score,
            score_interval=score_interval,
            speedup=evidence.speedup(cells, baseline),
            speedup_interval=interval,
            speedups={
                cost: evidence.speedup(self._scored(grid, name), self._scored(grid, pool.baseline))
                for cost, grid in self._grids.items()
                if name in grid and pool.baseline in grid
            },
            verdict=verdict,
            reason=reason,
            targets_reached=sum(math.isfinite(cell.time) for cell in cells),
            published_score=entry.score if entry else None,
            conditions=conditions,
            workloads={workload: self._on(name, workload) for workload in pool.workloads},
        )

    def _scored(self, grid: Grid, name: str) -> list[Cell]:
        return [grid[name][workload] for workload in self._pool.scored]

    def _reason(self, name: str, interval: Interval | None) -> str:
        pool = self._pool
        for each in (name, pool.baseline):
            if each in pool.published:
                return "published entries come without their studies"
            studies = {w: len(self.grid[each][w].winners) for w in pool.scored}
            if absent := [workload for workload, number in studies.items() if not number]:
                return f"{each} was not run on {', '.join(absent)}"
            if single := [workload for workload, number in studies.items() if number == 1]:
                where = "" if len(single) == len(studies) else f" of {', '.join(single)}"
                return f"{each} has one study{where}, and an interval needs two"
        cells, baseline = self._scored(self.grid, name), self._scored(self.grid, pool.baseline)
        if lead := evidence.lead(interval):
            ahead, behind = (cells, baseline) if lead > 0 else (baseline, cells)
            targets = audit.count(evidence.sole_misses(ahead, behind), "target")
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

    def _on(self, name: str, workload: str) -> WorkloadResult:
        pool, cell, fastest = self._pool, self.grid[name][workload], self._fastest[workload]
        target = pool.workloads[workload].target
        trials = pool.trials_of(name, workload)
        if missed := math.isinf(cell.time):
            # Only the studies that missed: a lucky one's value would show no gap at all.
            trials = [winner.trial for winner in cell.winners if winner.row is None]
        best = target.best(value for trial in trials for value in trial.curve.values)
        ratios = dict(zip(pool.scored, self.ratios[name].tolist(), strict=True))
        is_fastest = not missed and cell.time == fastest.time
        return WorkloadResult(
            time=cell.time,
            interval=evidence.time_interval(cell),
            studies=cell.by_study,
            costs={c: grid[name][workload].time for c, grid in self._grids.items() if name in grid},
            ratio=ratios.get(workload),
            fastest=is_fastest,
            ties_fastest=not is_fastest and cell.ties(fastest),
            ties_baseline=name != pool.baseline and cell.ties(self.grid[pool.baseline][workload]),
            best_value=best,
            gap=target.gap([best]) if missed and best is not None else None,
            time_split=_time_split(cell.middle),
        )


def _time_split(winners: Sequence[Winner]) -> TimeSplit | None:
    parts = []
    for trial, row, *_ in winners:
        curve, end = trial.curve, -1 if row is None else row
        if curve.steps and curve.steps[0] == 1:
            data = curve.data_seconds
            waited = data[end] - data[0] if data else math.nan
            parts.append((curve.seconds[0], waited, curve.seconds[end] - curve.seconds[0]))
    if not parts:
        return None
    first, waited, rest = map(statistics.fmean, zip(*parts, strict=True))
    if math.isnan(waited):
        return TimeSplit(first, None, rest)
    return TimeSplit(first, waited, rest - waited)
