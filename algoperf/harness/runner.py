"""Carries out a run: checks all input, claims a folder, and runs each unfinished trial."""

import contextlib
import dataclasses
import gc
import platform
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

from absl import logging

from algoperf import workloads
from algoperf.checkpoint import checkpoints
from algoperf.engines.base import Engine
from algoperf.errors import REFUSALS, InputError, RankFailedError, full_disk
from algoperf.harness import planning, probing, resolution, stored_definition
from algoperf.harness.planning import TrialPlan
from algoperf.harness.rehearsal import exactness
from algoperf.harness.rehearsal.exactness import Rehearsal
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial.budget import require_target
from algoperf.harness.trial.description import Description
from algoperf.harness.trial.loop import Trial
from algoperf.harness.trial.progress import Watcher
from algoperf.harness.trial.recorder import Recorder
from algoperf.harness.trial.setup import Setup
from algoperf.loader.sources import SubmissionSource
from algoperf.runlog import dashboards, folders, identity, rank_log, records
from algoperf.runlog.records import Outcome, TrialResult
from algoperf.tuning import hyperparameters

# Ranks must agree on these flags as well as the identity, or they would wait for ever.
_SAME_ON_ALL_RANKS = (
    *("rng_seed", "max_global_steps", "max_time_sec", "eval_splits", "stop_at_validation_target"),
    *("save_checkpoints", "experiment_name", "checkpoint_period_sec"),
)
_RECORDED_WITH_RESULTS = ("tuning_ruleset", "micro_batches", "allow_code_change")


def run_trials(
    settings: RunSettings,
    watcher: Watcher | None = None,
    now: Callable[[], float] = time.perf_counter,
    source: SubmissionSource | None = None,
    is_rehearsal: bool = False,
    planned: identity.Record | None = None,
) -> list[TrialResult]:
    """`source` is `source_of(settings)`, for a caller that has added adapters to it."""
    # The checks that need no framework come first, since a framework is slow to load.
    definition = resolution.definition_of(settings, planned)
    require_target(definition)
    source = source or resolution.source_of(settings)
    given = hyperparameters.read(resolution.tuning_of(settings), source)
    workloads.require_framework(definition, settings.framework)
    if settings.use_wandb:
        dashboards.require_wandb()
    destination, locations = resolution.destination_of(settings), resolution.locations_of(settings)
    goes_on = destination.resumes or (destination.is_split_job and not destination.overwrites)
    # An earlier definition may name other data, and only rank 0 is sure to see the run's folder.
    may_be_earlier = goes_on and "source" not in definition
    prepared = None if may_be_earlier else workloads.find_data(definition, locations)

    with contextlib.ExitStack() as run_scope:
        run_scope.callback(source.unload)
        engine = resolution.start_engine(settings, definition)
        run_name = f"{definition.name}_{settings.framework}"
        folder = folders.locate(destination, source.name, run_name, engine.world_size)
        if may_be_earlier:
            definition = engine.on_main(lambda: stored_definition.of_run(definition, folder))
        prepared = prepared or workloads.find_data(definition, locations)

        submission = source.load()
        space = hyperparameters.search_space(given, submission)
        setup = resolution.setup_of(
            settings, engine, definition, prepared, source, submission, watcher, now
        )
        selection = resolution.selection_of(settings, setup.limits)
        numbers = planning.trial_numbers(selection, space, engine)
        flags = dataclasses.asdict(settings) | {"max_global_steps": setup.limits.steps}
        recorded = {name: flags[name] for name in _RECORDED_WITH_RESULTS}
        recorded["fixed_hyperparameters"] = hyperparameters.as_read(given, space) or None
        # A user's own definition is read again, since finding its data has filled in the counts.
        stated = resolution.definition_of(settings) if "source" in definition else definition
        description = Description(setup, prepared, stated, recorded)
        _require_agreement(engine, flags, description.meta_data())

        prober = probing.Prober(source, settings.workload, definition, engine)
        space = space if given.space else prober.without_idle_rates(space)
        if engine.on_main(lambda: not (destination.resumes and any(folder.glob("trial_*")))):
            prober.require_effect(space)
            # `compare` and `check` pass whole points, which may hold names that no code reads.
            if given.request.search_space != hyperparameters.NO_SEARCH_SPACE and not is_rehearsal:
                hyperparameters.require_read(given, source)
        is_own_space = bool(given.space and (given.request.search_space or not source.is_bundled))

        def claim_and_plan() -> list[TrialPlan]:
            # This comes last, so that --overwrite deletes nothing for a run that cannot start.
            folders.claim(folder, numbers, destination, until=run_scope)
            plans = planning.plan_trials(
                selection, space, numbers, folder, description.beside, is_own_space
            )
            return plans if is_rehearsal else [_rehearsed(plan, setup, settings) for plan in plans]

        plans = engine.on_main(claim_and_plan)
        run_scope.enter_context(setup.interrupts.installed())
        results = []
        for plan in plans:
            if plan.result:
                logging.info("Trial %d is already finished.", plan.number)
                results.append(plan.result)
                continue
            plan = dataclasses.replace(plan, delivery=prober.delivery_for(plan))
            results.append(_run_trial(setup, plan, description, flags))
            source.unload()
            engine.release()
            gc.collect()
        return results


