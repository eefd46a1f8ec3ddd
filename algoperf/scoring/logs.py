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

from absl import logging

from algoperf import files
from algoperf.definitions import load_definition, workload_names
from algoperf.errors import DamagedFileError, InputError, require_format, suggest
from algoperf.rules import DEFAULT_RULES, RULES, SCALES, TUNING_RULESETS
from algoperf.scoring.curves import Curve, read_curve
from algoperf.scoring.layout import Place, printable

_NEWEST_FORMAT = 1
_MOST_LOGGED = 20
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


@dataclasses.dataclass
class Notes:
    """What the reader of a result must be told."""

    skipped: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def log(self) -> None:
        lines = [f"Skipped: {line}" for line in self.skipped[:_MOST_LOGGED]]
        if rest := self.skipped[_MOST_LOGGED:]:
            lines.append(f"Skipped {len(rest):,} more. scores.json lists them all.")
        for line in (*lines, *self.warnings):
            logging.warning("%s", printable(line))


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

    @property
    def is_ours(self) -> bool:
        return "format_version" in self.setup


class _NewerFormatError(InputError):
    """Never skipped: the trial is sound, and leaving it out would change the score."""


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
    trials = []
    setups: dict[str, Mapping[str, Any]] = {}
    for place in places:
        try:
            trials.append(_read_trial(place, setups, notes))
        except _NewerFormatError:
            raise
        except InputError as error:
            notes.skipped.append(str(error))
    return trials


def _read_trial(place: Place, setups: dict[str, Mapping[str, Any]], notes: Notes) -> Trial:
    folder = place.folder
    try:
        names = set(os.listdir(folder))
    except OSError as error:
        raise InputError(f"{folder} cannot be read ({error.strerror}).") from None
    setup = _read_setup(place, names)
    seed = setup.pop("rng_seed", None)
    setup.pop("run_seed", None)
    result = _read_versioned(folder / "result.json") if "result.json" in names else {}
    outcome, time = result.get("outcome"), result.get("time_to_target")
    spent_it_at_once = outcome == "budget_spent" and result.get("global_step") == 1
    if _EVALS in names:
        curve = read_curve(folder / _EVALS, _metric(place, setup), notes.skipped)
    elif (outcome in ("diverged", "failed") or spent_it_at_once) and "format_version" in setup:
        curve = Curve()  # A miss. Were it skipped, a study of such trials would leave the median.
    else:
        raise InputError(f"{folder} has no {_EVALS}.")
    return Trial(
        place,
        curve,
        _read_hyperparameters(folder, notes) if "hparams.json" in names else {},
        setups.setdefault(json.dumps(setup), setup),
        None if seed is None else str(seed),
        outcome if isinstance(outcome, str) else None,
        time if isinstance(time, float) else math.inf if outcome else None,
    )


def _read_setup(place: Place, names: set[str]) -> dict[str, Any]:
    starts = {int(match[1]): match for match in map(_META_DATA.fullmatch, names) if match}
    if not starts:
        return {}
    newest = starts[max(starts)]
    path = place.folder / newest[0]
    setup = _read_versioned(path)
    if "format_version" in setup:
        _check_setup(path, setup, place.workload)
    elif (flags := f"flags_{newest[1]}.json") in names:
        ruleset = files.read_json(place.folder / flags).get("tuning_ruleset")
        if ruleset in TUNING_RULESETS:
            setup["tuning_ruleset"] = ruleset
    return setup


def _check_setup(path: Path, setup: dict[str, Any], workload: str) -> None:
    facts = _FACTS | ({} if setup.get("scale") == "full" else _SMALL_SCALE_FACTS)
    faulty = [name for name, kind in facts.items() if not isinstance(setup.get(name), kind)]
    faulty += [name for name, valid in _CHOICES.items() if setup.get(name) not in list(valid)]
    if faulty:
        raise DamagedFileError(f"{path} has no valid {faulty[-1]}.")
    if setup.get("workload", workload) != workload:
        raise InputError(f"{path} is of {setup['workload']}, but lies in a folder of {workload}.")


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
