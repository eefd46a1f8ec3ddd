"""Says how far a pool can be trusted: where it departs from the rules, and what is unequal."""

import collections
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from algoperf.rules import RULES
from algoperf.scoring.logs import Trial, defined_facts
from algoperf.scoring.pool import Pool

_MOST_STEP_RATIO = 10
ENDED_EARLY = {
    None: "have not finished",
    "failed": "ended in an error",
    "max_global_steps": "were stopped by --max_global_steps",
    "max_time_sec": "were stopped by --max_time_sec",
}


def development_reasons(pool: Pool, cost: str) -> list[str]:
    """Why the score is not the benchmark's own."""
    rules = RULES[pool.rules]
    reasons = [] if pool.scale == "full" else [f"{pool.scale} scale"]
    recorded = (setup.get("unofficial_because") for setup in _setups(pool.trials))
    reasons += sorted({str(each) for some in recorded if isinstance(some, list) for each in some})
    if set(pool.scored) != set(rules.workloads):
        reasons.append(f"scored over the {count(len(pool.scored), 'workload')} present")
    elif pool.held_out != rules.held_out:
        reasons.append("held-out workloads are missing")
    if cost != "seconds":
        reasons.append(f"counted in {cost}")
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


def unfinished(pool: Pool) -> Iterator[str]:
    """Misses that more training might have turned into hits."""
    for outcome, phrase in ENDED_EARLY.items():
        trials = [
            trial
            for trial in pool.trials
            if trial.is_ours and trial.outcome == outcome and math.isinf(_seconds(pool, trial))
        ]
        if outcome == "max_time_sec":
            trials = [trial for trial in trials if not _was_outrun(pool, trial)]
        effect = "are left out" if pool.is_tuned else "count as misses"
        yield from _about(trials, f"{phrase}, and {effect}")


def _was_outrun(pool: Pool, trial: Trial) -> bool:
    """Whether it had already trained for longer than its study's fastest trial needed."""
    submission, study, workload, *_ = trial.place
    fastest = min(_seconds(pool, rival) for rival in pool.studies[submission][workload][study])
    return max(trial.curve.seconds, default=0) >= fastest


def warnings(pool: Pool) -> Iterator[str]:
    yield from unfinished(pool)
    yield from _unequal_conditions(pool)
    yield from _unequal_effort(pool)
    for name in pool.workloads:
        yield from _changed_facts(pool, name)
    yield from _doubtful_trials(pool)
    if unscored := [name for name in pool.workloads if name not in pool.counted]:
        yield f"Rules {pool.rules} do not score {', '.join(unscored)}."
    if pool.published:
        yield (
            f"The published entries ran on {RULES[pool.rules].hardware}. Seconds from other "
            "hardware do not compare with theirs."
        )


