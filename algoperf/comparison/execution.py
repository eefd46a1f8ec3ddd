"""Runs the missing trials of an agenda, here or on Slurm, until it has none."""

import collections
import concurrent.futures
import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import logging

from algoperf import workloads
from algoperf.comparison import crashes, retiming, slots, slurm, tasks
from algoperf.comparison.agenda import Agenda
from algoperf.comparison.forecast import Forecast
from algoperf.comparison.plan import Algorithm, Plan, Trial, Workload
from algoperf.comparison.replay import Replay
from algoperf.comparison.result_cache import Ledger
from algoperf.data.progress import readable_size
from algoperf.engines.placement import NoGpuError
from algoperf.errors import InputError
from algoperf.harness import folders, runner
from algoperf.harness.settings import RunSettings
from algoperf.processes.fork_server import Answer
from algoperf.runlog import records
from algoperf.runlog.records import Outcome


class _CrashError(InputError):
    pass


class Executor(contextlib.ExitStack):
    """Within its scope it holds the folder's lock, and whatever processes it has started."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan, settings = plan, plan.settings
        self._on_slurm = settings.executor == "slurm"
        if self._on_slurm:
            if not settings.dry_run:
                slurm.require_slurm()
            self._shares = slots.shares(1, gpus_per_trial=0)  # For the checks.
            self.jobs = settings.jobs or slurm.JOBS
            cores, self._gpus = settings.slurm_cpus or 1, settings.gpus_per_trial or 0
        elif settings.dry_run and settings.gpus_per_trial:  # It may be meant for another host.
            self._shares = slots.shares(1, gpus_per_trial=0)
            self.jobs, cores, self._gpus = settings.jobs or 1, 0, settings.gpus_per_trial
        else:
            self.jobs = settings.jobs or 1
            self._shares = slots.shares(self.jobs, settings.gpus_per_trial)
            cores, self._gpus = map(len, self._shares[0])
        self.resources = slots.describe(cores, self._gpus)
        self.ledger = Ledger(plan, self._fingerprint, self.resources)
        self.forecast = Forecast(plan, self.jobs, self._gpus)
        self._fingerprints: dict[tuple[str, ...], str | None] = {}

    def __enter__(self) -> "Executor":
        if not self.plan.settings.dry_run:
            folders.lock(self.plan.root, None, until=self, flag="--experiment_dir")
            slurm.cancel_jobs(self.plan)
        return self

    @functools.cached_property
    def pool(self) -> slots.Pool:
        framework, definitions = self.plan.framework, [w.definition for w in self.plan.workloads]
        return self.enter_context(slots.Pool(self._shares, tasks.modules(framework, definitions)))

    def ask(self, subject: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function that needs the framework, in a process of its own."""
        with tempfile.NamedTemporaryFile("r", errors="replace") as output:
            answer = self.pool.do(
                Path(output.name), self.plan.settings.hang_sec, function, *arguments
            )
            if answer.crash:
                raise _CrashError(f"{subject} failed. {answer.crash}\n{output.read()[-4000:]}")
        _raise_refusal(answer)
        return answer.value

    def replay(self) -> Replay:
        plan = self.plan

        def space(algorithm: Algorithm) -> Any:
            settings = plan.settings.for_run(
                plan.framework, plan.workloads[0].written, **algorithm.flags
            )
            loading = f"Loading {algorithm.name}", tasks.read_space, settings
            try:
                return self.ask(*loading, True)
            except _CrashError:  # If it was the optimizer's step, that is for a trial to show.
                return self.ask(*loading, False)

        spaces = self.pool.threads.map(space, plan.algorithms)
        names = (each.name for each in plan.algorithms)
        return Replay(plan, self.ledger, dict(zip(names, spaces, strict=True)))

    def missing(self, agenda: Agenda) -> list[Trial]:
        return [trial for trial in agenda.trials if not self.ledger.is_done(trial)]

    def left(self, agenda: Agenda) -> collections.Counter[str]:
        """By workload, how many trials have yet to end."""
        known = collections.Counter(trial.run.workload.name for trial in self.missing(agenda))
        return known + (+agenda.undecided)

    def settled(self, agenda_now: Callable[[], Agenda]) -> Agenda:
        """With the trials that must be timed again among the missing ones."""
        agenda = agenda_now()
        return agenda_now() if retiming.time_again(self.plan, self.ledger, agenda) else agenda

    def complete(self, agenda_now: Callable[[], Agenda]) -> Agenda:
        """`agenda_now` is asked again after each trial."""
        self._agenda_now = agenda_now
        self._renew_agenda()
        if self._on_slurm:
            while missing := self.missing(self._agenda):
                self.ledger.tidy(trial.run for trial in missing)
                slurm.run(self.plan, missing, self._arguments, self._record)
        else:
            self._run_here()
        self.ledger.tidy(trial.run for trial in self._agenda.trials)
        return self._agenda

    def _renew_agenda(self) -> None:
        self._agenda = self.settled(self._agenda_now)
        self.ledger.tidy(self.ledger.to_time_again)  # At once, so that a kill leaves no mixture.

    def _run_here(self) -> None:
        compiled = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        running: dict[concurrent.futures.Future[Answer], Trial] = {}
        while True:
            # No sooner than a slot is free, so that pruning knows all the results before it.
            waiting = [each for each in self.missing(self._agenda) if each not in running.values()]
            for trial in waiting[: self.jobs - len(running)]:
                self.ledger.tidy([trial.run])
                self.forecast.started(trial)
                shared = None if trial.run.is_timed else compiled
                task = tasks.train, *self._arguments(trial), shared
                work = self.pool.do, trial.output, self.plan.settings.hang_sec, *task
                running[self.pool.threads.submit(*work)] = trial
            if not running:
                return
            ended = next(concurrent.futures.as_completed(running))
            self._record(running.pop(ended), ended.result())

    def _arguments(self, trial: Trial) -> tuple[RunSettings, Path, dict[str, Any]]:
        devices: dict[str, Any] = {"num_gpus": self._gpus} if self._gpus else {"engine": "cpu"}
        limit = self.ledger.time_to_beat(trial)
        settings = self.plan.settings_of(trial, max_time_sec=limit, **devices)
        return settings, trial.folder, self.ledger.wanted(trial.run)

    def _record(self, trial: Trial, answer: Answer) -> None:
        _raise_refusal(answer)
        if edits := self.ledger.edits_behind(trial):
            raise tasks.changed_meanwhile(edits[0].subject, trial.run.algorithm.name)
        result = records.read_result(trial.folder)
        earlier = self.ledger.result(trial)  # A pruned start may have left one.
        if answer.crash and (not result or result == earlier or result.outcome == Outcome.FAILED):
            result = crashes.record(trial, self.plan.settings_of(trial), answer.crash)
        self.ledger.record(trial, result)
        self._renew_agenda()
        self.forecast.ended(trial, result, self.left(self._agenda))
        if self.ledger.has_failed(trial):
            error = answer.crash or (result and result.error) or ""
            where = f" See {trial.output}" if trial.output.exists() else ""
            logging.warning("%s%s", error.strip().rpartition("\n")[2], where)

    def _fingerprint(self, workload: Workload) -> str | None:
        if (key := (workload.written, *workload.config)) not in self._fingerprints:
            self._fingerprints[key] = self._find_data(workload)
        return self._fingerprints[key]

    def _find_data(self, workload: Workload) -> str | None:
        settings, definition = self.plan.settings, workload.definition
        locations = runner.locations(settings.for_run(self.plan.framework, workload.written))
        if settings.dry_run and "source" not in definition:
            dataset = workloads.dataset_of(definition)
            if not (dataset.is_prepared(locations.data_dir) or dataset.adopted(locations.data_dir)):
                size = readable_size(dataset.disk_bytes)
                logging.info("The data of %s is not prepared yet (%s).", definition.name, size)
                return None
        return workloads.find_data(definition, locations).fingerprint


def _raise_refusal(answer: Answer) -> None:
    if isinstance(answer.refusal, NoGpuError):
        raise InputError(f"{answer.refusal.args[0]} {slots.USE_THE_CPU}")
    if answer.refusal:
        raise answer.refusal
