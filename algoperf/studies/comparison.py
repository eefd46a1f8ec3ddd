"""A comparison from start to end: plan, check, run what is missing, and score."""

import concurrent.futures
import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from absl import logging

from algoperf import workloads
from algoperf.data.progress import readable_size
from algoperf.errors import InputError
from algoperf.harness import folders, records, runner
from algoperf.harness.records import Outcome
from algoperf.harness.settings import RunSettings
from algoperf.scoring import outputs, scorer
from algoperf.scoring.results import Results
from algoperf.scoring.settings import ScoreSettings
from algoperf.studies import crashes, slots, slurm, tasks
from algoperf.studies.forecast import Forecast, disk_bytes
from algoperf.studies.fork_server import Answer
from algoperf.studies.ledger import Ledger
from algoperf.studies.plan import REPORT, Plan, Trial, Workload
from algoperf.studies.settings import CompareSettings
from algoperf.studies.study_file import with_study_file


def compare(*algorithms: str | os.PathLike[str], **flags: Any) -> dict[str, Any] | None:
    """Runs a comparison, and returns the content of its `scores.json`; for a dry run, None.

    The arguments and keywords are those of `algoperf compare`.
    """
    comparison = Comparison(with_study_file(list(map(str, algorithms)), flags))
    comparison.run()
    return None if comparison.settings.dry_run else outputs.as_json(comparison.score()[0])


