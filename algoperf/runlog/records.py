"""The JSON files of a trial's folder: what each start was given, and how the trial ended."""

import dataclasses
import enum
import math
import re
from pathlib import Path
from typing import Any

from algoperf import files
from algoperf.errors import DamagedFileError, InputError, require_format

FORMAT_VERSION = 1
_RESULT = "result.json"
_HYPERPARAMETERS = "hparams.json"


class Outcome(enum.StrEnum):
    """Why a trial stopped."""

    TARGET = "target_reached"
    BUDGET = "budget_spent"
    MAX_STEPS = "max_global_steps"
    MAX_TIME = "max_time_sec"
    COMPLETE = "training_complete"
    DIVERGED = "diverged"
    FAILED = "failed"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrialResult:
    """The fields are those of `result.json`; docs/logs.md describes them."""

    trial: int
    outcome: str
    time_to_target: float
    steps_to_target: int | None
    best_value: float | None
    global_step: int
    submission_time: float
    hyperparameters: dict[str, Any] | None
    rng_seed: int
    error: str | None
    provenance: dict[str, Any]
    folder: Path
    started_at: float | None = None
    ended_at: float | None = None


def write_result(result: TrialResult) -> None:
    content = {"format_version": FORMAT_VERSION, **vars(result)}
    del content["folder"]
    if math.isinf(result.time_to_target):
        content["time_to_target"] = None  # JSON has no infinity.
    files.write_json(result.folder / _RESULT, content)


def read_result(folder: Path) -> TrialResult | None:
    if not (folder / _RESULT).exists():
        return None
    content = _read_versioned(folder / _RESULT)
    del content["format_version"]
    if content.get("time_to_target") is None:
        content["time_to_target"] = math.inf
    try:
        return TrialResult(**content, folder=folder)
    except TypeError as error:
        raise DamagedFileError(f"{folder / _RESULT} is damaged ({error}). Remove it.") from None


def count_starts(folder: Path) -> int:
    names = (re.fullmatch(r"meta_data_(\d+)\.json", path.name) for path in folder.glob("*.json"))
    return max((int(name[1]) + 1 for name in names if name), default=0)


def starts(folder: Path) -> list[dict[str, Any]]:
    return [_read_versioned(path) for path in folder.glob("meta_data_*.json")]


def last_start(folder: Path, strict: bool = True) -> dict[str, Any] | None:
    """The newest `meta_data_<p>.json`. Unless `strict`, one that is not ours counts as none."""
    try:
        if count := count_starts(folder):
            return _read_versioned(folder / f"meta_data_{count - 1}.json")
        if any(folder.glob("[!.]*")):  # We write that file before any other.
            raise _foreign(folder)
        return None
    except InputError:
        if strict:
            raise
        return None


def read_hyperparameters(folder: Path) -> dict[str, Any] | None:
    path = folder / _HYPERPARAMETERS
    return files.read_json(path) if path.exists() else None


def read_flags(folder: Path) -> dict[str, Any]:
    """Of the newest start that lived to write them."""
    paths = (folder / f"flags_{start}.json" for start in reversed(range(count_starts(folder))))
    return next(map(files.read_json, filter(Path.exists, paths)), {})


def write_meta_data(folder: Path, start: int, meta_data: dict[str, Any]) -> None:
    content = {"format_version": FORMAT_VERSION, **meta_data}
    files.write_json(folder / f"meta_data_{start}.json", content)


def write_start(
    folder: Path,
    start: int,
    flags: dict[str, Any],
    meta_data: dict[str, Any],
    hyperparameters: dict[str, Any] | None,
) -> None:
    with files.storing(folder):
        folder.mkdir(exist_ok=True)
        for stale in (folder / _RESULT, *folder.glob(f".*{files.PARTIAL_SUFFIX}")):
            stale.unlink(missing_ok=True)
    # The seed goes first: whatever else a crash leaves behind must have come from it.
    write_meta_data(folder, start, meta_data)
    files.write_json(folder / f"flags_{start}.json", flags)
    if hyperparameters is not None:
        files.write_json(folder / _HYPERPARAMETERS, hyperparameters)


def _read_versioned(path: Path) -> dict[str, Any]:
    content = files.read_json(path)
    try:
        require_format(content.get("format_version"), FORMAT_VERSION, path)
    except ValueError:
        raise _foreign(path.parent) from None
    return content


def _foreign(folder: Path) -> InputError:
    return InputError(
        f"{folder} has no meta data with a format version, so another program wrote it, and it "
        "cannot be resumed. Choose another --experiment_name."
    )
