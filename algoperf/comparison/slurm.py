"""Runs trials as Slurm job arrays, through submitit."""

import contextlib
import getpass
import hashlib
import importlib.util
import json
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from algoperf.comparison import tasks
from algoperf.comparison.plan import Plan, Trial
from algoperf.comparison.settings import pairs
from algoperf.errors import REFUSALS, InputError, missing_extra
from algoperf.processes.pool import JobCrashError

CLUSTER = "slurm"
_LARGEST_ARRAY = 1000  # Slurm's default limit is 1,001.
_MOST_REQUEUES = 100
_FOLDER = ".slurm"
_POLL_SEC = 2
_QUEUE_POLL_SEC = 30
JOBS = 64


class _Train:
    def __call__(self, *arguments: Any) -> Exception | None:
        """Returns a refusal rather than raising it, since submitit would keep only its text."""
        try:
            tasks.train(*arguments)
        except REFUSALS as error:
            return error
        return None

    def checkpoint(self, *arguments: Any) -> Any:
        """submitit calls this before a pre-emption or the time limit, to queue the trial again."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, *arguments)


def require_slurm() -> None:
    if importlib.util.find_spec("submitit") is None:
        raise missing_extra("submitit", "slurm")
    if CLUSTER == "slurm" and not shutil.which("sbatch"):
        raise InputError("--executor=slurm needs sbatch. Run this on the cluster's login node.")


def cancel_jobs(plan: Plan) -> None:
    """Cancels the jobs that a killed comparison left in this folder, and lets each one save."""
    if (plan.root / _FOLDER).exists() and shutil.which("scancel") and CLUSTER == "slurm":
        subprocess.run(["scancel", *_own_jobs(plan)], check=False)
        while _queued(plan):
            time.sleep(_POLL_SEC)


def _own_jobs(plan: Plan) -> list[str]:
    return [f"--name={_job_name(plan)}", f"--user={getpass.getuser()}"]


def _queued(plan: Plan) -> list[str] | None:
    """The ids of the jobs that wait or run; None if Slurm does not answer."""
    query = ["squeue", "--noheader", "--array", "--format=%i", *_own_jobs(plan)]
    listing = subprocess.run(query, capture_output=True, text=True, check=False)
    return None if listing.returncode else listing.stdout.split()


def run(
    plan: Plan,
    trials: Sequence[Trial],
    arguments: Callable[[Trial], tuple[Any, ...]],
    on_end: Callable[[Trial, BaseException | None], None],
) -> None:
    import submitit

    executor = submitit.AutoExecutor(
        plan.root / _FOLDER, CLUSTER, slurm_max_num_timeout=_MOST_REQUEUES
    )
    executor.update_parameters(**_parameters(plan))
    try:
        for start in range(0, len(trials), _LARGEST_ARRAY):
            part = trials[start : start + _LARGEST_ARRAY]
            try:
                jobs = executor.map_array(_Train(), *zip(*map(arguments, part), strict=True))
            except submitit.core.utils.FailedJobError as error:
                raise InputError(f"Slurm refused the jobs: {error}") from None
            trial_of = dict(zip(jobs, part, strict=True))
            for job in _as_they_end(plan, jobs):
                on_end(trial_of[job], _error_of(job))
    except BaseException:
        cancel_jobs(plan)
        raise


def _as_they_end(plan: Plan, jobs: list[Any]) -> Iterator[Any]:
    """Polls squeue too: without Slurm's accounting, submitit waits for a killed job for ever."""
    waiting, next_query = set(jobs), 0.0
    absent: set[Any] = set()
    while waiting:
        ended = {job for job in waiting if job.paths.result_pickle.exists()}
        if CLUSTER == "slurm" and time.monotonic() > next_query:
            queued, next_query = _queued(plan), time.monotonic() + _QUEUE_POLL_SEC
            gone = set() if queued is None else {job for job in waiting if job.job_id not in queued}
            # A job must be absent twice in a row, since a shared disk may show its result late.
            ended, absent = ended | (gone & absent), gone
        yield from ended
        if waiting := waiting - ended:
            time.sleep(_POLL_SEC)


def _error_of(job: Any) -> Exception | None:
    import submitit

    with contextlib.suppress(submitit.core.utils.UncompletedJobError):
        if job.paths.result_pickle.exists():
            return job.result()
    return JobCrashError(f"Job {job.job_id} did not complete; see {job.paths.stderr}.", "")


def _job_name(plan: Plan) -> str:
    root = json.dumps({"root": str(plan.root.resolve())})
    return f"algoperf-{hashlib.sha256(root.encode()).hexdigest()[:16]}"


def _parameters(plan: Plan) -> dict[str, Any]:
    settings = plan.settings
    parameters = {
        "name": _job_name(plan),
        "timeout_min": settings.slurm_time_min,
        "cpus_per_task": settings.slurm_cpus,
        "mem_gb": settings.slurm_mem_gb,
        "gpus_per_node": settings.gpus_per_trial,
        "slurm_partition": settings.slurm_partition,
        "slurm_array_parallelism": settings.jobs or JOBS,
        "slurm_additional_parameters": pairs(settings.slurm_option),
    }
    return {name: value for name, value in parameters.items() if value}
