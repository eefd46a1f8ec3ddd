"""Finds the conditions that were not the same for all trials, and refuses those that matter."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from algoperf.errors import InputError
from algoperf.rules import RULES
from algoperf.runlog.identity import Kind, unshared_fields
from algoperf.scoring import setups
from algoperf.scoring.logs import Trial, defined_facts
from algoperf.scoring.notes import listing, shareable
from algoperf.scoring.pool import Pool
from algoperf.scoring.settings import COSTS, ScoreSettings
from algoperf.scoring.setups import Subject, Values

_SECONDS = ("seconds",)
_SINGLE_PRECISION = {"fp32", "tf32"}
# Nothing is known of the layers of a user's own model.
_MAY_HAVE_BATCH_NORM = re.compile(r"workload\.(source$|model\.(.*\.)?(bn|batch_norm)_)")
# The budget is compared by itself, and none of the others changes what a target costs.
_IGNORED_FACTS = {
    *("max_allowed_runtime_sec", "timeout_sec", "eval_batch_size", "torch_compile", "overrides"),
    *("test_target_value", "num_test_examples", "num_eval_train_examples", "width"),
}
_FACTS_OF_RULES = ("workload.validation_target_value", "workload.max_allowed_runtime_sec")


@dataclasses.dataclass(frozen=True)
class Inequality:
    name: str
    """The name that --allow_unequal takes."""
    subject: str
    values: list[str]
    costs: Sequence[str] = COSTS
    """The costs that the difference affects."""
    allowed: bool = False

    def spoils(self, cost: str) -> bool:
        return cost in self.costs and not self.allowed


def check(pool: Pool, settings: ScoreSettings) -> list[Inequality]:
    """A comparison's own trials are not refused after all their training, but get no verdict."""
    found = [
        dataclasses.replace(item, allowed=item.allowed or item.name in settings.allow_unequal)
        for item in _inequalities(pool)
    ]
    faults = [item for item in found if item.spoils(settings.cost)]
    if faults and not pool.is_as_planned:
        raise InputError(_refusal(faults, has_steps=not pool.published))
    return [
        dataclasses.replace(
            inequality,
            subject=shareable(inequality.subject, pool.root),
            values=[shareable(value, pool.root) for value in inequality.values],
        )
        for inequality in found
    ]


def ways_out(faults: Sequence[Inequality], has_steps: bool = True) -> str:
    names = ",".join(dict.fromkeys(fault.name for fault in faults))
    in_steps = has_steps and not any("steps" in fault.costs for fault in faults)
    asked = f"with --allow_unequal={names} to compare them as they are"
    return f"score with --cost=steps, or {asked}" if in_steps else f"score {asked}"


def _refusal(faults: list[Inequality], has_steps: bool) -> str:
    first = {fault.name: fault for fault in reversed(faults)}.values()
    subjects = " and in ".join(fault.subject for fault in first)
    rules = " If all ran under other rules, give --rules and --tuning_ruleset."
    return listing(
        f"Results that differ in {subjects} cannot be scored together. Move one kind away, use "
        f"--exclude_submissions, or {ways_out(faults, has_steps)}."
        + " To compare steps, put the published entries' logs beside yours." * (not has_steps)
        + rules * any(fault.name == "rules" for fault in faults),
        [value for fault in first for value in fault.values],
    )


def _inequalities(pool: Pool) -> Iterator[Inequality]:
    for name in pool.counted:
        trials = [trial for entry in pool.studies for trial in _trained(pool, entry, name)]
        yield from _of_identity(name, trials)
        yield from _of_added_fields(name, trials)
        yield from _of_harness(pool, name, trials)
        yield from _of_machine(pool, name, trials)
        yield from _of_rules(pool, name, [trial for trial in trials if not trial.is_ours])
    for entry in pool.studies:
        trials = _trained(pool, entry)
        for subject, values in setups.code_variants(trials).items():
            if subject.kind == Kind.CODE:
                yield _of_code(entry, subject, values, trials)


def _trained(pool: Pool, entry: str, workload: str | None = None) -> list[Trial]:
    trials = pool.trials_of(entry, workload)
    return [trial for trial in trials if trial.curve.seconds or not trial.fault]


def _of_identity(workload: str, trials: list[Trial]) -> Iterator[Inequality]:
    """The batch size, the hyperparameters and the code are each entry's own."""
    for subject, values in setups.variants(trials).items():
        field, lines = subject.field, setups.lines(values)
        if field == "workload_code":
            yield _of_code(workload, subject, values, trials)
        elif field == "data_fingerprint":
            yield Inequality("data", f"the data of {workload}", lines)
        elif subject.kind == Kind.TASK:
            if (fact := field.removeprefix("workload.")) not in _IGNORED_FACTS or fact == field:
                costs = _SECONDS if fact.startswith(("data.workers", "gpu.")) else COSTS
                yield Inequality("definition", f"the {fact} of {workload}", lines, costs)
        elif field in ("precision", "micro_batches", "count_passes"):
            costs = COSTS if _changes_updates(field, values, trials) else _SECONDS
            yield Inequality(field, f"{field} on {workload}", lines, costs)


