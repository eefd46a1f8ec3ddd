"""A run: checks all input, claims a folder, then runs each trial that is not finished."""

import contextlib
import dataclasses
import gc
import math
import platform
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

from absl import logging

from algoperf import engines, files, workloads
from algoperf.algorithms.delivery import Delivery
from algoperf.checkpoint import checkpoints
from algoperf.data import store
from algoperf.definitions import Definition, load_definition
from algoperf.engines.base import Engine
from algoperf.engines.placement import Request
from algoperf.errors import REFUSALS, InputError, RankFailedError, full_disk
from algoperf.harness import exactness, folders, planning, probing, provenance
from algoperf.harness.budget import budget_for
from algoperf.harness.compiles import Compiles
from algoperf.harness.description import Description
from algoperf.harness.exactness import Rehearsal
from algoperf.harness.interrupts import Interrupts
from algoperf.harness.planning import TrialPlan
from algoperf.harness.progress import Progress, Watcher
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial import Setup, Trial
from algoperf.loader.sources import SubmissionSource, resolve
from algoperf.rules import RULES
from algoperf.runlog import dashboards, identity, rank_log, records
from algoperf.runlog.records import Outcome, TrialResult
from algoperf.scoring import trials as scoring
from algoperf.tuning import hyperparameters
from algoperf.tuning.search_space import SearchSpace

# Besides their identity, ranks that differ in one of these would wait for each other for ever.
_SAME_ON_ALL_RANKS = (
    *("rng_seed", "max_global_steps", "max_time_sec", "eval_splits", "stop_at_validation_target"),
    *("save_checkpoints", "experiment_name", "checkpoint_period_sec"),
)


def run_trials(
    settings: RunSettings,
    watcher: Watcher | None = None,
    now: Callable[[], float] = time.perf_counter,
    source: SubmissionSource | None = None,
    is_rehearsal: bool = False,
) -> list[TrialResult]:
    """`source` is `source_of(settings)`, for a caller that has added adapters to it."""
    # First whatever can be refused without waiting for a framework to load.
    definition = definition_of(settings)
    require_target(definition)
    source = source or source_of(settings)
    given = hyperparameters.read(settings, source)
    workloads.require_framework(definition, settings.framework)
    if settings.use_wandb:
        dashboards.require_wandb()
    prepared = workloads.find_data(definition, locations(settings))

    with contextlib.ExitStack() as run_scope:
        run_scope.callback(source.unload)
        engine = _start_engine(settings, definition)
        folder = folders.locate(settings, source.name, definition.name, engine.world_size)
        if settings.resume_last_run or (settings.is_split_job and not settings.overwrite):
            definition = engine.on_main(lambda: planning.as_started(definition, folder))
        setup, space = _set_up(settings, engine, definition, prepared, source, given, watcher, now)
        settings = setup.settings
        numbers = planning.trial_numbers(settings, space)
        # A user's own definition is read again, since finding its data has filled in the counts.
        stated = definition_of(settings) if "source" in definition else definition
        description = Description(setup, prepared, stated, hyperparameters.as_read(given, space))
        _require_agreement(engine, settings, description.meta_data())
        prober = probing.Prober(source, settings.workload, definition, engine)
        space = space if given.space else prober.without_idle_rates(space)
        if engine.on_main(lambda: not (settings.resume_last_run and any(folder.glob("trial_*")))):
            prober.require_effect(space)
            # A comparison and a check pass whole points, with all that the search space had.
            if settings.tuning_search_space != hyperparameters.NO_SEARCH_SPACE and not is_rehearsal:
                hyperparameters.require_read(given, source)
        is_own_space = bool(given.space and (settings.tuning_search_space or not source.is_bundled))

        def claim_and_plan() -> list[tuple[TrialPlan, Rehearsal | None]]:
            # Last, so that --overwrite deletes nothing for a run that cannot start.
            folders.claim(folder, numbers, settings, until=run_scope)
            asked = settings, space, numbers, folder, description.beside, is_own_space
            plans = planning.plan_trials(*asked)
            return [(plan, None if is_rehearsal else _rehearsed(setup, plan)) for plan in plans]

        plans = engine.on_main(claim_and_plan)
        run_scope.enter_context(setup.interrupts.installed())
        results = []
        for plan, rehearsal in plans:
            if plan.result:
                logging.info("Trial %d is already finished.", plan.number)
                results.append(plan.result)
                continue
            delivery = prober.delivery_for(plan)
            results.append(_run_trial(setup, plan, description, delivery, rehearsal))
            source.unload()
            engine.release()
            gc.collect()
        return results