def unlike_steps(speedups: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    """Two entries of the first competition make hundreds of updates in what is logged as a step."""
    ratios = {
        name: costs["steps"] / costs["seconds"]
        for name, costs in speedups.items()
        if "steps" in costs
    }
    if names := [name for name, x in ratios.items() if max(x, 1 / x) > _MOST_STEP_RATIO]:
        yield (
            f"The steps of {', '.join(names)} differ from the baseline's in length by more than "
            f"{_MOST_STEP_RATIO} times. A step is one call of update_params, which may make many "
            "updates, so a speed-up in steps may mislead."
        )


def conditions(trials: Iterable[Trial]) -> dict[str, list[str]]:
    """Each value that these trials record for what bears on their seconds."""
    trials = list(trials)
    setups = _setups(trials)
    found: dict[str, Iterable[Any]] = {
        "framework": {trial.place.framework for trial in trials},
        "hardware": map(_hardware, setups),
        "precision": (setup.get("precision") for setup in setups),
    }
    for name in ("framework_version", "algoperf_version", "data", "submission_sha256"):
        found[name] = [setup.get(name) for setup in setups]
    return {name: sorted({str(x) for x in values if x}) for name, values in found.items()}


def count(number: int, noun: str) -> str:
    plural = "studies" if noun == "study" else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def _hardware(setup: Mapping[str, Any]) -> str | None:
    if setup.get("gpu_model_name"):
        return f"{setup.get('gpu_count')} x {setup['gpu_model_name']}"
    if not setup.get("cpu_model_name"):
        return None
    ranks = setup.get("world_size", 1)
    processes = "" if ranks == 1 else f", {ranks} processes"
    return f"{setup['cpu_model_name']} ({setup.get('cpu_count')} cores{processes})"


def _unequal_conditions(pool: Pool) -> Iterator[str]:
    found = conditions(pool.trials)
    for name in ("hardware", "precision", "framework"):
        if len(found[name]) > 1:
            yield (
                f"These results differ in {name} ({'; '.join(found[name])}), so their seconds "
                "measure more than the algorithms. See the steps and examples too."
            )
    sources = collections.defaultdict(set)
    for trial in pool.trials:
        if digest := trial.setup.get("submission_sha256"):
            sources[trial.place.submission, trial.place.framework].add(str(digest))
    for (submission, _), digests in sources.items():
        if len(digests) > 1:
            yield f"The trials of {submission} come from {len(digests)} versions of its source."


def _unequal_effort(pool: Pool) -> Iterator[str]:
    uneven = []
    for name in pool.counted:
        studies = (study for runs in pool.studies.values() for study in runs.get(name, {}).values())
        if len({len(study) for study in studies}) > 1:
            uneven.append(name)
    if uneven:
        yield f"Studies of {', '.join(uneven)} differ in their number of trials; more trials help."
    for submission, workloads in pool.studies.items():
        if missing := [name for name in pool.counted if name not in workloads]:
            yield f"{submission} was not run on {', '.join(missing)}, which counts as a miss."


def _changed_facts(pool: Pool, name: str) -> Iterator[str]:
    trials = [trial for submission in pool.studies for trial in pool.trials_of(submission, name)]
    ours = _setups(trial for trial in trials if trial.is_ours)
    facts = sorted({fact for setup in ours for fact in setup if fact.startswith("workload.")})
    if differing := [f for f in facts if len({str(s[f]) for s in ours if f in s}) > 1]:
        yield f"The runs of {name} differ in {', '.join(differing)}."
    defined = defined_facts(name, pool.scale, pool.rules) or {}
    target, budget = "workload.validation_target_value", "workload.max_allowed_runtime_sec"
    used = pool.workloads[name].target.value
    was_asked_for = pool.is_tuned and "validation_target_value" in ours[0].get("overrides", {})
    if defined and defined[target] != used and not was_asked_for:
        yield (
            f"{name} is scored by the target in its logs, {used:g}. Its definition says "
            f"{defined[target]:g}."
        )
    theirs = _setups(trial for trial in trials if not trial.is_ours)
    for fact in (target, budget):
        logged = {setup[fact] for setup in theirs if isinstance(setup.get(fact), int | float)}
        if other := sorted(x for x in logged if not math.isclose(x, defined[fact])):
            yield (
                f"Logs of {name} record {fact} {other[0]:g}, but are scored by rules {pool.rules}, "
                f"which say {defined[fact]:g}. Is --rules right?"
            )


def _doubtful_trials(pool: Pool) -> Iterator[str]:
    doubts: dict[str, list[Trial]] = collections.defaultdict(list)
    numbers, seeds = set(), set()
    for trial in pool.trials:
        submission, study, name, _, number, _ = trial.place
        workload, seconds = pool.workloads[name], _seconds(pool, trial)
        found = {
            "repeat a trial number under another timestamp, and count as further trials": (
                (submission, study, name, number) in numbers
            ),
            "repeat another's seed, so the intervals are too narrow": (
                trial.seed is not None and (submission, name, number, trial.seed) in seeds
            ),
            "reached the target after the budget; check --rules and --tuning_ruleset": (
                workload.budget_unit == "seconds" and workload.budget < seconds < math.inf
            ),
            "have rows that give another time than their result.json; the rows count": (
                trial.recorded_time is not None
                and not math.isclose(seconds, trial.recorded_time, rel_tol=1e-6)
            ),
            "have evals, but no value of the target's metric": (
                bool(trial.curve.values) and workload.target.best(trial.curve.values) is None
            ),
            "have lost their meta_data_<p>.json, and are taken to be at full scale": (
                bool(trial.curve.examples) and not trial.setup
            ),
        }
        for doubt in filter(found.get, found):
            doubts[doubt].append(trial)
        numbers.add((submission, study, name, number))
        seeds.add((submission, name, number, trial.seed))
    for doubt, trials in sorted(doubts.items()):
        yield from _about(trials, doubt)


def _about(trials: list[Trial], phrase: str) -> Iterator[str]:
    if trials:
        more = f" and {len(trials) - 1:,} more" if len(trials) > 1 else ""
        yield f"Some trials {phrase}: {trials[0].place.folder}{more}."


def _seconds(pool: Pool, trial: Trial) -> float:
    row = pool.workloads[trial.place.workload].target.first_hit(trial.curve.values)
    return math.inf if row is None else trial.curve.seconds[row]


def _setups(trials: Iterable[Trial]) -> list[Mapping[str, Any]]:
    return list({id(trial.setup): trial.setup for trial in trials}.values())
