"""A short trial on a tiny model, and its last steps again after a resume: do they end alike?"""

import dataclasses
import enum
import functools
import importlib
import multiprocessing
import os
import pickle
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from algoperf.checkpoint import checkpoints
from algoperf.definitions import load_definition
from algoperf.harness import runner
from algoperf.harness.observer import Observer
from algoperf.harness.settings import RunSettings
from algoperf.loader.submission import Submission
from algoperf.processes.system import end_with
from algoperf.runlog.measurements import Table
from algoperf.runlog.records import TrialResult

# Long enough that a warm-up of 1% is a step, not a division by 0; short enough that weights move.
_STEP_HINT = 100
# A prime, so that a counter which starts again falls out of step with whatever it times.
_RESUME_AT, _STEPS = 13, 39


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
    """For each step."""
    metrics: dict[str, float]
    """Of the last eval."""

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
        # Out of reach, so that every step runs.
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


def run(settings: RunSettings) -> Run:
    source, observer = runner.source_of(settings), Observer(settings.framework)
    source.adapters += [observer.attach, _ask_no_batch_size]
    (result,) = runner.run_trials(settings, now=observer.now, source=source, is_rehearsal=True)
    *_, row = {}, *Table(result.folder / "eval_measurements.csv").rows()
    metrics = {name: float(cell) for name, cell in row.items() if name.startswith("validation/")}
    return Run(result, observer.first, observer.last, observer.compiled, metrics)


def resume(
    settings: RunSettings, whole: Run, step: int, run: Callable[[RunSettings], Run] = run
) -> tuple[Verdict, Run]:
    """Takes the `whole` trial back to that step, and lets it go on."""
    folder = whole.result.folder
    for path in folder.glob("checkpoint_*"):
        if path.name != f"checkpoint_{step}":
            path.unlink()
    (folder / "result.json").unlink()
    resumed = run(dataclasses.replace(settings, resume_last_run=True))
    if resumed.result.error:
        return Verdict.FAILS, resumed
    if resumed.ends_as(whole):
        return Verdict.EXACT, resumed
    shutil.rmtree(folder)
    return Verdict.DIFFERS if run(settings).ends_as(whole) else Verdict.UNREPEATABLE, resumed


def _ask_no_batch_size(submission: Submission) -> None:
    """They have a check of their own, and the smoke scale does not use them."""
    vars(submission).update(
        batch_size=lambda definition: definition.batch_size,
        eval_batch_size=lambda definition: definition.eval_batch_size,
    )


def _answer(settings: RunSettings) -> tuple[str, list[str]]:
    """What went wrong, if anything, and the classes whose loss was seen to do no harm."""
    ballast = []

    def run_apart(settings: RunSettings) -> Run:
        # Objects must not come back at the addresses that they had, as they might in a fork.
        ballast.append([bytes(size) for size in range(512) for _ in range(7)])
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        with ProcessPoolExecutor(1, context, functools.partial(end_with, os.getpid())) as pool:
            return pool.submit(run, settings).result()

    importlib.import_module(f"algoperf.algorithms.{settings.framework}_fitting")
    settings = shortened(settings, _RESUME_AT, _STEPS)
    whole = run_apart(settings)
    if whole.result.error or whole.result.global_step <= _RESUME_AT:
        raise SystemExit("a short trial on the CPU ended early")
    unheld = checkpoints.unheld(whole.result.folder, _RESUME_AT)
    verdict, resumed = resume(settings, whole, _RESUME_AT, run_apart)
    if verdict is Verdict.UNREPEATABLE:
        raise SystemExit("two trials with one seed differ")
    if verdict is Verdict.FAILS:
        return f"failed with {(resumed.result.error or '').strip().splitlines()[-1]}", []
    return ("", list(unheld)) if verdict is Verdict.EXACT else ("ended with other weights", [])


def main(request: Path, answer: Path) -> None:
    parent, settings = pickle.loads(request.read_bytes())
    end_with(parent)
    answer.write_bytes(pickle.dumps(_answer(settings)))


if __name__ == "__main__":
    # By its own name, so that what it pickles can be read.
    importlib.import_module("algoperf.harness.rehearsal").main(*map(Path, sys.argv[1:]))
