"""How far a trial has come: the figures that a checkpoint keeps, and that a person watches."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import NamedTuple


@dataclasses.dataclass
class Progress:
    """The field names are part of the checkpoint format."""

    global_step: int = 0
    submission_time: float = 0.0
    data_selection_time: float = 0.0
    eval_time: float = 0.0
    logging_time: float = 0.0
    total_duration: float = 0.0
    last_eval_step: int = 0
    last_eval_seconds: float = 0.0
    validation_goal_reached: bool = False
    test_goal_reached: bool = False
    training_complete: bool = False
    """Whether the submission has raised `TrainingCompleteError`."""
    outcome: str | None = None
    eval_rows: list[dict[str, float]] = dataclasses.field(default_factory=list)
    measurement_rows: int = 0
    model_examples: int = 0
    resume_time: float = 0.0
    """The part of `submission_time` that went into compiling again."""
    prepare_time: float = 0.0
    """The seconds of the last `prepare_for_eval` that had nothing to compile."""


class Status(NamedTuple):
    trial: int
    step: int
    seconds: float
    budget_used: float
    metric: str
    value: float | None
    target: float


class Watcher:
    """Shows progress on the main rank. This base class shows nothing."""

    def watching(self, status: Callable[[], Status]) -> contextlib.AbstractContextManager[object]:
        """A context that lasts for one trial. `status` may be called from another thread."""
        return contextlib.nullcontext()

    def paused(self, status: Status) -> None:
        """Called off the clock: after each eval, and at least about once a minute."""
