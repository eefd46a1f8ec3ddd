"""Runs a short trial on a tiny model, and its last steps again after a resume, to compare them.

A run asks for a rehearsal, and a rehearsal is a run. So that this module need not import the
runner, its callers pass `run_trials` in.
"""

import dataclasses
import enum
import shutil
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from algoperf.definitions import load_definition
from algoperf.harness import resolution
from algoperf.harness.rehearsal.observer import Observer
from algoperf.harness.settings import RunSettings
from algoperf.loader.submission import Submission
from algoperf.runlog.curves import eval_rows
from algoperf.runlog.records import RESULT, TrialResult

RunTrials: TypeAlias = Callable[..., list[TrialResult]]
# This is long enough that a warm-up of 1% lasts a step, and short enough that the weights move.
_STEP_HINT = 100


class Verdict(enum.Enum):
    EXACT = enum.auto()
    DIFFERS = enum.auto()
    FAILS = enum.auto()
    UNREPEATABLE = enum.auto()


class Run(NamedTuple):
    result: TrialResult
    first_weights: dict[str, np.ndarray]
    last_weights: dict[str, np.ndarray]
    compiled: list[bool]
    """Whether each step compiled something."""
    metrics: dict[str, float]
    """The validation metrics of the last eval."""

    def ends_as(self, other: "Run") -> bool:
        ours: dict[str, Any] = {**self.last_weights, **self.metrics}
        theirs: dict[str, Any] = {**other.last_weights, **other.metrics}
        return ours.keys() == theirs.keys() and all(
            np.array_equal(ours[name], theirs[name], equal_nan=True) for name in ours
        )


def shortened(settings: RunSettings, resume_at: int, steps: int) -> RunSettings:
    definition = load_definition(settings.workload, "smoke", settings.rules)
    config = {
        "eval_period_steps": resume_at,
        "step_hint": _STEP_HINT,
        # The target is out of reach, so that every step runs.
        "validation_target_value": sys.float_info.max * (1 if definition.higher_is_better else -1),
    }
    # The tiny batch need not divide as the real one does.
    parts = [n for n in range(1, settings.micro_batches + 1) if definition.batch_size % n == 0]
    return dataclasses.replace(
        settings,
        scale="smoke",
        config=[f"{field}={value}" for field, value in config.items()],
        micro_batches=parts[-1],
        max_global_steps=steps,
        eval_splits="validation",
        rng_seed=0,
        save_intermediate_checkpoints=True,
    )


def run(settings: RunSettings, run_trials: RunTrials) -> Run:
    source, observer = resolution.source_of(settings), Observer(settings.framework)
    source.adapters += [observer.attach, _ask_no_batch_size]
    (result,) = run_trials(settings, now=observer.now, source=source, is_rehearsal=True)
    *_, row = {}, *eval_rows(result.folder)
    metrics = {name: float(cell) for name, cell in row.items() if name.startswith("validation/")}
    return Run(result, observer.first, observer.last, observer.compiled, metrics)


def resume(
    settings: RunSettings, whole: Run, step: int, run: Callable[[RunSettings], Run]
) -> tuple[Verdict, Run]:
    """Resumes the finished trial `whole` from its checkpoint at `step`, and compares the ends."""
    folder = whole.result.folder
    for path in folder.glob("checkpoint_*"):
        if path.name != f"checkpoint_{step}":
            path.unlink()
    (folder / RESULT).unlink()
    resumed = run(dataclasses.replace(settings, resume_last_run=True))
    if resumed.result.error:
        return Verdict.FAILS, resumed
    if resumed.ends_as(whole):
        return Verdict.EXACT, resumed
    shutil.rmtree(folder)
    return Verdict.DIFFERS if run(settings).ends_as(whole) else Verdict.UNREPEATABLE, resumed


def _ask_no_batch_size(submission: Submission) -> None:
    """The batch sizes have a check of their own, and the smoke scale does not use them."""
    vars(submission).update(
        batch_size=lambda definition: definition.batch_size,
        eval_batch_size=lambda definition: definition.eval_batch_size,
    )