def definition_of(settings: RunSettings) -> Definition:
    return load_definition(
        settings.workload, settings.scale, settings.rules, settings.overrides, settings.framework
    )


def require_target(definition: Definition) -> None:
    if definition.validation_target_value is None:
        raise InputError(
            f"{definition.name} has no validation_target_value at {definition.scale} scale. Set "
            "one, or let `algoperf calibrate --write` find one for the mini scale."
        )


def source_of(settings: RunSettings) -> SubmissionSource:
    return resolve(settings.algorithm, settings.framework, settings.micro_batches, settings.pmap)


def locations(settings: RunSettings) -> store.Locations:
    others = (settings.imagenet_v2_data_dir, settings.librispeech_tokenizer_vocab_path)
    return store.Locations(
        files.expanded(settings.data_dir),
        *(files.expanded(other) if other else None for other in others),
    )


def _start_engine(settings: RunSettings, definition: Definition) -> Engine:
    gpu = definition.get("gpu", {})
    request = Request(
        engine=settings.engine,
        gpu_ids=settings.chosen_gpus,
        precision=settings.precision,
        allow_tf32=RULES[settings.rules].allows_tf32,
        backend=settings.dist_backend,
        timeout_sec=settings.dist_timeout_sec,
        limits_split_size=settings.set_pytorch_max_split_size,
        expandable_segments=gpu.get("expandable_segments", False),
        cudnn_benchmark=gpu.get("cudnn_benchmark", True),
        jax_memory_fraction=gpu.get("jax_memory_fraction"),
    )
    engine = engines.start_engine(settings.framework, request)
    logging.info("%s", provenance.devices_in_words(settings.framework, engine))
    return engine


def _set_up(
    settings: RunSettings,
    engine: Engine,
    definition: Definition,
    prepared: store.Prepared,
    source: SubmissionSource,
    given: hyperparameters.Given,
    watcher: Watcher | None,
    now: Callable[[], float],
) -> tuple[Setup, SearchSpace | None]:
    submission = source.load()
    if engine.precision == "fp16" and not submission.wrapped:
        logging.warning(
            "This submission makes its own step, so fp16 gets no loss scaling, and small gradients "
            "will vanish. Scale the loss yourself, or use --precision=bf16."
        )
    space = hyperparameters.search_space(settings, given, submission)
    batch_size = submission.batch_size(definition)
    if batch_size % engine.device_count:
        raise InputError(
            f"The batch size of {batch_size} (at {definition.scale} scale) does not divide among "
            f"{engine.device_count} devices. Change get_batch_size, or the number of devices."
        )
    if batch_size // engine.device_count % settings.micro_batches:
        raise InputError(
            f"--micro_batches={settings.micro_batches} does not divide the "
            f"{batch_size // engine.device_count} examples of a device's batch (at "
            f"{definition.scale} scale). Choose a divisor."
        )
    data = workloads.open_data(definition, prepared)
    if settings.max_epochs:
        steps = math.ceil(round(settings.max_epochs * data.epoch_size / batch_size, 9))
        steps = min(steps, settings.max_global_steps or steps)
        settings = dataclasses.replace(settings, max_global_steps=max(steps, 1))
    setup = Setup(
        settings=settings,
        definition=definition,
        engine=engine,
        data=data,
        submission_file=source,
        budget=budget_for(definition, settings.tuning_ruleset, batch_size),
        batch_size=batch_size,
        eval_batch_size=submission.eval_batch_size(definition),
        compiles=Compiles.of(settings, definition, engine),
        interrupts=Interrupts(),
        watcher=watcher if watcher and engine.is_main else Watcher(),
        now=now,
    )
    return setup, space


def _require_agreement(engine: Engine, settings: RunSettings, meta_data: identity.Record) -> None:
    flags = {name: getattr(settings, name) for name in _SAME_ON_ALL_RANKS}
    (flags, first), *others = engine.gather((flags, identity.identity_of(meta_data)))
    for rank, (its_flags, other) in enumerate(others, start=1):
        found = [(x, flags[x], its_flags[x]) for x in flags if flags[x] != its_flags[x]]
        found += [(x.subject, x.before, x.after) for x in identity.differences(first, other)]
        for name, ours, theirs in found:
            raise InputError(
                f"Rank 0 has {name} {ours}, but rank {rank} has {theirs}. The processes of one job "
                "need the same flags, code and data."
            )


