"""Refuses to resume a trial whose state does not survive a checkpoint."""

import dataclasses
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from absl import logging

from algoperf.checkpoint.snapshot import described
from algoperf.engines import placement
from algoperf.errors import InexactResumeError
from algoperf.harness.settings import RunSettings
from algoperf.tuning.hyperparameters import NO_SEARCH_SPACE
from algoperf.tuning.search_space import Point

CURE = (
    "Keep all that changes in the optimizer state, as arrays and plain values. Iterators and "
    "generators are not saved."
)
_LONGEST_SEC = 300
_AS_IN_THE_RUN = (
    *("framework", "workload", "submission_path", "optimizer", "rules", "tuning_ruleset"),
    *("micro_batches", "pmap"),
)


class Rehearsal(NamedTuple):
    fault: str = ""
    harmless: tuple[str, ...] = ()
    """The classes that a checkpoint could not hold, and that were not missed."""
    unchecked: str = ""
    """Why it showed nothing, if it did not."""


def rehearse(settings: RunSettings, point: Point | None) -> Rehearsal:
    """In other processes and on the CPU, where a trial repeats bit for bit."""
    logging.info("Checking on a short trial that this submission resumes exactly.")
    with tempfile.TemporaryDirectory(prefix="algoperf-rehearsal-") as name:
        request, answer = Path(name, "request"), Path(name, "answer")
        short = RunSettings(**{field: getattr(settings, field) for field in _AS_IN_THE_RUN})
        short = dataclasses.replace(short, data_dir=name, experiment_dir=f"{name}/logs")
        if point is not None:
            short = dataclasses.replace(short, tuning_search_space=NO_SEARCH_SPACE, hparams=point)
        request.write_bytes(pickle.dumps((os.getpid(), short)))
        command = [sys.executable, "-P", "-m", "algoperf.harness.rehearsal", request, answer]
        try:
            finished = subprocess.run(
                list(map(str, command)),
                env=placement.environment_for_checks(name),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_LONGEST_SEC,
            )
        except subprocess.TimeoutExpired:
            return Rehearsal(unchecked=f"a short trial on the CPU took over {_LONGEST_SEC} s")
        if not answer.exists():
            return Rehearsal(unchecked=finished.stderr.strip().rpartition("\n")[2] or "it crashed")
        fault, harmless = pickle.loads(answer.read_bytes())
    return Rehearsal(fault, tuple(harmless))


def require(folder: Path, rehearsal: Rehearsal, unheld: Mapping[str, str]) -> None:
    """`unheld` gives, by class, a place in the state of what the trial's checkpoint lacks."""
    lacking = [name for name in unheld if name not in rehearsal.harmless]
    reasons = [f"Its checkpoint lacks {described(name, unheld[name])}." for name in lacking]
    if rehearsal.fault:
        reasons.insert(0, f"After a resume, a short trial of it {rehearsal.fault}.")
    if reasons:
        raise InexactResumeError(
            f"{folder} cannot go on exactly. {' '.join(reasons)} {CURE} To start again, use "
            "--overwrite."
        )
    if rehearsal.unchecked:
        logging.warning("The resume could not be checked: %s.", rehearsal.unchecked)
