"""A trial as the scorer sees it. A damaged file makes its trial incomplete, and is reported."""

import dataclasses
import functools
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from algoperf.definitions import load_definition, workload_names
from algoperf.errors import DamagedFileError, InputError, suggest
from algoperf.rules import DEFAULT_RULES, RULES, SCALES, TUNING_RULESETS
from algoperf.runlog import records
from algoperf.runlog.curves import Curve, read_curve
from algoperf.runlog.identity import Record
from algoperf.runlog.layout import Place
from algoperf.runlog.measurements import EVALS
from algoperf.runlog.records import Outcome
from algoperf.runlog.versioned import UnsupportedFormatError
from algoperf.scoring.interleaving import Span

_CHOICES = {"scale": SCALES, "rules": RULES, "tuning_ruleset": TUNING_RULESETS}
_FACTS: dict[str, type | tuple[type, ...]] = {
    "workload.target_metric_name": str,
    "workload.validation_target_value": (int, float),
    "workload.higher_is_better": bool,
    "workload.max_allowed_runtime_sec": (int, float),
    "workload.eval_period_time_sec": (int, float),
}
_SMALL_SCALE_FACTS = {"workload.step_hint": int, "workload.batch_size": int}
_WITHOUT_RESULT = "The trial counts as far as its evals go."
_WITHOUT_HYPERPARAMETERS = "The trial counts, without its hyperparameters."


@dataclasses.dataclass(frozen=True, slots=True)
class Trial:
    place: Place
    curve: Curve
    hyperparameters: Mapping[str, Any]
    setup: Mapping[str, Any]
    """Its newest `meta_data_<p>.json`, without the seeds. Trials with equal ones share it."""
    seed: str | None
    outcome: str | None
    recorded_time: float | None
    span: Span = (None, None)
    fault: str | None = None
    """Why the log does not show how the trial ended, in words that follow "These trials"."""
    overtime: Curve = dataclasses.field(default_factory=Curve)
    """Its evals after the budget, which do not count."""

    @property
    def is_ours(self) -> bool:
        return "format_version" in self.setup


@functools.cache
def defined_facts(workload: str, scale: str, rules: str) -> dict[str, Any] | None:
    """What today's definition says, under the names that a log gives it."""
    if workload not in workload_names():
        return None
    definition = load_definition(workload, scale, rules)
    return {f"workload.{name}": value for name, value in definition.items()}


def read_trials(places: Iterable[Place], skipped: list[str]) -> list[Trial]:
    """Keeps unreadable trials too, since otherwise their studies could drop out of the median."""
    setups: dict[str, Mapping[str, Any]] = {}
    return [_read_trial(place, setups, skipped) for place in places]


def _read_trial(place: Place, setups: dict[str, Mapping[str, Any]], skipped: list[str]) -> Trial:
    setup: dict[str, Any] = {}
    result: dict[str, Any] = {}
    curve, fault = Curve(), None
    try:
        setup = _read_setup(place)
        result = _unless_damaged(records.read_result_fields, place, skipped, _WITHOUT_RESULT)
        curve = _read_evals(place, setup, result, skipped)
    except UnsupportedFormatError:
        raise
    except InputError as error:
        skipped.append(str(error))
        fault = "have no evals that can be used"
    seed = setup.pop("rng_seed", None)
    setup.pop("run_seed", None)
    outcome, time = result.get("outcome"), _number(result.get("time_to_target"))
    return Trial(
        place,
        curve,
        _unless_damaged(records.read_hyperparameters, place, skipped, _WITHOUT_HYPERPARAMETERS),
        setups.setdefault(json.dumps(setup), setup),
        None if seed is None else str(seed),
        outcome if isinstance(outcome, str) else None,
        math.inf if time is None and outcome else time,
        (_number(result.get("started_at")), _number(result.get("ended_at"))),
        fault,
    )


def _read_evals(place: Place, setup: Record, result: Record, skipped: list[str]) -> Curve:
    if not os.path.lexists(path := place.folder / EVALS):
        outcome = result.get("outcome")
        spent_it_at_once = outcome == Outcome.BUDGET and result.get("global_step") == 1
        if outcome in (Outcome.DIVERGED, Outcome.FAILED) or spent_it_at_once:
            return Curve()
        if not os.path.exists(place.folder):
            raise InputError(f"{place.folder.parent} holds no trial.")
        raise InputError(f"{place.folder} has no {EVALS}.")
    curve = read_curve(path, _metric(place, setup), skipped)
    if curve.examples and not setup:  # Only our logs count examples.
        raise InputError(
            f"{place.folder} has lost its meta_data_<p>.json, so its scale and target are unknown."
        )
    return curve


def _unless_damaged(
    read: Callable[[Path], dict[str, Any] | None], place: Place, skipped: list[str], effect: str
) -> dict[str, Any]:
    try:
        return read(place.folder) or {}
    except DamagedFileError as error:
        skipped.append(f"{error}. {effect}")
        return {}


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) else None


def _read_setup(place: Place) -> dict[str, Any]:
    setup = records.read_meta_data(place.folder)
    if "format_version" in setup:
        _check_setup(place, setup)
    elif setup and (flags := records.read_flags(place.folder)):
        if flags.get("tuning_ruleset") in TUNING_RULESETS:
            setup["tuning_ruleset"] = flags["tuning_ruleset"]
        setup["torch_compile"] = flags.get("torch_compile")
    return setup


def _check_setup(place: Place, setup: dict[str, Any]) -> None:
    facts = _FACTS | ({} if setup.get("scale") == "full" else _SMALL_SCALE_FACTS)
    faulty = [name for name, kind in facts.items() if not isinstance(setup.get(name), kind)]
    faulty += [name for name, valid in _CHOICES.items() if setup.get(name) not in list(valid)]
    if not _are_changes(setup.get("earlier_versions") or []):
        faulty.append("earlier_versions")
    if faulty:
        raise DamagedFileError(f"{place.folder} has no valid {faulty[-1]} in its meta data.")
    if (workload := setup.get("workload", place.workload)) != place.workload:
        raise InputError(f"{place.folder} is a trial of {workload}, not of {place.workload}.")


def _are_changes(changes: Any) -> bool:
    return isinstance(changes, list) and all(
        isinstance(change, dict)
        and isinstance(change.get("subject"), str)
        and {"before", "after"} <= change.keys()
        for change in changes
    )


def _metric(place: Place, setup: Mapping[str, Any]) -> str:
    ours = "format_version" in setup
    facts = setup if ours else defined_facts(place.workload, "full", DEFAULT_RULES)
    if facts is None:
        hint = suggest(place.workload, workload_names())
        raise InputError(f"{place.folder} is of an unknown workload. {hint}")
    return facts["workload.target_metric_name"]
