"""Everything that a scoring finds. The fields are those of `scores.json`."""

import dataclasses
import math
import statistics
from collections.abc import Sequence

import numpy as np

from algoperf.errors import InputError
from algoperf.scoring import audit, equality, evidence, official, setups
from algoperf.scoring.equality import Inequality
from algoperf.scoring.evidence import Interval, Verdict
from algoperf.scoring.judge import Judge
from algoperf.scoring.notes import Notes, listing
from algoperf.scoring.obstacles import Obstacles
from algoperf.scoring.pool import Pool
from algoperf.scoring.settings import COSTS, ScoreSettings
from algoperf.scoring.times import Grid, Winner, measure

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
    incomplete: bool


@dataclasses.dataclass(frozen=True)
class Standing:
    name: str
    rank: int
    score: float
    score_interval: Interval | None
    speedup: float | None
    speedup_interval: Interval | None
    speedups: dict[str, float | None]
    verdict: Verdict
    reason: str
    withheld: dict[str, str]
    """For each cost that has no speed-up, the reason."""
    official_speedup: float | None
    targets_reached: int
    published_score: float | None
    conditions: dict[str, list[str]]
    versions: dict[str, list[str]]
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
    has_shortfalls: bool
    allow_unequal: Sequence[str]
    unequal: list[Inequality]
    submissions: list[Standing]
    """The best first."""
    relaxed: list[Relaxed]
    notes: Notes
    pool: Pool
    grid: Grid
    net_grids: dict[str, Grid]
    """By cost, as verdicts count it: without the seconds of compiling again after a resume."""
    obstacles: Obstacles
    profiles: dict[str, list[float]]


def compute(pool: Pool, settings: ScoreSettings, notes: Notes) -> Results:
    unequal = equality.check(pool, settings)
    logs_examples = all(trial.curve.examples for trial in pool.trials if trial.curve.seconds)
    costs = [cost for cost in COSTS if cost != "examples" or logs_examples]
    grids = {cost: measure(pool, cost, settings.as_published) for cost in costs}
    grid, shortfalls = grids[settings.cost], audit.shortfalls(pool)
    if settings.strict and (faults := [*notes.skipped, *audit.unfinished(grid), *shortfalls]):
        heading = f"--strict refuses these logs under rules {pool.rules}:"
        raise InputError(listing(heading, faults, most=200))
    development = audit.development_reasons(pool, settings.cost, unequal)
    notes.warnings += audit.warnings(pool, grid, unequal)
    if shortfalls and not development:
        notes.warnings.append(
            "The numbers of workloads, studies or trials are not the rules' in "
            f"{audit.count(len(shortfalls), 'place')}; --strict lists them. First: {shortfalls[0]}"
        )
    net_grids = dict(grids)
    if any(trial.curve.net_seconds != trial.curve.seconds for trial in pool.trials):
        net_grids["seconds"] = measure(pool, "seconds", settings.as_published, for_verdict=True)
    obstacles = Obstacles(pool, grids, unequal)
    judge = Judge(pool, net_grids, obstacles, settings)
    board = _Leaderboard(pool, grids, settings.cost, judge)
    standings = [board.standing(name) for name in grid]
    if not pool.is_tuned:  # A tuned comparison counts examples, which show what a step does.
        shown = (entry.name for entry in standings if entry.speedups.get("steps"))
        notes.warnings += audit.unlike_steps({name: judge.speedups(name) for name in shown})
    return Results(
        cost=settings.cost,
        as_published=settings.as_published,
        development=development,
        has_shortfalls=bool(shortfalls),
        allow_unequal=settings.allow_unequal,
        unequal=unequal,
        submissions=sorted(standings, key=lambda standing: (standing.rank, standing.name)),
        relaxed=[_relaxed(pool, settings, grid, share) for share in RELAXATIONS],
        notes=notes,
        pool=pool,
        grid=grid,
        net_grids=net_grids,
        obstacles=obstacles,
        profiles={name: official.profiles(row).tolist() for name, row in board.ratios.items()},
    )


def _ratios(pool: Pool, times: np.ndarray) -> np.ndarray:
    column = pool.counted.index
    pairs = [(column(base), column(variant)) for base, variant in pool.held_out.items()]
    return official.ratios(times, len(pool.scored), pairs)


def _times(pool: Pool, grid: Grid, names: Sequence[str]) -> np.ndarray:
    return np.array([[grid[name][workload].time for workload in pool.counted] for name in names])


def _relaxed(pool: Pool, settings: ScoreSettings, unrelaxed: Grid, share: float) -> Relaxed:
    names = list(pool.studies)
    grid = measure(pool, settings.cost, settings.as_published, share) if share else unrelaxed
    scores = official.scores(_ratios(pool, _times(pool, grid, names))).tolist()
    ranks = official.ranks(scores)
    return Relaxed(share, *(dict(zip(names, values, strict=True)) for values in (scores, ranks)))


class _Leaderboard:
    """What depends on the whole pool, worked out once."""

    def __init__(self, pool: Pool, grids: dict[str, Grid], cost: str, judge: Judge) -> None:
        self.grid = grid = grids[cost]
        self._pool, self._grids, self._judge = pool, grids, judge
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
        cells, baseline = ([self.grid[x][w] for w in pool.scored] for x in (name, pool.baseline))
        trials = pool.trials_of(name)
        conditions = setups.conditions(trials, pool.root)
        if entry := pool.published.get(name):
            conditions["framework"] = [entry.framework]
        rank, score, score_interval = self._placings[name]
        judgement = self._judge.judgement(name)
        return Standing(
            name=name,
            rank=rank,
            score=score,
            score_interval=None if judgement.speedup is None else score_interval,
            **judgement._asdict(),
            official_speedup=evidence.speedup(cells, baseline) if pool.scale == "full" else None,
            targets_reached=sum(math.isfinite(cell.time) for cell in cells),
            published_score=entry.score if entry else None,
            conditions=conditions,
            versions=setups.versions(trials, pool.root),
            workloads={workload: self._on(name, workload) for workload in pool.workloads},
        )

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
            incomplete=bool(cell.unfinished),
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
