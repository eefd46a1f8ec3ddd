"""`algoperf.run`, and the worker processes that it may need."""

import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

from algoperf.engines.placement import launched_rank
from algoperf.errors import REFUSALS, RankFailedError
from algoperf.harness import launching
from algoperf.harness.interrupts import Interrupted
from algoperf.harness.progress import Watcher
from algoperf.harness.runner import run_trials
from algoperf.harness.settings import RunSettings
from algoperf.processes import launcher
from algoperf.runlog.records import TrialResult


def run(**flags: Any) -> list[TrialResult]:
    """Runs one submission on one workload. The keywords are the flags of `algoperf run`."""
    return run_here_or_in_workers(RunSettings(**flags))


def run_here_or_in_workers(
    settings: RunSettings, watcher: Watcher | None = None
) -> list[TrialResult]:
    if not (job := launching.job_to_start(settings)):
        return run_trials(settings, watcher)
    with tempfile.TemporaryDirectory() as name:
        request, answer = Path(name, "request"), Path(name, "answer")
        request.write_bytes(pickle.dumps((sys.path, settings, watcher)))
        status = launcher.launch(job, ["-m", __name__, str(request), str(answer)])
        if status > 128:
            raise Interrupted(status - 128)
        outcome = pickle.loads(answer.read_bytes()) if answer.exists() else None
    if isinstance(outcome, Exception):
        raise outcome
    if status or outcome is None:
        raise RankFailedError("A worker failed, and has shown why.")
    return outcome


def _work(request: Path, answer: Path) -> None:
    def reply(outcome: object) -> None:
        own = answer.with_suffix(f".{launched_rank()}")
        own.write_bytes(pickle.dumps(outcome))
        own.replace(answer)

    sys.path[:], settings, watcher = pickle.loads(request.read_bytes())
    try:
        launching.job_to_start(settings)
        results = run_trials(settings, watcher)
    except REFUSALS as error:
        reply(error)
        os._exit(2)  # An orderly exit would wait for ranks that are waiting for this one.
    if os.environ["LOCAL_RANK"] == "0":
        reply(results)


if __name__ == "__main__":
    _work(*map(Path, sys.argv[1:]))
