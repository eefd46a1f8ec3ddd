"""Turns a run's settings into the values that each part needs, so that trials never read them."""

import math
from collections.abc import Callable
from pathlib import Path

from absl import logging

from algoperf import engines, files, workloads
from algoperf.data import store
from algoperf.definitions import Definition, load_definition
from algoperf.engines.base import Engine
from algoperf.engines.placement import Request
from algoperf.errors import InputError
from algoperf.harness import provenance, stored_definition
from algoperf.harness.planning import Selection
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial.budget import budget_for
from algoperf.harness.trial.interrupts import Interrupts
from algoperf.harness.trial.progress import Watcher
from algoperf.harness.trial.setup import Compiles, Evals, Limits, Recording, Setup
from algoperf.loader import sources
from algoperf.loader.sources import SubmissionSource
from algoperf.loader.submission import Submission
from algoperf.rules import RULES
from algoperf.runlog.folders import Destination
from algoperf.runlog.identity import Record
from algoperf.tuning.hyperparameters import TuningRequest


def definition_of(settings: RunSettings, planned: Record | None = None) -> Definition:
    """`planned` has the facts of a comparison's trial, whose definition may be an earlier one."""
    today = load_definition(
        settings.workload, settings.scale, settings.rules, settings.overrides, settings.framework
    )
    if planned and today.scale != "full" and stored_definition.is_asked_for(planned, today):
        return stored_definition.rebuilt(planned, today, Path(settings.experiment_dir))
    return today


def source_of(settings: RunSettings) -> SubmissionSource:
    return sources.resolve(
        settings.algorithm, settings.framework, settings.micro_batches, settings.pmap
    )


def locations_of(settings: RunSettings) -> store.Locations:
    others = (settings.imagenet_v2_data_dir, settings.librispeech_tokenizer_vocab_path)
    return store.Locations(
        files.expanded(settings.data_dir),
        *(files.expanded(other) if other else None for other in others),
    )


def tuning_of(settings: RunSettings) -> TuningRequest:
    return TuningRequest(
        algorithm=settings.algorithm,
        ruleset=settings.tuning_ruleset,
        scale=settings.scale,
        search_space=settings.tuning_search_space,
        hparams=settings.hparams,
        trials=settings.num_tuning_trials,
    )


def destination_of(settings: RunSettings) -> Destination:
    return Destination(
        root=files.expanded(settings.experiment_dir),
        name=settings.experiment_name,
        appends_timestamp=settings.append_timestamp,
        overwrites=settings.overwrite,
        resumes=settings.resume_last_run,
        is_split_job=settings.is_split_job,
    )


def selection_of(settings: RunSettings, limits: Limits) -> Selection:
    return Selection(
        trials=settings.num_tuning_trials,
        indices=slice(settings.hparam_start_index, settings.hparam_end_index),
        run_seed=settings.rng_seed,
        limits=limits,
        allows_code_change=settings.allow_code_change,
        keeps_all_checkpoints=settings.save_intermediate_checkpoints,
    )


def start_engine(settings: RunSettings, definition: Definition) -> Engine:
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


def setup_of(
    settings: RunSettings,
    engine: Engine,
    definition: Definition,
    prepared: store.Prepared,
    source: SubmissionSource,
    submission: Submission,
    watcher: Watcher | None,
    now: Callable[[], float],
) -> Setup:
    if engine.precision == "fp16" and not submission.wrapped:
        logging.warning(
            "This submission makes its own step, so fp16 gets no loss scaling, and small gradients "
            "will vanish. Scale the loss yourself, or use --precision=bf16."
        )
    batch_size = submission.batch_size(definition)
    _require_divisible(batch_size, engine.device_count, settings.micro_batches, definition.scale)
    data = workloads.open_data(definition, prepared)
    steps = settings.max_global_steps
    if settings.max_epochs:
        in_epochs = math.ceil(round(settings.max_epochs * data.epoch_size / batch_size, 9))
        steps = max(1, min(in_epochs, steps or in_epochs))
    splits = tuple(split for split in settings.splits if split in data.examples)
    return Setup(
        framework=settings.framework,
        definition=definition,
        engine=engine,
        data=data,
        source=source,
        batch_size=batch_size,
        budget=budget_for(definition, settings.tuning_ruleset, batch_size),
        limits=Limits(
            steps, settings.max_time_sec, settings.waits_for_test_target and "test" in splits
        ),
        evals=Evals(
            splits=splits,
            batch_size=submission.eval_batch_size(definition),
            workers=settings.pytorch_eval_num_workers,
            are_skipped=settings.skip_evals,
        ),
        recording=Recording(
            saves_checkpoints=settings.save_checkpoints,
            checkpoint_period_sec=settings.checkpoint_period_sec,
            uses_wandb=settings.use_wandb,
            captures_trace=settings.capture_jax_trace,
            profiles=settings.profile,
        ),
        compiles=compiles(settings.torch_compile, definition, engine),
        counts_passes=settings.count_passes,
        interrupts=Interrupts(),
        watcher=watcher if watcher and engine.is_main else Watcher(),
        now=now,
    )


def _require_divisible(batch_size: int, devices: int, micro_batches: int, scale: str) -> None:
    if batch_size % devices:
        raise InputError(
            f"The batch size of {batch_size} (at {scale} scale) does not divide among "
            f"{devices} devices. Change get_batch_size, or the number of devices."
        )
    if batch_size // devices % micro_batches:
        raise InputError(
            f"--micro_batches={micro_batches} does not divide the {batch_size // devices} "
            f"examples of a device's batch (at {scale} scale). Choose a divisor."
        )


def compiles(wanted: bool | None, definition: Definition, engine: Engine) -> Compiles:
    if wanted is None:
        wanted = bool(engine.gpu_names) and definition.scale == "full"
    if not (wanted and engine.can_compile):
        return Compiles()
    chosen = Compiles(
        definition.torch_compile, definition.get("gpu", {}).get("compile_loss", False)
    )
    parts = " and ".join(f"the {part}" for part, is_on in chosen._asdict().items() if is_on)
    logging.info("torch.compile takes %s of %s.", parts or "no part", definition.name)
    return chosen
