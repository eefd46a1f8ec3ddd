"""What keeps an entry from being compared with the baseline. It then gets no speed-up."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from algoperf.scoring.equality import Inequality, ways_out
from algoperf.scoring.evidence import Verdict
from algoperf.scoring.interleaving import Span, are_interleaved
from algoperf.scoring.notes import first_of
from algoperf.scoring.pool import Pool
from algoperf.scoring.times import Grid


class Obstacle(NamedTuple):
    verdict: Verdict
    reason: str
    """It also says what to do."""


class Obstacles:
    def __init__(self, pool: Pool, grids: dict[str, Grid], unequal: list[Inequality]) -> None:
        self._pool, self._grids, self._unequal = pool, grids, unequal

    def first(self, name: str, cost: str, workloads: Sequence[str]) -> Obstacle | None:
        for side in (name, self._pool.baseline):
            if gap := self.gap(side, cost, workloads):
                return Obstacle(Verdict.INCOMPLETE, gap)
        doubt = next(self._doubts(name, cost, workloads), None)
        return Obstacle(Verdict.UNKNOWN, doubt) if doubt else None

    def gap(self, name: str, cost: str, workloads: Sequence[str]) -> str | None:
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