def _of_added_fields(workload: str, trials: list[Trial]) -> Iterator[Inequality]:
    ours = [trial for trial in setups.distinct(trials) if trial.is_ours]
    for first, second in itertools.pairwise(ours):
        for change in unshared_fields(first.setup, second.setup):
            if (fact := change.field.removeprefix("workload.")) not in _IGNORED_FACTS:
                lines = [
                    f"{trial.setup.get(change.field, 'not set')} in {trial.place.folder}"
                    for trial in (first, second)
                ]
                yield Inequality("definition", f"the {fact} of {workload}", lines)


def _changes_updates(setting: str, values: Values, trials: list[Trial]) -> bool:
    if setting == "micro_batches":  # BatchNorm normalises each micro-batch by itself.
        return any(_MAY_HAVE_BATCH_NORM.match(fact) for trial in trials for fact in trial.setup)
    return setting == "precision" and not values.keys() <= _SINGLE_PRECISION


def _of_code(owner: str, subject: Subject, values: Values, trials: list[Trial]) -> Inequality:
    was_only_mended = any(trial.setup.get("allow_code_change") for trial in trials)
    what = f"the code of {owner} ({subject.name})"
    return Inequality("code", what, setups.lines(values), allowed=was_only_mended)


def _of_harness(pool: Pool, workload: str, trials: list[Trial]) -> Iterator[Inequality]:
    """The reference's loaders set the pace of several workloads, even on the same hardware."""
    timed = (trial for trial in trials if trial.curve.seconds)
    values = setups.stated(timed, lambda trial: "algoperf" if trial.is_ours else "the reference")
    lines = setups.lines(values)
    if pool.published:
        lines.append("the reference for the published entries")
    if "algoperf" in values and len(lines) > 1:
        yield Inequality("harness", f"the harness on {workload}", lines, _SECONDS)


def _of_machine(pool: Pool, workload: str, trials: list[Trial]) -> Iterator[Inequality]:
    machines = setups.stated(trials, lambda trial: setups.hardware(trial.setup))
    found = [("hardware", machines)]
    if pool.scale != "full":  # The rules leave the framework to the submission.
        found.append(("framework", setups.stated(trials, lambda trial: trial.place.framework)))
    # The reference records the flag, and we record whether the model was compiled.
    in_pytorch = [trial for trial in trials if trial.place.framework == "pytorch"]
    for ours in (True, False):
        some = (trial for trial in in_pytorch if trial.is_ours == ours)
        compiled = setups.stated(some, lambda trial: trial.setup.get("torch_compile"))
        found.append(("torch_compile", compiled))
    for name, values in found:
        if len(values) > 1:
            yield Inequality(name, f"{name} on {workload}", setups.lines(values), _SECONDS)
    official = RULES[pool.rules].hardware
    others = {name: folder for name, folder in machines.items() if _is_not(official, name)}
    if pool.published and others:
        lines = [f"{official} for the published entries", *setups.lines(others)]
        yield Inequality("hardware", f"hardware on {workload}", lines, _SECONDS)


def _is_not(official: str, hardware: str) -> bool:
    """`4 A100 GPUs of 40 GB` is `4 x NVIDIA A100-SXM4-40GB`."""
    count, model, *_ = official.split()
    memories = [re.findall(r"(\d+) ?GB", text) for text in (official, hardware)]
    has_other_memory = all(memories) and memories[0] != memories[1]
    return has_other_memory or not re.match(rf"{count} x .*\b{model}\b", hardware)


def _of_rules(pool: Pool, name: str, theirs: list[Trial]) -> Iterator[Inequality]:
    """The reference does not record its rules. Its targets and budgets show which they were."""
    workload, defined = pool.workloads[name], defined_facts(name, pool.scale, pool.rules) or {}
    subject = f"the rules of {name}"
    for fact in _FACTS_OF_RULES:
        others = (trial for trial in theirs if _is_other(trial.setup.get(fact), defined[fact]))
        if other := next(others, None):
            logged = f"{fact} is {other.setup[fact]:g} in {other.place.folder}"
            wanted = f"{fact} is {defined[fact]:g} under rules {pool.rules}"
            yield Inequality("rules", subject, [wanted, logged])
    latest = workload.budget + workload.eval_period_sec
    too_long = (trial for trial in theirs if max(trial.overtime.seconds, default=0) > latest)
    if late := next(too_long, None):
        terms = f"rules {pool.rules} and {pool.tuning_ruleset} tuning"
        lines = [
            f"the budget is {workload.budget:g} s under {terms}",
            f"training went on for {late.overtime.seconds[-1]:g} s in {late.place.folder}",
        ]
        yield Inequality("rules", subject, lines)


def _is_other(logged: Any, defined: float) -> bool:
    return isinstance(logged, int | float) and not math.isclose(logged, defined)
