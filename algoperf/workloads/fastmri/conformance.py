"""What the conformance checks need to know about fastMRI."""

import math

import numpy as np

from algoperf.data.stream import Batch
from algoperf.workloads import recipe
from algoperf.workloads.traits import Traits


def slices(framework: str, training: bool) -> Batch:
    images = {name: 2 * recipe.uniform(name, (3, 64, 48)) for name in ("inputs", "targets")}
    return images | {"weights": np.array([1, 0, 1], np.float32)}


TRAITS = Traits(
    slices,
    has_dropout=True,
    jax_evals_in_float64=True,
    jax_spread={f"up_transpose_conv.{j}.*": math.sqrt(2**j / 2048) for j in range(4)},
)
