"""The batches and the loss of the image classifiers, in JAX."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from algoperf.data import stream
from algoperf.workloads import jax_base
from algoperf.workloads.images.base import ImageClassification


class JaxImages(ImageClassification, jax_base.JaxWorkload):
    loss_fn = staticmethod(jax_base.softmax_cross_entropy)

    def blank_inputs(self) -> Array:
        return jnp.zeros((1, self.crop_size, self.crop_size, 3))

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        targets = batch["targets"]
        return batch | {"targets": targets.astype(np.int32) if targets.ndim == 1 else targets}


def refuse_misplaced_rate(use_running_average_bn: object) -> None:
    """Other workloads take the dropout rate in this argument's place."""
    if isinstance(use_running_average_bn, float):
        raise TypeError("use_running_average_bn takes a bool. Pass dropout_rate by name.")