class Comparison:
    def __init__(self, settings: CompareSettings) -> None:
        self.settings, self.plan = settings, Plan(settings)
        self.failed: list[Trial] = []
        self._on_slurm = settings.executor == "slurm"
        if self._on_slurm:
            slurm.require_slurm()
            self._shares = slots.shares(1, gpus_per_trial=0)  # For the checks.
            self._jobs = settings.jobs or slurm.JOBS
            cores, self._gpus = settings.slurm_cpus or 1, settings.gpus_per_trial or 0
        else:
            self._jobs = settings.jobs or 1
            self._shares = slots.shares(self._jobs, settings.gpus_per_trial)
            cores, self._gpus = map(len, self._shares[0])
        self._resources = slots.describe(cores, self._gpus)

    def run(self) -> None:
        with contextlib.ExitStack() as scope:
            if not self.settings.dry_run:
                folders.lock(self.plan.root, None, until=scope, flag="--experiment_dir")
                slurm.cancel_jobs(self.plan)
            self._data = {
                each.written: self._data_fingerprint(each) for each in self.plan.workloads
            }
            self._ledger = Ledger(self.plan, self._data, self._resources)
            self._forecast = Forecast(self.plan, self._ledger, self._jobs)
            missing = self._forecast.missing
            self._pool = scope.enter_context(self._started_slots()) if missing else None
            self._forecast.announce(self._resources, self._check(missing) if missing else 0)
            if self.settings.dry_run:
                return
            self._ledger.tidy()
            if self._on_slurm:
                slurm.run(self.plan, missing, self._arguments, self._record)
            elif missing:
                self._run_here(missing)
        hits = (trial for trial, result in self._ledger.results.items() if result.steps_to_target)
        if resumed := [trial for trial in hits if records.count_starts(trial.folder) > 1]:
            logging.warning(
                "%d trials were resumed, so their seconds hold any compilation more than once. To "
                "redo one, delete its folder. The first is %s.",
                *(len(resumed), resumed[0].folder),
            )
        if self.failed:
            logging.warning(
                "%d trials failed, and count as misses. The same command tries them again.",
                len(self.failed),
            )

    def score(self) -> tuple[Results, Path]:
        """Of the planned trials alone: the folder may hold more, from a larger comparison."""
        plan = self.plan
        settings = ScoreSettings(
            baseline=plan.algorithms[0].name, output_dir=str(plan.root / REPORT)
        )
        results = scorer.score_logs(plan.root, settings, {trial.folder for trial in plan.trials})
        return results, scorer.write_files(results, settings)

    def _data_fingerprint(self, workload: Workload) -> str | None:
        definition = workload.definition
        locations = runner.locations(self.settings.for_run(self.plan.framework, workload.written))
        if self.settings.dry_run and "source" not in definition:
            dataset = workloads.dataset_of(definition)
            if not (dataset.is_prepared(locations.data_dir) or dataset.adopted(locations.data_dir)):
                size = readable_size(dataset.disk_bytes)
                logging.info("The data of %s is not prepared yet (%s).", definition.name, size)
                return None
        return workloads.find_data(definition, locations).fingerprint

    def _started_slots(self) -> slots.Pool:
        framework, definitions = self.plan.framework, [w.definition for w in self.plan.workloads]
        return slots.Pool(self._shares, {framework: tasks.modules(framework, definitions)})

    def _in_a_slot(self, output: Path, function: Callable[..., Any], *arguments: Any) -> Answer:
        assert self._pool
        hang_sec = self.settings.hang_sec
        return self._pool.do(self.plan.framework, output, hang_sec, function, *arguments)

    def _ask(self, subject: str, function: Callable[..., Any], *arguments: Any) -> Any:
        with tempfile.NamedTemporaryFile("r", errors="replace") as output:
            answer = self._in_a_slot(Path(output.name), function, *arguments)
            if answer.crash:
                raise InputError(f"{subject} failed. {answer.crash}\n{output.read()[-4000:]}")
        if answer.refusal:
            raise answer.refusal
        return answer.value

    def _check(self, missing: Sequence[Trial]) -> int:
        """Returns the disk space that they need."""
        assert self._pool
        pending = {trial.run.algorithm.name: trial for trial in missing}
        if self.settings.check:
            list(self._pool.threads.map(self._check_algorithm, pending.values()))
        used = {trial.run.workload.written: trial.run.workload.definition for trial in missing}
        arguments = list(used.values()), self.plan.framework
        sizes = self._ask("Building the models", tasks.count_parameters, *arguments)
        needed = disk_bytes(missing, dict(zip(used, sizes, strict=True)))
        root = next(each for each in (self.plan.root, *self.plan.root.parents) if each.exists())
        if needed > (free := shutil.disk_usage(root).free):
            logging.warning("%s has only %s free.", root, readable_size(free))
        return needed

    def _check_algorithm(self, trial: Trial) -> None:
        name, named = trial.run.algorithm.name, [each.written for each in self.plan.workloads]
        # At a small scale, the comparison itself finds a fault as soon as a longer check would.
        trained = named if self.settings.scale == "full" else named[:1]
        arguments = self.plan.settings_of(trial), named, trained
        for subject, problem in self._ask(f"The check of {name}", tasks.check, *arguments):
            message = f"{name}, {subject}: {problem.message} {problem.cure}".strip()
            if problem.status == "failed":
                raise InputError(f"{message} To start anyway, add --nocheck.\n{problem.traceback}")
            logging.warning("%s", message)

    def _arguments(self, trial: Trial) -> tuple[RunSettings, dict[str, Any]]:
        limit, gpus = self._ledger.time_to_beat(trial), self._gpus or None
        settings = self.plan.settings_of(trial, max_time_sec=limit, num_gpus=gpus)
        algorithm, workload = trial.run.algorithm, trial.run.workload
        return settings, algorithm.facts | workload.facts | {"data": self._data[workload.written]}

    def _run_here(self, missing: Sequence[Trial]) -> None:
        def train(trial: Trial) -> Answer:
            self._forecast.started(trial)
            return self._in_a_slot(trial.output, tasks.train, *self._arguments(trial))

        assert self._pool
        running: dict[concurrent.futures.Future[Answer], Trial] = {}
        waiting = list(reversed(missing))
        while waiting or running:
            # No sooner than a slot is free, so that pruning knows all the results before it.
            while waiting and len(running) < self._jobs:
                trial = waiting.pop()
                running[self._pool.threads.submit(train, trial)] = trial
            ended = next(concurrent.futures.as_completed(running))
            self._record(running.pop(ended), ended.result())

    def _record(self, trial: Trial, answer: Answer) -> None:
        if self._gpus and str(answer.refusal).startswith("GPU "):
            raise InputError(
                "The framework does not see the GPUs. Install its CUDA build, or add "
                "--gpus_per_trial=0."
            )
        if answer.refusal:
            raise answer.refusal
        result = records.read_result(trial.folder)
        earlier = self._ledger.results.get(trial)  # A pruned start may have left one.
        if answer.crash and (not result or result == earlier or result.outcome == Outcome.FAILED):
            result = crashes.record(trial, self.plan.settings_of(trial), answer.crash)
        if result:
            self._ledger.results[trial] = result
        self._forecast.ended(trial, result)
        if result is None or result.outcome == Outcome.FAILED:
            self.failed.append(trial)
            error = answer.crash or (result and result.error) or ""
            where = f" See {trial.output}" if trial.output.exists() else ""
            logging.warning("%s%s", error.strip().rpartition("\n")[2], where)
