"""Chooses the folder that a run writes to, and locks it."""

import contextlib
import errno
import fcntl
import glob
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from absl import logging

from algoperf import files
from algoperf.errors import InputError
from algoperf.runlog import records

_LOCK = ".lock"
_TIMESTAMP = "-%Y-%m-%d-%H-%M-%S"
_ANY_TIMESTAMP = "-" + "[0-9]" * 4 + "-[0-9][0-9]" * 5


class Destination(NamedTuple):
    root: Path
    name: str | None
    appends_timestamp: bool
    overwrites: bool
    resumes: bool
    is_split_job: bool
    """Whether other jobs run the other trials of the same run."""


def trial_folder(run_folder: Path, number: int) -> Path:
    return run_folder / f"trial_{number}"


def locate(destination: Destination, submission_name: str, run_name: str, world_size: int) -> Path:
    """The run's folder, which is `<experiment_dir>/<experiment_name>/<run_name>`."""
    root = destination.root.absolute()
    name = str(Path(destination.name or submission_name))
    if destination.appends_timestamp:
        earlier = sorted(root.glob(f"{glob.escape(name)}{_ANY_TIMESTAMP}/{run_name}"))
        if destination.resumes and earlier:
            return earlier[-1]
        return root / (name + time.strftime(_TIMESTAMP)) / run_name
    folder = root / name / run_name
    if destination.name:
        return folder
    # The same command under another launcher is another experiment, not a collision.
    sibling = root / f"{name}_world_size_{world_size}" / run_name
    if sibling.exists():
        return sibling
    if destination.overwrites or destination.resumes:
        return folder
    earlier_start = records.last_start(trial_folder(folder, 1), strict=False)
    return sibling if earlier_start and earlier_start["world_size"] != world_size else folder


def claim(
    folder: Path, trials: Sequence[int], destination: Destination, until: contextlib.ExitStack
) -> None:
    """Locks the folder, and clears it if asked. A split job claims its own trials only."""

    def present() -> list[Path]:
        if destination.is_split_job:
            return [path for n in trials if (path := trial_folder(folder, n)).exists()]
        return [path for path in folder.glob("*") if path.name != _LOCK]

    def refuse_if_taken() -> None:
        if present() and not (destination.overwrites or destination.resumes):
            raise InputError(
                f"{folder} already holds results. Continue them with --resume_last_run, delete "
                "them with --overwrite, or choose another --experiment_name."
            )

    root = destination.root.resolve()
    if destination.overwrites and not folder.resolve().is_relative_to(root):
        raise InputError(f"--overwrite refuses {folder}: a link takes it outside {root}.")
    if not (folder / _LOCK).exists():
        refuse_if_taken()
    lock(folder, trials if destination.is_split_job else None, until)
    refuse_if_taken()
    if destination.overwrites:
        _remove([path for path in present() if path.name.startswith("trial_")])


def lock(
    folder: Path,
    trials: Sequence[int] | None,
    until: contextlib.ExitStack,
    flag: str = "--experiment_name",
) -> None:
    """Locks byte n of the lock file for trial n. The lock ends when the process does."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = until.enter_context((folder / _LOCK).open("a"))
    except OSError as error:
        raise InputError(f"--experiment_dir: cannot use {folder}: {error.strerror}.") from None
    length, start = (len(trials), trials[0]) if trials else (0, 0)
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise InputError(
                f"{folder} is in use by another run. Wait for it, or choose another {flag}."
            ) from None
        logging.warning("%s cannot be locked (%s). Start no second run in it.", folder, error)


def _remove(trials: list[Path]) -> None:
    """Renames all trials before deleting any, so that a kill leaves no half-deleted one."""
    renamed = [path.with_name(f".{path.name}{files.PARTIAL_SUFFIX}") for path in trials]
    for path, hidden in zip(trials, renamed, strict=True):
        with files.storing(path):
            files.remove(hidden)
            path.rename(hidden)
    for hidden in renamed:
        with files.storing(hidden):
            files.remove(hidden)
