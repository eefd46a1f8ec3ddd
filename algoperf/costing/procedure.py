"""Measures each workload's pass and each algorithm's update, one at a time, and joins them."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

from absl import logging

from algoperf.comparison import slots
from algoperf.comparison.plan import Plan
from algoperf.comparison.settings import CompareSettings
from algoperf.costing import batches, jobs, memory, timing
from algoperf.costing.jobs import Needs, Shortage
from algoperf.costing.settings import CostSettings
from algoperf.costing.timing import PassTime, UpdateTime
from algoperf.errors import InputError, TrialFailedError
from algoperf.harness import resolution, worker_setups
from algoperf.harness.settings import RunSettings
from algoperf.processes.pool import JobCrashError, Pool

_PROGRESS_PERIOD_SEC = 30
# A step is checked on this fraction of the pass's batch, which leaves room for the state.
_CHECKED_PART = 4
_SHRINK = "Make the model smaller with --config"


@dataclasses.dataclass(frozen=True)
class Cost:
    """One algorithm's step on one workload. docs/reference/cost.md describes the fields."""

    algorithm: str
    workload: str
    device: str
    parameters: int
    weight_bytes: int
    state_bytes: int
    batch_size: int
    timed_batch_size: int
    pass_sec: float
    passes: float
    passes_are_timed: bool
    update_sec: float
    update_error_sec: float
    timed_steps: int

    @property
    def step_sec(self) -> float:
        return self.passes * self.pass_sec + self.update_sec


def cost(*algorithms: str | os.PathLike[str], **flags: Any) -> list[Cost]:
    """Measures what each algorithm's step costs. The keywords are the flags of `algoperf cost`."""
    settings = CostSettings(algorithms=[os.fspath(each) for each in algorithms], **flags)
    return [found for costs in measure(settings) for found in costs]


def measure(settings: CostSettings) -> Iterator[list[Cost]]:
    """Yields the costs of one workload at a time, so that a later refusal loses none."""
    shared = "algorithms", "workloads", "framework", "hparams", "rules"
    # The plan only names the algorithms. At mini scale, it would refuse some variants.
    plan = Plan(
        CompareSettings(scale="smoke", **{name: getattr(settings, name) for name in shared})
    )
    runs = [settings.for_run(plan.framework, workload) for workload in settings.workloads]
    definitions = [resolution.definition_of(run) for run in runs]
    for definition in definitions:
        batches.require_generated_labels(definition)
    (share,) = slots.shares(1, 0 if settings.engine == "cpu" else None)
    setup = worker_setups.for_trials(*share, plan.framework, [jobs.__name__])
    with tempfile.TemporaryDirectory(prefix="algoperf-cost-") as scratch, Pool([setup]) as pool:
        measurer = _Measurer(settings, pool, Path(scratch, "progress"))
        for run, definition in zip(runs, definitions, strict=True):
            timed, costs = measurer.time_pass(run, definition.name), []
            for algorithm in plan.algorithms:
                subject = f"{algorithm.name} on {definition.name}"
                update = measurer.time_update(
                    dataclasses.replace(run, **algorithm.flags), subject, timed
                )
                costs.append(joined(algorithm.name, definition.name, timed, update))
            yield costs


def joined(algorithm: str, workload: str, timed: PassTime, update: UpdateTime) -> Cost:
    """All algorithms share one timing of the pass, so that its noise does not set them apart."""
    return Cost(
        algorithm=algorithm,
        workload=workload,
        device=timed.device,
        parameters=timed.parameters,
        weight_bytes=timed.weight_bytes,
        state_bytes=update.state_bytes,
        batch_size=update.batch_size,
        timed_batch_size=timed.batch_size,
        pass_sec=timed.seconds * update.batch_size / timed.batch_size,
        passes=update.passes,
        passes_are_timed=update.passes_are_timed,
        update_sec=update.seconds,
        update_error_sec=update.error,
        timed_steps=update.steps,
    )


class _Measurer:
    def __init__(self, settings: CostSettings, pool: Pool, progress: Path) -> None:
        self._settings, self._pool, self._progress = settings, pool, progress
        self._allowed = int(settings.memory_gib * memory.GIB) if settings.memory_gib else None

    def time_pass(self, run: RunSettings, workload: str) -> PassTime:
        size, subject = self._settings.batch_size, f"the pass of {workload}"
        found = self._measured(subject, run, timing.time_pass, size)
        if isinstance(found, Shortage):
            needs = self._needs(jobs.needs_of_pass, run, size)
            parts = {
                "the weights and their gradients": needs.weights and 2 * needs.weights,
                f"a batch of {size:,}" if size else "the smallest batch": needs.batch,
            }
            fix = "Lower --batch_size, or drop it" if size and needs.batch else _SHRINK
            raise self._refusal(subject, found, parts, fix)
        return found

    def time_update(self, run: RunSettings, subject: str, timed: PassTime) -> UpdateTime:
        arguments = self._settings.period, timed.batch_size // _CHECKED_PART
        found = self._measured(
            subject, run, timing.time_update, *arguments, self._progress.write_text
        )
        if isinstance(found, Shortage):
            parts = {
                "two copies of the weights, with gradients": 4 * timed.weight_bytes,
                "the optimizer's state": self._needs(jobs.needs_of_update, run).state,
            }
            raise self._refusal(subject, found, parts, _SHRINK)
        return found

    def _room(self) -> int | None:
        return min(filter(None, (self._allowed, memory.usable())), default=None)

    def _measured(self, subject: str, run: RunSettings, *call: Any) -> Any:
        logging.info("Timing %s.", subject)
        self._progress.write_text("")
        pool = self._pool
        job = pool.threads.submit(pool.call_in_fork, jobs.measure, run, self._room(), *call)
        while futures.wait([job], _PROGRESS_PERIOD_SEC).not_done:
            logging.info("Still timing %s: %s.", subject, self._progress.read_text() or "under way")
        try:
            return job.result()
        except JobCrashError as crash:
            ending, last_output = crash.args
            if memory.is_exhausted(Exception(last_output)):  # Compiled code aborts instead.
                return Shortage(self._room(), is_on_gpu=False)
            raise TrialFailedError(f"Timing {subject} failed. {ending}\n{last_output}") from None

    def _needs(self, job: Callable[..., Needs], run: RunSettings, *arguments: Any) -> Needs:
        with contextlib.suppress(JobCrashError):
            return self._pool.call_in_fork(job, run, memory.usable(), *arguments)
        return Needs()

    def _refusal(
        self, subject: str, shortage: Shortage, parts: dict[str, int | None], fix: str
    ) -> InputError:
        known = [f"{memory.in_words(size)} for {part}" for part, size in parts.items() if size]
        unknown = [f"an unknown amount for {part}" for part, size in parts.items() if size is None]
        room = memory.in_words(shortage.room) if shortage.room else "memory"
        if shortage.is_on_gpu:
            where, more = "of the GPU", "use a larger GPU"
        elif self._allowed and shortage.room == self._allowed:
            where, more = "that --memory_gib allows", "raise --memory_gib"
        else:
            where, more = "that this machine can spare", "use a machine with more free memory"
        return InputError(
            f"Timing {subject} does not fit in the {room} {where}. It needs "
            f"{', '.join([*known, *unknown])}, and working space besides. {fix}, or {more}."
        )
