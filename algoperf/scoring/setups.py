"""What the meta data of some trials states, and where it differs from one to the next."""

import collections
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from algoperf import files
from algoperf.errors import InputError
from algoperf.runlog.identity import Difference, Kind, differences, identity_of
from algoperf.scoring.logs import Trial
from algoperf.scoring.notes import listing, shareable

Values: TypeAlias = dict[str, Path]
"""Each value as text, with the first trial that has it."""

_SHOWN = (
    *("precision", "framework_version", "algoperf_version", "data", "submission_sha256"),
    *("algoperf_sha256", "micro_batches", "torch_compile", "schedule", "optimizer_setup"),
)


class Subject(NamedTuple):
    kind: Kind
    field: str
    name: str
    """The field, or a file or package that it lists."""


def distinct(trials: Iterable[Trial]) -> list[Trial]:
    """The first trial of each setup."""
    first: dict[int, Trial] = {}
    for trial in trials:
        first.setdefault(id(trial.setup), trial)
    return list(first.values())


def stated(trials: Iterable[Trial], read: Callable[[Trial], Any]) -> Values:
    values: Values = {}
    for trial in trials:
        if (value := read(trial)) is not None:
            values.setdefault(_text(value), trial.place.folder)
    return values


def lines(values: Values) -> list[str]:
    return [f"{value} in {folder}" for value, folder in values.items()]


def agreed(trials: Iterable[Trial], what: str, read: Callable[[Trial], Any]) -> Any:
    """Returns the value that the trials state, and refuses them if they state several."""
    trials = distinct(trials)
    if len(values := stated(trials, read)) > 1:
        heading = (
            f"Results that differ in {what} cannot be scored together. Move one kind away, or use "
            "--exclude_submissions."
        )
        raise InputError(listing(heading, lines(values)))
    return next((value for value in map(read, trials) if value is not None), None)


def variants(trials: Iterable[Trial]) -> dict[Subject, Values]:
    """The parts of a run's identity in which these trials differ. Only our logs record one."""
    ours = {run.place.folder: identity_of(run.setup) for run in distinct(trials) if run.is_ours}
    found: dict[Subject, Values] = collections.defaultdict(dict)
    # All that was stated so far, since two trials may differ in what a third leaves out.
    known: dict[str, Any] = {}
    if not any("bundled" in identity for identity in ours.values()):
        known["bundled"] = all(map(_is_bundled, ours.values()))
    for folder, identity in ours.items():
        for change in differences(known, identity):
            if not (values := found[Subject(change.kind, change.field, change.subject)]):
                values[_text(change.before)] = _first_to_state(change, ours)
            values.setdefault(_text(change.after), folder)
        known = _merged(known, identity)
    return dict(found)


def code_variants(trials: Iterable[Trial]) -> dict[Subject, Values]:
    """Where one submission's code differs, within a framework and apart from workloads' code."""
    trials = list(trials)
    found: dict[Subject, Values] = collections.defaultdict(dict)
    for framework in sorted({trial.place.framework for trial in trials}):
        some = (trial for trial in trials if trial.place.framework == framework)
        for subject, values in variants(some).items():
            if subject.kind in (Kind.CODE, Kind.RELEASE) and subject.field != "workload_code":
                found[subject] |= values
    return dict(found)


def versions(trials: list[Trial], root: Path) -> dict[str, list[str]]:
    """Lists the versions of each file, package or release that changed within one submission."""
    found: dict[str, list[str]] = collections.defaultdict(list)
    for trial in distinct(trials):
        for change in trial.setup.get("earlier_versions") or ():
            found[change["subject"]] += [_text(change["before"]), _text(change["after"])]
    for subject, values in code_variants(trials).items():
        found[subject.name] += values
    return {
        shareable(subject, root): [shareable(value, root) for value in dict.fromkeys(values)]
        for subject, values in found.items()
    }


def conditions(trials: list[Trial], root: Path) -> dict[str, list[str]]:
    """Each value that these trials record for what bears on their seconds."""
    setups = [trial.setup for trial in distinct(trials)]
    found: dict[str, list[Any]] = {
        "framework": [trial.place.framework for trial in trials],
        "hardware": list(map(hardware, setups)),
        **{name: [setup.get(name) for setup in setups] for name in _SHOWN},
    }
    for name, values in found.items():
        texts = {_text(value) for value in values if value is not None}
        found[name] = sorted({shareable(text, root) for text in texts})
    return found


def hardware(setup: Mapping[str, Any]) -> str | None:
    if setup.get("gpu_model_name"):
        return f"{setup.get('gpu_count')} x {setup['gpu_model_name']}"
    if not setup.get("cpu_model_name"):
        return None
    ranks = setup.get("world_size", 1)
    processes = "" if ranks == 1 else f", {ranks} processes"
    return f"{setup['cpu_model_name']} ({setup.get('cpu_count')} cores{processes})"


def _is_bundled(identity: Mapping[str, Any]) -> bool:
    """Goes by the submission's name, because the first release did not record `bundled`."""
    return identity.get("submission") in os.listdir(files.bundled("submissions"))


def _first_to_state(change: Difference, identities: Mapping[Path, Mapping[str, Any]]) -> Path:
    field, item = change.field, change.item
    stating = (folder for folder, identity in identities.items() if field in identity)
    return next(folder for folder in stating if not item or item in identities[folder][field])


def _merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**second, **first}
    for name, value in second.items():
        if isinstance(value, dict) and isinstance(merged[name], dict):
            merged[name] = value | merged[name]
    return merged


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
