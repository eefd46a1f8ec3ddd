"""Reads a trial's folder, ours or the reference's."""

import dataclasses
import functools
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from algoperf import files
from algoperf.definitions import load_definition, workload_names
from algoperf.errors import DamagedFileError, InputError, require_format, suggest
from algoperf.rules import DEFAULT_RULES, RULES, SCALES, TUNING_RULESETS
from algoperf.runlog.curves import Curve, read_curve
from algoperf.runlog.layout import Place
from algoperf.scoring.interleaving import Span
from algoperf.scoring.notes import Notes

_NEWEST_FORMAT = 1
_EVALS = "eval_measurements.csv"
_META_DATA = re.compile(r"meta_data_(\d+)\.json")
_CHOICES = {"scale": SCALES, "rules": RULES, "tuning_ruleset": TUNING_RULESETS}
_FACTS: dict[str, type | tuple[type, ...]] = {
    "workload.target_metric_name": str,
    "workload.validation_target_value": (int, float),
    "workload.higher_is_better": bool,
    "workload.max_allowed_runtime_sec": (int, float),
    "workload.eval_period_time_sec": (int, float),
}
_SMALL_SCALE_FACTS = {"workload.step_hint": int, "workload.batch_size": int}


@dataclasses.dataclass(frozen=True, slots=True)
class Trial:
    place: Place
    curve: Curve
    hyperparameters: Mapping[str, Any]
    setup: Mapping[str, Any]
    """Its newest `meta_data_<p>.json`, without the seeds. Equal ones are one object."""
    seed: str | None
    outcome: str | None
    recorded_time: float | None
    span: Span = (None, None)
    fault: str | None = None
    """Why the log does not show how the trial ended, as it is said of several trials."""
    overtime: Curve = dataclasses.field(default_factory=Curve)
    """Its evals after the budget, which do not count."""

    @property
    def has_trained(self) -> bool:
        return bool(self.curve.seconds or not self.fault)

    @property
    def is_ours(self) -> bool:
        return "format_version" in self.setup


class _NewerFormatError(InputError):
    """The trial is sound, so it must not count as a miss."""


@functools.cache
def defined_facts(workload: str, scale: str, rules: str) -> dict[str, Any] | None:
    """What today's definition says, under the names that a log gives it."""
    if workload not in _known_workloads():
        return None
    definition = load_definition(workload, scale, rules)
    return {f"workload.{name}": value for name, value in definition.items()}


@functools.cache
def _known_workloads() -> list[str]:
    return workload_names()


def read_trials(places: Iterable[Place], notes: Notes) -> list[Trial]:
    """One for each place. Were an unreadable trial left out, its study could leave the median."""
    setups: dict[str, Mapping[str, Any]] = {}
    return [_read_trial(place, setups, notes) for place in places]


def _read_trial(place: Place, setups: dict[str, Mapping[str, Any]], notes: Notes) -> Trial:
    names: set[str] = set()
    setup: dict[str, Any] = {}
    result: dict[str, Any] = {}
    curve, fault = Curve(), None
    try:
        names = _names_in(place.folder)
        setup = _read_setup(place, names)
        result = _read_result(place.folder, notes) if "result.json" in names else {}
        curve = _read_evals(place, names, setup, result, notes)
    except _NewerFormatError:
        raise
    except InputError as error:
        notes.skipped.append(str(error))
        fault = "have no evals that can be used"
    seed = setup.pop("rng_seed", None)
    setup.pop("run_seed", None)
    outcome, time = result.get("outcome"), _number(result.get("time_to_target"))
    return Trial(
        place,
        curve,
        _read_hyperparameters(place.folder, notes) if "hparams.json" in names else {},
        setups.setdefault(json.dumps(setup), setup),
        None if seed is None else str(seed),
        outcome if isinstance(outcome, str) else None,
        math.inf if time is None and outcome else time,
        (_number(result.get("started_at")), _number(result.get("ended_at"))),
        fault,
    )


