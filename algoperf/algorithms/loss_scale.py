"""Dynamic loss scaling, which keeps small gradients from vanishing in fp16."""

from typing import Any, NamedTuple

from algoperf import spec
from algoperf.checkpoint.tags import stored_as

_GROWTH_PERIOD = 2000


@stored_as("loss scale")
class LossScale(NamedTuple):
    """A pass that overflows is repeated at half the scale, so no step is ever skipped.

    The fields are numbers, or JAX's traced scalars. Checkpoints hold them by name.
    """

    factor: Any = 2.0**14
    passes_since_change: Any = 0

    @property
    def can_shrink(self) -> Any:
        """At a factor of 1, an overflow is the model's own, and the trial diverges."""
        return self.factor > 1

    def shrunk(self) -> "LossScale":
        return LossScale(self.factor / 2, 0 * self.passes_since_change)

    def after_success(self) -> "LossScale":
        passes = (self.passes_since_change + 1) % _GROWTH_PERIOD
        return LossScale(self.factor * (1 + (passes == 0)), passes)


def loss_scale_for(workload: spec.Workload) -> LossScale | None:
    return LossScale() if getattr(workload, "precision", None) == "fp16" else None
