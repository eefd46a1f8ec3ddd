"""Refuses to resume a trial whose state does not survive a checkpoint."""

import itertools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from absl import logging

from algoperf.checkpoint import checkpoints
from algoperf.checkpoint.snapshot import described
from algoperf.errors import InexactResumeError
from algoperf.harness import worker_setups
from algoperf.harness.rehearsal import short_trial
from algoperf.harness.rehearsal.short_trial import Run, RunTrials, Verdict
from algoperf.harness.settings import RunSettings
from algoperf.processes.pool import JobCrashError, Pool
from algoperf.tuning.hyperparameters import NO_SEARCH_SPACE
from algoperf.tuning.search_space import Point

CURE = (
    "Keep all that changes in the optimizer state, as arrays and plain values. Iterators and "
    "generators are not saved."
)
_LONGEST_SEC = 300
# The step is a prime, so that a periodic counter that a resume resets falls out of phase.
_RESUME_AT, _STEPS = 13, 39
_AS_IN_THE_RUN = (
    *("framework", "workload", "submission_path", "optimizer", "rules", "tuning_ruleset"),
    *("micro_batches", "pmap"),
)


class Rehearsal(NamedTuple):
    fault: str = ""
    harmless: tuple[str, ...] = ()
    """The classes that a checkpoint could not hold, although the resume was still exact."""
    unchecked: str = ""
    """The reason, if the rehearsal reached no verdict."""


def rehearse(settings: RunSettings, point: Point | None, run_trials: RunTrials) -> Rehearsal:
    """Rehearses in other processes and on the CPU, where a trial repeats bit for bit."""
    logging.info("Checking on a short trial that this submission resumes exactly.")
    flags = {field: getattr(settings, field) for field in _AS_IN_THE_RUN}
    if point is not None:
        flags |= {"tuning_search_space": NO_SEARCH_SPACE, "hparams": point}
    with (
        tempfile.TemporaryDirectory(prefix="algoperf-rehearsal-") as folder,
        Pool([worker_setups.for_checks(folder, settings.framework, run_trials.__module__)]) as pool,
    ):
        short = RunSettings(**flags, data_dir=folder, experiment_dir=f"{folder}/logs")
        try:
            return pool.threads.submit(_judge, pool, short, run_trials).result(_LONGEST_SEC)
        except TimeoutError:
            return Rehearsal(unchecked=f"a short trial on the CPU took over {_LONGEST_SEC} s")
        except JobCrashError as crash:
            ending, last_output = crash.args
            return Rehearsal(unchecked=last_output.strip().rpartition("\n")[2] or ending)
        except Exception as error:
            return Rehearsal(unchecked=f"{type(error).__name__}: {error}")


def _judge(pool: Pool, settings: RunSettings, run_trials: RunTrials) -> Rehearsal:
    turns = itertools.count(1)

    def run_in_fork(settings: RunSettings) -> Run:
        return pool.call_in_fork(_run_at_other_addresses, settings, run_trials, next(turns))

    settings = short_trial.shortened(settings, _RESUME_AT, _STEPS)
    whole = run_in_fork(settings)
    if whole.result.error or whole.result.global_step <= _RESUME_AT:
        return Rehearsal(unchecked="a short trial on the CPU ended early")
    unheld = checkpoints.unheld(whole.result.folder, _RESUME_AT)
    verdict, resumed = short_trial.resume(settings, whole, _RESUME_AT, run_in_fork)
    if verdict is Verdict.EXACT:
        return Rehearsal(harmless=tuple(unheld))
    if verdict is Verdict.UNREPEATABLE:
        return Rehearsal(unchecked="two trials with one seed differ")
    if verdict is Verdict.FAILS:
        return Rehearsal(f"failed with {(resumed.result.error or '').strip().splitlines()[-1]}")
    return Rehearsal("ended with other weights")


def _run_at_other_addresses(settings: RunSettings, run_trials: RunTrials, turn: int) -> Run:
    """Forks put their objects at the same addresses, which would hide state keyed by `id`."""
    _ballast = [bytes(size) for size in range(512) for _ in range(7 * turn)]
    return short_trial.run(settings, run_trials)


def require(folder: Path, found: Rehearsal, unheld: Mapping[str, str]) -> None:
    """`unheld` maps each class that the trial's checkpoint lacks to its place in the state."""
    lacking = [name for name in unheld if name not in found.harmless]
    reasons = [f"Its checkpoint lacks {described(name, unheld[name])}." for name in lacking]
    if found.fault:
        reasons.insert(0, f"After a resume, a short trial of it {found.fault}.")
    if reasons:
        raise InexactResumeError(
            f"{folder} cannot go on exactly. {' '.join(reasons)} {CURE} To start again, use "
            "--overwrite."
        )
    if found.unchecked:
        logging.warning("The resume could not be checked: %s.", found.unchecked)
