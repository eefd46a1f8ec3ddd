"""Finds a target for a workload that has none, from the curves of the tuned baseline."""

import bisect
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from algoperf.comparison.plan import Trial, Workload
from algoperf.comparison.replay import Replay
from algoperf.errors import TrialFailedError
from algoperf.scoring.trials import Target
from algoperf.scoring.tuned.records import Status
from algoperf.tuning import search
from algoperf.tuning.ranking import Observation
from algoperf.tuning.search_space import Point

_EVALS, _FEWEST_EVALS = 25, 10
# Where only the end of a run counts, evals would be much of its cost.
_EVALS_OF_A_SCHEDULE = 5
# Curves are still steep half-way through the budget, and a slower algorithm has time left.
_AIM, _EARLIEST, _LATEST = 0.5, 0.25, 0.9
# Near its final value a curve is flat, and noise decides when it crosses the target.
_MOST_OF_THE_WAY = 0.97
# One run may be this much faster than is typical, by chance.
_LUCK = 2
_OUT_OF_REACH = 1e300
_RELIABLE = 0.9


class Options(NamedTuple):
    seeds: int = 5
    attempts: int = 5
    trial_sec: float | None = None
    checks: int = 0
    """On how many further seeds to check a target that comes from the end of a schedule."""


class Attempt(NamedTuple):
    """The search for a target within one budget."""

    step_hint: int
    eval_period_steps: int
    hyperparameters: Point
    tuning: Status
    seconds: float
    """The wall time of the longest whole trial, including its evals."""
    budgets: float
    target: float | None
    shares: list[float | None]
    """For each seed, the share of the budget at which it reaches the target, or None."""
    problem: str | None
    schedule_steps: int
    """The length of the runs that set the target."""
    fresh_shares: Sequence[float | None] = ()
    """The same as `shares`, for further seeds that had the whole budget."""

    @property
    def fields(self) -> dict[str, float | None]:
        return {
            "validation_target_value": self.target,
            "step_hint": self.step_hint,
            "eval_period_steps": self.eval_period_steps,
        }


