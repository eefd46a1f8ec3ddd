"""The hyperparameters that belong to the training step, whichever optimizer it calls."""

import math
import types
from typing import Any, NamedTuple

from algoperf.checkpoint.tags import stored_as
from algoperf.errors import InputError, require_choice

_FLOATS = types.SimpleNamespace(
    cos=math.cos,
    minimum=min,
    maximum=max,
    where=lambda condition, yes, no: yes if condition else no,
)
DECAY_FIELDS = ("decay_steps_factor", "end_factor")
SCHEDULE_FIELDS = ("schedule", "warmup_factor", *DECAY_FIELDS)
# Some optimizers divide by their rate.
_LEAST_SHARE = 1e-6
_CHOICES = {
    "schedule": ("auto", "cosine", "linear", "constant"),
    "closure": ("auto", "none", "only", "extra", "loss"),
}
_SHARE = ("from 0 to 1", lambda value: 0 <= value <= 1)
_BELOW_ONE = ("at least 0 and below 1", lambda value: 0 <= value < 1)
_POSITIVE = ("above 0", lambda value: value > 0)
_RANGES = {
    "warmup_factor": _SHARE,
    "decay_steps_factor": _POSITIVE,
    "end_factor": _SHARE,
    "grad_clip": _POSITIVE,
    "label_smoothing": _SHARE,
    "dropout_rate": _BELOW_ONE,
    "average_decay": _BELOW_ONE,
    "batch_norm_batches": ("that is whole, from 0", lambda value: value == abs(int(value))),
}


@stored_as("recipe")
class Recipe(NamedTuple):
    """Each field is a documented hyperparameter."""

    schedule: str = "auto"
    warmup_factor: float = 0.05
    decay_steps_factor: float = 1.0
    end_factor: float = 0.0
    grad_clip: float | None = None
    label_smoothing: float = 0.0
    dropout_rate: float | None = None
    average_decay: float | None = None
    batch_norm_batches: int = 4
    closure: str = "auto"

    def checked(self) -> "Recipe":
        if self.closure is None:  # `closure=none` is parsed as None.
            return self._replace(closure="none").checked()
        for name, choices in _CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        for name, (expected, holds) in _RANGES.items():
            value = getattr(self, name)
            if value is None and self._field_defaults[name] is None:
                continue
            if isinstance(value, bool) or not isinstance(value, int | float) or not holds(value):
                raise InputError(f"{name} must be a number {expected}, not {value!r}.")
        return self._replace(batch_norm_batches=int(self.batch_norm_batches))

    def unscheduled(self) -> "Recipe":
        return self._replace(schedule="constant", warmup_factor=0.0)

    @property
    def changes_rate(self) -> bool:
        return self.schedule != "constant" or self.warmup_factor > 0

    def rate_share(
        self, step: Any, step_hint: int, xp: Any = _FLOATS, reaches_zero: bool = False
    ) -> Any:
        """The share of the peak rate at a step, counted from 0. `xp` may be `jax.numpy`."""
        warmup_steps = int(self.warmup_factor * step_hint)
        share = 1.0
        if self.schedule != "constant":
            decay_steps = max(1, int(self.decay_steps_factor * (step_hint - warmup_steps)))
            progress = xp.minimum(1, (step - warmup_steps) / decay_steps)
            is_cosine = self.schedule == "cosine"
            left = (1 + xp.cos(math.pi * progress)) / 2 if is_cosine else 1 - progress
            share = self.end_factor + (1 - self.end_factor) * left
        if reaches_zero:
            return xp.where(step < warmup_steps, step / max(1, warmup_steps), share)
        # Only the first step differs from the baseline's, or the others would be a step ahead.
        rising = xp.maximum(step, 0.5) / max(1, warmup_steps)
        return xp.where(step < warmup_steps, rising, xp.maximum(share, _LEAST_SHARE))

    def average_weight(self, step: Any) -> Any:
        """The share of a step's new weights in the moving average, corrected for its start."""
        assert self.average_decay is not None
        return (1 - self.average_decay) / (1 - self.average_decay ** (step + 1))