def _require_agreement(engine: Engine, flags: dict[str, Any], meta_data: identity.Record) -> None:
    flags = {name: flags[name] for name in _SAME_ON_ALL_RANKS}
    (flags, first), *others = engine.gather((flags, identity.identity_of(meta_data)))
    for rank, (its_flags, other) in enumerate(others, start=1):
        found = [
            (flag, flags[flag], its_flags[flag]) for flag in flags if flags[flag] != its_flags[flag]
        ]
        found += [
            (change.subject, change.before, change.after)
            for change in identity.differences(first, other)
        ]
        for name, ours, theirs in found:
            raise InputError(
                f"Rank 0 has {name} {ours}, but rank {rank} has {theirs}. The processes of one job "
                "need the same flags, code and data."
            )


def _rehearsed(plan: TrialPlan, setup: Setup, settings: RunSettings) -> TrialPlan:
    """Refuses a trial that cannot resume exactly. The test suite covers the bundled algorithms."""
    start = plan.continues
    if not start or (setup.source.is_bundled and "source" not in setup.definition):
        return plan
    has_changed = len(plan.earlier_versions) > len(start.get("earlier_versions", ()))
    rehearsal = Rehearsal(**start["rehearsal"]) if start.get("rehearsal") else None
    if not rehearsal or rehearsal.unchecked or has_changed:
        rehearsal = exactness.rehearse(settings, plan.hyperparameters, run_trials)
    exactness.require(plan.folder, rehearsal, checkpoints.unheld(plan.folder))
    return dataclasses.replace(plan, rehearsal=rehearsal._asdict())


def _run_trial(
    setup: Setup, plan: TrialPlan, description: Description, flags: dict[str, Any]
) -> TrialResult:
    """An exception in the submission fails this trial only, as long as all ranks raise one."""
    engine, recorder = setup.engine, Recorder(setup, plan, description)
    recorder.write_start(flags)
    trial, error, all_go_on = Trial(setup, plan, recorder), None, True
    with rank_log.kept_in(plan.folder, engine.rank) as own_log, engine.fair_conditions():
        own_log.info("Rank %d of %d, on %s", engine.rank, engine.world_size, platform.node())
        logging.info("Trial %d, seed %d, in %s", plan.number, plan.seed, plan.folder)
        try:
            trial.run()
            if setup.recording.profiles:
                summary = trial.profiler.summary()
                logging.info("Where trial %d's time went:\n%s", plan.number, summary)
        except REFUSALS:
            raise
        except Exception as raised:
            if refusal := full_disk(raised):
                raise refusal from raised
            error = traceback.format_exc()
            print(f"Trial {plan.number} failed on rank {engine.rank}:\n{error}", file=sys.stderr)
            own_log.error("%s", error)
            trial.progress.outcome = Outcome.FAILED
            all_go_on = engine.all_ranks_failed()
        progress = trial.progress
        own_log.info("Ended at step %d, after %r s", progress.global_step, progress.submission_time)
    result = recorder.result(progress, error)
    if all_go_on:
        engine.on_main(lambda: records.write_result(result))
        return result
    if engine.is_main:
        records.write_result(result)
    raise RankFailedError(f"Rank {engine.rank} failed, and the others cannot go on without it.")
