"""Which trials a run consists of: their points, their seeds, and what is already done."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from absl import logging

from algoperf.algorithms.delivery import Delivery
from algoperf.checkpoint import checkpoints
from algoperf.engines.base import Engine
from algoperf.errors import InputError
from algoperf.harness.trial import seeds
from algoperf.harness.trial.setup import Limits
from algoperf.runlog import folders, identity, records
from algoperf.runlog.identity import Difference, Kind, Record
from algoperf.runlog.records import TrialResult
from algoperf.tuning import search_space as spaces
from algoperf.tuning.search_space import Point, SearchSpace, draw_points

_LAYOUT = ("world_size", "device_count")
_WAY_OUT = "Go back to that, or choose another --experiment_name."


class Selection(NamedTuple):
    """Which trials were asked for, and on what terms they may resume."""

    trials: int
    indices: slice
    """The trials that this job runs, if the run is split among several jobs."""
    run_seed: int | None
    limits: Limits
    allows_code_change: bool
    keeps_all_checkpoints: bool | None


@dataclasses.dataclass(frozen=True)
class TrialPlan:
    number: int
    folder: Path
    run_seed: int
    hyperparameters: Point | None
    start: int
    """How often the trial has been started before."""
    result: TrialResult | None
    """The trial's result, if it has finished."""
    keeps_all_checkpoints: bool | None
    has_moved: bool = False
    """Whether an earlier start had another number of processes or devices."""
    continues: Record | None = None
    """The meta data of the earlier start whose checkpoint the trial resumes from."""
    earlier_versions: tuple[dict[str, Any], ...] = ()
    """The changes of code and release among the starts that led to that checkpoint."""
    rehearsal: dict[str, Any] | None = None
    """What a short trial has shown about resuming this submission."""
    delivery: Delivery | None = None
    """How the schedule reaches a wrapped optimizer."""

    @property
    def seed(self) -> int:
        return seeds.trial_seed(self.run_seed, self.number)


def trial_numbers(selection: Selection, space: SearchSpace | None, engine: Engine) -> range:
    count = selection.trials
    if space is None and count > 1:
        logging.warning("Self-tuning has one trial; --num_tuning_trials=%d is ignored.", count)
        count = 1
    if isinstance(space, list) and count > len(space):
        logging.warning("The search space has %d points, so as many trials will run.", len(space))
        count = len(space)
    numbers = range(1, count + 1)[selection.indices]
    if not numbers:
        raise InputError(
            f"--hparam_start_index and --hparam_end_index select none of the {count} trials. "
            "They count from 0 within --num_tuning_trials, and the end is excluded."
        )
    if engine.backend == "xla" and len(numbers) > 1:
        raise InputError(
            "--engine=xla keeps compiled code, so only the first trial would pay for it. Give "
            "each trial a job of its own, with --hparam_start_index and --hparam_end_index."
        )
    return numbers


def plan_trials(
    selection: Selection,
    space: SearchSpace | None,
    numbers: range,
    run_folder: Path,
    now: Callable[[Record], Record],
    is_own_space: bool,
) -> list[TrialPlan]:
    """`now(start)` gives this run's meta data, in a form to compare with that earlier start."""
    starts = {n: records.last_start(folders.trial_folder(run_folder, n)) for n in numbers}
    run_seed = selection.run_seed
    if run_seed is None:
        stored = (start["run_seed"] for start in starts.values() if start)
        run_seed = next(stored, seeds.draw_run_seed())
    points = _points(selection, space, run_seed)
    if isinstance(space, list):
        _follow_stored_order(points, run_folder)
    plans, keeps_all = [], selection.keeps_all_checkpoints
    own_space = space if is_own_space else None  # A release may change a bundled search space.
    for number, start in starts.items():
        folder = folders.trial_folder(run_folder, number)
        plan = TrialPlan(number, folder, run_seed, points[number - 1], 0, None, keeps_all)
        plans.append(_resumed(plan, start, now(start), selection, own_space) if start else plan)
    return plans


