"""A few steps on one workload through the real harness, and the last ones again after a resume."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from algoperf.checkpoint import checkpoints
from algoperf.checkpoint.snapshot import described
from algoperf.harness import runner
from algoperf.harness.rehearsal import exactness, short_trial
from algoperf.harness.rehearsal.short_trial import Run, Verdict
from algoperf.harness.settings import RunSettings
from algoperf.preflight import findings
from algoperf.preflight.findings import Problem
from algoperf.runlog.records import Outcome

_STEPS = 6
_RESUME_AT = 3
_STEPS_THAT_MAY_COMPILE = 2
_run = functools.partial(short_trial.run, run_trials=runner.run_trials)


def problems(settings: RunSettings) -> Iterator[Problem]:
    settings = short_trial.shortened(settings, _RESUME_AT, _STEPS)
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
    if setup := whole.result.provenance.get("optimizer_setup"):
        yield Problem("passed", f"It runs with {setup}. A hyperparameter overrides each choice.")
    yield from _movement(whole)
    later_steps = whole.compiled[_STEPS_THAT_MAY_COMPILE:]
    if later_steps and all(later_steps):
        yield Problem(
            "failed",
            "It compiles on every step, and that counts as training time.",
            "Compile once, in init_optimizer_state or at the top of the file, and pass what "
            "changes (the step, the rate) as an array, not as a static argument.",
        )
    yield from _resume(settings, whole)


def _movement(run: Run) -> Iterator[Problem]:
    first, last, steps = run.first_weights, run.last_weights, len(run.compiled)
    # The comparison broadcasts, since under pmap the last weights have a device axis.
    still = [name for name, start in first.items() if np.all(last.get(name) == start)]
    if len(still) == len(first):
        yield Problem(
            "failed",
            f"No weight moved in {steps} steps.",
            "Return the new parameters from update_params, and see that the rate is above 0.",
        )
    elif still:
        yield Problem(
            "warning",
            f"{len(still)} of {len(first)} parameters did not move in {steps} steps, such as "
            f"{still[0]}.",
            "Unless you intend that, or their updates are still tiny, give them to an optimizer.",
        )


def _resume(settings: RunSettings, whole: Run) -> Iterator[Problem]:
    if (step := whole.result.global_step) <= _RESUME_AT:
        message = f"It ended the trial at step {step}, so the resume could not be checked."
        yield Problem(
            "warning", message, "Unless you intend that, raise TrainingCompleteError later."
        )
        return
    unheld = checkpoints.unheld(whole.result.folder).items()
    unsaved = [
        f"A checkpoint cannot hold {described(name, path)}." for name, path in unheld if path
    ]
    verdict, resumed = short_trial.resume(settings, whole, _RESUME_AT, _run)
    if verdict is Verdict.FAILS:
        problem = findings.from_traceback(resumed.result.error or "")
        yield problem._replace(message=f"After a resume: {problem.message}", cure=exactness.CURE)
    elif verdict is Verdict.EXACT:
        yield from (Problem("warning", text, exactness.CURE) for text in unsaved)
    elif verdict is Verdict.DIFFERS:
        message = "A checkpoint loses state: a resumed trial ends differently."
        yield Problem("failed", " ".join([message, *unsaved]), exactness.CURE)
    else:
        message = "Two trials with one seed differ, so the resume could not be checked."
        yield Problem("warning", message, "Draw random numbers from the rng argument.")