def _rehearsed(setup: Setup, plan: TrialPlan) -> Rehearsal | None:
    """Refuses a trial that cannot go on exactly. The tests show that ours can."""
    start = plan.continues
    if not start or (setup.submission_file.is_bundled and "source" not in setup.definition):
        return None
    has_changed = len(plan.earlier_versions) > len(start.get("earlier_versions", ()))
    rehearsal = Rehearsal(**start["rehearsal"]) if start.get("rehearsal") else None
    if not rehearsal or rehearsal.unchecked or has_changed:
        rehearsal = exactness.rehearse(setup.settings, plan.hyperparameters)
    exactness.require(plan.folder, rehearsal, checkpoints.unheld(plan.folder))
    return rehearsal


def _run_trial(
    setup: Setup,
    plan: TrialPlan,
    description: Description,
    delivery: Delivery | None,
    rehearsal: Rehearsal | None,
) -> TrialResult:
    engine, about = setup.engine, description.of_trial(plan, delivery)
    meta_data = {"rng_seed": plan.seed, "run_seed": plan.run_seed} | description.meta_data() | about
    if plan.continues:
        meta_data |= description.code_beside(plan.continues)
    meta_data["rate_delivery"] = delivery and delivery._asdict()
    meta_data["rehearsal"] = rehearsal and rehearsal._asdict()
    flags = dataclasses.asdict(setup.settings)
    flags["save_intermediate_checkpoints"] = plan.keeps_all_checkpoints
    engine.on_main(
        lambda: records.write_start(plan.folder, plan.start, flags, meta_data, plan.hyperparameters)
    )

    def note_code() -> None:
        if engine.is_main and (known := description.with_code(meta_data)) != meta_data:
            meta_data.update(known)
            records.write_meta_data(plan.folder, plan.start, meta_data)

    trial, started_at = Trial(setup, plan, delivery or Delivery(), note_code), time.time()
    error, all_go_on = None, True
    with rank_log.kept_in(plan.folder, engine.rank) as own_log, engine.fair_conditions():
        own_log.info("Rank %d of %d, on %s", engine.rank, engine.world_size, platform.node())
        logging.info("Trial %d, seed %d, in %s", plan.number, plan.seed, plan.folder)
        try:
            _train(trial, setup, plan, meta_data)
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
    about |= {field: meta_data[field] for field in identity.LOADED}
    result = _result(trial.progress, setup.definition, plan, about, error)
    result = dataclasses.replace(result, started_at=started_at, ended_at=time.time())
    if all_go_on:
        engine.on_main(lambda: records.write_result(result))
        return result
    if engine.is_main:
        records.write_result(result)
    raise RankFailedError(f"Rank {engine.rank} failed, and the others cannot go on without it.")


def _train(trial: Trial, setup: Setup, plan: TrialPlan, meta_data: dict[str, Any]) -> None:
    settings = setup.settings
    trial.initialise()

    def open_logs() -> None:
        log = trial.log
        assert log
        scope.callback(log.close)
        scope.callback(log.flush)  # What a submission logged before it raised.
        log.rewind(trial.progress.eval_rows, trial.progress.measurement_rows)
        log.add_mirror(dashboards.TensorBoard(plan.folder))
        if settings.use_wandb:
            name = "/".join(plan.folder.parts[-3:])
            config = meta_data | {"hyperparameters": plan.hyperparameters}
            log.add_mirror(dashboards.Wandb(plan.folder, name, config))
        if settings.capture_jax_trace:
            scope.enter_context(setup.engine.trace(plan.folder))

    with contextlib.ExitStack() as scope:
        setup.engine.on_main(open_logs)
        trial.train()
    if settings.profile:
        logging.info("Where trial %d's time went:\n%s", plan.number, trial.profiler.summary())


def _result(
    progress: Progress,
    definition: Definition,
    plan: TrialPlan,
    about: dict[str, Any],
    error: str | None,
) -> TrialResult:
    row = scoring.first_row_at_target(progress.eval_rows, definition)
    return TrialResult(
        trial=plan.number,
        outcome=str(progress.outcome),
        time_to_target=row["score"] if row else math.inf,
        steps_to_target=int(row["global_step"]) if row else None,
        best_value=scoring.best_value(progress.eval_rows, definition),
        global_step=progress.global_step,
        submission_time=progress.submission_time,
        hyperparameters=plan.hyperparameters,
        rng_seed=plan.seed,
        error=error,
        provenance=about,
        folder=plan.folder,
    )
