"""`algoperf.run`, which trains in this process or in ranks that it starts."""

import functools
from typing import Any

from algoperf.harness import launching
from algoperf.harness.runner import run_trials
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial.interrupts import Interrupted
from algoperf.harness.trial.progress import Watcher
from algoperf.processes import launcher
from algoperf.runlog.identity import Record
from algoperf.runlog.records import TrialResult


def run(**flags: Any) -> list[TrialResult]:
    """Runs one submission on one workload. The keywords are the flags of `algoperf run`."""
    return run_here_or_in_ranks(RunSettings(**flags))


def run_here_or_in_ranks(
    settings: RunSettings, watcher: Watcher | None = None, planned: Record | None = None
) -> list[TrialResult]:
    run_them = functools.partial(run_trials, planned=planned)
    if not (job := launching.job_to_start(settings)):
        return run_them(settings, watcher)
    try:
        return launcher.call(job, run_them, settings, watcher)
    except SystemExit as stop:
        raise Interrupted(stop.args[0] - 128) from None
