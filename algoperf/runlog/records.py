"""Writes and reads a trial's JSON files: what each start was given, and how the trial ended."""

import dataclasses
import enum
import math
import os
import re
from pathlib import Path
from typing import Any

from algoperf import files
from algoperf.errors import DamagedFileError, InputError
from algoperf.runlog import measurements, versioned

FORMAT_VERSION = 1
RESULT = "result.json"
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
    """The fields are those of `result.json`; docs/reference/files.md describes them."""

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


def is_final(result: TrialResult, max_global_steps: int | None, max_time_sec: float | None) -> bool:
    """Whether resuming the trial under these limits would add nothing to it."""
    if result.outcome == Outcome.MAX_STEPS:
        return result.global_step >= (max_global_steps or math.inf)
    if result.outcome == Outcome.MAX_TIME:
        return result.submission_time >= (max_time_sec or math.inf)
    return result.outcome != Outcome.FAILED


def write_result(result: TrialResult) -> None:
    content = dict(vars(result))
    del content["folder"]
    if math.isinf(result.time_to_target):
        content["time_to_target"] = None  # JSON has no infinity.
    versioned.write(result.folder / RESULT, FORMAT_VERSION, content)


def read_result(folder: Path) -> TrialResult | None:
    def build(time_to_target: float | None = None, **fields: Any) -> TrialResult:
        seconds = math.inf if time_to_target is None else time_to_target
        return TrialResult(**fields, time_to_target=seconds, folder=folder)

    return versioned.load(folder / RESULT, FORMAT_VERSION, build, "Remove it.")


def read_result_fields(folder: Path) -> dict[str, Any]:
    """Reads `result.json` as a dict, since a user may add a partial one to the reference's logs."""
    return versioned.read(folder / RESULT, FORMAT_VERSION) or {}


def count_starts(folder: Path) -> int:
    return max(_by_start(folder, "meta_data"), default=-1) + 1


def starts(folder: Path) -> list[dict[str, Any]]:
    paths = _by_start(folder, "meta_data").values()
    return [versioned.read(path, FORMAT_VERSION) or {} for path in paths]


def read_meta_data(folder: Path) -> dict[str, Any]:
    """The newest `meta_data_<p>.json`. Only those that algoperf wrote have a format version."""
    paths = _by_start(folder, "meta_data")
    return (versioned.read(paths[max(paths)], FORMAT_VERSION) or {}) if paths else {}


def last_start(folder: Path, strict: bool = True) -> dict[str, Any] | None:
    """The meta data to resume from. Unless `strict`, a damaged or foreign folder gives None."""
    try:
        if "format_version" in (meta_data := read_meta_data(folder)):
            return meta_data
        if any(folder.glob("[!.]*")):  # We write the meta data before any other file.
            raise InputError(
                f"{folder} has no meta data with a format version, so another program wrote it, "
                "and it cannot be resumed. Choose another --experiment_name."
            )
    except InputError:
        if strict:
            raise
    return None


def read_hyperparameters(folder: Path) -> dict[str, Any] | None:
    path = folder / _HYPERPARAMETERS
    return versioned.read_json(path) if os.path.lexists(path) else None


def read_flags(folder: Path, start: int | None = None) -> dict[str, Any]:
    """The flags of that start, or by default of the newest start that wrote any."""
    paths = _by_start(folder, "flags")
    path = paths.get(max(paths, default=0) if start is None else start)
    return versioned.read_json(path) if path else {}


def write_meta_data(folder: Path, start: int, meta_data: dict[str, Any]) -> None:
    versioned.write(folder / f"meta_data_{start}.json", FORMAT_VERSION, meta_data)


def write_start(
    folder: Path,
    start: int,
    flags: dict[str, Any],
    meta_data: dict[str, Any],
    hyperparameters: dict[str, Any] | None,
) -> None:
    with files.storing(folder):
        measurements.require_appendable(folder)
        folder.mkdir(exist_ok=True)
        for stale in (folder / RESULT, *folder.glob(f".*{files.PARTIAL_SUFFIX}")):
            stale.unlink(missing_ok=True)
    # The seed goes first: whatever else a crash leaves behind must have come from it.
    write_meta_data(folder, start, meta_data)
    files.write_json(folder / f"flags_{start}.json", flags)
    if hyperparameters is not None:
        files.write_json(folder / _HYPERPARAMETERS, hyperparameters)


def _by_start(folder: Path, stem: str) -> dict[int, Path]:
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise DamagedFileError(f"{folder} cannot be read ({error.strerror}).") from None
    matches = map(re.compile(rf"{stem}_(\d+)\.json").fullmatch, names)
    return {int(match[1]): folder / match[0] for match in matches if match}