def _resumed(
    plan: TrialPlan, start: Record, now: Record, selection: Selection, space: SearchSpace | None
) -> TrialPlan:
    """The seed and the point that a trial began with win over those that would be drawn now."""
    folder, stored_point = plan.folder, records.read_hyperparameters(plan.folder)
    result = _finished(folder, selection.limits)
    goes_on = not result and checkpoints.exist(folder)
    seed = {} if selection.run_seed is None else {"run_seed": selection.run_seed}
    changes = identity.differences(start, {**now, **seed})
    _refuse(folder, [change for change in changes if change.kind is Kind.TASK], _WAY_OUT)
    if stored_point is not None and not _is_asked_for(stored_point, space, now):
        point = Difference(Kind.SETTING, "hyperparameters", stored_point, plan.hyperparameters)
        others = [change for change in changes if change.field != "fixed_hyperparameters"]
        changes = [point, *others]
    if result or goes_on:
        _refuse_other_training(folder, changes, selection)
    elif any(change.kind is Kind.SETTING for change in changes):
        stored_point = None  # No checkpoint is left, so the trial starts with the new point.
    if goes_on and "pmap" in now["submission_aids"]:  # The weights have an axis for the devices.
        moves = [Difference(Kind.SETTING, name, start.get(name), now[name]) for name in _LAYOUT]
        _refuse(folder, [move for move in moves if move.before != move.after], _WAY_OUT)
    count = records.count_starts(folder)
    versions = [{"start": count - 1} | change.as_json() for change in changes]
    keeps_all = plan.keeps_all_checkpoints
    if keeps_all is None:  # A trial that kept all checkpoints goes on keeping them by default.
        keeps_all = records.read_flags(folder).get("save_intermediate_checkpoints") or None
    return dataclasses.replace(
        plan,
        run_seed=plan.run_seed if seed else start["run_seed"],
        hyperparameters=plan.hyperparameters if stored_point is None else stored_point,
        start=count,
        result=result,
        has_moved=any(_layout_differs(earlier, now) for earlier in records.starts(folder)),
        continues=start if goes_on else None,
        earlier_versions=(*start.get("earlier_versions", ()), *versions) if goes_on else (),
        keeps_all_checkpoints=keeps_all,
    )


def _refuse_other_training(folder: Path, changes: list[Difference], selection: Selection) -> None:
    _refuse(folder, [change for change in changes if change.kind is Kind.SETTING], _WAY_OUT)
    if not selection.allows_code_change:
        way_out = f"{_WAY_OUT} If you have only mended a crash, add --allow_code_change."
        _refuse(folder, [change for change in changes if change.kind is Kind.CODE], way_out)
    if changes:
        logging.info("%s began with other code:%s", folder, identity.listed(changes))


def _refuse(folder: Path, changes: list[Difference], way_out: str) -> None:
    if changes:
        raise InputError(
            f"{folder} cannot resume after these changes:{identity.listed(changes)}\n{way_out}"
        )


def _is_asked_for(point: Point, space: SearchSpace | None, now: Record) -> bool:
    fixed = identity.identity_of(now)["fixed_hyperparameters"] or {}
    return point | fixed == point and (space is None or spaces.holds(space, point))


def _follow_stored_order(points: list[Any], run_folder: Path) -> None:
    """If the list has been reordered since, the trials still to come take the unused points."""
    for index in range(len(points)):
        stored = records.read_hyperparameters(folders.trial_folder(run_folder, index + 1))
        if stored != points[index] and stored in points:
            other = points.index(stored)
            points[index], points[other] = points[other], points[index]


def _layout_differs(start: Record, now: Record) -> bool:
    return any(start.get(name, now[name]) != now[name] for name in _LAYOUT)


def _points(
    selection: Selection, space: SearchSpace | None, run_seed: int
) -> list[Point] | list[None]:
    if space is None:
        return [None]
    is_split_job = selection.indices != slice(None)
    if is_split_job and selection.run_seed is None and isinstance(space, dict):
        logging.warning(
            "Split jobs with no --rng_seed all draw their points from seed 0, so that they share "
            "one set. Give each study its own --rng_seed to get other points."
        )
        run_seed = 0
    return draw_points(space, selection.trials, seeds.derive(run_seed, "search"))


def _finished(folder: Path, limits: Limits) -> TrialResult | None:
    result = records.read_result(folder)
    return result if result and records.is_final(result, limits.steps, limits.seconds) else None
