"""What the trials of a run share. `resolution.py` makes it from the run's settings."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from algoperf.definitions import Definition
from algoperf.engines.base import Engine
from algoperf.harness.trial.budget import Budget
from algoperf.harness.trial.interrupts import Interrupts
from algoperf.harness.trial.progress import Watcher
from algoperf.loader.sources import SubmissionSource
from algoperf.workloads.base import WorkloadData


class Compiles(NamedTuple):
    """The parts of a workload that go through `torch.compile`."""

    model: bool = False
    loss: bool = False


class Limits(NamedTuple):
    """What ends a trial, besides its budget."""

    steps: int | None
    seconds: float | None
    waits_for_test_target: bool


class Evals(NamedTuple):
    splits: tuple[str, ...]
    batch_size: int
    workers: int = 0
    are_skipped: bool = False


class Recording(NamedTuple):
    """What a trial writes, besides its measurements."""

    saves_checkpoints: bool
    checkpoint_period_sec: float
    uses_wandb: bool
    captures_trace: bool
    profiles: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setup:
    framework: str
    definition: Definition
    engine: Engine
    data: WorkloadData
    source: SubmissionSource
    batch_size: int
    budget: Budget
    limits: Limits
    evals: Evals
    recording: Recording
    compiles: Compiles
    counts_passes: bool
    interrupts: Interrupts
    watcher: Watcher
    now: Callable[[], float]
