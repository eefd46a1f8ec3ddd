"""Replays an adaptive procedure from its start, up to the first result that is missing.

The finished trials are thus the procedure's whole state, and an interruption loses nothing.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from algoperf.comparison.agenda import Agenda
from algoperf.comparison.plan import Algorithm, Plan, Trial, Workload
from algoperf.comparison.result_cache import ResultCache
from algoperf.errors import DamagedFileError, InputError
from algoperf.harness.trial import seeds
from algoperf.runlog.curves import read_columns
from algoperf.runlog.measurements import EVALS
from algoperf.runlog.records import Outcome
from algoperf.tuning.axes import Space
from algoperf.tuning.ranking import Observation
from algoperf.tuning.search import Tuning
from algoperf.tuning.search_space import Point

_LOSSES = ("validation/loss", "validation/ctc_loss")


class Pending(Exception):
    """The procedure's next step depends on a trial that has not ended."""


class Replay:
    def __init__(self, plan: Plan, cache: ResultCache, spaces: dict[str, Space]) -> None:
        self.plan, self.cache, self.spaces = plan, cache, spaces
        self.agenda = Agenda()
        self.near_rates: Mapping[tuple[str, str], float | None] = {}
        """Where a search starts instead of at the default, by (algorithm, workload) names."""
        self._evals = functools.cache(_evals)

    def restart(self) -> None:
        self.agenda = Agenda()

    def seed(self, purpose: str) -> int:
        """No two purposes share a seed, and neither do two values of --rng_seed."""
        return seeds.derive(self.plan.settings.rng_seed, purpose) % 2**31

    def space(self, algorithm: Algorithm, workload: Workload) -> Space:
        space = self.spaces[algorithm.name].unregularised("source" in workload.definition)
        return space.starting_near(self.near_rates.get((algorithm.name, workload.name)))

    def ask_for(
        self,
        algorithm: Algorithm,
        workload: Workload,
        stage: str,
        seed: int,
        point: Point,
        step_limit: int | None = None,
    ) -> Trial:
        (trial,) = self.plan.run(algorithm, workload, stage, seed, point, step_limit).trials
        self.agenda.trials.append(trial)
        self.agenda.undecided[workload.name] -= 1
        return trial

    def observe(self, trial: Trial) -> Observation:
        if not self.cache.is_done(trial):
            raise Pending
        result, point = self.cache.result(trial), trial.run.point or {}
        if result is None or result.outcome == Outcome.FAILED:
            return Observation(point, (), (), (), (), diverged=True)
        evals = self._evals(result.folder, trial.run.workload.definition.target_metric_name)
        return Observation(point, *evals, diverged=result.outcome == Outcome.DIVERGED)

    def duration(self, trial: Trial) -> float:
        """The wall time of a finished trial, including its evals."""
        result = self.cache.result(trial)
        durations = _columns(result.folder, ["total_duration"])["total_duration"] if result else ()
        return durations[-1] if durations else 0.0

    def budgets(self, trial: Trial) -> float:
        """The share of the budget that a trial took. One that has not ended counts as 1."""
        if not self.cache.is_done(trial) or not (result := self.cache.result(trial)):
            return 1.0
        definition = trial.run.workload.definition
        examples = result.global_step * result.provenance.get("batch_size", 0)
        return examples / (definition.step_hint * definition.batch_size)

    def faults(self, trials: list[Trial], tuning: Tuning) -> list[Trial]:
        """The trials that failed. An exception above the chosen rate counts as divergence."""
        rate = trials and self.space(trials[0].run.algorithm, trials[0].run.workload).rate

        def is_divergence(trial: Trial) -> bool:
            result, point = self.cache.result(trial), trial.run.point
            raised = result and (result.error or "").startswith("Traceback")
            return bool(raised and rate and point and point[rate.name] > tuning.chosen[rate.name])

        failed = filter(self.cache.has_failed, trials)
        return [trial for trial in failed if not is_divergence(trial)]


def _evals(
    folder: Path, metric: str
) -> tuple[list[int], Sequence[float], Sequence[float], Sequence[float]]:
    names = "global_step", "model_examples", f"validation/{metric}"
    columns = _columns(folder, names, _LOSSES)
    steps, examples, values = (columns[name] for name in names)
    losses = next(filter(None, map(columns.get, _LOSSES)), [math.nan] * len(steps))
    return list(map(int, steps)), examples, values, losses


def _columns(
    folder: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, Sequence[float]]:
    """A damaged log is refused, since the search would take what is left of it for a miss."""
    if not (folder / EVALS).exists():  # The trial ended before its first eval.
        return dict.fromkeys((*required, *optional), ())
    skipped: list[str] = []
    try:
        columns = read_columns(folder / EVALS, required, optional, skipped)
    except InputError as error:
        skipped.append(str(error))
    if skipped:
        raise DamagedFileError(f"{skipped[0]} If it cannot be fixed, remove the trial's folder.")
    return columns
