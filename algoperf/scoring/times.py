"""From trials to the time of a submission on a workload. A time is in any of the costs."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from algoperf.scoring.logs import Trial
from algoperf.scoring.pool import Pool
from algoperf.scoring.trials import Target
from algoperf.scoring.workloads import Workload

# A target that is met at no cost at all still needs a ratio and a logarithm.
LEAST_COST = 1e-9


class Winner(NamedTuple):
    """The trial that stands for a study: its fastest, or else the one that came closest."""

    trial: Trial
    row: int | None
    time: float
    after: float
    """The time of the eval before. The target was crossed between that and `time`."""
    gap: float = 0.0
    """How far a miss stayed from the target."""


@dataclasses.dataclass(frozen=True)
class Cell:
    """One submission on one workload."""

    winners: Sequence[Winner] = ()
    time: float = math.inf
    after: float = math.inf
    miss_cost: float = math.nan
    unfinished: Sequence[Trial] = ()
    """The trials that might still have changed their study's time."""
    shares_seeds: bool = False
    """Whether two studies ran from one seed, so that they are not two observations."""

    @property
    def by_study(self) -> dict[str, float]:
        return {winner.trial.place.study: winner.time for winner in self.winners}

    @property
    def middle(self) -> list[Winner]:
        """The median study's winner, or the two in the middle."""
        ranked = sorted(self.winners, key=lambda winner: (winner.time, winner.gap))
        return ranked[(len(ranked) - 1) // 2 : len(ranked) // 2 + 1]

    def charge(self, time: float) -> float:
        """What a time counts as in a speed-up."""
        return time if math.isfinite(time) else self.miss_cost

    def ties(self, other: "Cell") -> bool:
        """Whether the evals lie too far apart to say which of the two crossed the target first."""
        if math.isinf(self.time) or math.isinf(other.time):
            return False
        return self.time == other.time or (self.after < other.time and other.after < self.time)


Grid: TypeAlias = dict[str, dict[str, Cell]]
"""By submission and workload."""


def measure(
    pool: Pool, cost: str, as_published: bool, relaxation: float = 0.0, for_verdict: bool = False
) -> Grid:
    """Published entries come without curves, so they take part only in seconds and unrelaxed."""
    grid: Grid = {name: {} for name in pool.studies}
    entries = pool.published if cost == "seconds" and not relaxation else {}
    grid |= {name: {} for name in entries}
    column = pool.column(cost, for_verdict)
    for name, workload in pool.workloads.items():
        target = workload.target.relaxed(relaxation)
        cells = {}
        for submission, runs in pool.studies.items():
            studies = list(runs.get(name, {}).values())
            winners = [
                _winner(study, target, column, as_published, pool.is_tuned) for study in studies
            ]
            cells[submission] = _cell(studies, winners, workload, target, column)
        for submission, entry in entries.items():
            time = entry.seconds.get(name, math.inf)
            cells[submission] = Cell(time=time, after=max(0, time - workload.eval_period_sec))
        largest = _largest_budget(cells.values(), workload, column)
        for submission, cell in cells.items():
            miss_cost = largest if math.isnan(cell.miss_cost) else cell.miss_cost
            if cost == workload.budget_unit == "seconds":
                miss_cost = workload.budget + 1
            grid[submission][name] = dataclasses.replace(cell, miss_cost=miss_cost)
    return grid


def _largest_budget(cells: Iterable[Cell], workload: Workload, cost: str) -> float:
    """The cost of a miss that has too few evals to show its speed. Failing early must not pay."""
    known = (
        spent
        for cell in cells
        for winner in cell.winners
        for spent in (winner.time, _cost_of_budget(winner.trial, workload, cost))
    )
    return max((spent for spent in known if spent and math.isfinite(spent)), default=1.0)


def _cell(
    studies: list[list[Trial]], winners: list[Winner], workload: Workload, target: Target, cost: str
) -> Cell:
    if not studies:
        return Cell()
    missed = (winner.trial for winner in winners if winner.row is None)
    spent = [whole for trial in missed if (whole := _cost_of_budget(trial, workload, cost))]
    unfinished = [
        trial
        for trials, winner in zip(studies, winners, strict=True)
        for trial in trials
        if trial.fault and not _was_outrun(trial, winner, target, cost)
    ]
    seeds = [(trial.place.number, trial.seed) for trial in itertools.chain(*studies) if trial.seed]
    return Cell(
        winners,
        statistics.median(winner.time for winner in winners),
        statistics.median(winner.after for winner in winners),
        statistics.median(spent) if spent else math.nan,
        unfinished,
        shares_seeds=len(set(seeds)) < len(seeds),
    )


def _was_outrun(trial: Trial, winner: Winner, target: Target, cost: str) -> bool:
    """Whether the trial had not reached the target at the cost of its study's fastest trial."""
    spent = max(trial.curve.costs(cost), default=0)
    return spent >= winner.time and target.first_hit(trial.curve.values) is None


def _winner(
    trials: list[Trial], target: Target, cost: str, as_published: bool, interpolates: bool
) -> Winner:
    hits = []
    for trial in trials:
        if (row := target.first_hit(trial.curve.values)) is not None:
            costs = trial.curve.costs(cost)
            time, after = costs[row], costs[row - 1] if row else 0.0
            if interpolates:
                time = after = target.crossing(costs, trial.curve.values)
            hits.append(Winner(trial, row, max(time, LEAST_COST), after))
    if hits:
        winner = min(hits, key=lambda hit: (hit.row if as_published else 0, hit.time))
        return winner._replace(after=min(hit.after for hit in hits))
    misses = (Winner(t, None, math.inf, math.inf, target.gap(t.curve.values)) for t in trials)
    return min(misses, key=lambda miss: miss.gap)


def _cost_of_budget(trial: Trial, workload: Workload, cost: str) -> float | None:
    """The cost of the whole budget at this trial's speed, so that diverging early is not cheap."""
    used, costs = trial.curve.costs(workload.budget_unit), trial.curve.costs(cost)
    if costs and trial.outcome == "budget_spent" and workload.budget_unit == "examples":
        return costs[-1]
    if not used or used[-1] <= used[0]:
        return None
    pace = (costs[-1] - costs[0]) / (used[-1] - used[0])  # Without the first step's compilation.
    return costs[-1] + pace * max(0, workload.budget - used[-1])
