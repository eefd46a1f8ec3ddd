"""`compare --vary`: a comparison on each rung, whose searches start where the last rung's ended."""

import dataclasses
from pathlib import Path

from absl import logging

from algoperf import files
from algoperf.comparison import rungs, tasks
from algoperf.comparison.execution import Executor
from algoperf.comparison.kept_definitions import KeptDefinitions
from algoperf.comparison.plan import REPORT, Plan, Trial
from algoperf.comparison.procedure import Comparison
from algoperf.comparison.rungs import Rung
from algoperf.comparison.settings import CompareSettings
from algoperf.comparison.target_search import Options
from algoperf.scoring.trend.findings import RungResult, Trend
from algoperf.scoring.trend.outputs import write_files
from algoperf.scoring.tuned import records

# A rung's budget is its place on the axis, so it is never shortened.
_CALIBRATION = Options(seeds=3, attempts=1)


class Ladder:
    def __init__(self, settings: CompareSettings) -> None:
        assert settings.vary
        self.settings, self._root = settings, files.expanded(settings.experiment_dir).absolute()
        self._kept = KeptDefinitions(self._root)  # A rung that is added later shares them too.
        self._comparisons = {rung: self._comparison(rung) for rung in rungs.parse(settings.vary)}
        self._training_examples: dict[str, int | None] = {}

    @property
    def failed(self) -> list[Trial]:
        return [trial for comparison in self._comparisons.values() for trial in comparison.failed]

    def run(self) -> None:
        self._inspect_workloads()
        rates: dict[tuple[str, str], float | None] = {}
        for number, (rung, comparison) in enumerate(self._comparisons.items(), 1):
            where = number, len(self._comparisons), rung.factor, rung.axis
            logging.info("Rung %d of %d has %g times the %s.", *where)
            comparison.near_rates = rates
            comparison.run()
            rates = _chosen_rates(comparison.plan)

    def score(self) -> tuple[Trend, Path]:
        results = [self._result(*item) for item in self._comparisons.items()]
        trend = Trend(next(iter(self._comparisons)).axis, results)
        return trend, write_files(trend, self._root / f"{REPORT}_{trend.axis}")

    def _comparison(self, rung: Rung) -> Comparison:
        plan = Plan(
            dataclasses.replace(self.settings, experiment_dir=str(self._root / rung.folder)),
            self._kept,
        )
        plan.workloads = [
            plan.changed(workload, **rung.changes(workload.definition))
            for workload in plan.workloads
        ]
        return Comparison(self.settings, plan, _CALIBRATION)

    def _inspect_workloads(self) -> None:
        """Builds every rung's models now, so that a width that cannot work wastes no training."""
        plans = [comparison.plan for comparison in self._comparisons.values()]
        definitions = [workload.definition for plan in plans for workload in plan.workloads]
        first = plans[0]
        with Executor(first) as executor:
            executor.ask(
                "Building the models", tasks.count_parameters, definitions, first.framework
            )
            for workload in () if self.settings.dry_run else first.workloads:
                settings = self.settings.for_run(first.framework, workload.written)
                self._training_examples[workload.name] = executor.ask(
                    f"Opening the data of {workload.name}",
                    *(tasks.count_training_examples, settings, workload.definition),
                )

    def _result(self, rung: Rung, comparison: Comparison) -> RungResult:
        findings, workloads = comparison.score()[0].findings, comparison.plan.workloads
        assert findings
        sizes = {workload.name: rung.size(workload.definition) for workload in workloads}
        epochs = {
            name: findings.pool.workloads[name].budget / examples
            for name, examples in self._training_examples.items()
            if examples
        }
        return RungResult(
            rung.factor, rung.folder, findings, sizes, epochs, comparison.target_problems
        )


def _chosen_rates(plan: Plan) -> dict[tuple[str, str], float | None]:
    """A search that failed or is unfinished may have ended far from the best rate."""
    return {
        (algorithm.name, workload): records.rate_of(record.chosen)
        for algorithm in plan.algorithms
        for workload, record in records.read(plan.root / algorithm.name).items()
        if record.status in (records.Status.TUNED, records.Status.GIVEN_SPACE)
    }
