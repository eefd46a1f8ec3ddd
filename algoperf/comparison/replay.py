"""An adaptive procedure runs from its start again and again, and stops where a result is missing.

So its whole state is the finished trials, and any interruption leaves it as it was.
"""

import functools
import math
from pathlib import Path

from algoperf.comparison.agenda import Agenda
from algoperf.comparison.plan import Algorithm, Plan, Trial, Workload
from algoperf.comparison.result_cache import Ledger
from algoperf.harness import seeds
from algoperf.runlog.measurements import Table
from algoperf.runlog.records import Outcome
from algoperf.tuning.axes import Space
from algoperf.tuning.ranking import Observation
from algoperf.tuning.search import Tuning
from algoperf.tuning.search_space import Point

_EVALS = "eval_measurements.csv"


class Pending(Exception):
    """What comes next depends on a trial that has not ended."""


class Replay:
    def __init__(self, plan: Plan, ledger: Ledger, spaces: dict[str, Space]) -> None:
        self.plan, self.ledger, self.spaces = plan, ledger, spaces
        self.agenda = Agenda()
        self._evals = functools.cache(_evals)

    def restart(self) -> None:
        self.agenda = Agenda()

    def seed(self, purpose: str) -> int:
        """No two purposes share a seed, and neither do two values of --rng_seed."""
        return seeds.derive(self.plan.settings.rng_seed, purpose) % 2**31

    def space(self, algorithm: Algorithm, workload: Workload) -> Space:
        return self.spaces[algorithm.name].unregularised("source" in workload.definition)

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
        if not self.ledger.is_done(trial):
            raise Pending
        result, point = self.ledger.result(trial), trial.run.point or {}
        if result is None or result.outcome == Outcome.FAILED:
            return Observation(point, (), (), (), (), diverged=True)
        evals = self._evals(result.folder, trial.run.workload.definition.target_metric_name)
        return Observation(point, *evals, diverged=result.outcome == Outcome.DIVERGED)

    def duration(self, trial: Trial) -> float:
        """Of a finished trial, with its evals."""
        result = self.ledger.result(trial)
        rows = list(Table(result.folder / _EVALS).rows()) if result else []
        return float(rows[-1]["total_duration"]) if rows else 0.0

    def budgets(self, trial: Trial) -> float:
        """The share of the budget that it took; until it has ended, the most that it can take."""
        if not self.ledger.is_done(trial) or not (result := self.ledger.result(trial)):
            return 1.0
        definition = trial.run.workload.definition
        examples = result.global_step * result.provenance.get("batch_size", 0)
        return examples / (definition.step_hint * definition.batch_size)

    def faults(self, trials: list[Trial], tuning: Tuning) -> list[Trial]:
        """The trials that failed. An exception at too high a rate is a way to diverge."""
        rate = trials and self.space(trials[0].run.algorithm, trials[0].run.workload).rate

        def is_divergence(trial: Trial) -> bool:
            result, point = self.ledger.result(trial), trial.run.point
            raised = result and (result.error or "").startswith("Traceback")
            return bool(raised and rate and point and point[rate.name] > tuning.chosen[rate.name])

        return [each for each in trials if self.ledger.has_failed(each) and not is_divergence(each)]


def _evals(folder: Path, metric: str) -> tuple[list[int], list[float], list[float], list[float]]:
    rows = list(Table(folder / _EVALS).rows())

    def column(*names: str) -> list[float]:
        return [float(next((row[x] for x in names if x in row), math.nan)) for row in rows]

    return (
        list(map(int, column("global_step"))),
        column("model_examples"),
        column(f"validation/{metric}"),
        column("validation/loss", "validation/ctc_loss"),
    )
