"""Runs the missing trials of an agenda, on this machine or on Slurm, until none is left."""

import collections
import concurrent.futures
import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import logging
from rich import filesize

from algoperf import workloads
from algoperf.comparison import crashes, retiming, slots, slurm, tasks
from algoperf.comparison.agenda import Agenda
from algoperf.comparison.forecast import Forecast
from algoperf.comparison.plan import Algorithm, Plan, Trial, Workload
from algoperf.comparison.replay import Replay
from algoperf.comparison.result_cache import ResultCache
from algoperf.engines.placement import NoGpuError
from algoperf.errors import InputError
from algoperf.harness import resolution, worker_setups
from algoperf.harness.settings import RunSettings
from algoperf.processes.pool import JobCrashError, Pool
from algoperf.runlog import folders, records
from algoperf.runlog.records import Outcome

_CHECKPOINT_GRACE_SEC = 120


class _CrashError(InputError):
    pass


class Executor(contextlib.ExitStack):
    """A context manager that holds the folder's lock and the worker processes."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan, settings = plan, plan.settings
        self._on_slurm = settings.executor == "slurm"
        if self._on_slurm:
            if not settings.dry_run:
                slurm.require_slurm()
            self._shares = slots.shares(1, gpus_per_trial=0)  # The checks run on this host.
            self.jobs = settings.jobs or slurm.JOBS
            cores, self._gpus = settings.slurm_cpus or 1, settings.gpus_per_trial or 0
        elif settings.dry_run and settings.gpus_per_trial:  # The plan may be for another host.
            self._shares = slots.shares(1, gpus_per_trial=0)
            self.jobs, cores, self._gpus = settings.jobs or 1, 0, settings.gpus_per_trial
        else:
            self.jobs = settings.jobs or 1
            self._shares = slots.shares(self.jobs, settings.gpus_per_trial)
            cores, self._gpus = map(len, self._shares[0])
        self.resources = slots.describe(cores, self._gpus)
        self.cache = ResultCache(plan, self._fingerprint, self.resources)
        self.forecast = Forecast(plan, self.jobs, self._gpus)
        self._fingerprints: dict[tuple[str, ...], str | None] = {}

    def __enter__(self) -> "Executor":
        if not self.plan.settings.dry_run:
            folders.lock(self.plan.root, None, until=self, flag="--experiment_dir")
            slurm.cancel_jobs(self.plan)
        return self

    @functools.cached_property
    def pool(self) -> Pool:
        framework = self.plan.framework
        codes = (workload.definition.code for workload in self.plan.workloads)
        modules = [tasks.__name__, *(f"{code}.{framework}_workload" for code in codes)]
        setups = [worker_setups.for_trials(*share, framework, modules) for share in self._shares]
        return self.enter_context(Pool(setups))

    def ask(self, subject: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function that needs the framework, in a process of its own."""
        hang_sec = self.plan.settings.hang_sec
        try:
            return self.pool.call_in_fork(function, *arguments, hang_sec=hang_sec)
        except JobCrashError as crash:
            raise _CrashError("{} failed. {}\n{}".format(subject, *crash.args)) from None
        except NoGpuError as error:
            raise _for_a_comparison(error) from None

    def replay(self) -> Replay:
        plan = self.plan

        def space(algorithm: Algorithm) -> Any:
            settings = plan.settings.for_run(
                plan.framework, plan.workloads[0].written, **algorithm.flags
            )
            loading = f"Loading {algorithm.name}", tasks.read_space, settings
            try:
                return self.ask(*loading, True)
            except _CrashError:  # If the optimizer's step crashed, a trial will show it.
                return self.ask(*loading, False)

        spaces = self.pool.map(space, plan.algorithms)
        names = (algorithm.name for algorithm in plan.algorithms)
        return Replay(plan, self.cache, dict(zip(names, spaces, strict=True)))

    def missing(self, agenda: Agenda) -> list[Trial]:
        return [trial for trial in agenda.trials if not self.cache.is_done(trial)]

    def left(self, agenda: Agenda) -> collections.Counter[str]:
        """Counts, for each workload, the trials that have yet to end."""
        known = collections.Counter(trial.run.workload.name for trial in self.missing(agenda))
        return known + (+agenda.undecided)

    def settled(self, agenda_now: Callable[[], Agenda]) -> Agenda:
        """Returns the agenda, in which trials that must be timed again count as missing."""
        agenda = agenda_now()
        return agenda_now() if retiming.time_again(self.plan, self.cache, agenda) else agenda

    def complete(self, agenda_now: Callable[[], Agenda]) -> Agenda:
        """Runs all missing trials. It calls `agenda_now` again after each one."""
        self._agenda_now = agenda_now
        self._renew_agenda()
        if self._on_slurm:
            while missing := self.missing(self._agenda):
                self.cache.tidy(trial.run for trial in missing)
                slurm.run(self.plan, missing, self._arguments, self._record)
        else:
            self._run_here()
        self.cache.tidy(trial.run for trial in self._agenda.trials)
        return self._agenda

    def _renew_agenda(self) -> None:
        self._agenda = self.settled(self._agenda_now)
        # Old timings are set aside at once, so that a kill cannot leave them among new ones.
        self.cache.tidy(self.cache.to_time_again)

    def _run_here(self) -> None:
        compiled = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        running: dict[concurrent.futures.Future[None], Trial] = {}
        while True:
            # A trial starts only once a worker is free, so that pruning knows all earlier results.
            waiting = [
                trial for trial in self.missing(self._agenda) if trial not in running.values()
            ]
            for trial in waiting[: self.jobs - len(running)]:
                self.cache.tidy([trial.run])
                self.forecast.started(trial)
                shared = None if trial.run.is_timed else compiled
                job = functools.partial(
                    self.pool.call_in_fork,
                    tasks.train,
                    *self._arguments(trial),
                    shared,
                    output=trial.output,
                    hang_sec=self.plan.settings.hang_sec,
                    grace_sec=_CHECKPOINT_GRACE_SEC,
                )
                running[self.pool.threads.submit(job)] = trial
            if not running:
                return
            ended = next(concurrent.futures.as_completed(running))
            self._record(running.pop(ended), ended.exception())

    def _arguments(self, trial: Trial) -> tuple[RunSettings, Path, dict[str, Any]]:
        devices: dict[str, Any] = {"num_gpus": self._gpus} if self._gpus else {"engine": "cpu"}
        limit = self.cache.time_to_beat(trial)
        settings = self.plan.settings_of(trial, max_time_sec=limit, **devices)
        return settings, trial.folder, self.cache.wanted(trial.run)

    def _record(self, trial: Trial, error: BaseException | None) -> None:
        if error and not isinstance(error, JobCrashError):
            raise _for_a_comparison(error)
        crash = error.args[0] if error else None
        if edits := self.cache.edits_behind(trial):
            raise tasks.changed_meanwhile(edits[0].subject, trial.run.algorithm.name)
        result = records.read_result(trial.folder)
        earlier = self.cache.result(trial)  # An earlier, pruned start may have left a result.
        if crash and (not result or result == earlier or result.outcome == Outcome.FAILED):
            result = crashes.record(trial, self.plan.settings_of(trial), crash)
        self.cache.record(trial, result)
        self._renew_agenda()
        self.forecast.ended(trial, result, self.left(self._agenda))
        if self.cache.has_failed(trial):
            reason = crash or (result and result.error) or ""
            where = f" See {trial.output}" if trial.output.exists() else ""
            logging.warning("%s%s", reason.strip().rpartition("\n")[2], where)

    def _fingerprint(self, workload: Workload) -> str | None:
        if (key := (workload.written, *workload.config)) not in self._fingerprints:
            self._fingerprints[key] = self._find_data(workload)
        return self._fingerprints[key]

    def _find_data(self, workload: Workload) -> str | None:
        settings, definition = self.plan.settings, workload.definition
        locations = resolution.locations_of(settings.for_run(self.plan.framework, workload.written))
        if settings.dry_run and "source" not in definition:
            dataset = workloads.dataset_of(definition)
            if not (dataset.is_prepared(locations.data_dir) or dataset.adopted(locations.data_dir)):
                size = filesize.decimal(dataset.disk_bytes)
                logging.info("The data of %s is not prepared yet (%s).", definition.name, size)
                return None
        return workloads.find_data(definition, locations).fingerprint


def _for_a_comparison(error: BaseException) -> BaseException:
    """Replaces the hint of a `NoGpuError`, since `compare` selects the CPU with another flag."""
    is_about_gpus = isinstance(error, NoGpuError)
    return InputError(f"{error.args[0]} {slots.USE_THE_CPU}") if is_about_gpus else error
