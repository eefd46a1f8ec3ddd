"""Everything that a scoring finds. The records' fields are those of `scores.json`."""

import dataclasses
import math
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from algoperf.errors import InputError
from algoperf.scoring import audit, equality, evidence, official, setups
from algoperf.scoring.evidence import Interval, Verdict
from algoperf.scoring.judge import Judge
from algoperf.scoring.notes import listing, log, shareable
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


class Results:
    def __init__(self, pool: Pool, settings: ScoreSettings) -> None:
        self.pool, self.settings, self.cost = pool, settings, settings.cost
        self.unequal = equality.check(pool, settings)
        logs_examples = all(trial.curve.examples for trial in pool.trials if trial.curve.seconds)
        costs = [cost for cost in COSTS if cost != "examples" or logs_examples]
        self._grids = {cost: measure(pool, cost, settings.as_published) for cost in costs}
        self.grid = self._grids[self.cost]
        self.shortfalls = audit.shortfalls(pool)
        faults = [*pool.skipped, *audit.unfinished(self.grid), *self.shortfalls]
        if settings.strict and faults:
            heading = f"--strict refuses these logs under rules {pool.rules}:"
            raise InputError(listing(heading, faults, most=200))
        self.development = audit.development_reasons(pool, self.cost, self.unequal)
        self.judge = Judge(pool, self._grids, self.unequal, settings)
        self._ratios = dict(zip(self.grid, self._to_ratios(self._times(self.grid)), strict=True))
        self.submissions = sorted(self._standings(), key=lambda entry: (entry.rank, entry.name))
        self.relaxed = [self._relaxed(share) for share in RELAXATIONS]
        warnings = list(self._warnings())
        log(pool.skipped, warnings)
        self.skipped = [shareable(line, pool.root) for line in pool.skipped]
        self.warnings = [shareable(line, pool.root) for line in warnings]

    def profile(self, name: str) -> list[float]:
        return official.profiles(self._ratios[name]).tolist()

    def _warnings(self) -> Iterator[str]:
        yield from audit.warnings(self.pool, self.grid, self.unequal)
        if self.shortfalls and not self.development:
            places = audit.count(len(self.shortfalls), "place")
            yield (
                f"The numbers of workloads, studies or trials are not the rules' in {places}; "
                f"--strict lists them. First: {self.shortfalls[0]}"
            )
        if not self.pool.is_tuned:  # A tuned comparison counts examples, which show a step's work.
            shown = sorted(entry.name for entry in self.submissions if entry.speedups.get("steps"))
            yield from audit.unlike_steps({name: self.judge.speedups(name) for name in shown})

    def _times(self, grid: Grid) -> np.ndarray:
        return np.array([[row[name].time for name in self.pool.counted] for row in grid.values()])

    def _to_ratios(self, times: np.ndarray) -> np.ndarray:
        column = self.pool.counted.index
        pairs = [(column(base), column(variant)) for base, variant in self.pool.held_out.items()]
        return official.ratios(times, len(self.pool.scored), pairs)

    def _scores(self, times: np.ndarray) -> np.ndarray:
        return official.scores(self._to_ratios(times))

    def _relaxed(self, share: float) -> Relaxed:
        if share:
            grid = measure(self.pool, self.cost, self.settings.as_published, share)
        else:
            grid = {name: self.grid[name] for name in self.pool.studies}
        scores = self._scores(self._times(grid)).tolist()
        ranks = dict(zip(grid, official.ranks(scores), strict=True))
        return Relaxed(share, dict(zip(grid, scores, strict=True)), ranks)

    def _standings(self) -> Iterator[Standing]:
        pool, grid = self.pool, self.grid
        scores = self._scores(self._times(grid)).tolist()
        counted = [[row[workload] for workload in pool.counted] for row in grid.values()]
        intervals = evidence.score_intervals(counted, self._scores)
        baseline = [grid[pool.baseline][workload] for workload in pool.scored]
        placings = zip(grid, official.ranks(scores), scores, intervals, strict=True)
        for name, rank, score, interval in placings:
            cells, trials = [grid[name][workload] for workload in pool.scored], pool.trials_of(name)
            conditions = setups.conditions(trials, pool.root)
            if entry := pool.published.get(name):
                conditions["framework"] = [entry.framework]
            judgement = self.judge.judgement(name)
            by_the_rules = evidence.speedup(cells, baseline) if pool.scale == "full" else None
            yield Standing(
                name=name,
                rank=rank,
                score=score,
                score_interval=None if judgement.speedup is None else interval,
                **judgement._asdict(),
                official_speedup=by_the_rules,
                targets_reached=sum(math.isfinite(cell.time) for cell in cells),
                published_score=entry.score if entry else None,
                conditions=conditions,
                versions=setups.versions(trials, pool.root),
                workloads={workload: self._on(name, workload) for workload in pool.workloads},
            )

    def _on(self, name: str, workload: str) -> WorkloadResult:
        pool, cell = self.pool, self.grid[name][workload]
        fastest = min((cells[workload] for cells in self.grid.values()), key=lambda cell: cell.time)
        target = pool.workloads[workload].target
        trials = pool.trials_of(name, workload)
        if missed := math.isinf(cell.time):
            # Only the studies that missed: a lucky one's value would show no gap at all.
            trials = [winner.trial for winner in cell.winners if winner.row is None]
        best = target.best(value for trial in trials for value in trial.curve.values)
        ratios = dict(zip(pool.scored, self._ratios[name].tolist(), strict=True))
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
