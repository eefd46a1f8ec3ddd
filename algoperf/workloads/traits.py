"""What the conformance checks need to know about a workload, beyond its definition."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from algoperf.data.stream import Batch
from algoperf.workloads import recipe


@dataclasses.dataclass(frozen=True)
class Traits:
    """A workload's variants share its traits."""

    batch: Callable[[str, bool], Batch] | None = None
    """Makes the inputs of the reference figures from (framework, training), for `model_fn`."""
    has_dropout: bool | None = None
    outputs: Callable[[Any, Batch], np.ndarray] = lambda logits, batch: logits
    """Picks the meaningful part of what `model_fn` returns, which leaves out any padding."""
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """These switch off any randomness in the model other than dropout, at every scale."""
    figure_overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """These shrink the full model, if the figures were measured on a smaller one."""
    jax_spread: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """The initial deviations (around 0) that differ in JAX, by a pattern of PyTorch names."""
    statistics_tolerance: float | None = None
    """An absolute tolerance, for running statistics that move too little for the relative one."""
    update_flag_picks_statistics: bool = False
    """As in the ResNets: an eval may not update, and JAX's frozen step uses running statistics."""
    biased_jax_variance: int | None = None
    """If JAX's running variance is biased, the number of values in a channel of the figures."""
    jax_evals_in_float64: bool = False
    """XLA rounds differently at each batch size, which would swamp a metric near 0."""


def classified_images(channels: int, side: int, classes: int) -> Callable[[str, bool], Batch]:
    def batch(framework: str, training: bool) -> Batch:
        images = 2 * recipe.uniform("inputs", (3, channels, side, side))
        return {
            "inputs": np.moveaxis(images, 1, -1) if framework == "jax" else images,
            "targets": recipe.integers("targets", (3,), 0, classes),
            "weights": np.array([1, 0, 1], np.float32),
        }

    return batch
