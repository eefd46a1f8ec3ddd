"""Which trials a run consists of: their points, their seeds, and what is already done."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

from absl import logging

from algoperf.definitions import Definition, calibration
from algoperf.definitions.fields import Fields, put
from algoperf.errors import InputError
from algoperf.harness import folders, records, seeds
from algoperf.harness.provenance import MAY_MOVE
from algoperf.harness.records import Outcome, TrialResult
from algoperf.harness.search_space import Point, SearchSpace, draw_points
from algoperf.harness.settings import RunSettings

# Results that differ in one of these do not belong in one folder.
_SAME_EXPERIMENT = ("scale", "rules", "overrides", "tuning_ruleset", "data_fingerprint")
# A checkpoint continues exactly only if these are the same too.
_SAME_TRAINING = ("batch_size", "precision", "micro_batches", "submission_aids")
_LAYOUT = ("world_size", "device_count")


@dataclasses.dataclass(frozen=True)
class TrialPlan:
    number: int
    folder: Path
    run_seed: int
    hyperparameters: Point | None
    start: int
    """How often the trial has been started before."""
    result: TrialResult | None
    """If it is finished."""
    has_moved: bool = False
    """Whether an earlier start had another number of processes or devices."""

    @property
    def seed(self) -> int:
        return seeds.trial_seed(self.run_seed, self.number)


def as_started(definition: Definition, run_folder: Path) -> Definition:
    """A mini run goes on as it began, though a later release has calibrated its workload anew."""
    if definition.scale != "mini" or "source" in definition:
        return definition
    trials = sorted(run_folder.glob("trial_*/"))
    starts = (records.last_start(each, strict=False) for each in trials)
    start = next(filter(None, starts), None)
    same = {"scale": "mini", "rules": definition.rules, "overrides": dict(definition.overrides)}
    if not start or {name: start.get(name) for name in same} != json.loads(json.dumps(same)):
        return definition
    if start.get(f"workload.{calibration.FIELD}") == definition.get(calibration.FIELD):
        return definition
    logging.warning("%s goes on with the earlier mini definition that it began with.", run_folder)
    fields: Fields = {}
    for name, value in start.items():
        if name.startswith("workload."):
            put(fields, name.removeprefix("workload."), value)
    return Definition(fields | {"code": definition.code, "overrides": definition.overrides}).lock()


def trial_numbers(settings: RunSettings, space: SearchSpace | None) -> range:
    count = settings.num_tuning_trials
    if space is None and count > 1:
        logging.warning("Self-tuning has one trial; --num_tuning_trials=%d is ignored.", count)
        count = 1
    if isinstance(space, list) and count > len(space):
        logging.warning("The search space has %d points, so as many trials will run.", len(space))
        count = len(space)
    numbers = range(1, count + 1)[settings.hparam_start_index : settings.hparam_end_index]
    if not numbers:
        raise InputError(
            f"--hparam_start_index and --hparam_end_index select none of the {count} trials. "
            "They count from 0 within --num_tuning_trials, and the end is excluded."
        )
    return numbers


def plan_trials(
    settings: RunSettings,
    space: SearchSpace | None,
    numbers: range,
    run_folder: Path,
    provenance: dict[str, Any],
) -> list[TrialPlan]:
    """What a trial's folder already holds wins over what would be drawn now."""
    starts = {n: records.last_start(folders.trial_folder(run_folder, n)) for n in numbers}
    run_seed = settings.rng_seed
    if run_seed is None:
        stored = (start["run_seed"] for start in starts.values() if start)
        run_seed = next(stored, seeds.draw_run_seed())
    points = _points(settings, space, settings.num_tuning_trials, run_seed)
    if isinstance(space, list):
        _follow_stored_order(points, run_folder)
    plans = []
    for number, start in starts.items():
        folder = folders.trial_folder(run_folder, number)
        result = _finished(folder, settings)
        if start:
            _check_resumable(folder, start, provenance, settings, finished=result is not None)
        stored_point = records.read_hyperparameters(folder)
        plans.append(
            TrialPlan(
                number,
                folder,
                start["run_seed"] if start else run_seed,
                points[number - 1] if stored_point is None else stored_point,
                records.count_starts(folder),
                result,
                any(_layout_differs(each, provenance) for each in records.starts(folder)),
            )
        )
    return plans


def _follow_stored_order(points: list[Any], run_folder: Path) -> None:
    """If the list has been reordered since, the trials still to come take the unused points."""
    for index in range(len(points)):
        stored = records.read_hyperparameters(folders.trial_folder(run_folder, index + 1))
        if stored != points[index] and stored in points:
            other = points.index(stored)
            points[index], points[other] = points[other], points[index]


def _layout_differs(start: dict[str, Any], provenance: dict[str, Any]) -> bool:
    return any(start.get(name, provenance[name]) != provenance[name] for name in _LAYOUT)


def _points(
    settings: RunSettings, space: SearchSpace | None, count: int, run_seed: int
) -> list[Point] | list[None]:
    if space is None:
        return [None]
    if settings.is_split_job and settings.rng_seed is None and isinstance(space, dict):
        logging.warning(
            "Split jobs with no --rng_seed all draw their points from seed 0, so that they share "
            "one set. Give each study its own --rng_seed to get other points."
        )
        run_seed = 0
    return draw_points(space, count, seeds.derive(run_seed, "search"))


def _finished(folder: Path, settings: RunSettings) -> TrialResult | None:
    result = records.read_result(folder)
    if result is None or result.outcome == Outcome.FAILED:
        return None
    if result.outcome == Outcome.MAX_STEPS:
        return result if result.global_step >= (settings.max_global_steps or math.inf) else None
    if result.outcome == Outcome.MAX_TIME:
        return result if result.submission_time >= (settings.max_time_sec or math.inf) else None
    return result


def _check_resumable(
    folder: Path,
    start: dict[str, Any],
    provenance: dict[str, Any],
    settings: RunSettings,
    finished: bool,
) -> None:
    fields = _SAME_EXPERIMENT if finished else _SAME_EXPERIMENT + _SAME_TRAINING
    # Under pmap, the weights have an axis for the devices.
    layout = _LAYOUT if "pmap" in provenance["submission_aids"] and not finished else ()
    facts = [name for name in provenance if name.startswith("workload.") and name not in MAY_MOVE]
    # Through JSON, as the stored values went.
    wanted = json.loads(json.dumps({name: provenance[name] for name in (*fields, *layout, *facts)}))
    if settings.rng_seed is not None:
        wanted["run_seed"] = settings.rng_seed
    for field, value in wanted.items():
        if start.get(field, value) != value:
            raise InputError(
                f"{folder} was started with {field} {start[field]}, and cannot resume with "
                f"{value}. Go back to that, or choose another --experiment_name."
            )
    if start["submission_sha256"] != provenance["submission_sha256"]:
        logging.warning("The submission has changed since %s was started.", folder)
