"""A few steps on one workload through the real harness, and the last ones again after a resume."""

import contextlib
import dataclasses
import logging
import math
import shutil
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from absl import logging as absl_logging

from algoperf.definitions import load_definition
from algoperf.harness import runner
from algoperf.harness.logs import Table
from algoperf.harness.records import Outcome, TrialResult
from algoperf.harness.settings import RunSettings
from algoperf.harness.submission import Submission
from algoperf.preflight import findings
from algoperf.preflight.findings import Problem
from algoperf.preflight.probes import Probe

_STEPS = 6
_RESUME_AT = 3
# Long enough that a warm-up of 1% is a step, not a division by 0; short enough that weights move.
_STEP_HINT = 100
_STEPS_THAT_MAY_COMPILE = 2
_UNSAVED = "A checkpoint cannot hold"


class _Run(NamedTuple):
    result: TrialResult
    probe: Probe
    metrics: dict[str, float]
    """Of the last eval."""
    warnings: list[str]

    def ends_as(self, other: "_Run") -> bool:
        ours: dict[str, Any] = {**self.probe.last, **self.metrics}
        theirs: dict[str, Any] = {**other.probe.last, **other.metrics}
        return ours.keys() == theirs.keys() and all(
            np.array_equal(ours[name], theirs[name], equal_nan=True) for name in ours
        )


def problems(settings: RunSettings) -> Iterator[Problem]:
    settings = _shortened(settings)
    whole = _run(settings)
    if whole.result.error:
        yield findings.from_traceback(whole.result.error)
        return
    losses = [value for name, value in whole.metrics.items() if name.endswith("loss")]
    if whole.result.outcome == Outcome.DIVERGED or not all(map(math.isfinite, losses)):
        yield Problem(
            "failed",
            f"The weights or the eval loss are NaN or infinite by step {whole.result.global_step}.",
            "Lower the learning rate, or guard divisions: some weights and gradients start at 0.",
        )
        return
    yield from _movement(whole.probe)
    later_steps = whole.probe.compiled[_STEPS_THAT_MAY_COMPILE:]
    if later_steps and all(later_steps):
        yield Problem(
            "failed",
            "It compiles on every step, and that counts as training time.",
            "Compile once, in init_optimizer_state or at the top of the file, and pass what "
            "changes (the step, the rate) as an array, not as a static argument.",
        )
    yield from _resume(settings, whole)


def _shortened(settings: RunSettings) -> RunSettings:
    definition = load_definition(settings.workload, "smoke", settings.rules)
    config = {
        "eval_period_steps": _RESUME_AT,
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
        max_global_steps=_STEPS,
        eval_splits="validation",
        rng_seed=0,
    )


def _movement(probe: Probe) -> Iterator[Problem]:
    # Compared by broadcasting: under pmap, the last weights have a device axis.
    still = [name for name, start in probe.first.items() if np.all(probe.last.get(name) == start)]
    steps = len(probe.compiled)
    if len(still) == len(probe.first):
        yield Problem(
            "failed",
            f"No weight moved in {steps} steps.",
            "Return the new parameters from update_params, and see that the rate is above 0.",
        )
    elif still:
        yield Problem(
            "warning",
            f"{len(still)} of {len(probe.first)} parameters did not move in {steps} steps, such as "
            f"{still[0]}.",
            "Unless that is meant, or their updates are still tiny, give them to an optimizer.",
        )


def _resume(settings: RunSettings, whole: _Run) -> Iterator[Problem]:
    folder = whole.result.folder
    if (step := whole.result.global_step) <= _RESUME_AT:
        message = f"It ended the trial at step {step}, so the resume could not be checked."
        yield Problem(
            "warning", message, "Unless that is meant, raise TrainingCompleteError later."
        )
        return
    for path in folder.glob("checkpoint_*"):
        if path.name != f"checkpoint_{_RESUME_AT}":
            path.unlink()
    (folder / "result.json").unlink()
    resumed = _run(dataclasses.replace(settings, resume_last_run=True))
    unsaved = [text.partition(", so ")[0] + "." for text in whole.warnings if _UNSAVED in text]
    cure = (
        "Keep all that changes in the optimizer state, as arrays and plain values. Globals, "
        "closures and generators are not saved."
    )
    if resumed.result.error:
        problem = findings.from_traceback(resumed.result.error)
        yield problem._replace(message=f"After a resume: {problem.message}", cure=cure)
    elif resumed.ends_as(whole):
        yield from (Problem("warning", text, cure) for text in unsaved)
    else:
        shutil.rmtree(folder)
        if _run(settings).ends_as(whole):
            message = "A checkpoint loses state: a resumed trial ends differently."
            yield Problem("failed", " ".join([message, *unsaved]), cure)
        else:
            message = "Two trials with one seed differ, so the resume could not be checked."
            yield Problem("warning", message, "Draw random numbers from the rng argument.")


def _run(settings: RunSettings) -> _Run:
    source, probe = runner.source_of(settings), Probe(settings.framework)
    source.adapters += [probe.attach, _ask_no_batch_size]
    with _warnings() as warnings:
        (result,) = runner.run_trials(settings, now=probe.now, source=source)
    *_, row = {}, *Table(result.folder / "eval_measurements.csv").rows()
    metrics = {name: float(cell) for name, cell in row.items() if name.startswith("validation/")}
    return _Run(result, probe, metrics, warnings)


def _ask_no_batch_size(submission: Submission) -> None:
    """They have a check of their own, and the smoke scale does not use them."""
    vars(submission).update(
        batch_size=lambda definition: definition.batch_size,
        eval_batch_size=lambda definition: definition.eval_batch_size,
    )


@contextlib.contextmanager
def _warnings() -> Iterator[list[str]]:
    messages: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            messages.append(record.getMessage())
        return True

    logger = absl_logging.get_absl_logger()
    logger.addFilter(note)
    try:
        yield messages
    finally:
        logger.removeFilter(note)
