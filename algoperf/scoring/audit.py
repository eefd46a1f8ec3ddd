"""Says how far a pool can be trusted: where it departs from the rules, and what to beware of."""

import collections
from collections.abc import Iterator, Mapping, Sequence

from algoperf.rules import RULES
from algoperf.scoring.equality import Inequality
from algoperf.scoring.logs import Trial, defined_facts
from algoperf.scoring.notes import first_of
from algoperf.scoring.pool import Pool
from algoperf.scoring.setups import distinct, hardware
from algoperf.scoring.times import Grid

_MOST_STEP_RATIO = 10


def development_reasons(pool: Pool, cost: str, unequal: Sequence[Inequality]) -> list[str]:
    """Why the score is not the benchmark's own."""
    rules = RULES[pool.rules]
    reasons = [] if pool.scale == "full" else [f"{pool.scale} scale"]
    recorded = (trial.setup.get("unofficial_because") for trial in distinct(pool.trials))
    reasons += sorted(
        {str(text) for texts in recorded if isinstance(texts, list) for text in texts}
    )
    if set(pool.scored) != set(rules.workloads):
        reasons.append(f"scored over the {count(len(pool.scored), 'workload')} present")
    elif pool.held_out != rules.held_out:
        reasons.append("held-out workloads are missing")
    if cost != "seconds":
        reasons.append(f"counted in {cost}")
    reasons += [f"unequal {inequality.name}" for inequality in unequal if cost in inequality.costs]
    return list(dict.fromkeys(reasons))


def shortfalls(pool: Pool) -> list[str]:
    """Where the numbers of workloads, studies and trials are not the rules'."""
    rules = RULES[pool.rules]
    wanted = rules.trials(pool.tuning_ruleset)
    required = (*rules.workloads, *rules.held_out.values())
    found = []
    for submission, workloads in pool.studies.items():
        if missing := [name for name in required if name not in workloads]:
            found.append(f"{submission} was not run on {', '.join(missing)}.")
        for name in (name for name in pool.counted if name in workloads):
            studies = workloads[name]
            if len(studies) != rules.studies:
                have = count(len(studies), "study")
                found.append(f"{submission} has {have} of {name}, not {rules.studies}.")
            found += [
                f"{trials[0].place.folder.parent} has {count(len(trials), 'trial')}, not {wanted}."
                for trials in studies.values()
                if len(trials) != wanted
            ]
    return found


def unfinished(grid: Grid) -> Iterator[str]:
    by_fault = collections.defaultdict(list)
    for cells in grid.values():
        for trial in (trial for cell in cells.values() for trial in cell.unfinished):
            by_fault[trial.fault].append(trial)
    for fault, trials in by_fault.items():
        yield from _about(trials, f"{fault}, and are incomplete")


def warnings(pool: Pool, grid: Grid, unequal: Sequence[Inequality]) -> Iterator[str]:
    yield from unfinished(grid)
    yield from _unequal_conditions(pool, unequal)
    yield from _unequal_effort(pool, grid)
    yield from _other_targets(pool)
    yield from how_optimizers_ran(pool)
    yield from _late_hits(pool)
    if unscored := [name for name in pool.workloads if name not in pool.counted]:
        yield f"Rules {pool.rules} do not score {', '.join(unscored)}."
    if pool.published and not all(hardware(trial.setup) for trial in distinct(pool.trials)):
        yield (
            f"The published entries ran on {RULES[pool.rules].hardware}. Your logs do not record "
            "their hardware, and seconds from other hardware cannot be compared with theirs."
        )


def unlike_steps(speedups: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    """Two entries of the first competition make hundreds of updates in what is logged as a step."""
    names = []
    for name, by_cost in speedups.items():
        ratio = by_cost["steps"] / by_cost["seconds"]
        if max(ratio, 1 / ratio) > _MOST_STEP_RATIO:
            names.append(name)
    if names:
        yield (
            f"The steps of {', '.join(names)} differ from the baseline's in length by more than "
            f"{_MOST_STEP_RATIO} times. A step is one call of update_params, which may make many "
            "updates, so a speed-up in steps may mislead."
        )


def count(number: int, noun: str) -> str:
    plural = "studies" if noun == "study" else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def _unequal_conditions(pool: Pool, unequal: Sequence[Inequality]) -> Iterator[str]:
    for name in dict.fromkeys(inequality.name for inequality in unequal):
        found = [inequality for inequality in unequal if inequality.name == name]
        subjects = first_of(list(dict.fromkeys(inequality.subject for inequality in found)))
        effect = f"They give no speed-up in {' or '.join(found[0].costs)}"
        if all(inequality.allowed for inequality in found):
            effect = "They are compared anyway, because that difference was allowed"
        yield f"These results differ in {subjects} ({'; '.join(found[0].values)}). {effect}."
    if pool.scale == "full" and len({trial.place.framework for trial in pool.trials}) > 1:
        yield (
            "These results differ in framework. The rules count the framework as a part of the "
            "submission, so it affects the seconds. Compare the steps too."
        )


def _unequal_effort(pool: Pool, grid: Grid) -> Iterator[str]:
    uneven = []
    for name in pool.counted:
        studies = (study for runs in pool.studies.values() for study in runs.get(name, {}).values())
        if len({len(study) for study in studies}) > 1:
            uneven.append(name)
    if uneven:
        yield f"Studies of {', '.join(uneven)} differ in their number of trials; more trials help."
    for submission, workloads in pool.studies.items():
        if missing := [name for name in pool.counted if name not in workloads]:
            yield f"{submission} was not run on {', '.join(missing)}, which scores as a miss."
        if shared := [name for name, cell in grid[submission].items() if cell.shares_seeds]:
            yield (
                f"Studies of {submission} repeat another's seed on {', '.join(shared)}, so they "
                "get no interval."
            )


def _other_targets(pool: Pool) -> Iterator[str]:
    asked_for = {
        trial.place.workload
        for trial in distinct(pool.trials)
        if pool.is_tuned and "validation_target_value" in trial.setup.get("overrides", {})
    }
    for name, workload in pool.workloads.items():
        facts = defined_facts(name, pool.scale, pool.rules) or {}
        defined, used = facts.get("workload.validation_target_value"), workload.target.value
        if defined not in (None, used) and name not in asked_for:
            yield (
                f"{name} is scored by the target in its logs, {used:g}. Its definition says "
                f"{defined:g}. A run in a new folder, without overrides, gets that target."
            )


def _late_hits(pool: Pool) -> Iterator[str]:
    def is_late(trial: Trial) -> bool:
        first_hit = pool.workloads[trial.place.workload].target.first_hit
        return (
            first_hit(trial.overtime.values) is not None and first_hit(trial.curve.values) is None
        )

    late = list(filter(is_late, pool.trials))
    yield from _about(late, "reached the target only after the budget, and are misses")


def how_optimizers_ran(pool: Pool) -> Iterator[str]:
    for name in pool.studies:
        schedules = {str(trial.setup.get("schedule")) for trial in distinct(pool.trials_of(name))}
        for schedule in sorted(text for text in schedules if text.startswith("unscheduled")):
            yield f"{name} ran {schedule.rstrip('.')}."
        setups = {trial.setup.get("optimizer_setup") for trial in distinct(pool.trials_of(name))}
        yield from (f"{name} ran with {setup}." for setup in sorted(map(str, filter(None, setups))))


def _about(trials: list[Trial], phrase: str) -> Iterator[str]:
    if trials:
        yield f"Some trials {phrase}: {first_of([trial.place.folder for trial in trials])}."