def calibrate(replay: Replay, workload: Workload, options: Options) -> list[Attempt]:
    """Shortens the budget while the task is solved early in it. The last attempt is the result."""
    steps, period = workload.definition.step_hint, workload.definition.eval_period_steps
    evals = max(
        _FEWEST_EVALS if "target_schedule" in workload.definition else _EVALS, steps // period
    )
    attempts: list[Attempt] = []
    while True:
        attempt, earliest = _attempt(replay, workload, steps, max(1, steps // evals), options.seeds)
        factor, problem = 1.0, attempt.problem
        if attempt.seconds > (options.trial_sec or math.inf):
            factor = 0.5
            problem = f"A trial takes {attempt.seconds:.3g} s, which is over --trial_sec."
        elif earliest < _EARLIEST and steps > evals:
            factor = earliest / _AIM
            problem = f"The task is solved early, in about {earliest:.0%} of the budget."
        elif attempt.tuning == Status.UNFINISHED:
            problem = problem or "A better rate may lie beyond those tried. Raise --trials."
        elif attempt.target is not None and attempt.schedule_steps < steps and options.checks:
            attempt = _checked(replay, workload, attempt, options.checks)
            problem = attempt.problem
        attempts.append(attempt._replace(problem=problem))
        shorter = evals * max(1, round(factor * steps / evals))
        if factor == 1 or shorter >= steps or len(attempts) == options.attempts:
            return attempts
        steps = shorter


def last_with_target(attempts: list[Attempt]) -> Attempt | None:
    return next((attempt for attempt in reversed(attempts) if attempt.target is not None), None)


def describe(workload: Workload, baseline: str, attempts: list[Attempt]) -> str:
    last, whole = last_with_target(attempts), attempts[0].step_hint
    assert last
    budget = f"a budget of {last.step_hint:,} steps"
    if last.step_hint < whole:
        budget += f", cut from {whole:,} because the task is solved early"
    if last.tuning == Status.UNFINISHED:
        baseline += ", whose tuning is unfinished,"
    spent = sum(attempt.budgets * attempt.step_hint / whole for attempt in attempts)
    reaches = f"reaches that at {statistics.median(filter(None, last.shares)):.0%} of the budget"
    if last.schedule_steps < last.step_hint:
        reaches = f"ends on that with a schedule of {last.schedule_steps:,} steps"
    return (
        f"{workload.name} has no target, so it gets {workload.definition.target_metric_name} "
        f"{last.target:g} and {budget}. At its best rate, {baseline} {reaches}, on "
        f"{len(last.shares)} seeds that the verdict does not use. "
        f"Finding it took as much training as {spent:.1f} trials of full length."
    )


def choose_target(kind: Target, runs: Sequence[Observation], at_end: bool = False) -> Target | None:
    """Takes what three runs in four end on, or else the median value at half the budget.

    The latter is eased on a plateau, or if a seed misses.
    """
    if not all(math.isfinite(run.values[0] if run.values else math.nan) for run in runs):
        return None

    def bests(share: float) -> list[float]:
        return [kind.best(_until(run, share * run.steps[-1]).values) or 0.0 for run in runs]

    starts = [run.values[0] for run in runs]
    start = statistics.median(starts)
    if at_end:
        # Unlike the worst run, the quartile does not follow one bad seed.
        ends = [kind.sign * value for value in bests(1)]
        level = kind.sign * statistics.quantiles(ends, method="inclusive")[0]
    else:
        plateau = _part_way(kind, start, statistics.median(bests(1)), _MOST_OF_THE_WAY)
        levels = [statistics.median(bests(_AIM)), plateau, *bests(_LATEST)]
        level = min(levels, key=lambda level: kind.sign * level)
    if kind._replace(value=level).first_hit(starts) is not None:
        return None  # An untrained model may reach it.
    # The target is slightly easier than the level, since equalling a target stops no trial.
    nearly = _part_way(kind, start, level, 0.9995 if at_end else 0.998)
    return kind._replace(value=_short_number_between(nearly, level))


def _attempt(
    replay: Replay, workload: Workload, steps: int, period: int, seeds: int
) -> tuple[Attempt, float]:
    """Returns the attempt, and the share of the budget in which a good rate reaches the target."""
    plan, baseline, kind = replay.plan, replay.plan.algorithms[0], workload.target
    kind = kind._replace(value=kind.sign * _OUT_OF_REACH)
    share = workload.definition.get("target_schedule")
    schedule = max(1, round(share * steps)) if share else steps
    gap = max(period, math.ceil(schedule / _EVALS_OF_A_SCHEDULE)) if share else period
    endless = plan.changed(
        workload, validation_target_value=kind.value, step_hint=schedule, eval_period_steps=gap
    )
    stage, asked = f"calibration/{steps}_steps", list[Trial]()
    halfway = None

    def observe(number: int, point: Point, _: int | None) -> Observation:
        nonlocal halfway
        seed = replay.seed("calibration")
        asked.append(
            replay.ask_for(baseline, endless, f"{stage}/point_{number}", seed, point, halfway)
        )
        seen = replay.observe(asked[-1])
        if halfway is None and not share and not seen.diverged:
            # Only a whole trial shows how many steps the budget is, at the baseline's batch size.
            halfway = seen.steps[bisect.bisect_left(seen.steps, _AIM * seen.steps[-1])]
        return _until(seen, halfway or math.inf)

    replay.agenda.undecided[workload.name] += plan.trials + seeds
    space = replay.space(baseline, workload)
    tuning = search.tune(space, kind, plan.trials, replay.seed("points"), observe)
    replay.agenda.undecided[workload.name] -= plan.trials - len(asked)
    _require_none(replay, replay.faults(asked, tuning))
    whole = [
        replay.ask_for(
            baseline, endless, f"{stage}/seed_{n}", replay.seed(f"target {n}"), tuning.chosen
        )
        for n in range(seeds)
    ]
    runs = list(map(replay.observe, whole))
    _require_none(replay, list(filter(replay.cache.has_failed, whole)))
    stable = [run for run in runs if not run.diverged]
    target = choose_target(kind, stable, bool(share)) if 2 * len(stable) > len(runs) else None
    shares, earliest, covered = [], 1.0, schedule / steps
    if target:
        budget = stable[0].steps[-1] / covered
        shares = [target.crossing(run.steps, run.values) / budget for run in stable]
        fastest = (target.crossing(run.steps, run.values) / budget for run in tuning.trials)
        earliest = min(statistics.median(shares), _LUCK * min(*shares, *fastest))
    return Attempt(
        step_hint=steps,
        eval_period_steps=period,
        hyperparameters=tuning.chosen,
        tuning=tuning.status,
        seconds=max(map(replay.duration, whole)) / covered,
        budgets=sum(map(replay.budgets, [*asked, *whole])) * covered,
        target=target and target.value,
        shares=_or_none(shares),
        problem=None if target else f"{baseline.name} does not improve {kind.metric} on all seeds.",
        schedule_steps=schedule,
    ), earliest


def _checked(replay: Replay, workload: Workload, attempt: Attempt, seeds: int) -> Attempt:
    """Gives the baseline the whole budget, on seeds that had no part in choosing the target."""
    baseline, calibrated = (
        replay.plan.algorithms[0],
        replay.plan.changed(workload, **attempt.fields),
    )
    stage, point = f"calibration/{attempt.step_hint}_steps", attempt.hyperparameters
    replay.agenda.undecided[workload.name] += seeds
    trials = [
        replay.ask_for(baseline, calibrated, f"{stage}/check_{n}", replay.seed(f"fresh {n}"), point)
        for n in range(seeds)
    ]
    costs = [replay.observe(trial).cost(calibrated.target) for trial in trials]
    _require_none(replay, list(filter(replay.cache.has_failed, trials)))
    budget, hits = (
        attempt.step_hint * workload.definition.batch_size,
        sum(map(math.isfinite, costs)),
    )
    problem = (
        f"With the whole budget, {baseline.name} reaches {attempt.target:g} on only {hits} of "
        f"{seeds} fresh seeds. Raise --seeds, or make the metric less noisy."
    )
    return attempt._replace(
        fresh_shares=_or_none([cost / budget for cost in costs]),
        seconds=max(attempt.seconds, *map(replay.duration, trials)),
        budgets=attempt.budgets + sum(map(replay.budgets, trials)),
        problem=problem if hits < _RELIABLE * seeds else None,
    )


def _or_none(shares: list[float]) -> list[float | None]:
    return [share if math.isfinite(share) else None for share in shares]


def _require_none(replay: Replay, faults: list[Trial]) -> None:
    """Raises if a trial failed, since taking it for a miss would distort the target."""
    for trial in faults:
        error = (result := replay.cache.result(trial)) and result.error
        raise TrialFailedError(f"A trial failed. See {trial.output}\n{(error or '').strip()}")


def _until(trial: Observation, step: float) -> Observation:
    count = max(1, bisect.bisect_right(trial.steps, step))
    columns = ("steps", "examples", "values", "losses")
    return trial._replace(**{name: getattr(trial, name)[:count] for name in columns})


def _part_way(kind: Target, start: float, end: float, share: float) -> float:
    """An error falls by factors, so its progress is measured on a logarithmic scale."""
    if not kind.higher_is_better and min(start, end) > 0:
        return start * (end / start) ** share
    return start + share * (end - start)


def _short_number_between(one: float, other: float) -> float:
    low, high = sorted((one, other))
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 17))
    return next((number for number in rounded if low < number < high), middle)
