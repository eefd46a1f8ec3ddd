"""Runs the baseline's trials for a calibration. One that is finished is only read."""

import dataclasses
import math
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import logging

from algoperf import files, workloads
from algoperf.calibration.criteria import SLOWDOWN, Course
from algoperf.calibration.settings import CalibrateSettings
from algoperf.definitions import Definition, calibration
from algoperf.engines import placement
from algoperf.errors import TrialFailedError
from algoperf.harness import folders, records, runner
from algoperf.harness.logs import Table
from algoperf.harness.records import Outcome
from algoperf.harness.settings import RunSettings
from algoperf.scoring.trials import Target
from algoperf.studies import plan, slots, tasks

NOMINAL = ("max_allowed_runtime_sec", "eval_period_time_sec")
_OUT_OF_REACH = 1e300


class Budget(NamedTuple):
    step_hint: int
    eval_period_steps: int


class Job(NamedTuple):
    framework: str
    seed: int
    point: int
    """Of the baseline's search space, from 0."""
    is_slowed: bool = False

    def __str__(self) -> str:
        return f"point_{self.point + 1}{'_slowed' * self.is_slowed}_seed_{self.seed}"


class Bench:
    def __init__(self, settings: CalibrateSettings, definition: Definition, framework: str) -> None:
        self._settings, self._definition = settings, definition
        self._shares = slots.shares(settings.jobs, settings.gpus_per_trial)
        self.resources = slots.describe(*map(len, self._shares[0]))
        self.root = files.expanded(settings.experiment_dir).absolute() / definition.name
        self._plain = RunSettings(
            framework=framework,
            workload=settings.workload,
            scale="mini",
            eval_splits="validation",
            data_dir=settings.data_dir,
            experiment_dir=str(self.root),
            # A resumed trial would compile twice, and these are short: an unfinished one is redone.
            save_checkpoints=False,
            overwrite=True,
            num_gpus=len(self._shares[0].gpus) or None,
        )
        self.points = plan.algorithm_facts(self._plain)["search space"]
        self._seal = calibration.seal(definition)
        # With a copy, since finding a user's own data fills in the definition's counts.
        data = workloads.find_data(runner.definition_of(self._plain), runner.locations(self._plain))
        # The fingerprint of such data also covers the fields that a calibration sets.
        self._data = data.examples if "source" in definition else data.fingerprint

    def start(self, frameworks: Sequence[str]) -> slots.Pool:
        modules = {each: tasks.modules(each, [self._definition]) for each in frameworks}
        self._pool = slots.Pool(self._shares, modules)
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._compiled = Path(self._pool.enter_context(scratch))
        return self._pool

    def run(
        self, jobs: Sequence[Job], budget: Budget, target: Target | None = None
    ) -> dict[Job, Course]:
        """With no target, each runs to the end of the budget."""
        distinct = list(dict.fromkeys(jobs))
        courses = self._pool.threads.map(lambda job: self._course(job, budget, target), distinct)
        return dict(zip(distinct, courses, strict=True))

    def _course(self, job: Job, budget: Budget, target: Target | None) -> Course:
        settings, name = self._run_settings(job, budget, target), self._definition.name
        folder = folders.trial_folder(folders.locate(settings, "nadamw", name, world_size=1), 1)
        result = records.read_result(folder)
        if result is None or result.outcome == Outcome.FAILED:
            self._train(settings, folder, self._compiled / str(budget.step_hint))
            logging.info("  %s, %s", job.framework, str(job).replace("_", " "))
        rows = list(Table(folder / "eval_measurements.csv").rows())
        metric = f"validation/{self._definition.target_metric_name}"
        return Course(
            [int(row["global_step"]) / budget.step_hint for row in rows],
            [float(row.get(metric, math.nan)) for row in rows],
            float(rows[-1]["total_duration"]) if rows else 0.0,
        )

    def _run_settings(self, job: Job, budget: Budget, target: Target | None) -> RunSettings:
        sign = 1 if self._definition.higher_is_better else -1
        value = target.value if target else sign * _OUT_OF_REACH
        changes = budget._asdict() | {"validation_target_value": value}
        point = dict(self.points[job.point])
        point["learning_rate"] /= SLOWDOWN if job.is_slowed else 1
        settings = dataclasses.replace(
            self._plain,
            framework=job.framework,
            config=[f"{field}={each}" for field, each in changes.items()],
            hparams=point if job.point or job.is_slowed else None,
            rng_seed=job.seed,
        )
        # Whatever a calibration sets is left out, so that writing its result voids no trial.
        seal = calibration.seal(self._definition, **changes, **dict.fromkeys(NOMINAL))
        conditions = {"definition": seal, "data": self._data, "resources": self.resources}
        digest = plan.digest(conditions | plan.algorithm_facts(settings))
        stage = f"target_{value}" if target else "no_target"
        name = f"{budget.step_hint}_steps/{stage}/{job}_{digest[:8]}"
        return dataclasses.replace(settings, experiment_name=name)

    def _train(self, settings: RunSettings, folder: Path, compiled: Path) -> None:
        output = folder.parent.with_name(f"{folder.parent.name}.out")
        with files.storing(output):
            output.parent.mkdir(parents=True, exist_ok=True)
        self.require_unchanged()
        definition = runner.definition_of(settings)
        planned = plan.algorithm_facts(settings) | plan.workload_facts(definition)
        task = output, self._settings.hang_sec, _train_sharing, compiled, settings, planned
        answer = self._pool.do(settings.framework, *task)
        if answer.refusal:
            raise answer.refusal
        result = records.read_result(folder)
        # Unlike in a comparison, a fault must not pass for a miss: the target would rest on it.
        if result is None or result.outcome == Outcome.FAILED:
            error = (result and result.error) or answer.crash or ""
            raise TrialFailedError(f"A trial failed. See {output}\n{error.strip()}")

    def require_unchanged(self) -> None:
        if calibration.seal(runner.definition_of(self._plain)) != self._seal:
            raise tasks.changed_meanwhile("definition or code", self._settings.workload)


def _train_sharing(compiled: Path, settings: RunSettings, planned: dict[str, Any]) -> None:
    """Only a budget's longest trial is timed, so the others may reuse what it compiled."""
    os.environ[placement.UNTIMED_CACHE] = str(compiled)
    tasks.train(settings, planned)
