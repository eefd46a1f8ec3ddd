"""Checks a comparison's algorithms and announces its plan, before the first trial."""

import itertools
import shutil

from absl import logging
from rich import filesize

from algoperf.comparison import tasks
from algoperf.comparison.agenda import Agenda
from algoperf.comparison.execution import Executor
from algoperf.comparison.kept_definitions import SET_ASIDE
from algoperf.comparison.plan import Algorithm
from algoperf.errors import InputError
from algoperf.harness import provenance
from algoperf.preflight.findings import Problem
from algoperf.runlog import identity
from algoperf.scoring.audit import count
from algoperf.tuning.axes import Space

# A trial keeps its last checkpoint: weights, gradients and two moments, in float32.
_BYTES_A_PARAMETER = 16
_BYTES_OF_LOGS = 100_000
_FAR_RATES = (-4, 4)


def check(executor: Executor, agenda: Agenda, spaces: dict[str, Space]) -> None:
    """Checks the algorithms that have trials to run."""
    plan, missing = executor.plan, {trial.run.algorithm.name for trial in executor.missing(agenda)}
    named = [workload.written for workload in plan.workloads]
    # Below full scale one workload is enough, since the trials soon find any other fault.
    trained = named if plan.settings.scale == "full" else named[:1]

    def problems_at(algorithm: Algorithm, position: float) -> list[tuple[str, Problem]]:
        space = spaces.get(algorithm.name)
        flags = algorithm.flags | (space.flags_to_check(position) if space else {})
        arguments = plan.settings.for_run(plan.framework, named[0], **flags), named, trained
        return executor.ask(f"The check of {algorithm.name}", tasks.check, *arguments)

    def check_one(algorithm: Algorithm) -> None:
        name, problems = algorithm.name, problems_at(algorithm, 0)
        if _has_failed(problems) and name in spaces and spaces[name].rate:
            # The default rate may diverge or move no weight, and tuning would correct that.
            others = (problems_at(algorithm, position) for position in _FAR_RATES)
            problems = next(itertools.filterfalse(_has_failed, others), problems)
        for subject, problem in problems:
            message = f"{name}, {subject}: {problem.message} {problem.cure}".strip()
            if problem.status == "failed":
                raise InputError(f"{message} To start anyway, add --nocheck.\n{problem.traceback}")
            logging.warning("%s", message)

    # While a calibration is due, the other algorithms' trials are not yet on the agenda.
    has_begun = {trial.run.algorithm.name for trial in agenda.trials}
    due = [
        algorithm
        for algorithm in plan.algorithms
        if algorithm.name in missing or algorithm.name not in has_begun
    ]
    if missing and plan.settings.check:
        executor.pool.map(check_one, due)


def _has_failed(problems: list[tuple[str, Problem]]) -> bool:
    return any(problem.status == "failed" for _, problem in problems)


def announce(executor: Executor, agenda: Agenda) -> None:
    plan, settings, cache = executor.plan, executor.plan.settings, executor.cache
    names, left = [algorithm.name for algorithm in plan.algorithms], executor.left(agenda)
    done = list(filter(cache.is_done, agenda.trials))
    logging.info(
        "Comparing %s in %s, at %s scale, under rules %s with %s tuning, in %s.",
        *(", ".join(names), plan.framework, settings.scale, settings.rules),
        *(settings.ruleset, plan.root),
    )
    trials, roughly = count(plan.trials, "trial"), "about " if +agenda.undecided else ""
    design = f"in {count(plan.studies, 'study')} of {trials}"
    if settings.is_adaptive:
        more = "" if settings.studies else ", or more where they are noisy"
        design = (
            f"each tuned in up to {trials} and confirmed on {count(plan.studies, 'seed')}{more}"
        )
    logging.info(
        "Plan: %s on %s, %s. That is %s%s, of which %d are done.",
        *(count(len(names), "algorithm"), count(len(plan.workloads), "workload"), design),
        *(roughly, count(len(done) + left.total(), "trial"), len(done)),
    )
    _explain_reuse(executor, agenda)
    for trial in done:
        executor.forecast.learn(trial, cache.result(trial))
    if left:
        logging.info(
            "To run: %s%d, %d at a time on %s; about %s, and %s of disk.",
            *(roughly, left.total(), executor.jobs, executor.resources),
            *(executor.forecast.time_for(left), filesize.decimal(_disk_bytes(executor, left))),
        )
        if gpu_hours := executor.forecast.gpu_hours(left):
            logging.info("%s", gpu_hours)


def _explain_reuse(executor: Executor, agenda: Agenda) -> None:
    plan, cache = executor.plan, executor.cache
    if plan.kept and plan.kept.superseded:
        logging.warning(
            "This comparison goes on with the earlier definition of %s that it began with. For "
            "today's, choose another --experiment_dir.",
            ", ".join(plan.kept.superseded),
        )
    for algorithm in plan.algorithms:
        runs = (trial.run for trial in agenda.trials if trial.run.algorithm is algorithm)
        if changes := [change for run in runs for change in cache.changes(run)]:
            logging.info(
                "Changed since the last run of %s, whose results go to %s:%s",
                *(algorithm.name, plan.root / SET_ASIDE, identity.listed(changes)),
            )
    kept = filter(None, map(cache.result, filter(cache.is_done, agenda.trials)))
    release = provenance.describe_release()
    if older := sum(bool(identity.differences(result.provenance, release)) for result in kept):
        logging.info(
            "Kept from another release of algoperf: %s. An edit to its source counts as a release. "
            "To redo them, use a new --experiment_dir.",
            count(older, "trial"),
        )


def _disk_bytes(executor: Executor, left: dict[str, int]) -> int:
    plan = executor.plan
    used = {
        workload.name: workload.definition for workload in plan.workloads if workload.name in left
    }
    arguments = list(used.values()), plan.framework
    sizes = executor.ask("Building the models", tasks.count_parameters, *arguments)
    needed = sum(
        left[name] * (_BYTES_OF_LOGS + _BYTES_A_PARAMETER * size)
        for name, size in zip(used, sizes, strict=True)
    )
    root = next(folder for folder in (plan.root, *plan.root.parents) if folder.exists())
    if needed > (free := shutil.disk_usage(root).free):
        logging.warning("%s has only %s free.", root, filesize.decimal(free))
    return needed