def _names_in(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder))
    except FileNotFoundError:
        raise InputError(f"{folder.parent} holds no trial.") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be read ({error.strerror}).") from None


def _read_evals(
    place: Place, names: set[str], setup: dict[str, Any], result: dict[str, Any], notes: Notes
) -> Curve:
    if _EVALS not in names:
        outcome = result.get("outcome")
        spent_it_at_once = outcome == "budget_spent" and result.get("global_step") == 1
        if outcome in ("diverged", "failed") or spent_it_at_once:
            return Curve()
        raise InputError(f"{place.folder} has no {_EVALS}.")
    curve = read_curve(place.folder / _EVALS, _metric(place, setup), notes.skipped)
    if curve.examples and not setup:  # Only our logs count examples.
        raise InputError(
            f"{place.folder} has lost its meta_data_<p>.json, so its scale and target are unknown."
        )
    return curve


def _read_result(folder: Path, notes: Notes) -> dict[str, Any]:
    try:
        return _read_versioned(folder / "result.json")
    except DamagedFileError as error:
        notes.skipped.append(f"{error}. The trial counts as far as its evals go.")
        return {}


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) else None


def _read_setup(place: Place, names: set[str]) -> dict[str, Any]:
    starts = {int(match[1]): match for match in map(_META_DATA.fullmatch, names) if match}
    if not starts:
        return {}
    newest = starts[max(starts)]
    path = place.folder / newest[0]
    setup = _read_versioned(path)
    if "format_version" in setup:
        _check_setup(path, setup, place.workload)
    elif (name := f"flags_{newest[1]}.json") in names:
        flags = files.read_json(place.folder / name)
        if flags.get("tuning_ruleset") in TUNING_RULESETS:
            setup["tuning_ruleset"] = flags["tuning_ruleset"]
        setup["torch_compile"] = flags.get("torch_compile")
    return setup


def _check_setup(path: Path, setup: dict[str, Any], workload: str) -> None:
    facts = _FACTS | ({} if setup.get("scale") == "full" else _SMALL_SCALE_FACTS)
    faulty = [name for name, kind in facts.items() if not isinstance(setup.get(name), kind)]
    faulty += [name for name, valid in _CHOICES.items() if setup.get(name) not in list(valid)]
    if not _are_changes(setup.get("earlier_versions") or []):
        faulty.append("earlier_versions")
    if faulty:
        raise DamagedFileError(f"{path} has no valid {faulty[-1]}.")
    if setup.get("workload", workload) != workload:
        raise InputError(f"{path} is of {setup['workload']}, but lies in a folder of {workload}.")


def _are_changes(changes: Any) -> bool:
    return isinstance(changes, list) and all(
        isinstance(each, dict)
        and isinstance(each.get("subject"), str)
        and {"before", "after"} <= each.keys()
        for each in changes
    )


def _read_versioned(path: Path) -> dict[str, Any]:
    content = files.read_json(path)
    try:
        require_format(content.get("format_version", 0), _NEWEST_FORMAT, path)
    except InputError as error:
        raise _NewerFormatError(error) from None
    except ValueError as error:
        raise DamagedFileError(f"{path} is damaged: {error}.") from None
    return content


def _read_hyperparameters(folder: Path, notes: Notes) -> dict[str, Any]:
    try:
        return files.read_json(folder / "hparams.json")
    except DamagedFileError as error:
        notes.skipped.append(f"{error}. The trial counts, without its hyperparameters.")
        return {}


def _metric(place: Place, setup: Mapping[str, Any]) -> str:
    ours = "format_version" in setup
    facts = setup if ours else defined_facts(place.workload, "full", DEFAULT_RULES)
    if facts is None:
        hint = suggest(place.workload, _known_workloads())
        raise InputError(f"{place.folder} is of an unknown workload. {hint}")
    return facts["workload.target_metric_name"]
